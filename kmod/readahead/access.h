/* SPDX-License-Identifier: GPL-2.0 */
/* Decodes the calls by which a program uses a file's cached pages, for the probes of both modules. */
#ifndef LAKEML_ACCESS_H
#define LAKEML_ACCESS_H

#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/uio.h>

#include "../include/compat.h"
#include "../include/lakeml.h"

/* A read or a page fault. @file is NULL if the call uses no page of a file. */
struct access {
	struct file *file;
	u64 page, pages;	/* a read's are cut off at the end of the file */
	u64 asked_end;		/* for a read: the page after the last one that it asks for */
};

static inline struct access access_of_bytes(struct file *file, loff_t start, size_t count)
{
	loff_t size = i_size_read(file->f_mapping->host);
	u64 first = start >> PAGE_SHIFT;

	if (!count || start < 0 || start >= size)
		return (struct access){};
	return (struct access){ file, first, ((start + min_t(u64, count, size - start) - 1) >> PAGE_SHIFT) - first + 1,
				DIV_ROUND_UP((u64)start + count, PAGE_SIZE) };
}

lakeml_assert_prototype(filemap_read, ssize_t, struct kiocb *, struct iov_iter *, ssize_t);

static inline struct access access_of_read(struct pt_regs *regs)
{
	const struct kiocb *iocb = lakeml_argument(struct kiocb *, 0);

	return access_of_bytes(iocb->ki_filp, iocb->ki_pos, iov_iter_count(lakeml_argument(struct iov_iter *, 1)));
}

#if LAKEML_SPLICES_APART
lakeml_assert_prototype(filemap_splice_read, ssize_t, struct file *, loff_t *, struct pipe_inode_info *, size_t,
			unsigned int);
#endif

static inline struct access access_of_splice(struct pt_regs *regs)
{
	return access_of_bytes(lakeml_argument(struct file *, 0), *lakeml_argument(loff_t *, 1),
			       lakeml_argument(size_t, 3));
}

lakeml_assert_prototype(handle_mm_fault, vm_fault_t, struct vm_area_struct *, unsigned long, unsigned int,
			struct pt_regs *);

static inline struct access access_of_fault(struct pt_regs *regs)
{
	const struct vm_area_struct *vma = lakeml_argument(struct vm_area_struct *, 0);

	/* A fault that had to read is tried a second time. */
	if (!vma->vm_file || lakeml_argument(unsigned int, 2) & FAULT_FLAG_TRIED)
		return (struct access){};
	return (struct access){ vma->vm_file,
				vma->vm_pgoff + ((lakeml_argument(unsigned long, 1) - vma->vm_start) >> PAGE_SHIFT), 1 };
}

/* The points whose handlers call the three functions above. */
#define ACCESS_POINTS(on_read, on_splice, on_fault)						\
	{ "filemap_read", on_read },								\
	{ LAKEML_SPLICES_APART ? "filemap_splice_read" : NULL, on_splice, .external = true },	\
	{ "handle_mm_fault", on_fault, .external = true }

#endif

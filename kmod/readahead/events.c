// SPDX-License-Identifier: GPL-2.0
/* Probes on the page cache. probe=pagecache records the same events. */
#include <linux/backing-dev.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/uio.h>
#include <trace/events/filemap.h>
#include <trace/events/writeback.h>

#include "../include/compat.h"
#include "readahead.h"

/* @file is NULL unless this is a read or a fault. */
static void report(struct address_space *mapping, struct file *file, enum lakeml_page_event kind,
		   u64 index, u64 pages)
{
	struct inode *inode = mapping ? mapping->host : NULL;
	dev_t only = READ_ONCE(only_device);
	struct page_event event = { .index = index, .pages = min_t(u64, pages, LAKEML_EVENT_LIMIT), .kind = kind };

	if (!inode || !S_ISREG(inode->i_mode) ||
	    (only ? inode->i_sb->s_dev != only : !MAJOR(inode->i_sb->s_dev)))
		return;
	event.file = (struct place){ inode->i_sb->s_dev, inode->i_generation, inode->i_ino };
	if (file) {
		event.readahead = READ_ONCE(file->f_ra.ra_pages);
		event.usual = inode_to_bdi(inode)->ra_pages;
		event.file_pages = min_t(u64, DIV_ROUND_UP((u64)i_size_read(inode), PAGE_SIZE), U32_MAX);
		rcu_read_lock();
		opens_set(file, streams_choice(&by_file, &event.file) ?: streams_choice(&by_device, &event.file));
		rcu_read_unlock();
	}
	log_add(&event);
}

static void report_read(struct file *file, loff_t start, size_t count)
{
	loff_t size = i_size_read(file->f_mapping->host);
	u64 first = start >> PAGE_SHIFT;

	if (count && start >= 0 && start < size)
		report(file->f_mapping, file, LAKEML_PAGE_READ, first,
		       ((start + min_t(u64, count, size - start) - 1) >> PAGE_SHIFT) - first + 1);
}

static int on_read(struct kprobe *probe, struct pt_regs *regs)
{
	const struct kiocb *iocb = lakeml_argument(struct kiocb *, 0);

	report_read(iocb->ki_filp, iocb->ki_pos, iov_iter_count(lakeml_argument(struct iov_iter *, 1)));
	return 0;
}

static int on_splice(struct kprobe *probe, struct pt_regs *regs)
{
	report_read(lakeml_argument(struct file *, 0), *lakeml_argument(loff_t *, 1), lakeml_argument(size_t, 3));
	return 0;
}

static int on_fault(struct kprobe *probe, struct pt_regs *regs)
{
	const struct vm_area_struct *vma = lakeml_argument(struct vm_area_struct *, 0);

	/* A fault that had to read is tried a second time. */
	if (vma->vm_file && !(lakeml_argument(unsigned int, 2) & FAULT_FLAG_TRIED))
		report(vma->vm_file->f_mapping, vma->vm_file, LAKEML_PAGE_FAULT,
		       vma->vm_pgoff + ((lakeml_argument(unsigned long, 1) - vma->vm_start) >> PAGE_SHIFT), 1);
	return 0;
}

static int on_close(struct kprobe *probe, struct pt_regs *regs)
{
	opens_set(lakeml_argument(struct file *, 0), 0);
	return 0;
}

static void on_add(void *data, struct folio *folio)
{
	report(folio->mapping, NULL, LAKEML_PAGE_ADD, folio->index, folio_nr_pages(folio));
}

static void on_dirty(void *data, struct folio *folio, struct address_space *mapping)
{
	report(mapping, NULL, LAKEML_PAGE_DIRTY, folio->index, folio_nr_pages(folio));
}

lakeml_assert_prototype(filemap_read, ssize_t, struct kiocb *, struct iov_iter *, ssize_t);
lakeml_assert_prototype(handle_mm_fault, vm_fault_t, struct vm_area_struct *, unsigned long, unsigned int,
			struct pt_regs *);
#if LAKEML_SPLICES_APART
lakeml_assert_prototype(filemap_splice_read, ssize_t, struct file *, loff_t *, struct pipe_inode_info *, size_t,
			unsigned int);
#endif

/* The probe on close is attached first and detached last, because opens.c must see every close. */
static struct lakeml_point points[] = {
	{ "__fput", on_close },
	{ "filemap_read", on_read },
	{ "handle_mm_fault", on_fault, .external = true },
	{ LAKEML_SPLICES_APART ? "filemap_splice_read" : NULL, on_splice, .external = true },
	LAKEML_TRACEPOINT(mm_filemap_add_to_page_cache, on_add),
	LAKEML_TRACEPOINT(writeback_dirty_folio, on_dirty),
};

int events_start(void)
{
	return lakeml_points_attach(points, ARRAY_SIZE(points));
}

void events_stop(void)
{
	lakeml_points_detach(points, ARRAY_SIZE(points));
}

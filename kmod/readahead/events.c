// SPDX-License-Identifier: GPL-2.0
/* Where the page cache is watched. probe=pagecache records the same places. */
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/uio.h>

#include "../include/compat.h"
#include "readahead.h"

static void report(struct address_space *mapping, struct file *file, enum lakeml_page_event event,
		   u64 index, u64 pages)
{
	struct inode *inode = mapping ? mapping->host : NULL;
	dev_t only = READ_ONCE(only_device);
	u32 for_device, for_file;

	if (!inode || !S_ISREG(inode->i_mode) ||
	    (only ? inode->i_sb->s_dev != only : !MAJOR(inode->i_sb->s_dev)))
		return;
	for_device = streams_add(&by_device, inode, file, event, index, pages);
	for_file = streams_add(&by_file, inode, file, event, index, pages);
	if (file)
		opens_set(file, for_file ?: for_device);
}

static void report_read(struct file *file, loff_t start, size_t count)
{
	loff_t size = i_size_read(file->f_mapping->host);
	u64 first = start >> PAGE_SHIFT;

	if (count && start >= 0 && start < size)
		report(file->f_mapping, file, LAKEML_PAGE_READ, first,
		       ((start + min_t(u64, count, size - start) - 1) >> PAGE_SHIFT) - first + 1);
}

#define argument(type, number) ((type)regs_get_kernel_argument(regs, number))

static int on_read(struct kprobe *probe, struct pt_regs *regs)
{
	const struct kiocb *iocb = argument(struct kiocb *, 0);

	report_read(iocb->ki_filp, iocb->ki_pos, iov_iter_count(argument(struct iov_iter *, 1)));
	return 0;
}

static int on_splice(struct kprobe *probe, struct pt_regs *regs)
{
	report_read(argument(struct file *, 0), *argument(loff_t *, 1), argument(size_t, 3));
	return 0;
}

static int on_fault(struct kprobe *probe, struct pt_regs *regs)
{
	const struct vm_area_struct *vma = argument(struct vm_area_struct *, 0);

	/* A fault that had to read is tried a second time. */
	if (vma->vm_file && !(argument(unsigned int, 2) & FAULT_FLAG_TRIED))
		report(vma->vm_file->f_mapping, vma->vm_file, LAKEML_PAGE_FAULT,
		       vma->vm_pgoff + ((argument(unsigned long, 1) - vma->vm_start) >> PAGE_SHIFT), 1);
	return 0;
}

static int on_close(struct kprobe *probe, struct pt_regs *regs)
{
	opens_set(argument(struct file *, 0), 0);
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

/* Closes are seen from first to last, because opens.c relies on that. A kernel may lack the last. */
static const struct {
	const char *name;
	kprobe_pre_handler_t handler;
} functions[] = {
	{ "__fput", on_close },
	{ "filemap_read", on_read },
	{ "handle_mm_fault", on_fault },
	{ "filemap_splice_read", on_splice },
};

static struct kprobe probes[ARRAY_SIZE(functions) - !LAKEML_SPLICES_APART];
static struct lakeml_tracepoint tracepoints[] = {
	{ "mm_filemap_add_to_page_cache", on_add },
	{ "writeback_dirty_folio", on_dirty },
};
static u32 probed, traced;

int events_start(void)
{
	int err = 0;

	while (!err && probed < ARRAY_SIZE(probes)) {
		probes[probed] = (struct kprobe){ .symbol_name = functions[probed].name,
						  .pre_handler = functions[probed].handler };
		err = register_kprobe(&probes[probed]);
		probed += !err;
	}
	while (!err && traced < ARRAY_SIZE(tracepoints)) {
		err = lakeml_tracepoint_attach(&tracepoints[traced]);
		traced += !err;
	}
	if (err)
		events_stop();
	return err;
}

void events_stop(void)
{
	while (traced)
		lakeml_tracepoint_detach(&tracepoints[--traced]);
	while (probed)
		unregister_kprobe(&probes[--probed]);
}

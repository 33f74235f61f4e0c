// SPDX-License-Identifier: GPL-2.0
/* Probes on the page cache. probe=pagecache records the same events. */
#include <linux/backing-dev.h>
#include <linux/pagemap.h>
#include <trace/events/filemap.h>
#include <trace/events/writeback.h>

#include "access.h"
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

static int report_access(struct access access, enum lakeml_page_event kind)
{
	if (access.file)
		report(access.file->f_mapping, access.file, kind, access.page, access.pages);
	return 0;
}

static int on_read(struct kprobe *probe, struct pt_regs *regs)
{
	return report_access(access_of_read(regs), LAKEML_PAGE_READ);
}

static int on_splice(struct kprobe *probe, struct pt_regs *regs)
{
	return report_access(access_of_splice(regs), LAKEML_PAGE_READ);
}

static int on_fault(struct kprobe *probe, struct pt_regs *regs)
{
	return report_access(access_of_fault(regs), LAKEML_PAGE_FAULT);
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

/* The probe on close is attached first and detached last, because opens.c must see every close. */
static struct lakeml_point points[] = {
	{ "__fput", on_close },
	ACCESS_POINTS(on_read, on_splice, on_fault),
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

// SPDX-License-Identifier: GPL-2.0
/* Looks into the page cache, and starts reads into it. */
#include <linux/cgroup.h>
#include <linux/kthread.h>
#include <linux/sched/mm.h>

#include "../../include/compat.h"
#include "hook.h"

/* This takes no reference, so the answer may be about a folio that has just been evicted. */
enum page_state page_state(struct address_space *mapping, pgoff_t page)
{
	struct folio *folio = xa_load(&mapping->i_pages, page);

	if (!folio || xa_is_value(folio))
		return PAGE_IS_ABSENT;
	/* folio_test_uptodate() would assert that the folio has not become a part of another meanwhile. */
	return test_bit(PG_uptodate, (const unsigned long *)&folio->flags) ? PAGE_IS_READY : PAGE_IS_ARRIVING;
}

static u64 pages_within_file(const struct address_space *mapping, u64 page, u64 pages)
{
	u64 end = DIV_ROUND_UP((u64)i_size_read(mapping->host), PAGE_SIZE);

	return page < end ? min(pages, end - page) : 0;
}

u64 absent_pages(void *unused, u32 file, u32 page, u32 pages)
{
	struct address_space *mapping = files_open(file);
	u64 absent = 0;
	u32 i;

	pages = mapping ? pages_within_file(mapping, page, pages) : 0;
	for (i = 0; i < pages; i++)
		absent |= (u64)(page_state(mapping, (pgoff_t)page + i) == PAGE_IS_ABSENT) << i;
	return absent;
}

/* The allocations for these pages fail rather than invoke the OOM killer. */
void fetch_exactly(struct readahead_control *control, unsigned long pages)
{
	pages = pages_within_file(control->mapping, readahead_index(control), pages);
	if (!pages)
		return;
	if (LAKEML_READAHEAD_CALLER_LOCKS)
		filemap_invalidate_lock_shared(control->mapping);
	page_cache_ra_unbounded(control, pages, 0);
	if (LAKEML_READAHEAD_CALLER_LOCKS)
		filemap_invalidate_unlock_shared(control->mapping);
}

/* Count the worker's block I/O as that of a cgroup, or with NULL as its own again. */
static void attribute_io(const struct mem_cgroup *memcg)
{
#ifdef CONFIG_BLK_CGROUP
	struct cgroup_subsys_state *io = memcg ? cgroup_get_e_css(memcg->css.cgroup, &io_cgrp_subsys) : NULL;

	kthread_associate_blkcg(io);
	if (io)
		css_put(io);
#endif
}

void extent_submit(struct extent *extent)
{
	struct address_space *mapping = extent->pages ? files_open(extent->file) : NULL;
	pgoff_t last = (pgoff_t)extent->page + extent->pages - 1;
	struct file_ra_state unused = {};
	struct mem_cgroup *own;

	if (mapping) {
		DEFINE_READAHEAD(control, NULL, &unused, mapping, extent->page);

		attribute_io(extent->memcg);
		own = set_active_memcg(extent->memcg);
		fetch_exactly(&control, extent->pages);
		set_active_memcg(own);
		attribute_io(NULL);
		/* Readahead stops in silence at the first page for which there is no memory. */
		if (page_state(mapping, last) == PAGE_IS_ABSENT && pages_within_file(mapping, last, 1))
			limits_back_off();
	}
	extent->pages = 0;
}

static bool ends_at(const struct extent *extent, u32 file, u32 page)
{
	return extent->pages && extent->file == file && extent->page + extent->pages == page;
}

bool extent_leads_to(const struct extent *extent, const struct lakeml_candidate *candidate)
{
	return candidate->absent && ends_at(extent, candidate->file, candidate->page + __ffs64(candidate->absent));
}

/* Append a candidate's absent pages. Wherever they leave a gap, what came before is submitted. */
void extent_add(struct extent *extent, const struct lakeml_candidate *candidate)
{
	u64 rest;

	for (rest = candidate->absent; rest; rest &= rest - 1) {
		u32 page = candidate->page + __ffs64(rest);

		if (!ends_at(extent, candidate->file, page)) {
			extent_submit(extent);
			extent->file = candidate->file;
			extent->page = page;
		}
		extent->pages++;
	}
}

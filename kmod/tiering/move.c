// SPDX-License-Identifier: GPL-2.0
/* Moves anonymous pages between nodes, by the calls that the kernel exports for devices' memory. */
#include <linux/highmem.h>
#include <linux/migrate.h>
#include <linux/pagemap.h>

#include "tiering.h"

#define RUN 32
/* An allocation on a full node fails, and reclaims nothing. */
#define ON_NODE ((GFP_HIGHUSER_MOVABLE & ~__GFP_RECLAIM) | __GFP_THISNODE | __GFP_NOMEMALLOC | __GFP_NOWARN)

#ifdef CONFIG_DEVICE_MIGRATION
/* Return a locked copy of a page that has been unmapped and locked, or 0 to leave it where it is. */
static unsigned long copy_of(unsigned long source, int node)
{
	struct page *page = migrate_pfn_to_page(source), *copy;

	/* A page that is being swapped out may be under writeback, which these calls take for a bug. */
	if (!page || !(source & MIGRATE_PFN_MIGRATE) || page_to_nid(page) == node ||
	    folio_test_swapcache(page_folio(page)))
		return 0;
	copy = alloc_pages_node(node, ON_NODE, 0);
	if (!copy)
		return 0;
	lock_page(copy);
	copy_highpage(copy, page);
	return migrate_pfn(page_to_pfn(copy));
}

/* Tries consecutive pages, as far as their area goes. Returns how many it tried. */
static u32 move_run(struct mm_struct *mm, struct lakeml_page *pages, u32 count, int node, u32 *moved)
{
	unsigned long from[RUN] = {}, to[RUN] = {};
	struct migrate_vma move = {
		.start = pages->number << PAGE_SHIFT,
		.src = from,
		.dst = to,
		.flags = MIGRATE_VMA_SELECT_SYSTEM,
	};
	u32 i;

	mmap_read_lock(mm);
	move.vma = vma_lookup(mm, move.start);
	if (!move.vma || !vma_is_anonymous(move.vma)) {
		count = 1;
		goto out;
	}
	move.end = min(move.start + count * PAGE_SIZE, move.vma->vm_end);
	count = (move.end - move.start) >> PAGE_SHIFT;
	/* This splits a huge page, unless it is mapped page by page: then it stays. */
	if (migrate_vma_setup(&move) || !move.cpages)
		goto out;
	for (i = 0; i < count; i++)
		to[i] = copy_of(from[i], node);
	migrate_vma_pages(&move);
	for (i = 0; i < count; i++) {
		if (to[i] && from[i] & MIGRATE_PFN_MIGRATE) {
			pages[i].flags ^= IS_FAST | IS_MOVING;
			++*moved;
		}
	}
	migrate_vma_finalize(&move);
out:
	mmap_read_unlock(mm);
	return count;
}
#else
static u32 move_run(struct mm_struct *mm, struct lakeml_page *pages, u32 count, int node, u32 *moved)
{
	return count;
}
#endif

static u32 move_flagged(struct mm_struct *mm, struct space *space, u8 flags, int node, u32 most)
{
	struct lakeml_page *page = space->pages, *end = page + space->count;
	u32 moved = 0, tried = 0;

	if (node < 0 || node >= MAX_NUMNODES || !node_state(node, N_MEMORY))
		return 0;
	while (page < end && moved < most && lakeml_hook_mode(&tiering_hook) == LAKEML_MODE_ENFORCE) {
		u32 count = 0;

		while (count < min_t(u32, RUN, most - moved) && page + count < end &&
		       (page[count].flags & (IS_MOVING | IS_FAST)) == flags &&
		       page[count].number == page->number + count)
			count++;
		if (count)
			count = move_run(mm, page, count, node, &moved);
		tried += count;
		for (page += !count; count; count--, page++)
			page->stuck = page->flags & IS_MOVING ? STUCK_EPOCHS : 0;
		cond_resched();
	}
	totals.failed += tried - moved;
	return moved;
}

u32 demote(struct mm_struct *mm, struct space *space, struct tiers *tiers)
{
	u32 most = tiers->fast_node == tiers->slow_node ? 0 : tiers->moves;
	u32 moved = move_flagged(mm, space, IS_MOVING | IS_FAST, tiers->slow_node, most);

	totals.demoted += moved;
	space->fast -= moved;
	tiers->moves -= moved;
	return moved;
}

/* Promote into the room that is really free: a page whose demotion failed still counts against the budget. */
u32 promote(struct mm_struct *mm, struct space *space, struct tiers *tiers)
{
	u32 room = tiers->fast_node == tiers->slow_node ? 0 : tiers->budget - min(tiers->budget, space->fast);
	u32 moved = move_flagged(mm, space, IS_MOVING, tiers->fast_node, min(room, tiers->moves));

	totals.promoted += moved;
	space->fast += moved;
	tiers->moves -= moved;
	return moved;
}

// SPDX-License-Identifier: GPL-2.0
/* Counts and moves a knode's cached pages, with its inode held. */
#include <linux/migrate.h>
#include <linux/pagemap.h>
#include <linux/writeback.h>

#include "../include/compat.h"
#include "klocs.h"

/* An allocation on a full node fails, and reclaims nothing. */
#define ON_NODE(gfp) (((gfp) & ~__GFP_RECLAIM) | __GFP_THISNODE | __GFP_NOMEMALLOC | __GFP_NOWARN)
#define COUNTED_AT_ONCE 4096

/*
 * s_umount keeps an unmount from finding the inode busy, and a freeze from blocking our iput().
 * Inodes and superblocks are freed through RCU, and only after their knodes.
 */
static struct inode *get_inode(struct lakeml_knode *knode)
{
	struct super_block *sb = NULL;
	struct inode *inode;

	rcu_read_lock();
	raw_spin_lock_irq(&knode->lock);
	inode = knode->inode;
	if (inode && !knode->is_socket && !knode_is_stale(knode))
		sb = knode->sb;
	raw_spin_unlock_irq(&knode->lock);
	if (sb && down_read_trylock(&sb->s_umount)) {
		inode = sb->s_flags & SB_ACTIVE && sb->s_writers.frozen == SB_UNFROZEN ? igrab(inode) : NULL;
		if (!inode)
			up_read(&sb->s_umount);
	} else {
		inode = NULL;
	}
	rcu_read_unlock();
	return inode;
}

static void put_inode(struct inode *inode)
{
	struct super_block *sb = inode->i_sb;

	iput(inode);
	up_read(&sb->s_umount);
}

struct census {
	int home;
	long pages, fast, visits;
};

static bool count_folio(struct folio *folio, void *data)
{
	struct census *census = data;

	if (!(++census->visits % COUNTED_AT_ONCE))
		return false;
	census->pages += folio_nr_pages(folio);
	census->fast += folio_nid(folio) == census->home ? folio_nr_pages(folio) : 0;
	return true;
}

/*
 * Recount a knode's pages, to cover those that predate it or that the kernel moved. The next count
 * corrects a race.
 */
void recount(struct lakeml_knode *knode)
{
	struct census census = { READ_ONCE(knode->home) };
	struct inode *inode = get_inode(knode);
	pgoff_t index = 0;

	if (!inode)
		return;
	while (index != ULONG_MAX && READ_ONCE(knode->inode) == inode) {
		rcu_read_lock();
		lakeml_itr_knode_cache(knode, &index, ULONG_MAX, count_folio, &census);
		rcu_read_unlock();
		cond_resched();
	}
	raw_spin_lock_irq(&knode->lock);
	if (knode->inode == inode) {
		knode_count_pages(knode, census.pages - knode->heat.pages, census.fast - knode->heat.fast);
		knode->needs_count = false;
	}
	raw_spin_unlock_irq(&knode->lock);
	put_inode(inode);
}

#ifdef CONFIG_DEVICE_MIGRATION
/*
 * Only migrate_device_range() lets a module take a page off the LRU. It finds the page by its frame,
 * and refuses one that we hold a reference to. So the mark of writeback stands in for the reference,
 * as it does for a file system: the page cannot be freed until that ends. Nothing is written.
 */
static unsigned long isolate(struct address_space *mapping, struct folio *folio)
{
	unsigned long frame = folio_pfn(folio), entry = 0;
	bool is_marked = false;

	if (!folio_test_large(folio) && folio_trylock(folio)) {
		is_marked = folio->mapping == mapping && folio_test_uptodate(folio) && !folio_test_writeback(folio) &&
			    !folio_test_unevictable(folio);
		if (is_marked) {
			/* A file that has only been read has nothing to count the mark in. */
			lakeml_attach_writeback(mapping->host, folio);
			__folio_start_writeback(folio, true);
		}
		folio_unlock(folio);
	}
	folio_put(folio);
	if (is_marked) {
		migrate_device_range(&entry, frame, 1);
		folio_end_writeback(folio);
	}
	return entry;
}

/*
 * Migrate a folio, and drop the caller's reference. The file system moves its own buffers, as in
 * the kernel's migration.
 */
static bool move_folio(struct address_space *mapping, struct folio *folio, int node)
{
	struct folio *copy = __folio_alloc_node(ON_NODE(mapping_gfp_mask(mapping)), 0, node);
	unsigned long from, to;
	bool has_moved;

	if (!copy) {
		folio_put(folio);
		return false;
	}
	folio_lock(copy);
	to = migrate_pfn(folio_pfn(copy));
	from = isolate(mapping, folio);
	has_moved = from & MIGRATE_PFN_MIGRATE && folio->mapping == mapping &&
		    !mapping->a_ops->migrate_folio(mapping, copy, folio, MIGRATE_ASYNC);
	if (has_moved)
		folio->mapping = NULL;
	else
		from &= ~MIGRATE_PFN_MIGRATE;
	migrate_device_finalize(&from, &to, 1);
	return has_moved;
}
#else
static bool move_folio(struct address_space *mapping, struct folio *folio, int node)
{
	folio_put(folio);
	return false;
}
#endif

struct trip {
	struct lakeml_knode *knode;
	struct address_space *mapping;
	int home, to;
	u32 left;
	unsigned long deadline;
};

static bool goes_on(const struct trip *trip)
{
	return trip->left && time_before(jiffies, trip->deadline) && is_enforced() && trip->mapping->host->i_nlink &&
	       (trip->to != trip->home || atomic_long_read(&fast_pages) < READ_ONCE(settings.fast_pages));
}

static void move_range(struct trip *trip, pgoff_t index, pgoff_t last)
{
	bool promotes = trip->to == trip->home;
	struct folio_batch batch;
	u32 i;

	for (folio_batch_init(&batch); goes_on(trip) && index <= last &&
	     filemap_get_folios(trip->mapping, &index, last, &batch); folio_batch_init(&batch)) {
		for (i = 0; i < folio_batch_count(&batch); i++) {
			struct folio *folio = batch.folios[i];
			long pages = folio_nr_pages(folio);

			if ((folio_nid(folio) == trip->home) == promotes || !goes_on(trip)) {
				folio_put(folio);
			} else if (move_folio(trip->mapping, folio, trip->to)) {
				trip->left--;
				raw_spin_lock_irq(&trip->knode->lock);
				if (trip->knode->inode == trip->mapping->host)
					knode_count_pages(trip->knode, 0, promotes ? 1 : -1);
				raw_spin_unlock_irq(&trip->knode->lock);
			} else {
				this_cpu_add(totals[FAILED], pages);
			}
		}
		if (!promotes && goes_on(trip))
			trip->knode->swept = index;
		cond_resched();
	}
}

/* Demote pages in file order, or promote them starting from the last access. Returns how many moved. */
u32 move_pages_of(struct lakeml_knode *knode, bool promotes, u32 most, unsigned long deadline)
{
	struct trip trip = { knode, NULL, READ_ONCE(knode->home), READ_ONCE(settings.slow_node), most, deadline };
	pgoff_t start = promotes ? READ_ONCE(knode->cursor) : knode->swept;
	struct inode *inode;

	if (!promotes && trip.to == trip.home)
		return 0;
	trip.to = promotes ? trip.home : trip.to;
	inode = knode->can_move && has_memory(trip.to) ? get_inode(knode) : NULL;
	if (!inode)
		return 0;
	trip.mapping = inode->i_mapping;
	if (trip.mapping->a_ops->migrate_folio && !IS_SWAPFILE(inode)) {
		move_range(&trip, start, ULONG_MAX - 1);
		if (start)
			move_range(&trip, 0, start - 1);
	}
	put_inode(inode);
	this_cpu_add(totals[promotes ? PROMOTED : DEMOTED], most - trip.left);
	return most - trip.left;
}

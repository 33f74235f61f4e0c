// SPDX-License-Identifier: GPL-2.0
/* The kmap: every knode, by its inode. The inode's own xarray serves as a knode's tree of cache objects. */
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/uaccess.h>

#include "../include/compat.h"
#include "klocs.h"

#define RECENT_BITS 3

static void prepare(void *item)
{
	struct lakeml_knode *knode = item;

	raw_spin_lock_init(&knode->lock);
	INIT_LIST_HEAD(&knode->objects);
}

struct pool knodes = { sizeof(struct lakeml_knode), prepare, __RAW_SPIN_LOCK_UNLOCKED(knodes.lock) };
atomic_long_t fast_pages, knode_count;

static struct table kmap_table;
/* The fast path: each CPU finds the knodes that it used last without a lock. */
static DEFINE_PER_CPU(struct lakeml_knode *, recent[1 << RECENT_BITS]);
/* Changed under the mutex. The mutex keeps the pools alive for callers that sleep, and RCU for the others. */
static bool is_on;
static DEFINE_MUTEX(on_lock);

int home_for(int cpu)
{
	int node = READ_ONCE(settings.fast_node);

	return node == NUMA_NO_NODE ? cpu_to_mem(cpu) : node;
}

bool can_have_knode(const struct inode *inode)
{
	return S_ISSOCK(inode->i_mode) ||
	       (S_ISREG(inode->i_mode) && inode->i_sb->s_type->fs_flags & FS_REQUIRES_DEV && !IS_DAX(inode));
}

/*
 * Return whether the knode's inode was freed unnoticed, as happens while kprobes are disarmed
 * through debugfs. The inode's memory may then hold anything.
 */
bool knode_is_stale(const struct lakeml_knode *knode)
{
	struct inode *inode = knode->inode;
	typeof(lakeml_inode_state(inode)) state;
	typeof(inode->i_ino) number;
	struct super_block *sb;
	u32 generation;

	return get_kernel_nofault(sb, &inode->i_sb) || sb != knode->sb ||
	       get_kernel_nofault(number, &inode->i_ino) || number != knode->number ||
	       get_kernel_nofault(generation, &inode->i_generation) || generation != knode->generation ||
	       get_kernel_nofault(state, &lakeml_inode_state(inode)) || state & I_CLEAR;
}

static struct lakeml_knode *in_bucket(const struct inode *inode)
{
	struct lakeml_knode *knode;

	hlist_for_each_entry(knode, bucket_of(&kmap_table, inode), link)
		if (knode->inode == inode)
			return knode;
	return NULL;
}

struct lakeml_knode *kmap_find(const struct inode *inode)
{
	u32 place = hash_ptr(inode, RECENT_BITS);
	struct lakeml_knode *knode = this_cpu_read(recent[place]);
	unsigned long flags;

	if (!knode || READ_ONCE(knode->inode) != inode) {
		if (hlist_empty(bucket_of(&kmap_table, inode)))
			return NULL;
		raw_spin_lock_irqsave(lock_of(&kmap_table, inode), flags);
		knode = in_bucket(inode);
		raw_spin_unlock_irqrestore(lock_of(&kmap_table, inode), flags);
		if (!knode)
			return NULL;
		this_cpu_write(recent[place], knode);
	}
	if (knode->sb == inode->i_sb && knode->number == inode->i_ino && knode->generation == inode->i_generation)
		return knode;
	this_cpu_inc(totals[STALE]);
	kmap_forget(inode);
	return NULL;
}

void knode_count_pages(struct lakeml_knode *knode, long pages, long fast)
{
	struct lakeml_heat *heat = &knode->heat;

	lockdep_assert_held(&knode->lock);
	heat->pages = lakeml_clamp(heat->pages + pages, 0, U32_MAX);
	fast = lakeml_clamp(heat->fast + fast, 0, heat->pages);
	atomic_long_add(fast - heat->fast, &fast_pages);
	heat->fast = fast;
}

/* Remove an inode's knode. This never reads the inode, which may have been freed. */
void kmap_forget(const struct inode *inode)
{
	struct lakeml_knode *knode;
	unsigned long flags;

	if (hlist_empty(bucket_of(&kmap_table, inode)))
		return;
	raw_spin_lock_irqsave(lock_of(&kmap_table, inode), flags);
	knode = in_bucket(inode);
	if (knode) {
		hlist_del(&knode->link);
		raw_spin_lock(&knode->lock);
		WRITE_ONCE(knode->inode, NULL);
		knode_count_pages(knode, -(long)knode->heat.pages, 0);
		raw_spin_unlock(&knode->lock);
	}
	raw_spin_unlock_irqrestore(lock_of(&kmap_table, inode), flags);
	if (knode) {
		objects_forget_all(knode);
		atomic_long_dec(&knode_count);
		pool_give(&knodes, knode);
	}
}

static void add_to_kmap(struct lakeml_knode *knode, struct inode *inode)
{
	raw_spin_lock(&knode->lock);
	memset_startat(knode, 0, sb);
	knode->sb = inode->i_sb;
	knode->number = inode->i_ino;
	knode->generation = inode->i_generation;
	knode->device = inode->i_sb->s_dev;
	knode->is_socket = S_ISSOCK(inode->i_mode);
	/* Others may start a page's writeback without looking whether move.c has marked it. */
	knode->can_move = (inode->i_sb->s_magic == EXT4_SUPER_MAGIC || inode->i_sb->s_magic == XFS_SUPER_MAGIC) &&
			  inode->i_blkbits <= PAGE_SHIFT;
	knode->needs_count = READ_ONCE(inode->i_mapping->nrpages);
	knode->cpu = smp_processor_id();
	knode->home = home_for(knode->cpu);
	WRITE_ONCE(knode->inode, inode);
	raw_spin_unlock(&knode->lock);
	hlist_add_head(&knode->link, bucket_of(&kmap_table, inode));
	atomic_long_inc(&knode_count);
}

struct lakeml_knode *lakeml_map_knode(struct inode *inode)
{
	struct lakeml_knode *knode, *fresh;
	unsigned long flags;

	if (!smp_load_acquire(&is_on) || !can_have_knode(inode))
		return NULL;
	knode = kmap_find(inode);
	fresh = knode ? NULL : pool_take(&knodes);
	if (!fresh)
		return knode;
	raw_spin_lock_irqsave(lock_of(&kmap_table, inode), flags);
	knode = in_bucket(inode);
	if (!knode)
		add_to_kmap(fresh, inode);
	raw_spin_unlock_irqrestore(lock_of(&kmap_table, inode), flags);
	if (knode)
		pool_give(&knodes, fresh);
	else
		object_add(fresh, inode, inode, sizeof(*inode), false);
	return knode ?: fresh;
}
EXPORT_SYMBOL_GPL(lakeml_map_knode);

void lakeml_itr_knode_cache(struct lakeml_knode *knode, pgoff_t *index, pgoff_t last,
			    bool (*visit)(struct folio *folio, void *data), void *data)
{
	struct inode *inode = READ_ONCE(knode->inode);
	XA_STATE(xas, inode ? &inode->i_mapping->i_pages : NULL, *index);
	struct folio *folio;

	if (!inode)
		return;
	xas_for_each(&xas, folio, last) {
		if (xas_retry(&xas, folio) || xa_is_value(folio))
			continue;
		if (!visit(folio, data)) {
			*index = xas.xa_index;
			return;
		}
	}
	*index = ULONG_MAX;
}
EXPORT_SYMBOL_GPL(lakeml_itr_knode_cache);

int lakeml_find_cpu(const struct lakeml_knode *knode)
{
	return READ_ONCE(knode->cpu);
}
EXPORT_SYMBOL_GPL(lakeml_find_cpu);

static bool describe(struct lakeml_knode *knode, struct lakeml_knode_info *info)
{
	const struct lakeml_heat *heat = &knode->heat;
	bool exists;

	raw_spin_lock_irq(&knode->lock);
	exists = knode->inode;
	*info = (struct lakeml_knode_info){
		knode->device, knode->number, knode->is_socket, heat->is_active, heat->inuse, heat->age, heat->bounces,
		heat->pages, heat->fast, knode->object_count, knode->slab_bytes, lakeml_find_cpu(knode),
	};
	strscpy(info->name, knode->name, sizeof(info->name));
	raw_spin_unlock_irq(&knode->lock);
	return exists;
}

static int colder_first(const void *one, const void *other)
{
	const struct lakeml_knode_info *a = one, *b = other;

	return a->is_active - b->is_active ?: (int)b->age - (int)a->age;
}

int lakeml_get_lru_knodes(struct lakeml_knode_info *infos, u32 room)
{
	u32 most = atomic_long_read(&knode_count) + 64, count = 0;
	struct lakeml_knode_info *all = kvmalloc_array(most, sizeof(*all), GFP_KERNEL | __GFP_NOWARN);
	struct lakeml_knode *knode;

	if (!all)
		return -ENOMEM;
	mutex_lock(&on_lock);
	for_each_knode(knode) {
		count += count < most && describe(knode, &all[count]);
		cond_resched();
	}
	mutex_unlock(&on_lock);
	sort(all, count, sizeof(*all), colder_first, NULL);
	count = min(count, room);
	memcpy(infos, all, count * sizeof(*all));
	kvfree(all);
	return count;
}
EXPORT_SYMBOL_GPL(lakeml_get_lru_knodes);

int kmap_start(void)
{
	int err = table_make(&kmap_table);

	if (err)
		return err;
	err = objects_start();
	if (err)
		table_free(&kmap_table);
	else
		smp_store_release(&is_on, true);
	return err;
}

void kmap_stop(void)
{
	int cpu;

	mutex_lock(&on_lock);
	WRITE_ONCE(is_on, false);
	synchronize_rcu();
	for_each_possible_cpu(cpu)
		memset(per_cpu_ptr(recent, cpu), 0, sizeof(recent));
	objects_stop();
	pool_empty(&knodes);
	table_free(&kmap_table);
	atomic_long_set(&fast_pages, 0);
	atomic_long_set(&knode_count, 0);
	mutex_unlock(&on_lock);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Memory pools for the tracking metadata, within its limit. They avoid the slab allocator, which is
 * traced.
 */
#include <linux/mm.h>
#include <linux/vmalloc.h>

#include "klocs.h"

/* A hash table gets one bucket for this many bytes of the limit. */
#define BYTES_PER_BUCKET 2048

struct chunk {
	struct chunk *next;
	u8 items[];
};

atomic_long_t metadata_bytes;

static bool fits(const struct pool *pool, const struct chunk *chunk, const u8 *item)
{
	return item + pool->size <= (const u8 *)chunk + PAGE_SIZE;
}

/* Allocate a chunk without waking kswapd, as the caller may hold a runqueue's lock. */
static struct chunk *new_chunk(void)
{
	int node = READ_ONCE(settings.fast_node);
	struct page *page = NULL;

	if (atomic_long_add_return(PAGE_SIZE, &metadata_bytes) <= 1024L * READ_ONCE(settings.memory_kib))
		page = alloc_pages_node(has_memory(node) ? node : NUMA_NO_NODE, __GFP_ZERO | __GFP_NOWARN, 0);
	if (!page)
		atomic_long_sub(PAGE_SIZE, &metadata_bytes);
	return page ? page_address(page) : NULL;
}

void *pool_take(struct pool *pool)
{
	struct chunk *chunk = NULL;
	unsigned long flags;
	void **taken;
	u8 *item;

	raw_spin_lock_irqsave(&pool->lock, flags);
	if (!pool->free) {
		raw_spin_unlock_irqrestore(&pool->lock, flags);
		chunk = new_chunk();
		raw_spin_lock_irqsave(&pool->lock, flags);
	}
	if (chunk) {
		for (item = chunk->items; fits(pool, chunk, item); item += pool->size) {
			if (pool->prepare)
				pool->prepare(item);
			*(void **)item = pool->free;
			pool->free = item;
		}
		chunk->next = pool->chunks;
		smp_store_release(&pool->chunks, chunk);
	}
	taken = pool->free;
	if (taken)
		pool->free = *taken;
	else
		this_cpu_inc(totals[SKIPPED]);
	raw_spin_unlock_irqrestore(&pool->lock, flags);
	return taken;
}

void pool_give(struct pool *pool, void *item)
{
	unsigned long flags;

	raw_spin_lock_irqsave(&pool->lock, flags);
	*(void **)item = pool->free;
	pool->free = item;
	raw_spin_unlock_irqrestore(&pool->lock, flags);
}

/* Iterate over all items, free or not. NULL gives the first, and the last gives NULL. */
void *pool_next(struct pool *pool, void *item)
{
	struct chunk *chunk = (struct chunk *)((unsigned long)item & PAGE_MASK);

	if (item && fits(pool, chunk, item + pool->size))
		return item + pool->size;
	chunk = item ? chunk->next : smp_load_acquire(&pool->chunks);
	return chunk ? chunk->items : NULL;
}

void pool_empty(struct pool *pool)
{
	struct chunk *chunk;

	while ((chunk = pool->chunks)) {
		pool->chunks = chunk->next;
		free_page((unsigned long)chunk);
		atomic_long_sub(PAGE_SIZE, &metadata_bytes);
	}
	pool->free = NULL;
}

int table_make(struct table *table)
{
	u32 i;

	table->bits = ilog2(max(1024L * READ_ONCE(settings.memory_kib) / BYTES_PER_BUCKET, 64L));
	table->buckets = vzalloc(sizeof(*table->buckets) << table->bits);
	if (!table->buckets)
		return -ENOMEM;
	atomic_long_add(sizeof(*table->buckets) << table->bits, &metadata_bytes);
	for (i = 0; i < ARRAY_SIZE(table->locks); i++)
		raw_spin_lock_init(&table->locks[i]);
	return 0;
}

void table_free(struct table *table)
{
	atomic_long_sub(sizeof(*table->buckets) << table->bits, &metadata_bytes);
	vfree(table->buckets);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A best-fit allocator for the shared region. Its metadata is outside the worker's reach. */
#include "remote.h"

#define BLOCK_ALIGN 64

struct block {
	struct lakeml_buffer buffer;
	u32 start, end;
	u32 holders;
	struct block *prev, *next;	/* by address while it is in use */
};

static char *region;
static struct block blocks[LAKEML_MAX_BUFFERS], first, last, *spare;

void lakeml_region_init(void *base, u32 size)
{
	u32 i;

	region = base;
	first = (struct block){ .end = ALIGN(sizeof(struct lakeml_rings), BLOCK_ALIGN), .next = &last };
	last = (struct block){ .start = size, .prev = &first };
	for (spare = NULL, i = 0; i < LAKEML_MAX_BUFFERS; spare = &blocks[i++])
		blocks[i].next = spare;
	lakeml_link = (struct lakeml_worker_info){ .region = size };
}

/* Return the block before the smallest gap that is large enough. */
static struct block *best_fit(u32 size)
{
	struct block *block, *best = NULL;
	u32 best_gap = U32_MAX;

	for (block = &first; block->next && best_gap != size; block = block->next) {
		u32 gap = block->next->start - block->end;

		if (gap >= size && gap < best_gap) {
			best_gap = gap;
			best = block;
		}
	}
	return best;
}

struct lakeml_buffer *lakeml_buffer_get(size_t size)
{
	unsigned long flags = lakeml_link_lock();
	u32 room = ALIGN(size ?: 1, BLOCK_ALIGN);
	struct block *before = spare && size <= LAKEML_MAX_REGION ? best_fit(room) : NULL, *block = spare;

	if (before) {
		spare = block->next;
		*block = (struct block){
			{ region + before->end, size }, before->end, before->end + room, 1, before, before->next
		};
		before->next = block->next->prev = block;
		lakeml_link.used += room;
	}
	lakeml_link_unlock(flags);
	return before ? &block->buffer : NULL;
}
EXPORT_SYMBOL_GPL(lakeml_buffer_get);

u64 lakeml_buffer_hold(struct lakeml_buffer *buffer)
{
	struct block *block = (struct block *)buffer;

	block->holders++;
	return (u64)block->start << 32 | lakeml_min(buffer->size, block->end - block->start);
}

void lakeml_buffer_put(struct lakeml_buffer *buffer)
{
	struct block *block = (struct block *)buffer;
	unsigned long flags;

	if (!buffer)
		return;
	flags = lakeml_link_lock();
	if (!--block->holders) {
		if (buffer->secret) {
			lakeml_link_unlock(flags);
			memset(region + block->start, 0, block->end - block->start);
			flags = lakeml_link_lock();
		}
		block->prev->next = block->next;
		block->next->prev = block->prev;
		block->next = spare;
		spare = block;
		lakeml_link.used -= block->end - block->start;
	}
	lakeml_link_unlock(flags);
}
EXPORT_SYMBOL_GPL(lakeml_buffer_put);

// SPDX-License-Identifier: GPL-2.0
/* A ring without locks, from the probes to the worker. */
#include <linux/log2.h>

#include "hook.h"

#define MAX_CELLS 4096

struct cell {
	struct event event;
	u32 turn;		/* one more than the position of the last event that was written whole */
};

static struct cell *cells;
static u32 size;
static u32 claimed ____cacheline_aligned_in_smp;
static u32 taken ____cacheline_aligned_in_smp;

/* Lay out an empty queue in zeroed memory, and return how many bytes of it that takes. */
size_t queue_create(void *memory, size_t most)
{
	cells = memory;
	size = rounddown_pow_of_two(min_t(size_t, most / sizeof(*cells), MAX_CELLS));
	WRITE_ONCE(claimed, 0);
	WRITE_ONCE(taken, 0);
	return size * sizeof(*cells);
}

bool queue_put(const struct event *event)
{
	u32 position = READ_ONCE(claimed);
	struct cell *cell;

	do {
		/* Pairs with the release in queue_take(). A stale position may lie before @taken. */
		if ((s32)(position - smp_load_acquire(&taken)) >= (s32)size)
			return false;
	} while (!try_cmpxchg(&claimed, &position, position + 1));
	cell = &cells[position & (size - 1)];
	cell->event = *event;
	/* Pairs with the acquire in queue_take(). */
	smp_store_release(&cell->turn, position + 1);
	return true;
}

bool queue_take(struct event *event)
{
	const struct cell *cell = &cells[taken & (size - 1)];

	/* Pairs with the release in queue_put(). */
	if (smp_load_acquire(&cell->turn) != taken + 1)
		return false;
	*event = cell->event;
	/* The cell may be written again only once it has been read. */
	smp_store_release(&taken, taken + 1);
	return true;
}

u32 queue_backlog(void)
{
	return READ_ONCE(claimed) - READ_ONCE(taken);
}

bool queue_is_filling(void)
{
	return queue_backlog() >= size / 8;
}

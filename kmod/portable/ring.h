/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A ring in shared memory, with one writer and one reader at a time. Each keeps its position to
 * itself, and a message is copied out once, so neither has to trust the other. It cannot fill up,
 * because there are no more calls in flight than it has cells.
 */
#ifndef LAKEML_RING_H
#define LAKEML_RING_H

#include "../uapi/lakeml_worker.h"
#include "port.h"

/* Append a message, and return whether the reader must be woken. */
static inline bool lakeml_ring_put(struct lakeml_ring *ring, u64 *position, const struct lakeml_message *message)
{
	struct lakeml_cell *cell = &ring->cell[*position % LAKEML_MAX_CALLS];

	cell->message = *message;
	__atomic_store_n(&cell->turn, ++*position, __ATOMIC_SEQ_CST);
	return __atomic_load_n(&ring->asleep, __ATOMIC_SEQ_CST);
}

static inline bool lakeml_ring_has(const struct lakeml_ring *ring, u64 position)
{
	return __atomic_load_n(&ring->cell[position % LAKEML_MAX_CALLS].turn, __ATOMIC_SEQ_CST) == position + 1;
}

static inline bool lakeml_ring_take(const struct lakeml_ring *ring, u64 *position, struct lakeml_message *message)
{
	if (!lakeml_ring_has(ring, *position))
		return false;
	*message = ring->cell[(*position)++ % LAKEML_MAX_CALLS].message;
	/* Or the compiler might read the cell again in place of the copy. */
	__asm__ volatile("" : : "r"(message) : "memory");
	return true;
}

/* Announce whether the reader sleeps. After announcing it, check the ring once more before sleeping. */
static inline void lakeml_ring_sleeps(struct lakeml_ring *ring, bool asleep)
{
	__atomic_store_n(&ring->asleep, asleep, __ATOMIC_SEQ_CST);
}

#endif

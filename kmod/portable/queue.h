/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The host's end of an agent's memory: a ring that can fill, and a staged transaction. It trusts neither. */
#ifndef LAKEML_QUEUE_H
#define LAKEML_QUEUE_H

#include "../uapi/lakeml_wave.h"
#include "ring.h"

/* The turn, and what precedes a message's words. */
#define LAKEML_HEADER_WORDS	4
#define LAKEML_STAGED_WORDS	(1 + sizeof(struct lakeml_txn) / 8)

struct lakeml_sender {
	u64 sent;
	u64 taken;		/* cached: reading it is slow, so that is done only when the ring seems full */
};

static inline bool lakeml_queue_has_room(const struct lakeml_ring *ring, struct lakeml_sender *sender)
{
	if (sender->sent - sender->taken >= LAKEML_MAX_CALLS)
		sender->taken = __atomic_load_n(&ring->taken, __ATOMIC_ACQUIRE);
	return sender->sent - sender->taken < LAKEML_MAX_CALLS;
}

/* Writes only the first words, so that a short message is one cache line. The ring must have room. */
static inline void lakeml_queue_put(struct lakeml_ring *ring, struct lakeml_sender *sender,
				    const struct lakeml_message *message, u32 words)
{
	struct lakeml_cell *cell = &ring->cell[sender->sent % LAKEML_MAX_CALLS];

	memcpy(&cell->message, message, offsetof(struct lakeml_message, word) + 8 * words);
	__atomic_store_n(&cell->turn, ++sender->sent, __ATOMIC_RELEASE);
}

/* Copy a staged transaction that is later than @after. It may be invalid, but never mixes two valid ones. */
static inline bool lakeml_staged_read(const struct lakeml_staged *staged, u64 after, struct lakeml_txn *txn)
{
	u64 turn = __atomic_load_n(&staged->turn, __ATOMIC_ACQUIRE);

	if (turn <= after)
		return false;
	*txn = staged->txn;
	__asm__ volatile("" : : "r"(txn) : "memory");
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	txn->id = turn;
	return __atomic_load_n(&staged->turn, __ATOMIC_RELAXED) == turn;
}

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Keyed history, and predictions that wait for their outcome. The module and a replay both run this. */
#ifndef LAKEML_HISTORY_H
#define LAKEML_HISTORY_H

#include "../table.h"
#include "../../uapi/lakeml_events.h"

/* A prediction whose outcome has not come yet. */
struct lakeml_waiting {
	u32 next;
	s64 note[4];		/* the observer's */
	s64 values[];		/* the predicting event's registers, and in the end its label */
};

/* What a caller learns of its events. The functions run while the label's key is locked. */
struct lakeml_observer {
	/* If set, this gives each event its time, once the event's keys are locked. */
	u64 (*clock)(void);
	/* An event of the predicting type. @waiting is NULL unless it now waits for its outcome. */
	void (*predict)(struct lakeml_observer *observer, const s64 *values, struct lakeml_waiting *waiting);
	/* A waiting prediction has its label. */
	void (*label)(struct lakeml_observer *observer, const struct lakeml_waiting *waiting);
	struct lakeml_history_counts *counts;
};

struct lakeml_history;

static inline const struct lakeml_event_table *lakeml_event_table_of(const struct lakeml_table *table)
{
	return table && table->magic == LAKEML_EVENTS_MAGIC ? (const void *)table : NULL;
}

static __always_inline bool lakeml_holds(s64 condition)
{
	return condition && condition != LAKEML_MISSING;
}

/* Return NULL if an 8-byte-aligned event table is safe to run, or else what is wrong. */
const char *lakeml_event_table_check(const struct lakeml_event_table *table, size_t size);

/* Return the bytes that lakeml_history_create() allocates. */
size_t lakeml_history_size(const struct lakeml_event_table *table, u32 spare);

/*
 * Create empty history for a checked table, which must outlive it. Free it with lakeml_free(). Each key
 * has room for one waiting prediction, and all keys share room for @spare more. May sleep.
 */
struct lakeml_history *lakeml_history_create(const struct lakeml_event_table *table, u32 spare);

/*
 * Take in one event. @values has LAKEML_MAX_REGISTERS registers, of which the caller has set the columns.
 *
 * In the kernel, any number of CPUs may call this and lakeml_history_expire() at once. Each caller must
 * have interrupts off, and must keep its own CPU from entering either function a second time.
 */
void lakeml_history_add(struct lakeml_history *history, s64 *values, struct lakeml_observer *observer);

/*
 * Compute the history fields that a predicting event with only this key would get now, and change nothing.
 * Return whether the key has a history. @copies is scratch space. The rules for callers are those above.
 */
bool lakeml_history_peek(struct lakeml_history *history, u32 key_table, s64 key, s64 *values,
			 s64 copies[2][LAKEML_MAX_WORDS], u64 (*clock)(void));

/* Label the predictions whose deadline lies before @now, in one set of the label's key table. */
void lakeml_history_expire(struct lakeml_history *history, u32 set, s64 now, struct lakeml_observer *observer);

/* Load into the CPU's cache the history of a key that comes @soon, and the set of one that comes @later. */
void lakeml_history_prefetch(struct lakeml_history *history, u32 table, s64 soon, s64 later);

#endif

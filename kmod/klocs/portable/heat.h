/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* How hot each knode is, and how much fast memory it gets: for the module and the simulator alike. */
#ifndef LAKEML_HEAT_H
#define LAKEML_HEAT_H

#include "reuse.h"

#define LAKEML_KNODE_FEATURES 16
/* A classifier's classes: the next use is within 2 ticks, within 10, within the horizon, or later. */
#define LAKEML_WAITS 4
#define LAKEML_LAST_ACTIVE_WAIT 1
/* At most one part in this many of the fast memory is kept free for new pages. */
#define LAKEML_HEADROOM 8

struct lakeml_heat {
	struct lakeml_reuse reuse;
	u32 inuse;			/* open files */
	u32 pages, fast;		/* in the page cache */
	u32 read, written;		/* pages, in this tick */
	u32 last_read, last_written, average;
	u32 predicted;			/* the reuse that a model predicted, while is_predicted */
	u16 age, life, gap, older_gap, busy_ticks, opens;
	u8 clock;
	u8 bounces;			/* how often it was used again after a demotion */
	bool is_used, is_out, is_active, is_mapped, was_written, is_predicted;
	bool is_following;		/* its user has gone to another node, and its pages have not yet */
};

/* One knode's request for fast memory in a tick, and what it is granted. */
struct lakeml_claim {
	void *owner;
	u32 rank;			/* the lowest is the hottest */
	u32 pages, fast, granted;
	s64 reuse;			/* expected within the horizon */
	bool is_active, is_wanted, is_deleted;
	bool is_unseen;			/* it is wanted for uses that the counts do not show */
	bool is_new;			/* most of its pages are too new to tell how they will be used */
	bool is_candidate;		/* for promotion by lakeml_break_even() */
};

extern const char *const lakeml_knode_names[LAKEML_KNODE_FEATURES];

void lakeml_heat_open(struct lakeml_heat *heat);
void lakeml_heat_close(struct lakeml_heat *heat);
void lakeml_heat_use(struct lakeml_heat *heat, u32 read, u32 written);
void lakeml_heat_bounce(struct lakeml_heat *heat);
void lakeml_heat_tick(struct lakeml_heat *heat, u32 cold_ticks, u32 average_ticks);
void lakeml_heat_features(const struct lakeml_heat *heat, s64 *features);
u32 lakeml_wait_class(u32 ticks);

/* Make a knode's claim from the predicted class, or by the paper's rule if that is LAKEML_MISSING. */
struct lakeml_claim lakeml_heat_claim(struct lakeml_heat *heat, u32 cold_ticks, s64 wait_class);
int lakeml_hotter_first(const void *one, const void *other);
/*
 * The paper's rule: share out the budget among claims that are sorted hottest first, whatever the moves
 * cost. @shortage is the number of pages that the fast node itself lacks of its headroom. Inactive knodes
 * give those up whatever the budget is.
 */
void lakeml_grant(struct lakeml_claim *claims, u32 count, u32 budget, u64 shortage);

#endif

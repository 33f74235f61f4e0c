/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* How hot each knode is, and how much fast memory it gets: for the module and the simulator alike. */
#ifndef LAKEML_HEAT_H
#define LAKEML_HEAT_H

#include "../../portable/port.h"

#define LAKEML_KNODE_FEATURES 13
/* A model's classes: the next use is within 2 ticks, within 10, within 40, or later. */
#define LAKEML_WAITS 4
#define LAKEML_LONGEST_WAIT 40
/* Fast memory has room while one part in this many is free for new pages. */
#define LAKEML_HEADROOM 8

struct lakeml_heat {
	u32 inuse;			/* open files */
	u32 pages, fast;		/* in the page cache */
	u32 read, written;		/* pages, in this tick */
	u32 last_read, last_written, average;
	u16 age, life, gap, older_gap, busy_ticks, opens;
	u8 clock;
	u8 bounces;			/* how often it was used again after a demotion */
	bool is_used, is_out, is_active, is_mapped, was_written;
	bool is_following;		/* its user has gone to another node, and its pages have not yet */
};

/* One knode's request for fast memory in a tick, and what it is granted. */
struct lakeml_claim {
	void *owner;
	u32 rank;			/* the lowest is the hottest */
	u32 pages, fast, granted;
	bool is_active, is_wanted, is_deleted;
};

extern const char *const lakeml_knode_names[LAKEML_KNODE_FEATURES];

void lakeml_heat_open(struct lakeml_heat *heat);
void lakeml_heat_close(struct lakeml_heat *heat);
void lakeml_heat_use(struct lakeml_heat *heat, u32 read, u32 written);
void lakeml_heat_bounce(struct lakeml_heat *heat);
void lakeml_heat_tick(struct lakeml_heat *heat, u32 cold_ticks);
void lakeml_heat_features(const struct lakeml_heat *heat, s64 *features);
u32 lakeml_wait_class(u32 ticks);

/* Make a knode's claim from the predicted class, or by the paper's rule if that is LAKEML_MISSING. */
struct lakeml_claim lakeml_heat_claim(struct lakeml_heat *heat, u32 cold_ticks, s64 wait_class);
int lakeml_hotter_first(const void *one, const void *other);
/*
 * Share out the budget among claims that are sorted hottest first. @shortage is the number of pages that
 * the fast node itself lacks of its headroom. Inactive knodes give those up whatever the budget is.
 */
void lakeml_grant(struct lakeml_claim *claims, u32 count, u32 budget, u64 shortage);

#endif

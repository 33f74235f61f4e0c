/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * How often a knode's cached pages are used. A use is a page's worth of bytes read or written, and a
 * reuse is any use but the first. All figures that leave these functions are uses per 100 pages.
 */
#ifndef LAKEML_REUSE_H
#define LAKEML_REUSE_H

#include "../../portable/port.h"

/* The number of ticks within which a migration has to pay for itself. */
#define LAKEML_HORIZON 40
#define LAKEML_MOST_REUSE 1000000

struct lakeml_reuse {
	u64 bytes;		/* read and written in this tick */
	u64 unused_bytes;	/* of new pages whose first use is still to come */
	/* These count in units of 2^-16. */
	u64 total, average;	/* reuses per page: all so far, and a sum that decays */
	u64 young;		/* new pages, as a sum that decays over the horizon */
	u64 young_uses;		/* the new pages' share of the last tick's uses */
	u32 born, last_born;	/* new pages, in this tick and in the last */
	u32 recent;		/* the reuse within the horizon, if the moving average holds */
};

/* The pages that have entered the page cache of late, and their uses: decaying sums over all knodes. */
struct lakeml_inflow {
	u64 pages, uses;
	u64 recent_pages;	/* as @pages, but it decays within a few ticks */
};

/* End a tick for a knode that has @pages. Its moving average reaches about @average_ticks back. */
void lakeml_reuse_tick(struct lakeml_reuse *reuse, u32 pages, u32 average_ticks);
/* Return all reuse so far. It wraps around, so that the difference of two readings is always right. */
u32 lakeml_reuse_total(const struct lakeml_reuse *reuse);
/* Return the percentage of a knode's pages that are new. */
u32 lakeml_young_share(const struct lakeml_reuse *reuse, u32 pages);

/* At each tick, age the inflow and then add every knode to it. */
void lakeml_inflow_age(struct lakeml_inflow *inflow);
void lakeml_inflow_add(struct lakeml_inflow *inflow, const struct lakeml_reuse *reuse);
/* Return the uses that a new page can expect within the horizon, its first included. */
u32 lakeml_inflow_uses(const struct lakeml_inflow *inflow);
/* Return how many new pages to expect before the next tick can make room for more. */
u64 lakeml_inflow_pages(const struct lakeml_inflow *inflow);

#endif

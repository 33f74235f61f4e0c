/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The placement decision, which the module and the simulator share: which moves pay for themselves. */
#ifndef LAKEML_PLACEMENT_H
#define LAKEML_PLACEMENT_H

#include "pages.h"

/* Predicted counts are clamped to this, so that sums of them cannot overflow. */
#define LAKEML_MAX_SCORE	(1LL << 60)

struct lakeml_tier_policy {
	/*
	 * The number of slow accesses that cost as much as one migration. Scores are then predicted
	 * accesses per epoch, in thousandths. With 0, moves are free, and scores only rank the pages.
	 */
	u32 move_cost;
	u32 horizon;		/* the epochs in which a move must pay for itself; at least 1 */
	u32 headroom;		/* the room to keep free, as a multiple of an epoch's new pages */
	/*
	 * With 0, the model scores every page in every epoch. Otherwise it runs on demand, for the pages
	 * that might move. In between, a page's score is an estimate: a moving average of its counts
	 * over this many epochs, which starts from the model's last prediction.
	 */
	u32 estimate_epochs;
};

static inline bool lakeml_scores_on_demand(const struct lakeml_tier_policy *policy)
{
	return policy->move_cost && policy->estimate_epochs;
}

/* Signs that a page's estimate is out of date. */
enum {
	LAKEML_PAGE_WARMING = 1,	/* it or a neighbour is busy, or its turn in a cycle has come */
	LAKEML_PAGE_COOLING = 2,	/* a busy burst has just ended */
};

u8 lakeml_page_signs(const struct lakeml_page *page, u32 move_cost);

/* A page that may move. Of two with the same score, that with the higher recency is the better. */
struct lakeml_rank {
	s64 score, recency;
	u32 id;
	bool is_estimate;
};

/* One epoch's decision, in progress. */
struct lakeml_plan {
	struct lakeml_tier_policy policy;
	/* The slow pages fill the caller's array from its start, and the fast ones from its end. */
	struct lakeml_rank *slow, *fast;
	size_t slow_count, fast_count;
	s64 room;		/* free pages beyond the headroom; negative if there are too few */
	s64 price;		/* of one migration, as a score */
	bool is_sorted;
	/* The caller's: run the model on a page. Return LAKEML_MISSING to leave the page where it is. */
	s64 (*score)(struct lakeml_plan *plan, u32 id);
};

/*
 * Start a plan for a tier of @budget pages that holds @fast, after an epoch with @arrivals new pages.
 * The caller has set the policy and score(). @ranks has @size entries, one for each page to be added.
 */
void lakeml_plan_start(struct lakeml_plan *plan, struct lakeml_rank *ranks, size_t size, u32 budget, u32 fast,
		       u32 arrivals);

/* Return a page's estimate after an epoch in which it has had @count accesses. */
static inline s64 lakeml_estimate(const struct lakeml_tier_policy *policy, s64 score, u32 count)
{
	return score + (1000LL * count - score) / policy->estimate_epochs;
}

/* Offer a page that can be moved. Its rank holds its estimate, if the model runs on demand. */
void lakeml_plan_add(struct lakeml_plan *plan, struct lakeml_rank rank, bool is_fast, u8 signs);

enum lakeml_step { LAKEML_PLAN_DONE, LAKEML_PLAN_MOVE, LAKEML_PLAN_AGAIN };

/*
 * Take one step, after the last page has been added. With LAKEML_PLAN_MOVE, page @id should change
 * tiers. The most urgent moves come first, and none rests on an estimate of the page that moves.
 */
enum lakeml_step lakeml_plan_step(struct lakeml_plan *plan, u32 *id);

#endif

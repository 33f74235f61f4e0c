/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The policy klocs: a page moves only if the uses that it is expected to get repay the move, or if
 * there is no room for it. At each tick the caller makes every knode's claim, calls
 * lakeml_estimate_reuse(), sorts the claims by lakeml_most_reused_first(), and calls lakeml_break_even().
 */
#ifndef LAKEML_BREAK_EVEN_H
#define LAKEML_BREAK_EVEN_H

#include "heat.h"

struct lakeml_terms {
	u32 budget;		/* in pages */
	u64 shortage;		/* the pages that the fast node itself lacks of its headroom */
	u32 move_cost;		/* the uses per 100 pages that repay a move */
	u32 margin;		/* the percentage by which a gain must exceed the cost */
	struct lakeml_inflow inflow;
};

/*
 * Store a model's answer as the knode's predicted reuse, and return that, or LAKEML_MISSING. A regression
 * answers with the reuse, in thousandths. A classifier answers with the class of the wait until the next
 * use: the moving average then holds for an active knode, and an inactive one has no reuse.
 */
s64 lakeml_keep_prediction(struct lakeml_heat *heat, bool is_regression, s64 answer);

/*
 * Settle each claim's reuse. Inference takes time too, so a prediction replaces the moving average only
 * in the claims whose pages might move. @predict returns the reuse of a claim's owner, or LAKEML_MISSING.
 */
void lakeml_estimate_reuse(struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms,
			   s64 (*predict)(void *owner, void *data), void *data);
int lakeml_most_reused_first(const void *one, const void *other);
/* Return whether some slow pages have enough reuse to repay displacing idle ones. */
bool lakeml_has_hot_slow_pages(const struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms);
/* Set each claim's grant. */
void lakeml_break_even(struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms);

#endif

// SPDX-License-Identifier: GPL-2.0
/* The end of an epoch: score the pages, and make the moves that pay, within the budget and the rate. */
#include <linux/slab.h>

#include "tiering.h"

/* A prediction of at least this many thousandths of an access counts as one of use. */
#define LIKELY_USED 500

struct decision {
	struct lakeml_plan plan;
	struct lakeml_hook *hook;
	struct space *space;
	u64 binding;		/* of the model that has scored the pages */
	bool is_void;		/* the slot has no model, or got another meanwhile */
};

/* What the pages' scores are. Only the scanning work uses these. */
static struct lakeml_verdict last;
static bool are_counts;

static s64 score_page(struct lakeml_plan *plan, u32 id)
{
	struct decision *decision = container_of(plan, struct decision, plan);
	struct lakeml_page *page = &decision->space->pages[id];
	s64 features[LAKEML_PAGE_FEATURES], score;
	struct lakeml_verdict verdict;

	if (decision->is_void)
		return LAKEML_MISSING;
	lakeml_hook_count(decision->hook);
	lakeml_page_features(page, features);
	lakeml_hook_ask(decision->hook, features, &verdict);
	decision->binding = decision->binding ?: verdict.binding;
	decision->is_void = !verdict.binding || verdict.binding != decision->binding;
	score = plan->policy.move_cost ? lakeml_hook_thousandths(decision->hook, &verdict) : verdict.decision;
	if (score == LAKEML_MISSING)
		return score;
	page->score = plan->policy.move_cost ? lakeml_clamp(score, -LAKEML_MAX_SCORE, LAKEML_MAX_SCORE) : score;
	page->flags |= IS_SCORED;
	return page->score;
}

/* Count whether the page's last prediction has come true, and carry its estimate forward. */
static void review(struct decision *decision, struct lakeml_page *page)
{
	const struct lakeml_tier_policy *policy = &decision->plan.policy;

	last.decision = page->score >= (are_counts ? LIKELY_USED : 1);
	if (page->flags & IS_SCORED)
		lakeml_hook_judge(decision->hook, &last, page->count[0] > 0);
	page->flags &= ~IS_SCORED;
	if (lakeml_scores_on_demand(policy))
		page->score = lakeml_estimate(policy, are_counts ? page->score : 0, page->count[0]);
}

/* Flag the pages to move. */
static void choose_moves(struct decision *decision, struct lakeml_rank *ranks, const struct tiers *tiers)
{
	struct lakeml_plan *plan = &decision->plan;
	struct space *space = decision->space;
	enum lakeml_step step;
	u32 moves = 0, id;

	lakeml_plan_start(plan, ranks, space->count, tiers->budget, space->fast, space->arrivals);
	for (id = 0; id < space->count; id++) {
		struct lakeml_page *page = &space->pages[id];

		review(decision, page);
		if (page->stuck)
			page->stuck--;
		else
			lakeml_plan_add(plan, (struct lakeml_rank){ page->score, -page->age, id },
					page->flags & IS_FAST, lakeml_page_signs(page, plan->policy.move_cost));
		cond_resched();
	}
	while (moves < tiers->moves && (step = lakeml_plan_step(plan, &id)) != LAKEML_PLAN_DONE) {
		if (step == LAKEML_PLAN_MOVE) {
			space->pages[id].flags |= IS_MOVING;
			moves++;
		}
		cond_resched();
	}
}

void end_epoch(struct lakeml_hook *hook, struct mm_struct *mm, struct space *space, struct tiers *tiers)
{
	struct decision decision = { { .policy = tiers->policy, .score = score_page }, hook, space };
	struct lakeml_rank *ranks = kvmalloc_array(space->count, sizeof(*ranks), GFP_KERNEL | __GFP_NOWARN);
	u32 i;

	if (!ranks)
		return;
	choose_moves(&decision, ranks, tiers);
	kvfree(ranks);
	last.binding = decision.is_void ? 0 : decision.binding;
	are_counts = tiers->policy.move_cost && !decision.is_void;
	/* The next scan clears the flags of moves that are not made. */
	if (decision.is_void)
		return;
	for (i = 0; i < space->count; i++) {
		bool moves = space->pages[i].flags & IS_MOVING;

		lakeml_hook_compare(hook, moves, moves && lakeml_hook_mode(hook) == LAKEML_MODE_ENFORCE);
	}
	demote(mm, space, tiers);
	promote(mm, space, tiers);
}

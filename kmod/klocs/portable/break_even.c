// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "break_even.h"

/* A knode is considered for promotion once its moving average has reached this. */
#define SOME_REUSE 25
#define NO_LIMIT S64_MAX

/* The fast memory of one tick. Claims from @victims_end on have nothing left to give up. */
struct tier {
	struct lakeml_claim *victims_end;
	s64 free;		/* pages of the budget; negative if it is overdrawn */
};

s64 lakeml_keep_prediction(struct lakeml_heat *heat, bool is_regression, s64 answer)
{
	if (answer == LAKEML_MISSING)
		return LAKEML_MISSING;
	if (is_regression)
		heat->predicted = lakeml_clamp(answer / 1000, 0, LAKEML_MOST_REUSE);
	else
		heat->predicted = answer <= LAKEML_LAST_ACTIVE_WAIT ? heat->reuse.recent : 0;
	heat->is_predicted = true;
	return heat->predicted;
}

static s64 cost_of_move(const struct lakeml_terms *terms)
{
	return (u64)terms->move_cost * (100 + terms->margin) / 100;
}

/* Return the pages to keep free for new ones. */
static s64 headroom(const struct lakeml_terms *terms)
{
	return lakeml_min(lakeml_inflow_pages(&terms->inflow), terms->budget / LAKEML_HEADROOM);
}

static s64 free_pages(const struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms)
{
	s64 free = terms->budget;

	while (count--)
		free -= claims[count].fast;
	return free;
}

/* Return the free pages of the budget that promotions may take. */
static s64 spare_pages(s64 free, const struct lakeml_terms *terms)
{
	return lakeml_clamp(free - headroom(terms), 0, U32_MAX);
}

static bool may_be_promoted(const struct lakeml_claim *claim)
{
	return claim->fast < claim->pages && !claim->is_deleted && (claim->reuse >= SOME_REUSE || claim->is_unseen);
}

bool lakeml_has_hot_slow_pages(const struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms)
{
	while (count--)
		if (may_be_promoted(&claims[count]) && claims[count].reuse > 2 * cost_of_move(terms))
			return true;
	return false;
}

static void estimate(struct lakeml_claim *claim, const struct lakeml_terms *terms, s64 predicted)
{
	if (predicted != LAKEML_MISSING)
		claim->reuse = predicted;
	/* Where uses cannot be seen, assume enough of them to displace pages that are used less than once. */
	if (claim->is_unseen)
		claim->reuse = lakeml_max(claim->reuse, 2 * cost_of_move(terms) + 100);
}

void lakeml_estimate_reuse(struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms,
			   s64 (*predict)(void *owner, void *data), void *data)
{
	s64 cost = cost_of_move(terms), free = free_pages(claims, count, terms), wanted = 0;
	struct lakeml_claim *claim, *end = claims + count;
	bool may_displace = false, may_demote;

	for (claim = claims; claim < end; claim++) {
		claim->is_candidate = may_be_promoted(claim);
		if (!claim->is_candidate)
			continue;
		estimate(claim, terms, predict(claim->owner, data));
		wanted += claim->reuse > cost ? claim->pages - claim->fast : 0;
		may_displace |= claim->reuse > 2 * cost;
	}
	may_demote = free < 0 || terms->shortage || (may_displace && wanted > spare_pages(free, terms)) ||
		     (free < headroom(terms) && lakeml_inflow_uses(&terms->inflow) > cost);
	for (claim = claims; claim < end; claim++) {
		bool is_at_stake = may_demote && claim->fast && !claim->is_deleted && (!claim->is_new || free < 0);

		if (!claim->is_candidate)
			estimate(claim, terms, is_at_stake ? predict(claim->owner, data) : LAKEML_MISSING);
	}
}

int lakeml_most_reused_first(const void *one, const void *other)
{
	const struct lakeml_claim *a = one, *b = other;

	if (a->reuse != b->reuse)
		return a->reuse > b->reuse ? -1 : 1;
	return lakeml_hotter_first(one, other);
}

/*
 * Demote up to @pages whose reuse is below @limit, from the claims from @first on, and return how many.
 * New files are spared unless there is no limit: many are deleted soon, which frees their room at no cost.
 */
static s64 demote(struct tier *tier, const struct lakeml_claim *first, s64 pages, s64 limit)
{
	s64 demoted = 0;

	while (demoted < pages && tier->victims_end > first && tier->victims_end[-1].reuse < limit) {
		struct lakeml_claim *victim = tier->victims_end - 1;
		bool is_spared = victim->is_deleted || (victim->is_new && limit != NO_LIMIT);
		u32 taken = is_spared ? 0 : lakeml_min(victim->granted, pages - demoted);

		victim->granted -= taken;
		demoted += taken;
		tier->victims_end -= demoted < pages;
	}
	tier->free += demoted;
	return demoted;
}

void lakeml_break_even(struct lakeml_claim *claims, u32 count, const struct lakeml_terms *terms)
{
	struct tier tier = { claims + count, free_pages(claims, count, terms) };
	struct lakeml_claim *claim, *end = claims + count;
	s64 cost = cost_of_move(terms);
	u64 shortage = terms->shortage;

	for (claim = claims; claim < end; claim++)
		claim->granted = claim->fast;

	/* Two kinds of demotion need not pay: those for the budget, and those for the node's other users. */
	shortage -= lakeml_min(shortage, demote(&tier, claims, -tier.free, NO_LIMIT));
	for (claim = end; shortage && claim-- > claims;) {
		u32 taken = claim->is_active || claim->is_deleted ? 0 : lakeml_min(claim->granted, shortage);

		claim->granted -= taken;
		shortage -= taken;
		tier.free += taken;
	}

	/* A new page is placed at no cost, so making room for it takes one move. */
	demote(&tier, claims, headroom(terms) - tier.free, lakeml_inflow_uses(&terms->inflow) - cost);

	/* A promotion takes one move into free memory, and two where it displaces a page. */
	for (claim = claims; claim < tier.victims_end && claim->reuse > cost; claim++) {
		s64 wanted = claim->pages - claim->fast, promoted;

		if (!claim->is_candidate || claim->granted < claim->fast)
			continue;
		/* On a node that is short of memory, what the budget has left is not really free. */
		promoted = terms->shortage && !claim->is_unseen ? 0 : lakeml_min(wanted, spare_pages(tier.free, terms));
		promoted += demote(&tier, claim + 1, wanted - promoted, claim->reuse - 2 * cost);
		claim->granted += promoted;
		tier.free -= promoted;
	}
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "placement.h"

/* The slow pages form a heap with the best on top, and the fast ones a heap with the worst on top. */
enum { BEST_FIRST, WORST_FIRST };

static bool is_above(const struct lakeml_rank *a, const struct lakeml_rank *b, int order)
{
	if (a->score != b->score)
		return (a->score > b->score) != order;
	if (a->recency != b->recency)
		return (a->recency > b->recency) != order;
	return (a->id < b->id) != order;
}

static void sift_down(struct lakeml_rank *heap, size_t count, size_t at, int order)
{
	struct lakeml_rank moved = heap[at];
	size_t child;

	for (; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && is_above(&heap[child + 1], &heap[child], order);
		if (!is_above(&heap[child], &moved, order))
			break;
		heap[at] = heap[child];
	}
	heap[at] = moved;
}

static u32 pop(struct lakeml_rank *heap, size_t *count, int order)
{
	u32 id = heap->id;

	*heap = heap[--*count];
	sift_down(heap, *count, 0, order);
	return id;
}

u8 lakeml_page_signs(const struct lakeml_page *page, u32 move_cost)
{
	/* A page is busy if its accesses would pay for half of a move. */
	u32 busy = DIV_ROUND_UP(move_cost, 2);
	bool is_due = page->shared_period < LAKEML_PAGE_FAR && page->shared_period == page->burst_age + 1;

	return (page->nearby >= busy || (is_due && page->burst >= busy) ? LAKEML_PAGE_WARMING : 0) |
	       (page->age == 1 && page->burst >= busy ? LAKEML_PAGE_COOLING : 0);
}

void lakeml_plan_start(struct lakeml_plan *plan, struct lakeml_rank *ranks, size_t size, u32 budget, u32 fast,
		       u32 arrivals)
{
	/* A burst of allocations must not empty the tier. */
	s64 headroom = lakeml_min((u64)plan->policy.headroom * arrivals, budget / 2);

	plan->slow = ranks;
	plan->fast = ranks + size;
	plan->slow_count = plan->fast_count = 0;
	plan->room = (s64)budget - fast - headroom;
	plan->price = 1000ULL * plan->policy.move_cost / plan->policy.horizon;
	plan->is_sorted = false;
}

void lakeml_plan_add(struct lakeml_plan *plan, struct lakeml_rank rank, bool is_fast, u8 signs)
{
	bool is_in_doubt = is_fast ? signs & LAKEML_PAGE_COOLING :
				     signs & LAKEML_PAGE_WARMING || rank.score > plan->price;

	rank.is_estimate = lakeml_scores_on_demand(&plan->policy) && !is_in_doubt;
	if (!rank.is_estimate)
		rank.score = plan->score(plan, rank.id);
	if (rank.score == LAKEML_MISSING)
		return;
	if (is_fast) {
		*--plan->fast = rank;
		plan->fast_count++;
	} else if (rank.score > plan->price) {
		plan->slow[plan->slow_count++] = rank;
	}
}

static void make_heaps(struct lakeml_plan *plan)
{
	size_t at;

	for (at = plan->slow_count / 2; at--;)
		sift_down(plan->slow, plan->slow_count, at, BEST_FIRST);
	for (at = plan->fast_count / 2; at--;)
		sift_down(plan->fast, plan->fast_count, at, WORST_FIRST);
	plan->is_sorted = true;
}

/* Replace the next victim's estimate by the model's score, which may make another page the victim. */
static void score_victim(struct lakeml_plan *plan)
{
	plan->fast->score = plan->score(plan, plan->fast->id);
	plan->fast->is_estimate = false;
	if (plan->fast->score == LAKEML_MISSING)
		pop(plan->fast, &plan->fast_count, WORST_FIRST);
	else
		sift_down(plan->fast, plan->fast_count, 0, WORST_FIRST);
}

enum lakeml_step lakeml_plan_step(struct lakeml_plan *plan, u32 *id)
{
	if (plan->room >= 0 && !plan->slow_count)
		return LAKEML_PLAN_DONE;
	if (!plan->is_sorted)
		make_heaps(plan);
	if (plan->room > 0) {
		*id = pop(plan->slow, &plan->slow_count, BEST_FIRST);
		plan->room--;
		return LAKEML_PLAN_MOVE;
	}
	/* Too little room demotes at any price. A swap must save more than its two migrations cost. */
	if (!plan->fast_count || (!plan->room && plan->slow->score - 2 * plan->price <= plan->fast->score))
		return LAKEML_PLAN_DONE;
	if (plan->fast->is_estimate) {
		score_victim(plan);
		return LAKEML_PLAN_AGAIN;
	}
	*id = pop(plan->fast, &plan->fast_count, WORST_FIRST);
	plan->room++;
	return LAKEML_PLAN_MOVE;
}

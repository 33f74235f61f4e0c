// SPDX-License-Identifier: GPL-2.0
/* The end of an epoch: score every page, and choose the moves that the budget and the rate allow. */
#include <linux/slab.h>
#include <linux/sort.h>

#include "tiering.h"

struct rank {
	s64 score;
	struct lakeml_page *page;
};

/* As in the simulator: by score, then the fast ones, then the latest used. */
static int better_first(const void *left, const void *right)
{
	const struct rank *a = left, *b = right;
	static u16 compared;

	if (!++compared)
		cond_resched();
	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return (b->page->flags & IS_FAST) - (a->page->flags & IS_FAST) ?: a->page->age - b->page->age;
}

/*
 * List the movable pages that are on the fast node or predicted hot. Returns 0 unless one model
 * scored them all.
 */
static u32 score_pages(struct lakeml_hook *hook, struct space *space, struct rank *ranks)
{
	/* Identifies the model whose scores the pages' flags hold. */
	static struct lakeml_verdict last;
	struct lakeml_verdict verdict = {};
	struct lakeml_page *page;
	bool is_whole = true;
	u32 count = 0;

	for (page = space->pages; page < space->pages + space->count; page++) {
		s64 features[LAKEML_PAGE_FEATURES];
		u64 before = verdict.binding;

		last.decision = !!(page->flags & IS_WANTED);
		if (page->flags & IS_SCORED)
			lakeml_hook_judge(hook, &last, page->count[0] > 0);
		page->flags &= ~(IS_SCORED | IS_WANTED);
		lakeml_hook_count(hook);
		lakeml_page_features(page, features);
		lakeml_hook_ask(hook, features, &verdict);
		if (!verdict.binding)
			return 0;
		is_whole &= !before || before == verdict.binding;
		/* A page on which the model abstains stays where it is. */
		if (verdict.decision == LAKEML_MISSING)
			continue;
		page->flags |= IS_SCORED | (verdict.decision > 0 ? IS_WANTED : 0);
		if (page->stuck)
			page->stuck--;
		else if (page->flags & (IS_FAST | IS_WANTED))
			ranks[count++] = (struct rank){ verdict.decision, page };
		cond_resched();
	}
	last.binding = is_whole ? verdict.binding : 0;
	return is_whole ? count : 0;
}

/* The worst fast page makes room for the best slow one, until the moves are spent. */
static void choose_moves(struct rank *ranks, u32 count, u32 fast, const struct tiers *tiers)
{
	u32 stuck = fast, top, best = 0, worst = count, moves, i;

	for (i = 0; i < count; i++)
		stuck -= ranks[i].page->flags & IS_FAST;
	top = min(count, tiers->budget - min(tiers->budget, stuck));
	sort(ranks, count, sizeof(*ranks), better_first, NULL);
	for (moves = 0; moves < tiers->moves; moves++) {
		while (best < top && ranks[best].page->flags & IS_FAST)
			best++;
		while (worst > top && !(ranks[worst - 1].page->flags & IS_FAST))
			worst--;
		if (fast < tiers->budget && best < top) {
			ranks[best++].page->flags |= IS_MOVING;
			fast++;
		} else if (worst > top) {
			ranks[--worst].page->flags |= IS_MOVING;
			fast--;
		} else {
			break;
		}
	}
}

void end_epoch(struct lakeml_hook *hook, struct mm_struct *mm, struct space *space, struct tiers *tiers)
{
	struct rank *ranks = kvmalloc_array(space->count, sizeof(*ranks), GFP_KERNEL | __GFP_NOWARN);
	u32 count, i;

	count = ranks ? score_pages(hook, space, ranks) : 0;
	if (!count)
		goto out;
	choose_moves(ranks, count, space->fast, tiers);
	for (i = 0; i < space->count; i++) {
		bool moves = space->pages[i].flags & IS_MOVING;

		lakeml_hook_compare(hook, moves, moves && lakeml_hook_mode(hook) == LAKEML_MODE_ENFORCE);
	}
	demote(mm, space, tiers);
	promote(mm, space, tiers);
out:
	kvfree(ranks);
}

// SPDX-License-Identifier: GPL-2.0
/* Runs the portable prefetcher on each read, and scores its candidates by the model or the rule. */
#include "hook.h"

/* One in this many candidates is watched for its label. As a prime, it favours no place in a proposal. */
#define WATCH_EVERY	61
#define WATCHES		32

static struct lakeml_proposal proposal;
static struct {
	struct lakeml_watch watch;
	struct lakeml_verdict verdict;
} watched[WATCHES];
static u32 watch_count, verdicts;

void decide_reset(void)
{
	watch_count = 0;
}

bool is_enforcing(void)
{
	return lakeml_hook_mode(&prefetch_hook) == LAKEML_MODE_ENFORCE &&
	       (READ_ONCE(settings.policy) != BY_MODEL || lakeml_hook_has_model(&prefetch_hook));
}

static void judge_watched(const struct lakeml_read *read)
{
	u32 i = watch_count;

	while (i--) {
		s64 label = lakeml_watch_read(&watched[i].watch, read);

		if (label >= 0) {
			lakeml_hook_judge_value(&prefetch_hook, &watched[i].verdict, label);
			watched[i] = watched[--watch_count];
		}
	}
}

/* Return the model's estimate of a candidate's chance, in thousandths. It is 0 if the model abstains. */
static s64 ask_model(const struct lakeml_candidate *candidate, const s64 *features)
{
	struct lakeml_verdict verdict;
	s64 chance;

	lakeml_hook_count(&prefetch_hook);
	if (!lakeml_hook_ask(&prefetch_hook, features, &verdict))
		return 0;
	if (++verdicts % WATCH_EVERY == 0 && watch_count < WATCHES && verdict.head == LAKEML_HEAD_REGRESSION) {
		lakeml_watch_start(&watched[watch_count].watch, candidate);
		watched[watch_count++].verdict = verdict;
	}
	chance = lakeml_hook_thousandths(&prefetch_hook, &verdict);
	return chance == LAKEML_MISSING ? 0 : chance;
}

/* Add a candidate's pages to the extent, unless a limit forbids it. Return whether any were added. */
static bool prefetch_candidate(struct lakeml_prefetcher *tables, struct lakeml_candidate *candidate,
			       struct extent *extent)
{
	/* An earlier candidate may have overlapped it, or a reader may have come first. */
	candidate->absent &= absent_pages(NULL, candidate->file, candidate->page, candidate->pages);
	if (!candidate->absent || !limits_admit(extent->memcg, candidate))
		return false;
	lakeml_prefetch_issued(tables, candidate);
	extent_add(extent, candidate);
	return true;
}

bool decide(struct lakeml_prefetcher *tables, const struct event *event, bool is_recent)
{
	struct lakeml_prefetch_terms terms = { READ_ONCE(settings.price), READ_ONCE(settings.allowance) };
	enum policy policy = READ_ONCE(settings.policy);
	struct extent extent = { event->memcg };
	bool has_prefetched = false;
	u32 i;

	if (!lakeml_prefetch_observe(tables, &event->read))
		return false;
	judge_watched(&event->read);
	if (!is_recent || policy == BY_NONE || (policy == BY_MODEL && !lakeml_hook_has_model(&prefetch_hook)))
		return false;
	lakeml_prefetch_propose(tables, absent_pages, NULL, &proposal);
	for (i = 0; i < proposal.count; i++) {
		struct lakeml_candidate *candidate = &proposal.candidate[i];
		bool is_worth, is_fetched;
		s64 chance;

		/* What is more urgent does not wait for the inference, unless one request can serve both. */
		if (!extent_leads_to(&extent, candidate))
			extent_submit(&extent);
		chance = policy == BY_RULE ? lakeml_rule_chance(settings.rule, proposal.features[i]) :
					     ask_model(candidate, proposal.features[i]);
		is_worth = lakeml_prefetch_is_worth(tables, &terms, candidate, chance);
		is_fetched = is_worth && is_enforcing() && prefetch_candidate(tables, candidate, &extent);
		lakeml_hook_compare(&prefetch_hook, is_worth, is_fetched);
		has_prefetched |= is_fetched;
	}
	extent_submit(&extent);
	return has_prefetched;
}

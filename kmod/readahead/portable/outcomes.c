// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "outcomes.h"

/* Counts are in sixteenths, so that halving a small one loses little. */
#define ONE		16
/* All counts are halved when one of these is reached. Costly readahead is thus soon forgotten. */
#define FADE_ASKS	4096
#define FADE_FETCHES	64
#define FADE_PAGES	2048
#define FADE_SAMPLES	64
/* No count grows beyond this many pages, however large an event is. */
#define COUNT_LIMIT	(1U << 20)

static void count(struct lakeml_outcomes *outcomes, enum lakeml_outcome_count which, u64 amount)
{
	u64 sum = outcomes->counts[which] + ONE * lakeml_min(amount, COUNT_LIMIT);

	outcomes->counts[which] = lakeml_min(sum, ONE * COUNT_LIMIT);
}

static void fade(struct lakeml_outcomes *outcomes)
{
	u32 *counts = outcomes->counts, i;

	if (counts[LAKEML_O_ASKS] < ONE * FADE_ASKS && counts[LAKEML_O_FETCHES] < ONE * FADE_FETCHES &&
	    counts[LAKEML_O_FETCHED_PAGES] < ONE * FADE_PAGES)
		return;
	for (i = 0; i < LAKEML_OUTCOME_COUNTS; i++)
		counts[i] /= 2;
}

/*
 * A fault maps the cached pages around it, whose use the kernel then never sees. So the pages between
 * two asks of a run count as used.
 */
static void add_to_run(struct lakeml_outcomes *outcomes, s64 first, s64 last, s64 near)
{
	u32 known = lakeml_min(outcomes->run_count, LAKEML_RECENT_RUNS), i;

	for (i = 1; i <= known; i++) {
		struct lakeml_run *run = &outcomes->runs[(outcomes->run_count - i) % LAKEML_RECENT_RUNS];
		s64 low = lakeml_min(run->low, first), high = lakeml_max(run->high, last);

		if (first > run->high + near || last + near < run->low)
			continue;
		count(outcomes, LAKEML_O_RUN_PAGES, high - low - (run->high - run->low));
		/* Keep only its end, or a finished scan would take in every later ask. */
		run->low = lakeml_clamp(first - near, low, high);
		run->high = lakeml_clamp(last + near, low, high);
		return;
	}
	outcomes->runs[outcomes->run_count++ % LAKEML_RECENT_RUNS] = (struct lakeml_run){ first, last };
	count(outcomes, LAKEML_O_RUNS, 1);
	count(outcomes, LAKEML_O_RUN_PAGES, last - first + 1);
}

static void set_file_pages(struct lakeml_outcomes *outcomes, u32 file_pages)
{
	outcomes->file_pages = file_pages;
	while (file_pages > (u64)LAKEML_SAMPLED_PAGES << outcomes->sample_shift) {
		outcomes->sample_shift++;
		memset(outcomes->sampled, 0, sizeof(outcomes->sampled));
	}
}

static void begin_fetch(struct lakeml_outcomes *outcomes)
{
	u32 known = lakeml_min(outcomes->fetch_count, LAKEML_RECENT_FETCHES), page = outcomes->asked_first, i;
	u32 distance = U32_MAX;

	for (i = 0; i < known; i++) {
		u32 gap = lakeml_max(page, outcomes->fetches[i]) - lakeml_min(page, outcomes->fetches[i]);

		/* A page that is fetched again was evicted, and no size would have saved that request. */
		if (gap && gap < distance)
			distance = gap;
	}
	outcomes->fetches[outcomes->fetch_count++ % LAKEML_RECENT_FETCHES] = page;
	count(outcomes, LAKEML_O_FETCHES, 1);
	count(outcomes, LAKEML_O_NEAR_2, distance <= 2);
	count(outcomes, LAKEML_O_NEAR_8, distance <= 8);
	count(outcomes, LAKEML_O_NEAR_32, distance <= 32);
	count(outcomes, LAKEML_O_NEAR_128, distance <= 128);
	count(outcomes, LAKEML_O_ADJACENT, distance <= outcomes->readahead);
}

static void sample(struct lakeml_outcomes *outcomes, u64 first, u64 end)
{
	u32 shift = outcomes->sample_shift;
	u64 bit;

	for (bit = (first + (1ULL << shift) - 1) >> shift; bit < LAKEML_SAMPLED_PAGES && bit << shift < end; bit++) {
		if (outcomes->samples >= ONE * FADE_SAMPLES) {
			outcomes->samples /= 2;
			outcomes->resamples /= 2;
		}
		outcomes->samples += ONE;
		outcomes->resamples += ONE * (outcomes->sampled[bit / 64] >> bit % 64 & 1);
		outcomes->sampled[bit / 64] |= 1ULL << bit % 64;
	}
}

void lakeml_outcomes_add(struct lakeml_outcomes *outcomes, const struct lakeml_window *window,
			 enum lakeml_page_event event, u64 index, u64 pages, u64 file_pages)
{
	u32 first = index, last;

	if (!pages)
		return;
	last = first + lakeml_min(pages - 1, U32_MAX - first);
	if (event == LAKEML_PAGE_DIRTY) {
		/* The pages that a write adds are not fetched. */
		outcomes->state = LAKEML_NO_ASK;
	} else if (event == LAKEML_PAGE_READ || event == LAKEML_PAGE_FAULT) {
		/* The kernel repeats some faults, and a program may read one page in small parts. */
		if (outcomes->state != LAKEML_NO_ASK && first == outcomes->asked_first && last == outcomes->asked_last)
			return;
		fade(outcomes);
		count(outcomes, LAKEML_O_ASKS, 1);
		count(outcomes, LAKEML_O_FAULTS, event == LAKEML_PAGE_FAULT);
		add_to_run(outcomes, first, last, lakeml_window_near(window, event));
		set_file_pages(outcomes, lakeml_min(file_pages, U32_MAX));
		outcomes->asked_first = first;
		outcomes->asked_last = last;
		outcomes->readahead = window->readahead;
		outcomes->state = LAKEML_ASKED;
	} else if (outcomes->state != LAKEML_NO_ASK) {
		if (outcomes->state == LAKEML_ASKED)
			begin_fetch(outcomes);
		outcomes->state = LAKEML_FETCHING;
		outcomes->total_fetched += (u64)last - first + 1;
		count(outcomes, LAKEML_O_FETCHED_PAGES, (u64)last - first + 1);
		sample(outcomes, first, (u64)last + 1);
	}
}

/* In thousandths, and at most 1. */
static s64 share(u64 part, u64 whole)
{
	return whole ? 1000 * lakeml_min(part, whole) / whole : 0;
}

/* The logarithm of a ratio in thousandths, from 0 to @most. It is linear between two powers of 2. */
static s64 log2_of(u64 dividend, u64 divisor, u32 most)
{
	u32 whole = 0;

	if (!divisor || dividend < divisor)
		return 0;
	for (; whole < most && dividend >= 2 * divisor; divisor *= 2)
		whole++;
	return 1000 * whole + (whole < most ? share(dividend - divisor, divisor) : 0);
}

void lakeml_outcomes_features(const struct lakeml_outcomes *outcomes, s64 *features)
{
	const u32 *counts = outcomes->counts;
	u32 fetches = counts[LAKEML_O_FETCHES], i;

	features[LAKEML_F_FAULT_SHARE] = share(counts[LAKEML_O_FAULTS], counts[LAKEML_O_ASKS]);
	features[LAKEML_F_FETCH_SHARE] = share(fetches, counts[LAKEML_O_ASKS]);
	features[LAKEML_F_FETCHES] = fetches / ONE;
	features[LAKEML_F_USED] = share(counts[LAKEML_O_RUN_PAGES], counts[LAKEML_O_FETCHED_PAGES]);
	for (i = 0; i <= LAKEML_O_ADJACENT - LAKEML_O_NEAR_2; i++)
		features[LAKEML_F_NEAR_2 + i] = share(counts[LAKEML_O_NEAR_2 + i], fetches);
	features[LAKEML_F_REFETCHED] = share(outcomes->resamples, outcomes->samples);
	features[LAKEML_F_FILE_FETCHED] = share(outcomes->total_fetched, outcomes->file_pages);
	features[LAKEML_F_RUN_LOG2] = log2_of(counts[LAKEML_O_RUN_PAGES], lakeml_max(counts[LAKEML_O_RUNS], ONE), 10);
	features[LAKEML_F_STEP_LOG2] = log2_of(counts[LAKEML_O_RUN_PAGES], counts[LAKEML_O_ASKS], 6);
	features[LAKEML_F_FETCH_LOG2] = log2_of(counts[LAKEML_O_FETCHED_PAGES], fetches, 12);
	features[LAKEML_F_READAHEAD_LOG2] = log2_of(outcomes->readahead, 1, 12);
	/* Beyond 1 GiB, a file's size says nothing more about how soon it will all be cached. */
	features[LAKEML_F_FILE_LOG2] = log2_of(outcomes->file_pages, 1, 18);
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What came of one file's recent readahead: how much of it was used, and how many requests a larger
 * size would have saved. These statistics outlast a window. They fade with the file's own events and
 * not with time, so they do not depend on the machine's speed.
 *
 * An ask is a read or a fault. A fetch is an ask that made the kernel add pages to the cache. A run is
 * a series of asks that lie close together.
 */
#ifndef LAKEML_OUTCOMES_H
#define LAKEML_OUTCOMES_H

#include "window.h"

#define LAKEML_RECENT_RUNS	16
#define LAKEML_RECENT_FETCHES	32
#define LAKEML_SAMPLED_PAGES	512

/* The counts that fade together. */
enum lakeml_outcome_count {
	LAKEML_O_ASKS,
	LAKEML_O_FAULTS,
	LAKEML_O_RUNS,
	LAKEML_O_RUN_PAGES,
	LAKEML_O_FETCHES,
	LAKEML_O_FETCHED_PAGES,
	/* The fetches that came within 2, 8, 32 and 128 pages of a recent one, or within the readahead. */
	LAKEML_O_NEAR_2,
	LAKEML_O_NEAR_8,
	LAKEML_O_NEAR_32,
	LAKEML_O_NEAR_128,
	LAKEML_O_ADJACENT,
	LAKEML_OUTCOME_COUNTS,
};

/* All zeros is a file without events. Only the low 32 bits of a page's index are kept. */
struct lakeml_outcomes {
	u32 counts[LAKEML_OUTCOME_COUNTS];
	/* Two rings, with the number of entries that each has ever been given. */
	struct lakeml_run {
		u32 low, high;
	} runs[LAKEML_RECENT_RUNS];
	u32 fetches[LAKEML_RECENT_FETCHES];
	u64 run_count, fetch_count;
	/* The last ask, and how far it has got. */
	u32 asked_first, asked_last, readahead, file_pages;
	enum { LAKEML_NO_ASK, LAKEML_ASKED, LAKEML_FETCHING } state;
	u64 total_fetched;
	/* A bit for every (1 << sample_shift)th page, which is set once that page has been fetched. */
	u64 sampled[LAKEML_SAMPLED_PAGES / 64];
	u32 sample_shift, samples, resamples;
};

/* @window has been given the event already. @file_pages is the file's size, and matters only for an ask. */
void lakeml_outcomes_add(struct lakeml_outcomes *outcomes, const struct lakeml_window *window,
			 enum lakeml_page_event event, u64 index, u64 pages, u64 file_pages);
/* Fills in the features from LAKEML_WINDOW_FEATURES up to LAKEML_FILE_FEATURES. */
void lakeml_outcomes_features(const struct lakeml_outcomes *outcomes, s64 *features);

#endif

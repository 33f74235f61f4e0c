/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The tracker of tiering: each page's past, and how near it lies to the pages that were just used. */
#ifndef LAKEML_PAGES_H
#define LAKEML_PAGES_H

#include "../../portable/port.h"

#define LAKEML_PAGE_HISTORY	6
#define LAKEML_PAGE_FEATURES	(LAKEML_PAGE_HISTORY + 29)
/* Ages, gaps and distances stop here, which also stands for never. */
#define LAKEML_PAGE_FAR		1023

extern const char *const lakeml_page_names[LAKEML_PAGE_FEATURES];

/* The nearest run of consecutive pages that were used in the last epoch, on one side of a page. */
struct lakeml_neighbours {
	u16 distance, length;
	u16 gap;		/* of the run's nearest page */
	u16 count;
};

struct lakeml_page {
	u64 number;
	u32 now;		/* the caller counts this epoch's accesses here */
	u32 count[LAKEML_PAGE_HISTORY], last_count;
	/* A burst is a series of consecutive epochs in which the page is used. These are its accesses. */
	u32 burst, older_burst;
	u32 nearby;		/* the highest count of the page and of the used runs that reach it */
	u64 quick_average, average, slow_average;
	s64 score;		/* the caller's */
	u16 age, gap, older_gap;
	u16 bursts;
	u16 burst_age, period;	/* epochs since the latest burst began, and between the last two beginnings */
	u16 shared_period;	/* the period of the pages that were used in the last epoch */
	u8 flags, stuck;	/* the caller's */
	struct lakeml_neighbours below, above;
};

static inline struct lakeml_page lakeml_page_new(u64 number)
{
	return (struct lakeml_page){ .number = number, .age = LAKEML_PAGE_FAR, .gap = LAKEML_PAGE_FAR,
				     .older_gap = LAKEML_PAGE_FAR, .burst_age = LAKEML_PAGE_FAR,
				     .period = LAKEML_PAGE_FAR };
}

/* Ends an epoch. The pages are in ascending order, and one that is not there counts as unused. */
void lakeml_pages_close(struct lakeml_page *pages, size_t count);
void lakeml_page_features(const struct lakeml_page *page, s64 *features);

#endif

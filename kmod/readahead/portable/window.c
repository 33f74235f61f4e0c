// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "window.h"

/* A fault maps the 16 pages around it, so a scan's next one may come up to 31 pages on. */
#define NEAR_PAGES 32

const char *const lakeml_window_names[] = {
	"events", "index_variance", "index_sample_variance", "mean_step", "readahead",
	"asks", "forward", "backward", "jumps", "dirtied", "device_writing",
	"fault_share", "fetch_share", "fetches", "used", "near_2", "near_8", "near_32", "near_128", "adjacent",
	"refetched", "file_fetched", "run_log2", "step_log2", "fetch_log2", "readahead_log2", "file_log2",
};

const u8 lakeml_window_decimals[] = {
	0, 3, 3, 3, 7,
	0, 3, 3, 3, 0, 3,
	3, 3, 0, 3, 3, 3, 3, 3, 3,
	3, 3, 3, 3, 3, 3, 3,
};

/* Newer kernels map a large folio whole, so that a scan faults only once in each folio. */
u32 lakeml_window_near(const struct lakeml_window *window, enum lakeml_page_event event)
{
	u32 folio_pages = lakeml_max(window->folio_pages, window->earlier_folio_pages);

	return event == LAKEML_PAGE_FAULT ? lakeml_max(folio_pages, NEAR_PAGES) : NEAR_PAGES;
}

static void add_ask(struct lakeml_window *window, u64 first, u64 last, u32 near)
{
	if (window->asks++ && first != window->asked_first) {
		if (first > window->asked_last + near || last + near < window->asked_first)
			window->jumps++;
		else if (first > window->asked_first)
			window->forward++;
		else
			window->backward++;
	}
	window->writing -= !!window->writing;
	window->asked_first = first;
	window->asked_last = last;
}

void lakeml_window_add(struct lakeml_window *window, enum lakeml_page_event event, u64 index, u64 pages,
		       u32 readahead)
{
	u64 first = lakeml_min(index, LAKEML_PAGE_LIMIT - 1), last, pairs;

	pages = lakeml_min(pages, lakeml_min(LAKEML_PAGE_LIMIT - first, LAKEML_EVENT_LIMIT - window->events));
	if (!pages)
		return;
	last = first + pages - 1;
	if (!window->events)
		window->low = window->last = first;
	window->low = lakeml_min(window->low, first);
	window->high = lakeml_max(window->high, last);
	window->steps += lakeml_max(first, window->last) - lakeml_min(first, window->last) + pages - 1;
	window->last = last;
	window->events += pages;

	/* The sums of first + k and of its square, for k below pages. 3 divides one of the factors. */
	pairs = pages * (pages - 1) / 2;
	window->sum += (lakeml_u128)pages * first + pairs;
	window->squares += ((lakeml_u128)pages * first + (lakeml_u128)pairs * 2) * first;
	window->squares += pairs % 3 ? (lakeml_u128)pairs * ((2 * pages - 1) / 3) :
				       (lakeml_u128)(pairs / 3) * (2 * pages - 1);

	if (event == LAKEML_PAGE_DIRTY) {
		window->dirtied += pages;
		window->writing = 1000;
	} else if (event == LAKEML_PAGE_READ || event == LAKEML_PAGE_FAULT) {
		window->readahead = readahead;
		add_ask(window, first, last, lakeml_window_near(window, event));
	} else {
		window->folio_pages = lakeml_max(window->folio_pages, pages);
	}
}

/* The kernel has no division this wide. A divisor is below 2^40, and 0 gives 0. */
static lakeml_u128 divided(lakeml_u128 dividend, u64 divisor)
{
	lakeml_u128 quotient = 0;
	u64 part = 0;
	u32 i;

	for (i = 0; divisor && i < 8; i++, dividend <<= 16) {
		part = part % divisor << 16 | (u64)(dividend >> 112);
		quotient = quotient << 16 | part / divisor;
	}
	return quotient;
}

/* A thousand times the sum of the squared distances from the mean, rounded down. */
static lakeml_u128 spread(const struct lakeml_window *window)
{
	u64 count = window->events, mean = divided(window->sum, count);
	u64 rest = window->sum - (lakeml_u128)mean * count;

	return 1000 * (window->squares - (window->sum + rest) * mean) -
	       divided((lakeml_u128)rest * rest * 1000 + count - 1, count);
}

void lakeml_window_features(const struct lakeml_window *window, s64 *features)
{
	lakeml_u128 per_range = divided(spread(window), window->high - window->low);
	u64 gaps = window->events - !!window->events;
	u64 moves = lakeml_max((u64)window->forward + window->backward + window->jumps, 1);

	features[LAKEML_W_EVENTS] = window->events;
	features[LAKEML_W_VARIANCE] = divided(per_range, window->events);
	features[LAKEML_W_SAMPLE_VARIANCE] = divided(per_range, gaps);
	features[LAKEML_W_MEAN_STEP] = divided(1000 * window->steps, gaps);
	/* In sectors over 1024: a page is 0.0078125. */
	features[LAKEML_W_READAHEAD] = 78125ULL * window->readahead;
	features[LAKEML_W_ASKS] = window->asks;
	features[LAKEML_W_FORWARD] = 1000ULL * window->forward / moves;
	features[LAKEML_W_BACKWARD] = 1000ULL * window->backward / moves;
	features[LAKEML_W_JUMPS] = 1000ULL * window->jumps / moves;
	features[LAKEML_W_DIRTIED] = window->dirtied;
	features[LAKEML_W_DEVICE_WRITING] = window->writing;
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The tracker of readahead: what one device or one file did in one window of time. */
#ifndef LAKEML_WINDOW_H
#define LAKEML_WINDOW_H

#include "../../portable/port.h"

/* Later pages count as the last one, and later events do not count. */
#define LAKEML_PAGE_LIMIT	(1ULL << 40)
#define LAKEML_EVENT_LIMIT	U32_MAX

/* A window with fewer reads and faults leaves the choice as it is. */
#define LAKEML_MIN_ASKS		8
/* After this many empty windows in a row, the choice is forgotten. */
#define LAKEML_IDLE_WINDOWS	4

enum lakeml_page_event {
	LAKEML_PAGE_READ,
	LAKEML_PAGE_FAULT,
	LAKEML_PAGE_DIRTY,
	LAKEML_PAGE_ADD,
	LAKEML_PAGE_AHEAD,	/* a page added by readahead; it counts like any other addition */
};

enum lakeml_window_feature {
	/* KML's, over every page of every event. */
	LAKEML_W_EVENTS,
	LAKEML_W_VARIANCE,
	LAKEML_W_SAMPLE_VARIANCE,
	LAKEML_W_MEAN_STEP,
	LAKEML_W_READAHEAD,
	/* Over reads and faults alone, which are called asks here. */
	LAKEML_W_ASKS,
	LAKEML_W_FORWARD,
	LAKEML_W_BACKWARD,
	LAKEML_W_JUMPS,
	LAKEML_W_DIRTIED,
	LAKEML_W_DEVICE_WRITING,	/* for a file, the caller puts its device's here */
	LAKEML_WINDOW_FEATURES,
	/* Only a file has these. outcomes.c computes them. */
	LAKEML_F_FAULT_SHARE = LAKEML_WINDOW_FEATURES,
	LAKEML_F_FETCH_SHARE,
	LAKEML_F_FETCHES,
	LAKEML_F_USED,
	LAKEML_F_NEAR_2,
	LAKEML_F_NEAR_8,
	LAKEML_F_NEAR_32,
	LAKEML_F_NEAR_128,
	LAKEML_F_ADJACENT,
	LAKEML_F_REFETCHED,
	LAKEML_F_FILE_FETCHED,
	LAKEML_F_RUN_LOG2,
	LAKEML_F_STEP_LOG2,
	LAKEML_F_FETCH_LOG2,
	LAKEML_F_READAHEAD_LOG2,
	LAKEML_F_FILE_LOG2,
	LAKEML_FILE_FEATURES,
};

extern const char *const lakeml_window_names[LAKEML_FILE_FEATURES];
extern const u8 lakeml_window_decimals[LAKEML_FILE_FEATURES];

typedef unsigned __int128 lakeml_u128;

/* The statistics of one window. All zeros is an empty window. */
struct lakeml_window {
	lakeml_u128 sum, squares, steps;
	u64 low, high, last;
	u64 asked_first, asked_last;
	u32 events, dirtied, readahead;
	u32 asks, forward, backward, jumps;
	u32 writing;		/* 1000 after a dirtying, and one less after each ask; outlasts the window */
	u32 folio_pages;	/* the largest folio that this window has added to the page cache */
	u32 earlier_folio_pages; /* the same for the window before */
};

/* @readahead is the file's, in pages, and matters only for an ask. */
void lakeml_window_add(struct lakeml_window *window, enum lakeml_page_event event, u64 index, u64 pages,
		       u32 readahead);
/* Returns how many pages apart two asks may be, and still belong to one scan. */
u32 lakeml_window_near(const struct lakeml_window *window, enum lakeml_page_event event);
void lakeml_window_features(const struct lakeml_window *window, s64 *features);

static inline void lakeml_window_next(struct lakeml_window *window)
{
	*window = (struct lakeml_window){ .writing = window->writing, .earlier_folio_pages = window->folio_pages };
}

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What is known of one drive when a request arrives. The module runs this live,
 * and Python replays it over a trace. Times are nanoseconds and never go back.
 * The caller serializes the calls on one tracker.
 */
#ifndef LAKEML_TRACKER_H
#define LAKEML_TRACKER_H

#include "../../portable/port.h"

#define LAKEML_IO_HISTORY	4
#define LAKEML_IO_AVERAGES	3
#define LAKEML_IO_REGIONS	3
#define LAKEML_IO_BUCKET_BITS	9
/* tracker.c names them. */
#define LAKEML_IO_FEATURES	86

/* The caller fills in the first three, and keeps it in place from issue to completion. */
struct lakeml_request_state {
	u64 offset;
	u64 size;
	bool is_read;
	u64 issued;
	u64 pending_pages;
	u64 queue_length;
	struct lakeml_request_state *older, *newer;
};

/* The requests of one direction. */
struct lakeml_lane {
	struct lakeml_request_state *oldest, *newest;
	u64 count;
	u64 pages;
	u64 issued_sum;		/* of the issue times of those in flight */
	u64 last_issue, last_completion, last_latency, last_end;
	u64 average[LAKEML_IO_AVERAGES];
	u64 recent_pages[LAKEML_IO_AVERAGES];
};

struct lakeml_finished {
	u64 pending_pages, queue_length, latency, size;
};

/* The activity since the drive was last idle. */
struct lakeml_burst {
	u64 start, requests, deepest;
};

/* All zeros is a drive that has seen nothing. At 3.5 KiB, it is too big for a kernel stack. */
struct lakeml_tracker {
	struct lakeml_lane lane[2];	/* by is_read */
	u64 completed_reads;
	/* The latest first. */
	struct lakeml_finished reads[LAKEML_IO_HISTORY], any[LAKEML_IO_HISTORY];
	struct lakeml_burst burst;
	u64 completion_gap[2];
	/* Requests in flight, by a hash of the region in which they start. */
	u16 nearby[LAKEML_IO_REGIONS][1 << LAKEML_IO_BUCKET_BITS];
	u64 nearby_pairs;	/* of requests that share a flash page */
};

extern const char *const lakeml_io_feature_names[LAKEML_IO_FEATURES];

/* Compute the features that the request would have if it were issued now. */
void lakeml_tracker_features(const struct lakeml_tracker *tracker,
			     const struct lakeml_request_state *request, u64 now, s64 *features);
void lakeml_tracker_issue(struct lakeml_tracker *tracker, struct lakeml_request_state *request,
			  u64 now);
void lakeml_tracker_complete(struct lakeml_tracker *tracker, struct lakeml_request_state *request,
			     u64 now);
/* Remove a request whose latency is unknown, instead of completing it. */
void lakeml_tracker_forget(struct lakeml_tracker *tracker, struct lakeml_request_state *request);

/* Return whether the history is complete. No model runs before that. */
static inline bool lakeml_tracker_ready(const struct lakeml_tracker *tracker)
{
	return tracker->completed_reads >= LAKEML_IO_HISTORY;
}

static inline u64 lakeml_tracker_pending(const struct lakeml_tracker *tracker)
{
	return tracker->lane[0].pages + tracker->lane[1].pages;
}

#endif

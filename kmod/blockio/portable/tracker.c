// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "tracker.h"

/* Ages and gaps stop here, at about a second, so that an idle drive looks like a new one. */
#define LONG_AGO (1ULL << 30)
/* An idle time of this many ns ends a burst. */
#define REST (1ULL << 21)
/* Without these caps, the features of a drive that is never idle would reveal the time to a model. */
#define LONG_BURST (1ULL << 26)
#define BIG_BURST 4096

#define PENDING(i) "pending" #i "_100s", "pending" #i "_10s", "pending" #i "_1s"
#define LATENCY(i) "latency" #i "_1000s", "latency" #i "_100s", "latency" #i "_10s", "latency" #i "_1s"
#define FINISHED(i) "finished" #i "_queue_length", "finished" #i "_latency_ns", "finished" #i "_bytes_per_ms"
#define LANE(x)											\
	x "s_in_flight", x "_pages_in_flight", "oldest_" x "_age_ns", "mean_" x "_age_ns",	\
	"since_" x "_issue_ns", "since_" x "_completion_ns", "last_" x "_latency_ns",		\
	x "_latency_fast_ns", x "_latency_medium_ns", x "_latency_slow_ns",			\
	x "_load_short", x "_load_medium", x "_load_long"

/* In the order in which lakeml_tracker_features() writes them. */
const char *const lakeml_io_feature_names[LAKEML_IO_FEATURES] = {
	/* LinnOS's: oldest first, each value as decimal digits. */
	PENDING(0), PENDING(1), PENDING(2), PENDING(3), PENDING(4),
	LATENCY(0), LATENCY(1), LATENCY(2), LATENCY(3),
	/* Heimdall's: the latest first. */
	"is_read", "size_bytes", "queue_length", FINISHED(1), FINISHED(2), FINISHED(3),
	LANE("write"), LANE("read"),
	"pending_pages", "is_sequential",
	"read2_latency_ns", "read3_latency_ns", "read4_latency_ns",
	"read2_pending_pages", "read3_pending_pages", "read4_pending_pages",
	"same_4k_in_flight", "same_16k_in_flight", "same_256k_in_flight", "crowding",
	"burst_age_ns", "burst_requests", "burst_drained",
	"completion_gap_fast_ns", "completion_gap_slow_ns",
};

/* Each new latency enters a moving average with the weight 2^-shift. */
static const u8 average_shift[LAKEML_IO_AVERAGES] = { 2, 4, 7 };
/* The time constant with which a load decays is 2^shift ns. */
static const u8 load_shift[LAKEML_IO_AVERAGES] = { 19, 23, 27 };
/* A region has 2^this bytes. Reads of one flash page wait for each other at its chip. */
static const u8 region_shift[LAKEML_IO_REGIONS] = { 12, 14, 18 };
#define FLASH_PAGE 1

static __always_inline u32 bucket(u64 offset, u32 region)
{
	return (offset >> region_shift[region]) * 0x9e3779b97f4a7c15ULL >> (64 - LAKEML_IO_BUCKET_BITS);
}

static u64 in_flight(const struct lakeml_tracker *tracker)
{
	return tracker->lane[0].count + tracker->lane[1].count;
}

static u64 last_completion(const struct lakeml_tracker *tracker)
{
	return lakeml_max(tracker->lane[0].last_completion, tracker->lane[1].last_completion);
}

/* Return the burst that a request would join now. */
static struct lakeml_burst burst_at(const struct lakeml_tracker *tracker, u64 now)
{
	if (tracker->burst.requests && (in_flight(tracker) || now - last_completion(tracker) < REST))
		return tracker->burst;
	return (struct lakeml_burst){ .start = now };
}

static u64 pages_of(u64 size)
{
	return (size / 512 + 7) / 8;
}

static u64 since(u64 now, u64 then)
{
	return lakeml_min(now - then, LONG_AGO);
}

/* Loads count 256ths of a page. */
static u64 load_at(const struct lakeml_lane *lane, u32 i, u64 now)
{
	u64 span = 1ULL << load_shift[i], left = span - lakeml_min(now - lane->last_issue, span);

	return lane->recent_pages[i] * left >> load_shift[i];
}

static __always_inline s64 *put_digits(s64 *out, u64 value, u32 digits, u32 most)
{
	u32 rest = lakeml_min(value, most), i;

	LAKEML_UNROLL
	for (i = 1; i <= digits; i++, rest /= 10)
		out[digits - i] = rest % 10;
	return out + digits;
}

static s64 *put_lane(s64 *out, const struct lakeml_lane *lane, u64 now)
{
	u32 i;

	*out++ = lane->count;
	*out++ = lane->pages;
	*out++ = lane->count ? since(now, lane->oldest->issued) : 0;
	*out++ = lane->count ? lakeml_min((now * lane->count - lane->issued_sum) / lane->count, LONG_AGO) : 0;
	*out++ = lane->last_end ? since(now, lane->last_issue) : LONG_AGO;
	*out++ = lane->last_completion ? since(now, lane->last_completion) : LONG_AGO;
	*out++ = lane->last_latency;
	for (i = 0; i < LAKEML_IO_AVERAGES; i++)
		*out++ = lane->average[i];
	for (i = 0; i < LAKEML_IO_AVERAGES; i++)
		*out++ = load_at(lane, i, now);
	return out;
}

void lakeml_tracker_features(const struct lakeml_tracker *tracker,
			     const struct lakeml_request_state *request, u64 now, s64 *out)
{
	u64 pending = lakeml_tracker_pending(tracker) + pages_of(request->size);
	struct lakeml_burst burst = burst_at(tracker, now);
	int i;

	for (i = LAKEML_IO_HISTORY - 1; i >= 0; i--)
		out = put_digits(out, tracker->reads[i].pending_pages, 3, 999);
	out = put_digits(out, pending, 3, 999);
	for (i = LAKEML_IO_HISTORY - 1; i >= 0; i--)
		out = put_digits(out, tracker->reads[i].latency / 1000, 4, 9999);

	*out++ = request->is_read;
	*out++ = request->size;
	*out++ = in_flight(tracker) + 1;
	for (i = 0; i < 3; i++) {
		const struct lakeml_finished *done = &tracker->any[i];

		*out++ = done->queue_length;
		*out++ = done->latency;
		*out++ = done->size * 1000000 / lakeml_max(done->latency, 1);
	}

	out = put_lane(out, &tracker->lane[0], now);
	out = put_lane(out, &tracker->lane[1], now);
	*out++ = pending;
	*out++ = request->offset == tracker->lane[request->is_read].last_end;
	for (i = 1; i < LAKEML_IO_HISTORY; i++)
		*out++ = tracker->reads[i].latency;
	for (i = 1; i < LAKEML_IO_HISTORY; i++)
		*out++ = tracker->reads[i].pending_pages;

	LAKEML_UNROLL
	for (i = 0; i < LAKEML_IO_REGIONS; i++)
		*out++ = tracker->nearby[i][bucket(request->offset, i)];
	/* The mean number of other requests in flight on a request's flash page, in 16ths. */
	*out++ = 32 * tracker->nearby_pairs / lakeml_max(in_flight(tracker), 1);
	*out++ = lakeml_min(now - burst.start, LONG_BURST);
	*out++ = lakeml_min(burst.requests, BIG_BURST);
	*out++ = burst.deepest - in_flight(tracker);
	*out++ = tracker->completion_gap[0];
	*out++ = tracker->completion_gap[1];
}

void lakeml_tracker_issue(struct lakeml_tracker *tracker, struct lakeml_request_state *request,
			  u64 now)
{
	struct lakeml_lane *lane = &tracker->lane[request->is_read];
	u64 pages = pages_of(request->size);
	u32 i;

	tracker->burst = burst_at(tracker, now);
	tracker->burst.requests++;
	tracker->burst.deepest = lakeml_max(tracker->burst.deepest, in_flight(tracker) + 1);
	tracker->nearby_pairs += tracker->nearby[FLASH_PAGE][bucket(request->offset, FLASH_PAGE)];
	LAKEML_UNROLL
	for (i = 0; i < LAKEML_IO_REGIONS; i++)
		tracker->nearby[i][bucket(request->offset, i)]++;
	for (i = 0; i < LAKEML_IO_AVERAGES; i++)
		lane->recent_pages[i] = lakeml_min(load_at(lane, i, now) + (pages << 8), U32_MAX);
	lane->count++;
	lane->pages += pages;
	lane->issued_sum += now;
	lane->last_issue = now;
	lane->last_end = request->offset + request->size;

	request->issued = now;
	request->pending_pages = lakeml_tracker_pending(tracker);
	request->queue_length = in_flight(tracker);
	request->older = lane->newest;
	request->newer = NULL;
	*(lane->newest ? &lane->newest->newer : &lane->oldest) = request;
	lane->newest = request;
}

static void remember(struct lakeml_finished *history, struct lakeml_finished latest)
{
	int i;

	for (i = LAKEML_IO_HISTORY - 1; i > 0; i--)
		history[i] = history[i - 1];
	history[0] = latest;
}

void lakeml_tracker_forget(struct lakeml_tracker *tracker, struct lakeml_request_state *request)
{
	struct lakeml_lane *lane = &tracker->lane[request->is_read];
	u32 i;

	*(request->older ? &request->older->newer : &lane->oldest) = request->newer;
	*(request->newer ? &request->newer->older : &lane->newest) = request->older;
	lane->count--;
	lane->pages -= pages_of(request->size);
	lane->issued_sum -= request->issued;
	LAKEML_UNROLL
	for (i = 0; i < LAKEML_IO_REGIONS; i++)
		tracker->nearby[i][bucket(request->offset, i)]--;
	tracker->nearby_pairs -= tracker->nearby[FLASH_PAGE][bucket(request->offset, FLASH_PAGE)];
}

void lakeml_tracker_complete(struct lakeml_tracker *tracker, struct lakeml_request_state *request,
			     u64 now)
{
	struct lakeml_lane *lane = &tracker->lane[request->is_read];
	struct lakeml_finished done = { request->pending_pages, request->queue_length,
					now - request->issued, request->size };
	u64 gap = lakeml_min(now - lakeml_max(last_completion(tracker), tracker->burst.start), 2 * REST);
	u32 i;

	lakeml_tracker_forget(tracker, request);
	tracker->completion_gap[0] += (s64)(gap - tracker->completion_gap[0]) >> 2;
	tracker->completion_gap[1] += (s64)(gap - tracker->completion_gap[1]) >> 5;
	for (i = 0; i < LAKEML_IO_AVERAGES; i++) {
		s64 step = done.latency - lane->average[i];

		lane->average[i] += lane->last_completion ? step >> average_shift[i] : step;
	}
	lane->last_completion = now;
	lane->last_latency = done.latency;

	remember(tracker->any, done);
	if (request->is_read) {
		remember(tracker->reads, done);
		tracker->completed_reads++;
	}
}

#include <stdint.h>
#include <stdlib.h>

#include "tracker.h"
#include "tracking.h"

#define FORGET_NS 1000000000

const char *lakeml_io_feature_name(size_t index)
{
	return index < LAKEML_IO_FEATURES ? lakeml_io_feature_names[index] : NULL;
}

/* An event's time, its row and its place in the pool: one comparison orders them. */
typedef unsigned __int128 moment;

static moment moment_of(u64 time, u64 row, u64 place)
{
	return (moment)time << 64 | row << 32 | place;
}

static void push(moment *heap, size_t at, moment new)
{
	for (; at && new < heap[(at - 1) / 2]; at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = new;
}

/* Size is what remains. The hole sinks to a leaf first, which takes no unpredictable branch. */
static moment pop(moment *heap, size_t size)
{
	moment first = heap[0];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < size; at = child) {
		child += heap[child + 1] < heap[child];
		heap[at] = heap[child];
	}
	if (at < size)
		push(heap, at, heap[size]);
	return first;
}

int lakeml_io_replay(const struct lakeml_io_trace *trace, const int64_t *chosen, size_t width,
		     int64_t *out, uint8_t *ready)
{
	/* States are used again, so that only as many are touched as were ever in flight. */
	struct lakeml_request_state *pool = malloc((trace->count + 1) * sizeof(*pool));
	struct lakeml_request_state *unused = pool, *spare = NULL, *request;
	struct lakeml_tracker *trackers = calloc(trace->devices + 1, sizeof(*trackers)), *tracker;
	moment *heap = malloc((trace->count + 1) * sizeof(*heap));
	int error = pool && trackers && heap ? 0 : -1;
	s64 features[LAKEML_IO_FEATURES];
	size_t flying = 0;

	for (size_t n = 0; !error && n < trace->count; n++) {
		size_t i = trace->by_submit[n];
		/* Times start at 1, because to the tracker 0 means never. */
		u64 now = (u64)trace->submit[i] - trace->submit[trace->by_submit[0]] + 1;
		u64 took = trace->latency[i] < 0 ? FORGET_NS : trace->latency[i];

		while (flying && heap[0] < moment_of(now, i, 0)) {
			moment end = pop(heap, --flying);
			size_t row = (u64)end >> 32;

			request = &pool[(u32)end];
			tracker = &trackers[trace->device[row]];
			if (trace->latency[row] < 0)
				lakeml_tracker_forget(tracker, request);
			else
				lakeml_tracker_complete(tracker, request, end >> 64);
			request->older = spare;
			spare = request;
		}
		request = spare ? spare : unused++;
		spare = spare ? spare->older : NULL;
		request->offset = trace->offset[i];
		request->size = trace->size[i];
		request->is_read = trace->is_read[i];
		push(heap, flying++, moment_of(now + took, i, request - pool));

		tracker = &trackers[trace->device[i]];
		if (trace->place[i] >= 0) {
			int64_t *row = out + trace->place[i] * width;

			/* Every feature, in order, needs no copy. */
			lakeml_tracker_features(tracker, request, now, chosen ? features : (s64 *)row);
			LAKEML_UNROLL
			for (size_t j = 0; chosen && j < width; j++)
				row[j] = features[chosen[j]];
			ready[trace->place[i]] = lakeml_tracker_ready(tracker);
		}
		lakeml_tracker_issue(tracker, request, now);
	}
	free(heap);
	free(trackers);
	free(pool);
	return error;
}

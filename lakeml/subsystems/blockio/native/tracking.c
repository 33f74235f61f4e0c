#include <stdint.h>
#include <stdlib.h>

#include "tracker.h"
#include "tracking.h"

#define FORGET_NS 1000000000

const char *lakeml_io_feature_name(size_t index)
{
	return index < LAKEML_IO_FEATURES ? lakeml_io_feature_names[index] : NULL;
}

/* An event's time and then its number, which one comparison orders. */
typedef __int128 moment;

static moment moment_of(int64_t time, int64_t event)
{
	return (moment)time * ((moment)1 << 64) + event;
}

static void push(moment *heap, size_t at, moment new)
{
	for (; at && new < heap[(at - 1) / 2]; at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = new;
}

/* Size is what remains. The hole sinks to a leaf first, which takes no unpredictable branch. */
static int64_t pop(moment *heap, size_t size)
{
	int64_t event = heap[0];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < size; at = child) {
		child += heap[child + 1] < heap[child];
		heap[at] = heap[child];
	}
	if (at < size)
		push(heap, at, heap[size]);
	return event;
}

int lakeml_io_events(size_t count, const int64_t *submit, const int64_t *latency,
		     const int64_t *by_submit, int64_t *events)
{
	moment *heap = malloc((count + 1) * sizeof(*heap));
	size_t size = 0;

	if (!heap)
		return -1;
	for (size_t n = 0; n < count; n++) {
		int64_t i = by_submit[n], end = submit[i] + (latency[i] < 0 ? FORGET_NS : latency[i]);

		while (size && heap[0] < moment_of(submit[i], 2 * i))
			*events++ = pop(heap, --size);
		*events++ = 2 * i;
		push(heap, size++, moment_of(end, 2 * i + 1));
	}
	while (size)
		*events++ = pop(heap, --size);
	free(heap);
	return 0;
}

int lakeml_io_replay(size_t count, const int64_t *submit, const int64_t *latency,
		     const int64_t *offset, const int64_t *size, const uint8_t *is_read,
		     const int64_t *events, const int64_t *places, const int64_t *chosen,
		     size_t width, int64_t *out, uint8_t *ready)
{
	/* States are used again, so that only as many are touched as were ever in flight. */
	struct lakeml_request_state *pool = malloc((count + 1) * sizeof(*pool));
	struct lakeml_request_state **states = malloc((count + 1) * sizeof(*states));
	struct lakeml_request_state *unused = pool, *spare = NULL, *request;
	struct lakeml_tracker tracker = {};
	s64 features[LAKEML_IO_FEATURES];
	int error = pool && states ? 0 : -1;

	for (size_t e = 0; !error && e < 2 * count; e++) {
		size_t i = events[e] / 2;
		/* From 1, because the tracker takes a time of 0 for never. */
		u64 now = submit[i] - submit[events[0] / 2] + 1;

		if (events[e] % 2) {
			request = states[i];
			if (latency[i] < 0)
				lakeml_tracker_forget(&tracker, request);
			else
				lakeml_tracker_complete(&tracker, request, now + latency[i]);
			request->older = spare;
			spare = request;
			continue;
		}
		request = states[i] = spare ? spare : unused++;
		spare = spare ? spare->older : NULL;
		*request = (struct lakeml_request_state){ offset[i], size[i], is_read[i] };
		if (places[i] >= 0) {
			int64_t *row = out + places[i] * width;

			lakeml_tracker_features(&tracker, request, now, features);
			LAKEML_UNROLL
			for (size_t j = 0; j < width; j++)
				row[j] = features[chosen[j]];
			ready[places[i]] = lakeml_tracker_ready(&tracker);
		}
		lakeml_tracker_issue(&tracker, request, now);
	}
	free(states);
	free(pool);
	return error;
}

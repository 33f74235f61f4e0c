#include <stdint.h>
#include <stdlib.h>

#include "tracker.h"
#include "tracking.h"

const char *lakeml_io_feature_name(size_t index)
{
	return index < LAKEML_IO_FEATURES ? lakeml_io_feature_names[index] : NULL;
}

int lakeml_io_replay(size_t count, const int64_t *submit, const int64_t *latency,
		     const int64_t *offset, const int64_t *size, const uint8_t *is_read,
		     const int64_t *events, const int64_t *places, const int64_t *chosen,
		     size_t width, int64_t *out, uint8_t *ready)
{
	struct lakeml_request_state *requests = calloc(count + 1, sizeof(*requests));
	struct lakeml_tracker tracker = {};
	s64 features[LAKEML_IO_FEATURES];

	if (!requests)
		return -1;
	for (size_t e = 0; e < 2 * count; e++) {
		size_t i = events[e] / 2;
		struct lakeml_request_state *request = &requests[i];
		/* From 1, because the tracker takes a time of 0 for never. */
		u64 now = submit[i] - submit[events[0] / 2] + 1;

		if (events[e] % 2) {
			lakeml_tracker_complete(&tracker, request, now + latency[i]);
			continue;
		}
		*request = (struct lakeml_request_state){ offset[i], size[i], is_read[i] };
		if (places[i] >= 0) {
			lakeml_tracker_features(&tracker, request, now, features);
			for (size_t j = 0; j < width; j++)
				out[places[i] * width + j] = features[chosen[j]];
			ready[places[i]] = lakeml_tracker_ready(&tracker);
		}
		lakeml_tracker_issue(&tracker, request, now);
	}
	free(requests);
	return 0;
}

#include <stdint.h>

#include "outcomes.h"
#include "tracking.h"

const int lakeml_min_asks = LAKEML_MIN_ASKS, lakeml_idle_windows = LAKEML_IDLE_WINDOWS;
const int lakeml_device_features = LAKEML_WINDOW_FEATURES;

const char *lakeml_window_name(size_t index)
{
	return index < LAKEML_FILE_FEATURES ? lakeml_window_names[index] : NULL;
}

int lakeml_window_places(size_t index)
{
	return lakeml_window_decimals[index];
}

void lakeml_windows_replay(const struct lakeml_page_trace *trace, const int64_t *ends,
			   const int64_t *goes_on, size_t windows, int64_t *features)
{
	struct lakeml_outcomes outcomes = {};
	struct lakeml_window window = {};

	for (size_t i = 0, row = 0; i < windows; i++, features += LAKEML_FILE_FEATURES) {
		lakeml_window_next(&window);
		if (!goes_on[i]) {
			window = (struct lakeml_window){};
			outcomes = (struct lakeml_outcomes){};
		}
		for (; row < (size_t)ends[i]; row++) {
			lakeml_window_add(&window, trace->event[row], trace->index[row], trace->pages[row],
					  lakeml_min(trace->readahead[row], U32_MAX));
			lakeml_outcomes_add(&outcomes, &window, trace->event[row], trace->index[row],
					    trace->pages[row], trace->file_pages[row]);
		}
		lakeml_window_features(&window, (s64 *)features);
		lakeml_outcomes_features(&outcomes, (s64 *)features);
	}
}

/* The tracker, replayed over a trace. */

/* NULL past the last. */
const char *lakeml_window_name(size_t index);
int lakeml_window_places(size_t index);
extern const int lakeml_min_asks, lakeml_idle_windows, lakeml_device_features;

struct lakeml_page_trace {
	size_t count;
	const int64_t *event, *index, *pages, *readahead, *file_pages;
};

/*
 * Each window is the rows from the end of the last one up to its own end. It may go on from that one.
 * It gets a row of all the features that a file has.
 */
void lakeml_windows_replay(const struct lakeml_page_trace *trace, const int64_t *ends,
			   const int64_t *goes_on, size_t windows, int64_t *features);

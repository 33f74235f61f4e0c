/* The tracker, replayed over a trace. */

/* Returns a feature's name, or NULL past the last feature. */
const char *lakeml_io_feature_name(size_t index);

/* A trace's columns, of fewer than 2^32 rows. A latency below 0 is unknown. */
struct lakeml_io_trace {
	size_t count, devices;
	const int64_t *submit, *latency, *offset, *size, *device;
	const uint8_t *is_read;
	/* The rows in order of submission, and for each row its row of the output, or -1. */
	const int64_t *by_submit, *place;
};

/*
 * Writes the chosen features of each row that has a place, or all of them if chosen is NULL, and
 * whether its device's tracker was ready. Returns -1 for lack of memory.
 */
int lakeml_io_replay(const struct lakeml_io_trace *trace, const int64_t *chosen, size_t width,
		     int64_t *out, uint8_t *ready);

/* The tracker, replayed over a trace. */

/* NULL past the last. */
const char *lakeml_io_feature_name(size_t index);

/*
 * Event 2 * i issues request i, and 2 * i + 1 completes it; one whose latency is negative is
 * forgotten after a second. Lists all events by time and then by number, given the requests
 * in that order. Returns 0, or -1 if there is no memory.
 */
int lakeml_io_events(size_t count, const int64_t *submit, const int64_t *latency,
		     const int64_t *by_submit, int64_t *events);

/*
 * One device's requests, and their events in order of time. Request i gets the chosen features
 * in row places[i] of out, unless that is negative, and ready[places[i]] says whether the
 * tracker was ready for it. Returns 0, or -1 if there is no memory.
 */
int lakeml_io_replay(size_t count, const int64_t *submit, const int64_t *latency,
		     const int64_t *offset, const int64_t *size, const uint8_t *is_read,
		     const int64_t *events, const int64_t *places, const int64_t *chosen,
		     size_t width, int64_t *out, uint8_t *ready);

struct replay_counts {
	uint64_t evicted, unlabelled;
};

/*
 * Run an event table over the rows of a trace. @columns has an array for each of the table's columns.
 * @results has one for each of its other fields, with room for the @predictions rows of the predicting
 * type, or NULL for a field that is not wanted. If none is, the replay does not look ahead either, and so
 * costs what the module's history does. The deadlines before @end_ns have passed. Return NULL, or else
 * what is wrong.
 */
const char *replay(const void *table, size_t size, const int64_t *const *columns, size_t rows,
		   int64_t *const *results, size_t predictions, int64_t end_ns, struct replay_counts *counts);

/* Runs the module's history over a recorded trace. */
#include <stdint.h>
#include <stdlib.h>

#include "history/history.h"
#include "replay.h"

struct replay {
	struct lakeml_observer observer;
	const struct lakeml_event_table *table;
	int64_t *const *results;
	size_t row;
};

/* The room for waiting predictions is mostly left untouched, and calloc() maps only what is used. */
void *lakeml_alloc(size_t size)
{
	return calloc(1, size);
}

static void predict(struct lakeml_observer *observer, const s64 *values, struct lakeml_waiting *waiting)
{
	struct replay *replay = (struct replay *)observer;
	const u32 first = replay->table->columns, count = replay->table->header.fields - first;
	int64_t *const *results = replay->results;
	size_t row = replay->row++;

	for (u32 i = 0; i < count; i++)
		results[i][row] = values[first + i];
	if (waiting)
		waiting->note[0] = row;
}

static void label(struct lakeml_observer *observer, const struct lakeml_waiting *waiting)
{
	struct replay *replay = (struct replay *)observer;
	const struct lakeml_event_table *table = replay->table;

	replay->results[table->header.label - table->columns][waiting->note[0]] = waiting->values[table->header.label];
	replay->results[table->label_time - table->columns][waiting->note[0]] = waiting->values[table->label_time];
}

const char *replay(const void *packed, size_t size, const int64_t *const *columns, size_t rows,
		   int64_t *const *results, size_t predictions, int64_t end_ns, struct replay_counts *counts)
{
	const struct lakeml_event_table *table = packed;
	const char *why = lakeml_event_table_check(table, size);
	struct lakeml_history_counts totals = {};
	struct replay replay = { { NULL, predict, label, &totals }, table, results };
	s64 values[LAKEML_MAX_REGISTERS] = {};
	struct lakeml_history *history;

	if (why)
		return why;
	history = predictions < 1U << 31 ? lakeml_history_create(table, predictions) : NULL;
	if (!history)
		return "there is not enough memory for its history";
	for (size_t row = 0, count = table->columns; row < rows && !why; row++) {
		for (u32 i = 0; i < count; i++)
			values[i] = columns[i][row];
		if ((u64)values[LAKEML_REGISTER_TYPE] >= table->types ||
		    (values[LAKEML_REGISTER_TYPE] == table->predicting && replay.row == predictions))
			why = "a row is of no known point";
		else
			lakeml_history_add(history, values, &replay.observer);
	}
	for (u32 set = 0; table->label_key != LAKEML_NONE && set < table->key[table->label_key].sets; set++)
		lakeml_history_expire(history, set, end_ns, &replay.observer);
	*counts = (struct replay_counts){ totals.evicted, totals.unlabelled, totals.no_room };
	free(history);
	return why;
}

/* Runs the module's history over a recorded trace. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "history/history.h"
#include "replay.h"

/* How many rows ahead a key's history is loaded into the cache. */
#define AHEAD 4

struct replay {
	struct lakeml_observer observer;
	const struct lakeml_event_table *table;
	/* The array of each register, or NULL, and a list of the registers that have one. */
	int64_t *result[LAKEML_MAX_FIELDS];
	struct kept {
		int64_t *array;
		size_t index;
	} kept[LAKEML_MAX_FIELDS];
	size_t kept_count, row;
};

/* The room for waiting predictions is mostly left untouched, and calloc() maps only what is used. */
void *lakeml_alloc(size_t size)
{
	char *memory = calloc(1, size);

	/* Keys are spread over all of it, so with small pages most events would miss the TLB. */
	if (memory && size >= 4 << 20)
		madvise(PTR_ALIGN(memory, 4096), size - 4096, MADV_HUGEPAGE);
	return memory;
}

static void predict(struct lakeml_observer *observer, const s64 *values, struct lakeml_waiting *waiting)
{
	struct replay *replay = (struct replay *)observer;
	size_t row = replay->row++;

	for (size_t i = 0, count = replay->kept_count; i < count; i++)
		replay->kept[i].array[row] = values[replay->kept[i].index];
	/* These are more streams than the CPU follows by itself. */
	for (size_t i = row % 8; i < replay->kept_count; i += 8)
		__builtin_prefetch(replay->kept[i].array + row + 32, 1);
	if (waiting)
		waiting->note[0] = row;
}

static void label(struct lakeml_observer *observer, const struct lakeml_waiting *waiting)
{
	struct replay *replay = (struct replay *)observer;
	const u16 registers[] = { replay->table->header.label, replay->table->label_time };

	for (u32 i = 0; i < 2; i++)
		if (replay->result[registers[i]])
			replay->result[registers[i]][waiting->note[0]] = waiting->values[registers[i]];
}

static void look_ahead(struct lakeml_history *history, const struct lakeml_event_table *table,
		       const int64_t *const *columns, size_t row)
{
	for (u32 i = 0; i < table->keys; i++) {
		u32 column = table->key[i].column;

		if (column != LAKEML_NONE)
			lakeml_history_prefetch(history, i, columns[column][row + AHEAD], columns[column][row + 2 * AHEAD]);
	}
}

const char *replay(const void *packed, size_t size, const int64_t *const *columns, size_t rows,
		   int64_t *const *results, size_t predictions, int64_t end_ns, struct replay_counts *counts)
{
	const struct lakeml_event_table *table = packed;
	const char *why = lakeml_event_table_check(table, size);
	struct lakeml_history_counts totals = {};
	struct replay replay = { { NULL, predict, label, &totals }, table };
	s64 values[LAKEML_MAX_REGISTERS] = {};
	struct lakeml_history *history;

	if (why)
		return why;
	for (u32 i = table->columns; i < table->header.fields; i++) {
		replay.result[i] = results[i - table->columns];
		if (replay.result[i])
			replay.kept[replay.kept_count++] = (struct kept){ replay.result[i], i };
	}
	history = predictions < 1U << 31 ? lakeml_history_create(table, predictions) : NULL;
	if (!history)
		return "there is not enough memory for its history";
	for (size_t row = 0, count = table->columns; row < rows && !why; row++) {
		if (replay.kept_count && row + 2 * AHEAD < rows)
			look_ahead(history, table, columns, row);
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
	*counts = (struct replay_counts){ totals.evicted, totals.unlabelled };
	free(history);
	return why;
}

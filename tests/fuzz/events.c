/*
 * An event table is refused, or runs any events within its memory and settles each prediction once.
 *
 * A table is too large to mutate whole. So an input is a list of patches to an empty one, each an offset,
 * a length and that many bytes. A length of 0 ends the list, and the events follow.
 */
#include "fuzz.h"

#include "history.h"

static u64 waited, labelled;

static void predict(struct lakeml_observer *observer, const s64 *values, struct lakeml_waiting *waiting)
{
	if (waiting)
		waiting->note[0] = ++waited;
}

static void label(struct lakeml_observer *observer, const struct lakeml_waiting *waiting)
{
	assert(waiting->note[0] && ++labelled <= waited);
	((struct lakeml_waiting *)waiting)->note[0] = 0;
}

static s64 value(struct input *input)
{
	static const s64 extremes[] = { LAKEML_MISSING, -S64_MAX, S64_MAX, -1 };
	u8 choice = byte(input);

	return choice < 252 ? choice : extremes[choice - 252];
}

static void run(const struct lakeml_event_table *table, struct input *input)
{
	struct lakeml_history_counts counts = {};
	struct lakeml_observer observer = { NULL, predict, label, &counts };
	struct lakeml_history *history = lakeml_history_create(table, 3);
	s64 *values = calloc(LAKEML_MAX_REGISTERS, sizeof(s64));

	waited = labelled = 0;
	while (input->size) {
		for (u32 i = 0; i < table->columns; i++)
			values[i] = value(input);
		values[LAKEML_REGISTER_TYPE] = (u64)values[LAKEML_REGISTER_TYPE] % table->types;
		lakeml_history_add(history, values, &observer);
	}
	for (u32 set = 0; table->label_key != LAKEML_NONE && set < table->key[table->label_key].sets; set++)
		lakeml_history_expire(history, set, S64_MAX, &observer);
	lakeml_free(history);
	free(values);
}

static void fuzz(struct input *input)
{
	size_t size = sizeof(struct lakeml_event_table) + (1 + byte(input) % 2) * sizeof(struct lakeml_site);
	struct lakeml_event_table *table = calloc(1, size);
	u16 offset;
	u8 length;

	while (take(input, &offset, sizeof(offset)), (length = byte(input)))
		if (offset + length <= size)
			take(input, (char *)table + offset, length);
	/* Larger key tables are no different, only slower to fill. */
	if (!lakeml_event_table_check(table, size) && lakeml_history_size(table, 0) < 1 << 20)
		run(table, input);
	free(table);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Finds the key and the fields of a probe that a BPF program names. The declaration lies in the program's
 * own memory, where it can change at any moment, so nothing that is read from it is trusted.
 */
#include "bpf_slot.h"
#include "stream.h"

/*
 * Where a declaration's names are in one stream's table. CPUs copy this to and from the declaration's cache
 * without a lock. The seal tells a whole copy for this stream from one that is torn, or is for another.
 */
struct found {
	union {
		u8 field[LAKEML_BPF_MAX_FEATURES];
		u64 word[LAKEML_BPF_MAX_FEATURES / sizeof(u64)];
	};
	u32 count;
	u32 key_table;
	u64 seal;
};

static_assert(sizeof(struct found) == sizeof_field(struct lakeml_bpf_history, cache));
static_assert(LAKEML_MAX_FIELDS <= U8_MAX && U8_MAX < LAKEML_MAX_REGISTERS);

static u64 seal_of(const struct found *found, const struct lakeml_stream *stream)
{
	u64 seal = lakeml_op_hash(stream->serial, (u64)found->count << 32 | found->key_table);
	u32 i;

	for (i = 0; i < ARRAY_SIZE(found->word) && i * sizeof(u64) < found->count; i++)
		seal = lakeml_op_hash(seal, found->word[i]);
	return seal;
}

static int find_key(const struct lakeml_event_table *table, const char *name)
{
	u32 i;

	for (i = 0; i < table->keys; i++)
		if (table->lookup[i].nodes && !strncmp(table->lookup[i].name, name, LAKEML_NAME_LEN))
			return i;
	return -ENOENT;
}

/* Return the register of a field that the key tables with a bit in @keys are enough for. */
static int find_field(const struct lakeml_event_table *table, const char *name, size_t length, u32 keys)
{
	u32 i;

	for (i = 0; length < LAKEML_NAME_LEN && i < table->history_end; i++)
		if (!table->field[i].name[length] && !memcmp(table->field[i].name, name, length))
			return table->keys_read[i] & ~keys ? -ENOENT : i;
	return -ENOENT;
}

static noinline int find_names(const struct lakeml_stream *stream, const struct lakeml_bpf_history *declaration,
			       struct found *found)
{
	const char *name = declaration->fields, *end = name + strnlen(name, sizeof(declaration->fields)), *stop;
	const struct lakeml_event_table *table = stream->table;
	int index = find_key(table, declaration->key);
	u32 keys, i;

	if (index < 0)
		return LAKEML_HISTORY_NO_KEY;
	*found = (struct found){ .key_table = index };
	keys = BIT(index);
	for (i = 0; i < table->keys; i++)
		keys |= table->key[i].column == LAKEML_NONE ? BIT(i) : 0;
	for (; name < end; name = stop + 1) {
		for (stop = name; stop < end && *stop != ',' && *stop != ' ';)
			stop++;
		if (stop == name)
			continue;
		index = find_field(table, name, stop - name, keys);
		if (index < 0)
			return LAKEML_HISTORY_NO_FIELD;
		if (found->count == LAKEML_BPF_MAX_FEATURES)
			return LAKEML_HISTORY_BAD_SIZE;
		found->field[found->count++] = index;
	}
	found->seal = seal_of(found, stream);
	return 0;
}

int lakeml_bpf_history_read(struct lakeml_bpf_history *declaration, u64 key, s64 *values, u32 count)
{
	/* The comparison ends with the name of a slot, so this one needs no terminator. */
	struct lakeml_slot *slot = lakeml_slot_named(declaration->slot);
	struct lakeml_stream *stream = slot ? READ_ONCE(rcu_dereference(slot->binding)->stream) : NULL;
	struct found found;
	int err;

	if (!stream)
		return LAKEML_HISTORY_NOT_RUNNING;
	memcpy(&found, declaration->cache, sizeof(found));
	/* The compiler must use the copy that is checked, and not read the cache again. */
	barrier_data(&found);
	if (found.seal != seal_of(&found, stream) || found.key_table >= stream->table->keys ||
	    found.count > LAKEML_BPF_MAX_FEATURES) {
		err = find_names(stream, declaration, &found);
		if (err)
			return err;
		memcpy(declaration->cache, &found, sizeof(found));
	}
	if (found.count != count)
		return LAKEML_HISTORY_BAD_SIZE;
	return lakeml_stream_peek(stream, found.key_table, key, found.field, count, values);
}

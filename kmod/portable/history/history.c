// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Each key table is a set-associative cache: a key can live only in the set that it hashes to, and a new
 * key evicts the one there that has been idle longest. So memory is fixed, and no event allocates.
 *
 * Each set has a lock. An event locks the sets of all of its keys, in the order of the tables, before it
 * reads the clock. Events that share a key therefore have times in the order in which they changed it,
 * and a replay in order of time computes the same values. The lock of the spare records is taken last.
 */
#include "key_set.h"
#include "steps.h"

#ifdef __KERNEL__
/* The plain spinlocks have tracepoints, and lockdep would take the sets' locks for one. */
#define lock(owner)	arch_spin_lock(&(owner)->lock)
#define unlock(owner)	arch_spin_unlock(&(owner)->lock)
#else
#define lock(owner)	((void)(owner))
#define unlock(owner)	((void)(owner))
#endif

#define NO_RECORD U32_MAX

struct entry {
	s64 used;
	u32 oldest, newest;	/* the records of the key's waiting predictions */
	s64 word[];
};

/* A way is empty if its key is missing. */
struct key_table {
	struct lakeml_key_set *sets;
	char *entries;
	size_t entry_size;
};

struct lakeml_history {
	const struct lakeml_event_table *table;
	struct key_table key[LAKEML_MAX_KEY_TABLES];
	/* One record for each way of the label's key table, and then the spare ones. */
	char *records;
	size_t record_size;
	u32 first_spare, records_end;
	struct {
		arch_spinlock_t lock;
		u32 free;	/* a list of those that have been used */
		u32 fresh;	/* the first that has not */
	} spares;
};

/* Where a key is, while its set is locked. */
struct place {
	struct lakeml_key_set *set;
	struct entry *entry;	/* NULL if the key is not in the table */
	u32 slot;		/* the number of the set times LAKEML_WAYS, plus the way */
};

static size_t entry_size(const struct lakeml_key_table *key)
{
	return sizeof(struct entry) + key->words * sizeof(s64);
}

static size_t key_table_size(const struct lakeml_key_table *key)
{
	return ALIGN(key->sets * (sizeof(struct lakeml_key_set) + LAKEML_WAYS * entry_size(key)), 64);
}

static size_t record_size(const struct lakeml_event_table *table)
{
	return sizeof(struct lakeml_waiting) + table->waiting_size * sizeof(s64);
}

size_t lakeml_history_size(const struct lakeml_event_table *table, u32 spare)
{
	size_t size = sizeof(struct lakeml_history) + 64;
	u32 i;

	for (i = 0; i < table->keys; i++)
		size += key_table_size(&table->key[i]);
	if (table->label_key != LAKEML_NONE)
		size += ((size_t)table->key[table->label_key].sets * LAKEML_WAYS + spare) * record_size(table);
	return size;
}

struct lakeml_history *lakeml_history_create(const struct lakeml_event_table *table, u32 spare)
{
	struct lakeml_history *history = lakeml_alloc(lakeml_history_size(table, spare));
	u32 i, set, way;
	char *next;

	if (!history)
		return NULL;
	history->table = table;
	next = PTR_ALIGN((char *)(history + 1), 64);
	for (i = 0; i < table->keys; i++) {
		struct lakeml_key_set *sets = (struct lakeml_key_set *)next;

		history->key[i] = (struct key_table){ sets, (char *)(sets + table->key[i].sets),
						      entry_size(&table->key[i]) };
		for (set = 0; set < table->key[i].sets; set++)
			for (way = 0; way < LAKEML_WAYS; way++)
				sets[set].key[way] = LAKEML_MISSING;
		next += key_table_size(&table->key[i]);
	}
	if (table->label_key != LAKEML_NONE) {
		history->records = next;
		history->record_size = record_size(table);
		history->first_spare = history->spares.fresh = table->key[table->label_key].sets * LAKEML_WAYS;
		history->records_end = history->first_spare + spare;
		history->spares.free = NO_RECORD;
	}
	return history;
}

static __always_inline struct entry *entry_at(const struct key_table *key, u32 slot)
{
	return (struct entry *)(key->entries + slot * key->entry_size);
}

static __always_inline struct lakeml_waiting *record_at(const struct lakeml_history *history, u32 index)
{
	return (struct lakeml_waiting *)(history->records + index * history->record_size);
}

static u32 take_spare(struct lakeml_history *history)
{
	u32 index;

	lock(&history->spares);
	index = history->spares.free;
	if (index != NO_RECORD)
		history->spares.free = record_at(history, index)->next;
	else if (history->spares.fresh < history->records_end)
		index = history->spares.fresh++;
	unlock(&history->spares);
	return index;
}

static void return_spare(struct lakeml_history *history, u32 index)
{
	lock(&history->spares);
	record_at(history, index)->next = history->spares.free;
	history->spares.free = index;
	unlock(&history->spares);
}

/* Make the event in @values wait for its outcome. Return its record, or NULL if there is no room. */
static __always_inline struct lakeml_waiting *start_waiting(struct lakeml_history *history, const struct place *place,
							    const s64 *values)
{
	struct entry *entry = place->entry;
	u32 index = entry->oldest == NO_RECORD ? place->slot : take_spare(history);
	struct lakeml_waiting *waiting;

	if (index == NO_RECORD)
		return NULL;
	if (entry->oldest == NO_RECORD)
		entry->oldest = index;
	else
		record_at(history, entry->newest)->next = index;
	entry->newest = index;
	place->set->waiting++;
	waiting = record_at(history, index);
	waiting->next = NO_RECORD;
	memcpy(waiting->values, values, history->table->first_outcome * sizeof(s64));
	return waiting;
}

/* Compute a waiting prediction's label at the time @now. @outcome is the event's registers, or NULL for none. */
static __always_inline s64 compute_label(const struct lakeml_event_table *table, s64 *values, const s64 *outcome,
					 s64 now)
{
	static s64 *const no_words[LAKEML_MAX_KEY_TABLES];
	u32 i;

	for (i = table->first_outcome; i < table->elapsed; i++)
		values[i] = outcome ? outcome[i] : LAKEML_MISSING;
	values[table->elapsed] = outcome ? time_since(values[LAKEML_REGISTER_TIME], now) : LAKEML_MISSING;
	values[table->label_time] = now;
	run_steps(table->step + table->first_label_step, table->label_steps, values, no_words);
	return values[table->header.label];
}

/* End the wait of a key's oldest prediction. With @now missing, its outcome will never be known. */
static void stop_waiting(struct lakeml_history *history, const struct place *place, const s64 *outcome, s64 now,
			 struct lakeml_observer *observer)
{
	u32 index = place->entry->oldest;
	struct lakeml_waiting *waiting = record_at(history, index);

	if (now != LAKEML_MISSING && compute_label(history->table, waiting->values, outcome, now) != LAKEML_MISSING) {
		place->entry->word[0] = waiting->values[history->table->header.label];
		observer->label(observer, waiting);
	} else {
		observer->counts->unlabelled++;
	}
	place->entry->oldest = waiting->next;
	place->set->waiting--;
	if (index >= history->first_spare)
		return_spare(history, index);
}

static __always_inline void expire(struct lakeml_history *history, const struct place *place, s64 now,
				   struct lakeml_observer *observer)
{
	s64 deadline = history->table->deadline_ns;

	while (deadline && place->entry->oldest != NO_RECORD) {
		s64 began = record_at(history, place->entry->oldest)->values[LAKEML_REGISTER_TIME];

		if (time_since(began, now) <= deadline)
			break;
		stop_waiting(history, place, NULL, began + deadline, observer);
	}
}

/* Put a key into its set, in an empty way or else in that of the key that has been idle longest. */
static noinline void insert(struct lakeml_history *history, u32 table, struct place *place, s64 key, s64 now,
			    struct lakeml_observer *observer)
{
	const struct key_table *keys = &history->key[table];
	u32 first = place->slot, oldest = 0, way, i;

	for (way = 0; way < LAKEML_WAYS && place->set->key[way] != LAKEML_MISSING; way++)
		if (entry_at(keys, first + way)->used < entry_at(keys, first + oldest)->used)
			oldest = way;
	place->slot = first + (way < LAKEML_WAYS ? way : oldest);
	place->entry = entry_at(keys, place->slot);
	if (way == LAKEML_WAYS) {
		observer->counts->evicted++;
		expire(history, place, now, observer);
		while (place->entry->oldest != NO_RECORD)
			stop_waiting(history, place, NULL, LAKEML_MISSING, observer);
	}
	place->set->key[place->slot - first] = key;
	place->entry->oldest = NO_RECORD;
	for (i = 0; i < history->table->key[table].words; i++)
		place->entry->word[i] = LAKEML_MISSING;
}

/* Start to load the first cache lines of an entry or a record, so that their misses overlap. */
static __always_inline void load_early(const void *start)
{
	__builtin_prefetch(start);
	__builtin_prefetch(start + 64);
	__builtin_prefetch(start + 128);
}

/* Lock the set of a key, and look the key up. */
static __always_inline void find(struct lakeml_history *history, u32 table, struct place *place, s64 key)
{
	u32 set = lakeml_set_of(key, history->table->key[table].sets), found;

	place->set = &history->key[table].sets[set];
	lock(place->set);
	found = lakeml_way_of(place->set, key);
	place->slot = set * LAKEML_WAYS + (found < LAKEML_WAYS ? found : 0);
	place->entry = found < LAKEML_WAYS ? entry_at(&history->key[table], place->slot) : NULL;
	load_early(entry_at(&history->key[table], place->slot));
	if (table == history->table->label_key)
		load_early(record_at(history, place->slot));
}

/* Unlock a key's set. If the key's life ends, its predictions get no outcome, and its history goes. */
static __always_inline void release(struct lakeml_history *history, const struct place *place, bool ends, s64 now,
				    struct lakeml_observer *observer)
{
	if (ends && place->entry) {
		while (place->entry->oldest != NO_RECORD)
			stop_waiting(history, place, NULL, now, observer);
		place->set->key[place->slot % LAKEML_WAYS] = LAKEML_MISSING;
	}
	unlock(place->set);
}

static __always_inline s64 key_of(const struct lakeml_key_table *key, const s64 *values)
{
	return key->column == LAKEML_NONE ? 0 : values[key->column];
}

static __always_inline void replace_missing(const struct lakeml_event_table *table, s64 *values)
{
	u32 end = table->history_end, i;

	for (i = table->columns; i < end; i++)
		if (values[i] == LAKEML_MISSING)
			values[i] = table->field[i].decimals ? -1000 : -1;
}

/* Complete the fields of a predicting event, and pass it to the observer. @place is the label's key. */
static __always_inline void predict(struct lakeml_history *history, const struct place *place, s64 *values,
				    struct lakeml_observer *observer)
{
	const struct lakeml_event_table *table = history->table;
	struct lakeml_waiting *waiting = NULL;

	replace_missing(table, values);
	values[table->label_time] = values[LAKEML_REGISTER_TIME];
	if (table->label_key != LAKEML_NONE) {
		values[table->header.label] = values[table->label_time] = LAKEML_MISSING;
		values[table->previous_label] = place ? place->entry->word[0] : LAKEML_MISSING;
		if (lakeml_holds(values[table->header.scored])) {
			waiting = place ? start_waiting(history, place, values) : NULL;
			observer->counts->unlabelled += !place;
			observer->counts->no_room += place && !waiting;
		}
	}
	observer->predict(observer, values, waiting);
}

/* Step through the numbers of the bits that are set in @mask, upwards. @rest is a scratch variable. */
#define for_each_key(i, rest, mask) \
	for ((rest) = (mask); (rest) && ((i) = __builtin_ctz(rest), true); (rest) &= (rest) - 1)

void lakeml_history_add(struct lakeml_history *history, s64 *values, struct lakeml_observer *observer)
{
	const struct lakeml_event_table *table = history->table;
	const struct lakeml_event_type *type = &table->type[values[LAKEML_REGISTER_TYPE]];
	bool is_predicting = values[LAKEML_REGISTER_TYPE] == table->predicting;
	struct place places[LAKEML_MAX_KEY_TABLES], *labelled = NULL;
	s64 *words[LAKEML_MAX_KEY_TABLES], now;
	u32 locked = 0, rest, i;

	for_each_key(i, rest, type->keys) {
		words[i] = NULL;
		if (key_of(&table->key[i], values) == LAKEML_MISSING)
			continue;
		find(history, i, &places[i], key_of(&table->key[i], values));
		locked |= 1 << i;
	}
	if (observer->clock)
		values[LAKEML_REGISTER_TIME] = observer->clock();
	now = values[LAKEML_REGISTER_TIME];

	for_each_key(i, rest, locked) {
		/* Most keys that end were never seen, and must not evict those that were. */
		if (!places[i].entry && (type->ends >> i & 1) && !is_predicting)
			continue;
		if (!places[i].entry)
			insert(history, i, &places[i], key_of(&table->key[i], values), now, observer);
		places[i].entry->used = now;
		words[i] = places[i].entry->word;
		if (i == table->label_key)
			labelled = &places[i];
	}
	run_steps(table->step + type->first_step, type->steps, values, words);
	/* Only the label's key stays locked while the model runs. */
	for_each_key(i, rest, locked)
		if (&places[i] != labelled)
			release(history, &places[i], type->ends >> i & 1, now, observer);

	if (labelled) {
		expire(history, labelled, now, observer);
		if (type->outcome != LAKEML_NONE && lakeml_holds(values[type->outcome]))
			while (labelled->entry->oldest != NO_RECORD)
				stop_waiting(history, labelled, values, now, observer);
	}
	if (is_predicting)
		predict(history, labelled, values, observer);
	if (labelled)
		release(history, labelled, type->ends >> table->label_key & 1, now, observer);
}

bool lakeml_history_peek(struct lakeml_history *history, u32 key_table, s64 key, s64 *values,
			 s64 copies[2][LAKEML_MAX_WORDS], u64 (*clock)(void))
{
	const struct lakeml_event_table *table = history->table;
	const struct lakeml_event_type *type = &table->type[table->predicting];
	struct place places[LAKEML_MAX_KEY_TABLES];
	s64 *words[LAKEML_MAX_KEY_TABLES] = {};
	u32 locked = 1 << key_table, rest, i, j;

	for (i = 0; i < table->keys; i++)
		if (table->key[i].column == LAKEML_NONE)
			locked |= 1 << i;
	for_each_key(i, rest, locked)
		find(history, i, &places[i], table->key[i].column == LAKEML_NONE ? 0 : key);
	values[LAKEML_REGISTER_TIME] = clock();
	for_each_key(i, rest, locked) {
		words[i] = copies[i != key_table];
		for (j = 0; j < table->key[i].words; j++)
			words[i][j] = places[i].entry ? places[i].entry->word[j] : LAKEML_MISSING;
		unlock(places[i].set);
	}
	values[LAKEML_REGISTER_TYPE] = table->predicting;
	for (i = LAKEML_FIRST_COLUMN; i < table->header.fields; i++)
		values[i] = LAKEML_MISSING;
	run_steps(table->step + type->first_step, type->steps, values, words);
	replace_missing(table, values);
	return places[key_table].entry;
}

void lakeml_history_expire(struct lakeml_history *history, u32 set, s64 now, struct lakeml_observer *observer)
{
	const struct key_table *keys = &history->key[history->table->label_key];
	struct place place = { &keys->sets[set] };
	u32 way;

	/* A prediction that this read misses is too new to have expired, or is seen by the next call. */
	if (!*(volatile u32 *)&place.set->waiting)
		return;
	lock(place.set);
	for (way = 0; way < LAKEML_WAYS; way++) {
		place.slot = set * LAKEML_WAYS + way;
		place.entry = entry_at(keys, place.slot);
		if (place.set->key[way] != LAKEML_MISSING)
			expire(history, &place, now, observer);
	}
	unlock(place.set);
}

#ifndef __KERNEL__
void lakeml_history_prefetch(struct lakeml_history *history, u32 table, s64 soon, s64 later)
{
	struct place place;

	__builtin_prefetch(&history->key[table].sets[lakeml_set_of(later, history->table->key[table].sets)]);
	find(history, table, &place, soon);
}
#endif

/*
 * Mithril: Yang, Karimi, Saemundsson, Wildani and Vigfusson, "Mithril: Mining Sporadic Associations for
 * Cache Prefetching", SoCC 2017.
 *
 * Time is the number of reads so far. The recording table collects the times at which a block is read.
 * With min_support of them the block moves to the mining table, where it collects up to max_support.
 * Mining sorts that table by first time, stores the pairs of blocks whose times match in the prefetching
 * table, and empties it.
 *
 * Three things differ from the paper, so that it does well with little memory and on short traces. The
 * two large tables know a block by a hash. The prefetching table drops the list that was used least
 * recently, where the authors drop the oldest. And a mining table that fills slowly is mined before it
 * is full. The paper's second chance for prefetched blocks is a matter for the cache, and is not here.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "mithril.h"

#define MAX_EXTENTS 4
#define MAX_SUPPORT 64
#define MIN_SIZE (16 << 10)
#define WAYS 8
/* The mining table's index has this many slots for each row, so that a search soon meets a free one. */
#define SLOTS_PER_ROW 2

/* A set-associative table. A row is a tag, which is 0 if it is free, and a value. The newest is first. */
struct table {
	uint32_t *words;
	size_t sets, row_words;
};

struct mining_row {
	struct lakeml_extent block;
	uint32_t count;
	uint32_t times[];
};

struct lakeml_mithril {
	struct lakeml_mithril_settings settings;
	/* Never 0, which stands for no time. */
	uint32_t now;
	/* A value is min_support - 1 times. */
	struct table recording;
	/* A value is list_length extents, the newest first. An unused one has no pages. */
	struct table prefetching;
	char *mining;
	size_t mining_row_size;
	uint32_t mining_count;
	/* Open addressing. A slot holds a mining row's number plus 1, or 0. */
	uint32_t *mining_index;
	uint64_t recorded_since_mining;
};

static bool is_same_block(const struct lakeml_extent *a, const struct lakeml_extent *b)
{
	return a->file == b->file && a->page == b->page;
}

/* The finalizer of SplitMix64. The upper half chooses a place, and the lower half is the tag. */
static uint64_t hash_of(const struct lakeml_extent *block)
{
	uint64_t hash = ((uint64_t)block->file << 32 | block->page) + 0x9e3779b97f4a7c15;

	hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
	hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
	return (hash ^ hash >> 31) | 1;
}

static size_t place_of(uint64_t hash, size_t places)
{
	return (hash >> 32) * places >> 32;
}

static bool table_init(struct table *table, size_t value_size, size_t size)
{
	size_t row_size = sizeof(uint32_t) + value_size;

	table->row_words = row_size / sizeof(uint32_t);
	table->sets = size / (WAYS * row_size);
	table->words = table->sets ? calloc(table->sets, WAYS * row_size) : NULL;
	return table->words;
}

static uint32_t *table_set(const struct table *table, uint64_t hash)
{
	return table->words + place_of(hash, table->sets) * WAYS * table->row_words;
}

/* Returns the block's value, or NULL. */
static void *table_find(const struct table *table, uint64_t hash)
{
	uint32_t *row = table_set(table, hash);

	for (int way = 0; way < WAYS; way++, row += table->row_words)
		if (*row == (uint32_t)hash)
			return row + 1;
	return NULL;
}

/* Make the block the newest of its set, and return its value. A new one is zero, and ousts the oldest. */
static void *table_touch(struct table *table, uint64_t hash)
{
	uint32_t *set = table_set(table, hash), *value = table_find(table, hash);
	uint32_t row[MAX_SUPPORT];
	size_t row_size = table->row_words * sizeof(*row);

	if (value)
		memcpy(row, value - 1, row_size);
	else
		memset(row, 0, row_size);
	row[0] = hash;
	memmove(set + table->row_words, set, value ? (value - 1 - set) * sizeof(*row) : (WAYS - 1) * row_size);
	memcpy(set, row, row_size);
	return set + 1;
}

static void table_remove(struct table *table, uint64_t hash, uint32_t *value)
{
	uint32_t *row = value - 1, *last = table_set(table, hash) + (WAYS - 1) * table->row_words;

	memmove(row, row + table->row_words, (last - row) * sizeof(*row));
	*last = 0;
}

static struct mining_row *mining_row(const struct lakeml_mithril *mithril, size_t number)
{
	return (struct mining_row *)(mithril->mining + number * mithril->mining_row_size);
}

/* Returns the index's slot that holds the block, or the free one where it belongs. */
static uint32_t *mining_slot(const struct lakeml_mithril *mithril, const struct lakeml_extent *block,
			     uint64_t hash)
{
	size_t slots = (size_t)SLOTS_PER_ROW * mithril->settings.mining_rows, place = place_of(hash, slots);
	uint32_t *index = mithril->mining_index;

	while (index[place] && !is_same_block(&mining_row(mithril, index[place] - 1)->block, block))
		place = (place + 1) % slots;
	return &index[place];
}

static void associate(struct lakeml_mithril *mithril, const struct lakeml_extent *block,
		      const struct lakeml_extent *follower)
{
	struct lakeml_extent *list = table_touch(&mithril->prefetching, hash_of(block));
	uint32_t replaced = 0;

	while (replaced + 1 < mithril->settings.list_length && list[replaced].pages &&
	       !is_same_block(&list[replaced], follower))
		replaced++;
	memmove(list + 1, list, replaced * sizeof(*list));
	list[0] = *follower;
}

static uint32_t distance(uint32_t a, uint32_t b)
{
	return a - b < b - a ? a - b : b - a;
}

enum association { UNRELATED, WEAK, STRONG };

/* Blocks whose times match are weakly associated, and strongly if one was ever read right after the other. */
static enum association association_of(const struct lakeml_mithril_settings *settings,
				       const struct mining_row *a, const struct mining_row *b)
{
	uint32_t mismatches = 0;
	bool were_adjacent = false;

	if (distance(a->count, b->count) > settings->tolerance)
		return UNRELATED;
	for (uint32_t i = 0; i < a->count && i < b->count; i++) {
		uint32_t gap = distance(a->times[i], b->times[i]);

		mismatches += gap > settings->lookahead;
		were_adjacent |= gap == 1;
	}
	if (mismatches > settings->tolerance)
		return UNRELATED;
	return were_adjacent ? STRONG : WEAK;
}

/* Store a block's nearest association, weak or strong, and all of its strong ones. */
static void mine_row(struct lakeml_mithril *mithril, uint32_t number)
{
	const struct lakeml_mithril_settings *settings = &mithril->settings;
	const struct mining_row *row = mining_row(mithril, number);
	enum association needed = WEAK;

	while (++number < mithril->mining_count) {
		const struct mining_row *later = mining_row(mithril, number);

		if (later->times[0] - row->times[0] > settings->lookahead)
			break;
		if (later->count >= settings->min_support && association_of(settings, row, later) >= needed) {
			associate(mithril, &row->block, &later->block);
			needed = STRONG;
		}
	}
}

static int compare_first_times(const void *left, const void *right)
{
	const struct mining_row *a = left, *b = right;

	return (a->times[0] > b->times[0]) - (a->times[0] < b->times[0]);
}

static void mine(struct lakeml_mithril *mithril)
{
	qsort(mithril->mining, mithril->mining_count, mithril->mining_row_size, compare_first_times);
	for (uint32_t number = 0; number < mithril->mining_count; number++)
		if (mining_row(mithril, number)->count >= mithril->settings.min_support)
			mine_row(mithril, number);
	memset(mithril->mining_index, 0, sizeof(uint32_t) * SLOTS_PER_ROW * mithril->settings.mining_rows);
	mithril->mining_count = 0;
	mithril->recorded_since_mining = 0;
}

/* Note the time in the recording table, unless it is full for this block: then move its times to @times. */
static bool reaches_min_support(struct lakeml_mithril *mithril, uint64_t hash, uint32_t *times)
{
	uint32_t capacity = mithril->settings.min_support - 1, *recorded;

	if (!capacity)
		return true;
	recorded = table_find(&mithril->recording, hash) ?: table_touch(&mithril->recording, hash);
	for (uint32_t i = 0; i < capacity; i++) {
		if (!recorded[i]) {
			recorded[i] = mithril->now;
			return false;
		}
	}
	memcpy(times, recorded, capacity * sizeof(*times));
	table_remove(&mithril->recording, hash, recorded);
	return true;
}

static void record(struct lakeml_mithril *mithril, const struct lakeml_extent *read)
{
	const struct lakeml_mithril_settings *settings = &mithril->settings;
	uint64_t hash = hash_of(read);
	uint32_t *slot = mining_slot(mithril, read, hash);
	struct mining_row *row = mining_row(mithril, *slot ? *slot - 1 : mithril->mining_count);

	if (!*slot) {
		if (!reaches_min_support(mithril, hash, row->times))
			return;
		row->count = settings->min_support - 1;
		*slot = ++mithril->mining_count;
	}
	row->block = *read;
	/* A frequent block stays cached without help. It loses its times, and starts again. */
	if (row->count == settings->max_support)
		row->count = 0;
	else
		row->times[row->count++] = mithril->now;
}

/* It is due when the table is full, or after twice the recordings that could have filled it. */
static bool is_mining_due(const struct lakeml_mithril *mithril)
{
	const struct lakeml_mithril_settings *settings = &mithril->settings;

	return mithril->mining_count == settings->mining_rows ||
	       mithril->recorded_since_mining >= 2ull * settings->min_support * settings->mining_rows;
}

/* Append the blocks on @block's list that are not yet among the @count in @found. Returns the new count. */
static uint32_t add_list(struct lakeml_mithril *mithril, const struct lakeml_extent *block,
			 struct lakeml_extent *found, uint32_t count)
{
	uint64_t hash = hash_of(block);
	const struct lakeml_extent *list;

	if (!table_find(&mithril->prefetching, hash))
		return count;
	list = table_touch(&mithril->prefetching, hash);
	for (uint32_t i = 0; i < mithril->settings.list_length && list[i].pages && count <= MAX_EXTENTS; i++) {
		bool is_new = true;

		for (uint32_t j = 0; j < count; j++)
			is_new &= !is_same_block(&found[j], &list[i]);
		if (is_new)
			found[count++] = list[i];
	}
	return count;
}

uint32_t lakeml_mithril_read(struct lakeml_mithril *mithril, const struct lakeml_extent *read, int is_miss,
			     struct lakeml_extent *extents)
{
	/* A breadth-first search from the read, which is not itself prefetched. */
	struct lakeml_extent found[1 + MAX_EXTENTS] = { *read };
	uint32_t count = 1, visited = 0;

	if (!read->pages)
		return 0;
	mithril->now = mithril->now + 1 ?: 1;
	if (is_miss || !mithril->settings.records_misses_only) {
		record(mithril, read);
		mithril->recorded_since_mining++;
		if (is_mining_due(mithril))
			mine(mithril);
	}
	for (uint32_t depth = 0; depth < mithril->settings.depth && visited < count; depth++)
		for (uint32_t end = count; visited < end; visited++)
			count = add_list(mithril, &found[visited], found, count);
	memcpy(extents, found + 1, (count - 1) * sizeof(*extents));
	return count - 1;
}

static bool allocate_tables(struct lakeml_mithril *mithril, size_t size)
{
	struct lakeml_mithril_settings *settings = &mithril->settings;
	size_t row_size = sizeof(struct mining_row) + settings->max_support * sizeof(uint32_t);
	size_t indexed_row_size = row_size + SLOTS_PER_ROW * sizeof(uint32_t), recording_size = 0;

	if (settings->mining_rows > size / 8 / indexed_row_size)
		settings->mining_rows = size / 8 / indexed_row_size;
	mithril->mining_row_size = row_size;
	mithril->mining = calloc(settings->mining_rows, row_size);
	mithril->mining_index = calloc(settings->mining_rows, SLOTS_PER_ROW * sizeof(uint32_t));
	size -= settings->mining_rows * indexed_row_size;
	if (settings->min_support > 1) {
		recording_size = size / 100 * settings->recording_percent;
		if (!table_init(&mithril->recording, (settings->min_support - 1) * sizeof(uint32_t),
				recording_size))
			return false;
	}
	return mithril->mining && mithril->mining_index &&
	       table_init(&mithril->prefetching, settings->list_length * sizeof(struct lakeml_extent),
			  size - recording_size);
}

struct lakeml_mithril *lakeml_mithril_create(const struct lakeml_mithril_settings *settings, size_t size)
{
	struct lakeml_mithril *mithril;

	if (size < MIN_SIZE || !settings->min_support || settings->min_support > settings->max_support ||
	    settings->max_support > MAX_SUPPORT || settings->list_length > MAX_EXTENTS ||
	    settings->recording_percent >= 100)
		return NULL;
	mithril = calloc(1, sizeof(*mithril));
	if (!mithril)
		return NULL;
	mithril->settings = *settings;
	mithril->settings.list_length = settings->list_length ?: 2;
	mithril->settings.mining_rows = settings->mining_rows ?: 256;
	mithril->settings.recording_percent = settings->recording_percent ?: 30;
	mithril->settings.depth = settings->depth ?: 1;
	if (!allocate_tables(mithril, size - sizeof(*mithril))) {
		lakeml_mithril_free(mithril);
		return NULL;
	}
	return mithril;
}

void lakeml_mithril_free(struct lakeml_mithril *mithril)
{
	if (!mithril)
		return;
	free(mithril->recording.words);
	free(mithril->prefetching.words);
	free(mithril->mining);
	free(mithril->mining_index);
	free(mithril);
}

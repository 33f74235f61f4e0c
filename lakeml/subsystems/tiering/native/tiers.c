#include <stdint.h>
#include <stdlib.h>

#include "pages.h"
#include "tiers.h"

/* A slot holds an id and one, or 0. There are twice as many slots as there is room. */
static uint32_t *slot_of(const struct lakeml_ids *ids, uint64_t page)
{
	size_t mask = 2 * ids->room - 1, at = page * 0x9e3779b97f4a7c15 >> __builtin_clzll(mask);

	while (ids->slots[at] && ids->pages[ids->slots[at] - 1] != page)
		at = (at + 1) & mask;
	return &ids->slots[at];
}

static int grow(struct lakeml_ids *ids)
{
	size_t room = ids->room ? 2 * ids->room : 1024;
	uint64_t *pages = realloc(ids->pages, room * sizeof(*pages));
	uint32_t *slots = calloc(2 * room, sizeof(*slots));

	ids->pages = pages ?: ids->pages;
	if (!pages || !slots) {
		free(slots);
		return -1;
	}
	free(ids->slots);
	ids->slots = slots;
	ids->room = room;
	for (size_t id = 0; id < ids->count; id++)
		*slot_of(ids, pages[id]) = id + 1;
	return 0;
}

int lakeml_ids_assign(struct lakeml_ids *ids, const uint64_t *pages, size_t count, uint32_t *out)
{
	for (size_t i = 0; i < count; i++) {
		uint32_t *slot;

		if (ids->count == ids->room && grow(ids))
			return -1;
		slot = slot_of(ids, pages[i]);
		if (!*slot) {
			ids->pages[ids->count] = pages[i];
			*slot = ++ids->count;
		}
		out[i] = *slot - 1;
	}
	return 0;
}

void lakeml_ids_free(struct lakeml_ids *ids)
{
	free(ids->pages);
	free(ids->slots);
}

size_t lakeml_epoch_run(const uint32_t *accesses, size_t start, size_t end, int64_t *counts,
			uint64_t *slots, int64_t *last, uint32_t *fresh)
{
	size_t found = 0, at = start;

	for (size_t slot = 0; slot < 64; slot++) {
		for (size_t until = start + (end - start) * (slot + 1) / 64; at < until; at++) {
			uint32_t id = accesses[at];

			if (last[id] < 0)
				fresh[found++] = id;
			counts[id]++;
			slots[id] |= 1ULL << slot;
			last[id] = at;
		}
	}
	return found;
}

struct ranking {
	const bool *fast;
	const double *scores;
	const int64_t *last;
};

static bool is_before(const struct ranking *by, uint32_t a, uint32_t b)
{
	if (by->scores[a] != by->scores[b])
		return by->scores[a] > by->scores[b];
	if (by->fast[a] != by->fast[b])
		return by->fast[a];
	return by->last[a] != by->last[b] ? by->last[a] > by->last[b] : a < b;
}

/* Quickselect: afterwards the first `wanted` ids are the best. */
static void select_best(const struct ranking *by, uint32_t *ids, size_t count, size_t wanted)
{
	for (uint64_t chance = 1; wanted && wanted < count;) {
		size_t better = 0;
		uint32_t pivot;

		chance = chance * 6364136223846793005 + 1;
		pivot = ids[(chance >> 32) % count];
		for (size_t i = 0; i < count; i++) {
			uint32_t id = ids[i];

			if (is_before(by, id, pivot)) {
				ids[i] = ids[better];
				ids[better++] = id;
			}
		}
		if (better >= wanted) {
			count = better;
		} else {
			ids += better;
			count -= better;
			wanted -= better;
		}
	}
}

size_t lakeml_tier_place(bool *fast, size_t capacity, const double *scores, const int64_t *last,
			 size_t pages, uint32_t *scratch)
{
	size_t count = 0, moves = 0;

	for (size_t id = 0; id < pages; id++)
		if (fast[id] || scores[id] > 0)
			scratch[count++] = id;
	select_best(&(struct ranking){ fast, scores, last }, scratch, count, capacity);
	for (size_t rank = 0; rank < count; rank++) {
		moves += fast[scratch[rank]] != (rank < capacity);
		fast[scratch[rank]] = rank < capacity;
	}
	return moves;
}

const size_t lakeml_page_size = sizeof(struct lakeml_page);

const char *lakeml_page_name(size_t index)
{
	return index < LAKEML_PAGE_FEATURES ? lakeml_page_names[index] : NULL;
}

void lakeml_pages_init(void *records, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		((struct lakeml_page *)records)[i] = lakeml_page_new(numbers[i]);
}

void lakeml_pages_track(void *records, const int64_t *ids, size_t count, const int64_t *counts,
			int64_t *features)
{
	struct lakeml_page *pages = records;

	for (size_t i = 0; i < count; i++)
		pages[i].now = lakeml_min(counts[ids[i]], U32_MAX);
	lakeml_pages_close(pages, count);
	for (size_t i = 0; i < count; i++)
		lakeml_page_features(&pages[i], (s64 *)features + ids[i] * LAKEML_PAGE_FEATURES);
}

#include <stdint.h>
#include <stdlib.h>

#include "placement.h"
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

void lakeml_pages_signs(const void *records, const int64_t *ids, size_t count, uint32_t move_cost,
			uint8_t *signs)
{
	for (size_t i = 0; i < count; i++)
		signs[ids[i]] = lakeml_page_signs((const struct lakeml_page *)records + i, move_cost);
}

void lakeml_tiers_serve(struct lakeml_tier *tiers, size_t count, const uint32_t *fresh, size_t fresh_count,
			const int64_t *used, const int64_t *counts, size_t used_count, int64_t *hits)
{
	for (struct lakeml_tier *tier = tiers; tier < tiers + count; tier++, hits++) {
		for (size_t i = 0; i < fresh_count && tier->held < tier->capacity; i++) {
			tier->held += !tier->fast[fresh[i]];
			tier->fast[fresh[i]] = true;
		}
		for (size_t i = 0; i < used_count; i++)
			*hits += tier->fast[used[i]] * counts[used[i]];
	}
}

/* Return an integer that has a number's sign, and its place in the order of all numbers. */
static s64 in_order(double score)
{
	s64 bits;

	memcpy(&bits, &score, sizeof(bits));
	return bits < 0 ? -(bits & S64_MAX) : bits;
}

static s64 in_thousandths(double score)
{
	return score > 1e15 ? LAKEML_MAX_SCORE : score < -1e15 ? -LAKEML_MAX_SCORE : (s64)(1000 * score + 0.5);
}

/* The model has scored every page beforehand, so an inference is only counted. */
struct decision {
	struct lakeml_plan plan;
	const struct lakeml_scored *pages;
	struct lakeml_tier *tier;
	int64_t inferences;
};

static s64 score_page(struct lakeml_plan *plan, u32 index)
{
	struct decision *decision = (struct decision *)plan;
	int64_t id = decision->pages->ids[index];
	double given = decision->pages->scores[id];
	s64 score = plan->policy.move_cost ? in_thousandths(given) : in_order(given);

	decision->inferences++;
	if (lakeml_scores_on_demand(&plan->policy))
		decision->tier->estimates[id] = score;
	return score;
}

static int64_t place(struct decision *decision, struct lakeml_rank *ranks)
{
	const struct lakeml_scored *pages = decision->pages;
	struct lakeml_plan *plan = &decision->plan;
	struct lakeml_tier *tier = decision->tier;
	enum lakeml_step step;
	int64_t moves = 0;
	u32 index;

	lakeml_plan_start(plan, ranks, pages->count, tier->capacity, tier->held, pages->arrivals);
	for (index = 0; index < pages->count; index++) {
		int64_t id = pages->ids[index];
		struct lakeml_rank rank = { .recency = pages->recency[id], .id = index };
		u8 signs = 0;

		if (lakeml_scores_on_demand(&plan->policy)) {
			rank.score = lakeml_estimate(&plan->policy, tier->estimates[id], pages->counts[id]);
			tier->estimates[id] = rank.score;
			signs = tier->signs[id];
		}
		lakeml_plan_add(plan, rank, tier->fast[id], signs);
	}
	while (moves < pages->most_moves && (step = lakeml_plan_step(plan, &index)) != LAKEML_PLAN_DONE) {
		if (step == LAKEML_PLAN_MOVE) {
			bool *fast = &tier->fast[pages->ids[index]];

			*fast = !*fast;
			tier->held += *fast ? 1 : -1;
			moves++;
		}
	}
	return moves;
}

int lakeml_tiers_place(struct lakeml_tier *tiers, size_t count, const struct lakeml_scored *pages,
		       int64_t *moves, int64_t *inferences)
{
	struct lakeml_rank *ranks = malloc((pages->count + 1) * sizeof(*ranks));

	if (!ranks)
		return -1;
	for (size_t i = 0; i < count; i++) {
		struct lakeml_tier *tier = &tiers[i];
		struct lakeml_tier_policy policy = { tier->move_cost, tier->horizon, tier->headroom,
						     tier->estimate_epochs };
		struct decision decision = { { .policy = policy, .score = score_page }, pages, tier };

		moves[i] = place(&decision, ranks);
		inferences[i] = decision.inferences;
	}
	free(ranks);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Runs a small network's compact form, which compact.h describes, on one row. */
#include "compact.h"
#include "inputs.h"
#include "paths.h"

/* Add one level's terms, and return where the next level's weights are. */
static __always_inline const u64 *add_level(u64 *sum, u32 words, const u64 *weights, u64 level)
{
	u32 w;

	LAKEML_UNROLL
	for (w = 0; w < words; w++) {
		sum[w] += weights[w] * level;
		LAKEML_OPAQUE(sum[w]);
	}
	return weights + words;
}

/* This and the functions below return where the compact form goes on, or NULL if an input is out of range. */
static __always_inline const void *tile(const struct compact_layer *layer, const u64 *at, u32 words,
					const s64 *row, const u64 *levels, u64 *out)
{
	u64 sum[COMPACT_TILE];
	u32 left, w;

	LAKEML_UNROLL
	for (w = 0; w < words; w++)
		sum[w] = *at++;
	for (left = layer->flag_pairs; left; left--) {
		const struct compact_flags *flags = (const void *)at;
		u64 first = row[flags->input[0]], second = row[flags->input[1]];
		const u64 *terms;

		if (unlikely((first | second) > 1))
			return NULL;
		terms = flags->terms + (first + 2 * second) * words;
		LAKEML_OPAQUE(terms);
		LAKEML_UNROLL
		for (w = 0; w < words; w++)
			sum[w] += terms[w];
		at = flags->terms + 4 * words;
		LAKEML_OPAQUE(at);
	}
	/* Two levels at a time, or the loop would be half of a narrow tile's work. */
	left = layer->levels;
	if (words <= 2 && left % 2)
		at = add_level(sum, words, at, *levels++);
	for (left /= words <= 2 ? 2 : 1; left; left--) {
		at = add_level(sum, words, at, *levels++);
		if (words <= 2)
			at = add_level(sum, words, at, *levels++);
		LAKEML_OPAQUE(at);
	}
	LAKEML_UNROLL
	for (w = 0; w < words; w++)
		out[w] = sum[w];
	return at;
}

/* A function for each size, so that the sums get every register, and only the code in use is fetched. */
#define DEFINE_TILE(words)										\
	static noinline LAKEML_HOT const void *								\
	tile_##words(const struct compact_layer *layer, const u64 *at, const s64 *row, const u64 *levels, u64 *out) \
	{												\
		return tile(layer, at, words, row, levels, out);					\
	}

DEFINE_TILE(1)
DEFINE_TILE(2)
DEFINE_TILE(3)
DEFINE_TILE(4)
DEFINE_TILE(5)
DEFINE_TILE(6)
DEFINE_TILE(7)
DEFINE_TILE(8)

static __always_inline const void *add_up(const struct compact_layer *layer, const s64 *row, const u64 *levels,
					  u64 *sums)
{
	const void *at = layer + 1;
	u32 words;

	for (words = layer->words; words > COMPACT_TILE; words -= COMPACT_TILE, sums += COMPACT_TILE) {
		at = tile_8(layer, at, row, levels, sums);
		if (unlikely(!at))
			return NULL;
	}
#define TILE(size) tile_##size(layer, at, row, levels, sums)
	if (words <= 4)
		return words <= 2 ? (words == 1 ? TILE(1) : TILE(2)) : words == 3 ? TILE(3) : TILE(4);
	return words <= 6 ? (words == 5 ? TILE(5) : TILE(6)) : words == 7 ? TILE(7) : TILE(8);
}

static noinline LAKEML_HOT const void *take_general(const struct compact_general *in, const void *end,
						    const s64 *row, u64 *level)
{
	for (; in != end; in++) {
		s64 x = in->one ? signed_log(row[in->input], in->one, in->log_of_one) : row[in->input];
		u64 steps = (u64)x - (u64)in->low;

		if (unlikely(steps > in->span))
			return NULL;
		*level++ = (((steps >> in->drop) * in->multiplier >> in->shift) + 1) >> 1;
	}
	return end;
}

static __always_inline const void *take_inputs(const struct lakeml_compact *compact, const s64 *row, u64 *level)
{
	const void *at = compact + 1, *end;

	for (end = at + compact->exact; at != end; at += sizeof(struct compact_exact), level++) {
		const struct compact_exact *in = at;

		*level = (u64)row[in->input] - (u64)in->low;
		if (unlikely(*level > in->span))
			return NULL;
	}
	for (end += compact->scaled; at != end; at += sizeof(struct compact_scaled), level++) {
		const struct compact_scaled *in = at;
		u64 steps = (u64)row[in->range.input] - (u64)in->range.low;

		if (unlikely(steps > in->range.span))
			return NULL;
		*level = ((unsigned __int128)steps * in->fraction + (1ULL << 63)) >> 64;
	}
	return compact->general ? take_general(at, at + compact->general, row, level) : at;
}

static __always_inline u64 lane_of(const struct compact_unit *unit, const u64 *sums)
{
	return sums[unit->word] >> unit->shift & unit->mask;
}

/* LAKEML_OPAQUE keeps the compiler from branching, which would be as hard to predict as the model. */
static __always_inline u64 clamp_from_zero(s64 x, s64 zero, s64 high)
{
	x = x < 0 ? zero : x;
	LAKEML_OPAQUE(x);
	return x > high ? high : x;
}

static __always_inline const void *activate(const struct compact_layer *layer, u32 ending, const struct compact_unit *unit,
					    const u64 *sums, u64 *levels)
{
	const void *curve = (const void *)layer + layer->curve;
	s64 left = -(s64)layer->units, zero = 0, high = ending == COMPACT_RELU ? layer->top : layer->last;

	levels -= left;
	LAKEML_OPAQUE(zero);
	LAKEML_OPAQUE(curve);
	do {
		u64 x = clamp_from_zero(lane_of(unit, sums) * (ending == COMPACT_RELU ? 1 : unit->multiplier) + unit->addend,
					zero, high);
		const struct compact_segment *segment = (const struct compact_segment *)curve + (x >> 12);

		if (ending == COMPACT_STAIRS)
			x = (8ULL * ((const u16 *)curve)[x / (16 * COMPACT_STAIR)] + x % (16 * COMPACT_STAIR)) / (16 * COMPACT_STAIR);
		else if (ending == COMPACT_CURVE)
			x = (segment->base + segment->slope * (u32)(x >> 4)) >> 8;
		levels[left] = x;
		LAKEML_OPAQUE(unit);
		unit++;
	} while (++left);
	return unit;
}

static noinline u64 clamp_lanes(u64 levels, u32 lanes, u32 top)
{
	u32 bits = 64 / lanes, lane;
	u64 result = 0;

	for (lane = 0; lane < lanes; lane++)
		result |= (u64)lakeml_min(levels >> lane * bits & ((1ULL << bits) - 1), top) << lane * bits;
	return result;
}

static __always_inline s64 fold(const struct compact_layer *layer, u32 lanes, const struct compact_fold *word,
				const u64 *sums)
{
	const struct compact_fold *end = word + layer->words;
	const u32 bits = 64 / lanes;
	/* With half of the top lane's unit, the lower lanes' stray products cannot borrow from it. */
	u64 total = 1ULL << ((lanes - 1) * bits - 1);

	do {
		u64 levels = *sums >> word->shift & (*sums >> (bits - 1) & compact_ones(lanes)) * word->keep;

		if (unlikely(levels & layer->high))
			levels = clamp_lanes(levels, lanes, layer->top);
		total += levels * word->outgoing;
		sums++;
	} while (++word != end);
	return (((s64)(total << (64 - lanes * bits)) >> (64 - bits)) + layer->bias) * layer->scale;
}

static __always_inline s64 take_scores(const struct compact_unit *unit, s64 count, const u64 *sums, s64 *scores)
{
	s64 highest = LAKEML_MISSING, best = 0, j;

	for (j = 0; j < count; j++, unit++) {
		s64 score = lane_of(unit, sums) * unit->multiplier + unit->addend;

		scores[j] = score;
		best = score > highest ? j : best;
		LAKEML_OPAQUE(score);
		highest = score > highest ? score : highest;
	}
	return count > 1 ? best : highest;
}

LAKEML_HOT bool lakeml_compact_row(const void *form, const s64 *row, s64 *answer, void *scratch)
{
	const struct lakeml_compact *compact = form;
	u64 *sums = (u64 *)PTR_ALIGN((u8 *)scratch, sizeof(u64)), *levels = sums + LAKEML_COMPACT_WORDS;
	const struct compact_layer *layer = take_inputs(compact, row, levels);
	const void *at;
	s64 result;

	if (unlikely(!layer))
		return false;
	for (;;) {
		at = add_up(layer, row, levels, sums);
		if (unlikely(!at))
			return false;
		if (layer->ending >= COMPACT_SCORES)
			break;
		layer = layer->ending == COMPACT_RELU ? activate(layer, COMPACT_RELU, at, sums, levels) :
			layer->ending == COMPACT_STAIRS ? activate(layer, COMPACT_STAIRS, at, sums, levels) :
							  activate(layer, COMPACT_CURVE, at, sums, levels);
	}
	if (layer->ending == COMPACT_SCORES)
		result = take_scores(at, layer->units, sums, answer + 1);
	else
		answer[1] = result = layer->ending == COMPACT_FOLD_3 ? fold(layer, 3, at, sums) : fold(layer, 2, at, sums);
	answer[0] = compact->head == LAKEML_HEAD_BINARY ? result > 0 : result;
	return true;
}

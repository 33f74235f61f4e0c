// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The path that needs no FPU. A 64-bit word holds the weights of two, three or
 * four outputs, so one multiplication serves them all, and zero levels are
 * skipped. Lanes borrow from each other on the way. That does no harm: each
 * starts at the most that its terms can subtract, so each ends in its own bits.
 */
#include "paths.h"

/* Words of sums that stay in registers. */
#define TILE 8
/* The multiplications up to which a layer counts as small. */
#define SMALL 128

struct term {
	u32 input;
	u32 level;
};

static u32 tile_words(u32 left)
{
	return left > 4 ? TILE : left > 2 ? 4 : left;
}

/* A tile is its starting sums, then the weights of each input. */
bool lakeml_scalar_pack(struct lakeml_packed *packed)
{
	const struct lakeml_dense *dense = packed->dense;
	u32 inputs = dense->layer->inputs, outputs = dense->layer->outputs, lanes, words, i, j;
	s64 widest = 0;

	for (j = 0; j < outputs; j++) {
		struct lakeml_reach reach = {};

		lakeml_reach_add(&reach, dense, j, 0, 1);
		widest = lakeml_max(widest, reach.up + reach.down);
		lakeml_relax();
	}
	lanes = widest < 1 << 16 ? 4 : widest < 1 << 21 ? 3 : 2;
	words = DIV_ROUND_UP(outputs, lanes);
	words = words / TILE * TILE + tile_words(words % TILE);
	packed->lanes = lanes;
	packed->listed = words > TILE || (words > 1 && words * inputs > SMALL);
	packed->outputs = words * lanes;
	if (!lakeml_packed_alloc(packed, (size_t)words * (1 + inputs) * sizeof(u64)))
		return false;

	for (j = 0; j < outputs; j++) {
		u32 word = j / lanes, first = word / TILE * TILE, shift = j % lanes * (64 / lanes);
		u64 *column = (u64 *)packed->weights + (size_t)first * (1 + inputs) + word % TILE;
		size_t size = tile_words(words - first);
		struct lakeml_reach reach = {};

		lakeml_reach_add(&reach, dense, j, 0, 1);
		packed->bias[j] -= reach.down;
		column[0] += (u64)reach.down << shift;
		for (i = 0; i < inputs; i++)
			column[(1 + i) * size] += (u64)lakeml_weight(dense, j, i) << shift;
		lakeml_relax();
	}
	return true;
}

static __always_inline void multiply(const u64 *tile, u32 words, const struct term *term,
				     const struct term *end, u64 *out)
{
	u64 sum[TILE];
	u32 w;

	LAKEML_UNROLL
	for (w = 0; w < words; w++)
		sum[w] = tile[w];
	for (tile += words; term < end; term++) {
		const u64 *weights = tile + (size_t)term->input * words;
		u64 level = term->level;

		LAKEML_UNROLL
		for (w = 0; w < words; w++)
			sum[w] += weights[w] * level;
	}
	LAKEML_UNROLL
	for (w = 0; w < words; w++)
		out[w] = sum[w];
}

/* Not inlined, so that the sums get every register. */
static noinline void multiply_tile(const u64 *tile, const struct term *term,
				   const struct term *end, u64 *out)
{
	multiply(tile, TILE, term, end, out);
}

static __always_inline void finish(const struct lakeml_packed *packed, u32 activation, u32 lanes,
				   const u64 *word, size_t j, size_t end, u8 *out)
{
	const s32 *bias = packed->bias, *scale = packed->scale;
	const u16 *knots = packed->dense->knots;
	s32 top = packed->top;
	u32 bits = 64 / lanes, lane;

	for (; j < end; j += lanes) {
		u64 sums = *word++;

		LAKEML_UNROLL
		for (lane = 0; lane < lanes; lane++, sums >>= bits) {
			size_t at = j + lane;
			s32 sum = (u32)(sums & ((1ULL << bits) - 1)) + (u32)bias[at];

			if (activation == LAKEML_ACT_SCORE) {
				((s32 *)out)[at] = sum;
			} else if (activation == LAKEML_ACT_RELU) {
				sum = (sum > 0 ? sum : 0) >> scale[at];
				((u16 *)out)[at] = sum;
				if (unlikely(sum > top))
					((volatile u16 *)out)[at] = top;
			} else {
				s64 z = lakeml_clamp(sum >> (scale[at] >> 16), S16_MIN, S16_MAX);

				((u16 *)out)[at] = lakeml_curve(knots, z * (scale[at] & 0xffff) >> 4);
			}
		}
	}
}

static __always_inline void finish_tile(const struct lakeml_packed *packed, u32 lanes,
					const u64 *sums, size_t j, size_t end, u8 *out)
{
	u32 activation = packed->activation;

	if (activation == LAKEML_ACT_RELU)
		finish(packed, LAKEML_ACT_RELU, lanes, sums, j, end, out);
	else if (activation == LAKEML_ACT_SCORE)
		finish(packed, LAKEML_ACT_SCORE, lanes, sums, j, end, out);
	else
		finish(packed, LAKEML_ACT_CURVE, lanes, sums, j, end, out);
}

static __always_inline void listed(const struct lakeml_packed *packed, u32 lanes,
				   const u16 *levels, struct term *list, u8 *out)
{
	u32 inputs = packed->dense->layer->inputs, outputs = packed->dense->layer->outputs;
	const u64 *tile = packed->weights;
	struct term *end = list;
	u32 words, i, j;
	u64 sums[TILE];

	for (i = 0; i < inputs; i++) {
		u32 level = levels[i];

		*end = (struct term) { i, level };
		end += level != 0;
	}
	for (j = 0; j < outputs; j += words * lanes) {
		words = tile_words((packed->outputs - j) / lanes);
		if (words == TILE)
			multiply_tile(tile, list, end, sums);
		else if (words == 4)
			multiply(tile, 4, list, end, sums);
		else if (words == 2)
			multiply(tile, 2, list, end, sums);
		else
			multiply(tile, 1, list, end, sums);
		tile += (size_t)words * (1 + inputs);
		finish_tile(packed, lanes, sums, j, lakeml_min(j + words * lanes, outputs), out);
	}
}

static __always_inline void multiply_all(const u64 *tile, u32 words, const u16 *levels,
					 size_t inputs, u64 *out)
{
	u64 sum[TILE];
	size_t i;
	u32 w;

	LAKEML_UNROLL
	for (w = 0; w < words; w++)
		sum[w] = *tile++;
	for (i = 0; i + 4 <= inputs && words == 1; i += 4, tile += 4)
		sum[0] += tile[0] * levels[i] + tile[1] * levels[i + 1] +
			  tile[2] * levels[i + 2] + tile[3] * levels[i + 3];
	for (; i < inputs; i++) {
		LAKEML_UNROLL
		for (w = 0; w < words; w++)
			sum[w] += *tile++ * levels[i];
	}
	LAKEML_UNROLL
	for (w = 0; w < words; w++)
		out[w] = sum[w];
}

/* In a small layer, listing the levels and guessing the list's end cost more than they save. */
static __always_inline void unlisted(const struct lakeml_packed *packed, u32 lanes,
				     const u16 *levels, u8 *out)
{
	u32 inputs = packed->dense->layer->inputs;
	u64 sums[TILE];

	if (packed->outputs == lanes)
		multiply_all(packed->weights, 1, levels, inputs, sums);
	else if (packed->outputs == 2 * lanes)
		multiply_all(packed->weights, 2, levels, inputs, sums);
	else if (packed->outputs == 4 * lanes)
		multiply_all(packed->weights, 4, levels, inputs, sums);
	else
		multiply_all(packed->weights, TILE, levels, inputs, sums);
	finish_tile(packed, lanes, sums, 0, packed->dense->layer->outputs, out);
}

#define DEFINE_LAYER(name, lanes)								\
	static noinline void name##_listed(const struct lakeml_packed *packed, const u16 *in,	\
					   void *list, u8 *out)					\
	{											\
		listed(packed, lanes, in, list, out);						\
	}											\
	static noinline void name##_unlisted(const struct lakeml_packed *packed, const u16 *in,	\
					     u8 *out)						\
	{											\
		unlisted(packed, lanes, in, out);						\
	}

DEFINE_LAYER(two, 2)
DEFINE_LAYER(three, 3)
DEFINE_LAYER(four, 4)

void lakeml_scalar_dense(const struct lakeml_packed *packed, const u8 *in, void *list, u8 *out)
{
	const u16 *levels = (const u16 *)in;

	if (packed->lanes == 4)
		packed->listed ? four_listed(packed, levels, list, out) :
				 four_unlisted(packed, levels, out);
	else if (packed->lanes == 3)
		packed->listed ? three_listed(packed, levels, list, out) :
				 three_unlisted(packed, levels, out);
	else
		packed->listed ? two_listed(packed, levels, list, out) :
				 two_unlisted(packed, levels, out);
}

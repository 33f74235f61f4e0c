// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The scalar path of a net with few inputs, one ReLU layer and one score. There,
 * taking sums out of their lanes would cost more than making them, so they never
 * leave: a word's units share a shift, a mask does their ReLU, and multiplying
 * by their outgoing weights in reverse order adds their terms up in the top lane.
 */
#include "paths.h"

/* Two or three hidden units. */
struct word {
	u64 start;	/* each lane's bias, plus its top bit, which so stays set unless the sum is negative */
	u64 keep;	/* the bits that a lane has left after the shift */
	u64 shift;
	u64 outgoing;
	u64 weights[];
};

static __always_inline u64 ones(u32 lanes)
{
	return lanes == 2 ? 1 | 1ULL << 32 : 1 | 1ULL << 21 | 1ULL << 42;
}

/* How far from zero an output's sum can end. */
static s64 reach_of(const struct lakeml_dense *dense, u32 output, s64 bias)
{
	struct lakeml_reach reach = { bias, -bias };

	lakeml_reach_add(&reach, dense, output, 0, 1);
	return reach.up > reach.down ? reach.up : reach.down;
}

static void add_unit(struct word *word, const struct lakeml_net *net, u32 unit, u32 lane, u32 lanes)
{
	const struct lakeml_dense *hidden = &net->stage[0].dense;
	u32 bits = 64 / lanes, place = lane * bits + word->shift - hidden->scale[unit], i;

	word->start += (u64)hidden->bias[unit] << place;
	word->outgoing += (u64)lakeml_weight(&net->stage[1].dense, 0, unit) << (lanes - 1 - lane) * bits;
	for (i = 0; i < net->inputs; i++)
		word->weights[i] += (u64)lakeml_weight(hidden, unit, i) << place;
}

/* A unit joins a word of a larger shift if its lane can hold its sum scaled up to match. */
static void fill(struct lakeml_shallow *shallow, const struct lakeml_net *net)
{
	const struct lakeml_dense *hidden = &net->stage[0].dense;
	u32 lanes = shallow->lanes, bits = 64 / lanes, lane = lanes, j;
	struct word *word = NULL;
	int shift;

	/* A larger shift leaves nothing of any sum. */
	for (shift = bits - 2; shift >= 0; shift--) {
		for (j = 0; j < hidden->layer->outputs; j++) {
			if (hidden->scale[j] != shift)
				continue;
			if (lane == lanes ||
			    reach_of(hidden, j, hidden->bias[j]) << (word->shift - shift) >> (bits - 1)) {
				word = (struct word *)shallow->end;
				shallow->end = word->weights + net->inputs;
				word->start = ones(lanes) << (bits - 1);
				word->keep = (1ULL << (bits - 1 - shift)) - 1;
				word->shift = shift;
				lane = 0;
			}
			add_unit(word, net, j, lane++, lanes);
		}
	}
}

bool lakeml_shallow_pack(struct lakeml_shallow *shallow, const struct lakeml_net *net)
{
	const struct lakeml_dense *hidden = &net->stage[0].dense;
	u32 units, j;
	s64 widest;

	if (!net->is_chain || net->stages != 2 || hidden->layer->activation != LAKEML_ACT_RELU ||
	    net->inputs > LAKEML_SHALLOW_INPUTS || net->outputs != 1)
		return true;
	units = hidden->layer->outputs;
	widest = reach_of(&net->stage[1].dense, 0, 0);
	for (j = 0; j < units; j++)
		widest = lakeml_max(widest, reach_of(hidden, j, hidden->bias[j]));
	shallow->lanes = widest < 1 << 20 ? 3 : 2;
	shallow->inputs = net->inputs;
	shallow->top = hidden->layer->top;
	shallow->high = ~(ones(shallow->lanes) * (U32_MAX >> 1 >> __builtin_clz(shallow->top + 1)));
	shallow->end = shallow->words = lakeml_alloc(units * (sizeof(struct word) + net->inputs * sizeof(u64)));
	if (shallow->words)
		fill(shallow, net);
	return shallow->words;
}

static __always_inline u64 clamped(u64 levels, u32 lanes, u32 top)
{
	u32 bits = 64 / lanes, lane;
	u64 result = 0;

	LAKEML_UNROLL
	for (lane = 0; lane < lanes; lane++)
		result |= (u64)lakeml_min(levels >> lane * bits & ((1ULL << bits) - 1), top) << lane * bits;
	return result;
}

static __always_inline s32 sum_words(const struct lakeml_shallow *shallow, u32 lanes, size_t inputs,
				     const u16 *levels)
{
	const u32 bits = 64 / lanes;
	/* With half of the top lane's unit, the lower lanes' stray products cannot borrow from it. */
	u64 total = 1ULL << ((lanes - 1) * bits - 1);
	const u64 *at = shallow->words;

	while (at < shallow->end) {
		const struct word *word = (const struct word *)at;
		u64 sums = word->start;
		size_t i;

		LAKEML_UNROLL
		for (i = 0; i < inputs; i++)
			sums += word->weights[i] * levels[i];
		sums = sums >> word->shift & (sums >> (bits - 1) & ones(lanes)) * word->keep;
		if (unlikely(sums & shallow->high))
			sums = clamped(sums, lanes, shallow->top);
		total += sums * word->outgoing;
		at = word->weights + inputs;
	}
	return (s64)(total << (64 - lanes * bits)) >> (64 - bits);
}

/* The levels of up to eight inputs stay in registers. */
static __always_inline s32 with_lanes(const struct lakeml_shallow *shallow, u32 lanes, const u16 *levels)
{
	switch (shallow->inputs) {
	case 4:
		return sum_words(shallow, lanes, 4, levels);
	case 5:
		return sum_words(shallow, lanes, 5, levels);
	case 6:
		return sum_words(shallow, lanes, 6, levels);
	case 7:
		return sum_words(shallow, lanes, 7, levels);
	case 8:
		return sum_words(shallow, lanes, 8, levels);
	default:
		return sum_words(shallow, lanes, shallow->inputs, levels);
	}
}

s32 lakeml_shallow_sum(const struct lakeml_shallow *shallow, const u16 *levels)
{
	return shallow->lanes == 3 ? with_lanes(shallow, 3, levels) : with_lanes(shallow, 2, levels);
}

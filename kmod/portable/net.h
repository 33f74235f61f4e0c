/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* A checked view of a model image, and the arithmetic that every path shares. */
#ifndef LAKEML_NET_H
#define LAKEML_NET_H

#include "port.h"

/* A dense layer, or the gates of an LSTM. */
struct lakeml_dense {
	const struct lakeml_layer *layer;
	const void *weights;
	const s32 *bias;
	const s32 *scale;
	const u16 *knots;
	const struct lakeml_input *input;	/* if it reads the model's inputs one to one */
	u32 input_top;				/* the highest level of any of its inputs */
};

struct lakeml_stage {
	const struct lakeml_layer *layer;
	const struct lakeml_lstm *lstm;		/* NULL in a dense layer */
	struct lakeml_dense dense;
};

struct lakeml_trees {
	const struct lakeml_forest *forest;	/* NULL in a network */
	const s64 *base;
	const u32 *root;
	const struct lakeml_branch *branch;
	const s32 *value;
	const u64 *sets;
	bool has_flags;		/* some branch is categorical, or sends a missing value right */
};

struct lakeml_graph {
	const struct lakeml_operator *first;	/* NULL unless the model is a graph */
	u32 operators;
	u32 values;		/* the inputs, and the outputs of every operator */
};

/* The fallback. */
struct lakeml_float_net {
	const struct lakeml_fallback *header;	/* NULL if the image has none */
	const struct lakeml_scaling *scaling;
	const struct lakeml_number *weights;
	s64 margin;
	u64 cost;		/* what it adds to the net's cost, for a row that takes it */
	size_t width;		/* the most values that a layer takes or gives */
	size_t scratch;		/* in bytes */
};

/* The image must outlive it. */
struct lakeml_net {
	const struct lakeml_image *image;
	const struct lakeml_input *input;
	const struct lakeml_fill *fill;		/* NULL if no input takes a missing value */
	const struct lakeml_output *output;	/* NULL unless a regression's image is followed by one */
	u32 inputs;
	u32 outputs;
	u32 stages;
	bool has_log;
	bool has_range;		/* false for trees that do not record theirs */
	bool exact;		/* no input needs a shift */
	bool is_chain;		/* every layer is a plain dense one that reads the layer before it */
	u64 cost;		/* multiply-adds for one row, or their equal in work */
	struct lakeml_trees trees;
	struct lakeml_graph graph;
	struct lakeml_float_net fallback;
	struct lakeml_stage stage[LAKEML_MAX_LAYERS];
};

/*
 * Check an 8-byte-aligned image. Returns NULL, after which no input can make
 * inference overflow or leave its buffers, or else what is wrong. May sleep.
 */
const char *lakeml_net_parse(struct lakeml_net *net, const void *image, size_t size);

/* How far above and below zero some of an output's terms can sum, for any input. */
struct lakeml_reach {
	s64 up;
	s64 down;
};

/* Adds the terms of inputs first, first + stride, and so on. */
void lakeml_reach_add(struct lakeml_reach *reach, const struct lakeml_dense *dense, u32 output,
		      u32 first, u32 stride);

/* Point a dense layer at its arrays. Parsing does that too, and checks them; set input_top first. */
void lakeml_dense_locate(struct lakeml_dense *dense);
const char *lakeml_dense_parse(struct lakeml_dense *dense, bool last);
/* Return a dense layer's cost. These are in scalar multiply-adds: a point on a curve, and a recurrent unit's step. */
u64 lakeml_dense_cost(const struct lakeml_layer *layer);
#define LAKEML_CURVE_COST	16
#define LAKEML_CELL_COST	32

/* graph.c */
const char *lakeml_graph_parse(struct lakeml_net *net, const struct lakeml_layer *layer, u32 input_top);

/* forest.c */
const char *lakeml_forest_parse(struct lakeml_net *net, const struct lakeml_layer *layer);
void lakeml_forest_scores(const struct lakeml_net *net, const s64 *row, s64 *scores);

/* missing.c. Parse the fill values at an offset, which moves past them, and check them after the layers. */
const char *lakeml_fills_parse(struct lakeml_net *net, size_t *offset);
const char *lakeml_fills_check(const struct lakeml_net *net);
/* If any row needs a fill value, point rows at a filled copy in scratch, and scratch past that copy. */
bool lakeml_fill_rows(const struct lakeml_net *net, const s64 **rows, size_t count, void **scratch);
size_t lakeml_fill_scratch(const struct lakeml_net *net, size_t count);

static __always_inline bool lakeml_takes_missing(const struct lakeml_net *net, u32 input)
{
	return net->fill && net->fill[input].is_taken;
}

/* Return whether a branch sends the value x of its input to the right. */
static __always_inline bool lakeml_goes_right(const struct lakeml_trees *trees,
					      const struct lakeml_branch *branch, s64 x)
{
	u64 word = (u64)x / 64;

	if (x == LAKEML_MISSING)
		return branch->input & LAKEML_BRANCH_MISSING_RIGHT;
	if (!(branch->input & LAKEML_BRANCH_CATEGORICAL))
		return x > branch->threshold;
	return word < (u64)branch->threshold >> 32 &&
	       trees->sets[(u32)branch->threshold + word] >> (x & 63) & 1;
}

/* fallback.c. Parse it after the layers. An answer is the decision, followed by the scores. */
const char *lakeml_fallback_parse(struct lakeml_net *net, const void *start, size_t size);
void lakeml_fallback_answer(const struct lakeml_net *net, const s64 *row, s64 *answer, void *scratch);

/* infer.c. Return whether x, as a row holds it, is outside that input's calibrated range. */
bool lakeml_is_out_of_range(const struct lakeml_net *net, u32 input, s64 x);

/* Return the x that stands for 1. */
static __always_inline u64 lakeml_input_one(const struct lakeml_input *in)
{
	u64 one = 1;
	u32 d;

	for (d = 0; d < in->decimals; d++)
		one *= 10;
	return one;
}

/* For an x within the range, which has been through the logarithm if the input has one. */
static __always_inline u64 lakeml_input_level(const struct lakeml_input *in, s64 x)
{
	u64 steps = (u64)x - (u64)in->low;

	/* Flags, digits and small counts. */
	if (!in->drop && !in->shift)
		return steps * in->multiplier;
	return ((steps >> in->drop) * in->multiplier + (1ULL << in->shift >> 1)) >> in->shift;
}

static __always_inline s32 lakeml_weight(const struct lakeml_dense *dense, u32 output, u32 input)
{
	size_t index = (size_t)output * dense->layer->inputs + input;

	if (dense->layer->weight_bytes == 1)
		return ((const s8 *)dense->weights)[index];
	return ((const s16 *)dense->weights)[index];
}

static __always_inline u32 lakeml_curve(const u16 *knots, s64 z)
{
	u32 at = lakeml_clamp(z, S16_MIN, S16_MAX) - S16_MIN, part = at & 255;

	return (knots[at >> 8] * (256 - part) + knots[(at >> 8) + 1] * part + 128) >> 8;
}

static __always_inline s64 lakeml_decide(u32 head, const s64 *scores, u32 outputs)
{
	s64 best = 0, highest = scores[0];
	u32 j;

	if (head != LAKEML_HEAD_MULTICLASS)
		return head == LAKEML_HEAD_BINARY ? highest > 0 : highest;
	_Pragma("GCC unroll 4")
	for (j = 1; j < outputs; j++) {
		/* Masks, because a branch here would be as hard to predict as the model. */
		best ^= (best ^ j) & -(s64)(scores[j] > highest);
		highest = scores[j] > highest ? scores[j] : highest;
	}
	return best;
}

#endif

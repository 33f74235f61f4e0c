/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The parts of a graph's operators, and their layout for one path. */
#ifndef LAKEML_GRAPH_H
#define LAKEML_GRAPH_H

#include "engine.h"

/* Consecutive values of one window. A negative source is one level of padding. */
struct lakeml_span {
	s32 source;
	u32 count;
};

struct lakeml_operator_plan {
	const struct lakeml_operator *op;
	struct lakeml_span *spans;	/* the sources of an operator that has dense layers */
	struct lakeml_dense dense[2];
	struct lakeml_packed packed[2];
};

struct lakeml_graph_plan {
	u32 operators;
	struct lakeml_operator_plan operator[];
};

static inline const struct lakeml_operator *lakeml_operator_next(const struct lakeml_operator *op)
{
	return (const void *)((const char *)op + op->size);
}

static inline const s32 *lakeml_operator_sources(const struct lakeml_operator *op)
{
	return (const s32 *)(op + 1);
}

static inline u64 lakeml_operator_body_offset(const struct lakeml_operator *op)
{
	return sizeof(*op) + ALIGN((u64)op->windows * op->width * sizeof(s32), 8);
}

/* Return what follows the sources. */
static inline const void *lakeml_operator_body(const struct lakeml_operator *op)
{
	return (const char *)op + lakeml_operator_body_offset(op);
}

static inline u64 lakeml_operator_outputs(const struct lakeml_operator *op)
{
	return (u64)op->channels * (op->flags & LAKEML_LAST_STEP ? 1 : op->windows);
}

/* Return how many dense layers the operator holds. */
static inline u32 lakeml_operator_layers(const struct lakeml_operator *op)
{
	return op->kind == LAKEML_OPERATOR_GRU ? 2 : op->kind <= LAKEML_OPERATOR_LSTM;
}

static inline const struct lakeml_layer *lakeml_operator_layer(const struct lakeml_operator *op, u32 index)
{
	const struct lakeml_layer *first = lakeml_operator_body(op);

	return index ? (const void *)((const char *)first + first->size) : first;
}

/* Return the highest level that the operator's dense layers read. */
static inline u32 lakeml_operator_reads(const struct lakeml_operator *op)
{
	return op->kind == LAKEML_OPERATOR_DENSE ? op->input_top : lakeml_max(op->input_top, op->top);
}

static inline u64 lakeml_embedding_rows(const struct lakeml_operator *op)
{
	return op->parameter + !!(op->flags & LAKEML_OTHER_ROW);
}

/* Return the row of a value. If it has none, that is the number of keys. */
static inline size_t lakeml_embedding_row(const struct lakeml_operator *op, s64 x)
{
	const s64 *key = lakeml_operator_body(op);
	size_t keys = op->parameter, row = (u64)x - key[0], left;

	/* Most tables number their rows consecutively. */
	if (row < keys && key[row] == x)
		return row;
	for (row = 0, left = keys; left > 1; left -= left / 2)
		row += key[row + left / 2] <= x ? left / 2 : 0;
	return key[row] == x ? row : keys;
}

/* Return the square root of a positive x, rounded down. */
static inline u64 lakeml_square_root(u64 x)
{
	u64 bit = 1ULL << ((63 - __builtin_clzll(x)) & ~1), root = 0;

	for (; bit; bit >>= 2) {
		u64 fits = -(u64)(x >= root + bit);

		x -= (root + bit) & fits;
		root = (root >> 1) + (bit & fits);
	}
	return root;
}

#endif

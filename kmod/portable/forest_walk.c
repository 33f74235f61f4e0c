// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A step down a tree is a chain of three loads, so several walks go side by side. Those are one
 * row's in several trees or, in a batch, several rows' in one tree, which then stays in the cache.
 */
#include "forest_walk.h"

#define ABREAST 8

static __always_inline u32 step(const struct lakeml_trees *trees, const struct lakeml_branch *branch,
				const s64 *row, enum lakeml_split_kind kind)
{
	u64 flags = branch->input, threshold = branch->threshold, word, in_set, right;
	s64 x;

	if (kind == LAKEML_SPLIT_PLAIN)
		return branch->left + (row[flags] > (s64)threshold);
	x = row[flags & LAKEML_BRANCH_INDEX];
	right = x > (s64)threshold;
	if (kind == LAKEML_SPLIT_CATEGORICAL) {
		u64 is_categorical = flags / LAKEML_BRANCH_CATEGORICAL & 1;

		/* Any other value reads the first word of the sets, and ignores it. */
		word = (u64)x / 64;
		in_set = is_categorical & (word < threshold >> 32);
		in_set &= trees->sets[((u32)threshold + word) & -in_set] >> (x & 63);
		right = (right & ~is_categorical) | in_set;
	}
	return branch->left + (right | ((x == LAKEML_MISSING) & flags / LAKEML_BRANCH_MISSING_RIGHT));
}

/* Move each of @at down to its leaf. A leaf leads to itself, so all can go on until the last is there. */
static __always_inline void descend(const struct lakeml_trees *trees, const s64 *row, size_t stride,
				    u32 lanes, enum lakeml_split_kind kind, u32 *at)
{
	u16 heights;
	u32 i;

	do {
		heights = 0;
		LAKEML_UNROLL
		for (i = 0; i < lanes; i++) {
			const struct lakeml_branch *branch = &trees->branch[at[i]];

			heights |= branch->height;
			at[i] = step(trees, branch, row + i * stride, kind);
		}
	} while (heights > 1);
}

static __always_inline void add_leaf(const s32 *value, u32 leaf, u32 width, s64 *scores)
{
	u32 j;

	if (width == 1) {
		scores[0] += value[leaf];
		return;
	}
	for (j = 0; j < width; j++)
		scores[j] += value[(size_t)leaf * width + j];
}

/* Take one row through the trees, @lanes at a time, and return the first tree that is left over. */
static __always_inline u32 across_trees(const struct lakeml_walk *walk, const struct lakeml_trees *trees,
					u32 t, u32 lanes, enum lakeml_split_kind kind, const s64 *row,
					s64 *scores)
{
	u32 at[ABREAST], i;

	for (; t + lanes <= walk->trees; t += lanes) {
		LAKEML_UNROLL
		for (i = 0; i < lanes; i++)
			at[i] = walk->tree[t + i].root;
		descend(trees, row, 0, lanes, kind, at);
		LAKEML_UNROLL
		for (i = 0; i < lanes; i++)
			add_leaf(trees->value, at[i], walk->width, scores + walk->tree[t + i].output);
	}
	return t;
}

static __always_inline void one_row(const struct lakeml_walk *walk, const struct lakeml_trees *trees,
				    enum lakeml_split_kind kind, const s64 *row, s64 *scores)
{
	u32 t = across_trees(walk, trees, 0, ABREAST, kind, row, scores);

	t = across_trees(walk, trees, t, 4, kind, row, scores);
	t = across_trees(walk, trees, t, 2, kind, row, scores);
	across_trees(walk, trees, t, 1, kind, row, scores);
}

/* @count is a multiple of ABREAST. */
static __always_inline void across_rows(const struct lakeml_walk *walk, const struct lakeml_net *net,
					enum lakeml_split_kind kind, const s64 *rows, size_t count,
					s64 *answers)
{
	size_t inputs = net->inputs, answer = 1 + net->outputs, r;
	u32 at[ABREAST], t, i;

	for (t = 0; t < walk->trees; t++) {
		s64 *scores = answers + 1 + walk->tree[t].output;

		for (r = 0; r < count; r += ABREAST) {
			LAKEML_UNROLL
			for (i = 0; i < ABREAST; i++)
				at[i] = walk->tree[t].root;
			descend(&net->trees, rows + r * inputs, inputs, ABREAST, kind, at);
			LAKEML_UNROLL
			for (i = 0; i < ABREAST; i++, scores += answer)
				add_leaf(net->trees.value, at[i], walk->width, scores);
		}
	}
}

#define BY_KIND(function, walk, where, ...)						\
	((walk)->kind == LAKEML_SPLIT_PLAIN ?						\
		function(walk, where, LAKEML_SPLIT_PLAIN, __VA_ARGS__) :		\
	 (walk)->kind == LAKEML_SPLIT_MISSING ?						\
		function(walk, where, LAKEML_SPLIT_MISSING, __VA_ARGS__) :		\
		function(walk, where, LAKEML_SPLIT_CATEGORICAL, __VA_ARGS__))

noinline void lakeml_walk_row(const struct lakeml_walk *walk, const struct lakeml_net *net, const s64 *row,
			      s64 *scores)
{
	BY_KIND(one_row, walk, &net->trees, row, scores);
}

void lakeml_walk_rows(const struct lakeml_walk *walk, const struct lakeml_net *net, const s64 *rows,
		      size_t count, s64 *answers)
{
	size_t r = count - count % ABREAST;

	if (r)
		BY_KIND(across_rows, walk, net, rows, r, answers);
	for (; r < count; r++)
		lakeml_walk_row(walk, net, rows + r * net->inputs, answers + r * (1 + net->outputs) + 1);
}

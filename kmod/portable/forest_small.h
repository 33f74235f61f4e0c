/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the two methods for small trees share. Both number a tree's leaves from left to right. */
#ifndef LAKEML_FOREST_SMALL_H
#define LAKEML_FOREST_SMALL_H

#include "forest_search.h"
#include "net.h"

#define LAKEML_SMALL_LEAVES	256
/* Neither method looks at more of a forest's trees, which bounds the time to load it. */
#define LAKEML_SMALL_TREES	8192
#define LAKEML_CACHE_LINE	64
/* Measured work, in cycles: for a row, and for adding one tree's leaf. */
#define LAKEML_SETUP_WORK	32
#define LAKEML_LEAF_WORK	3

struct lakeml_split {
	const struct lakeml_branch *branch;
	u8 first;		/* the first leaf of its left subtree */
	u8 middle;		/* that of its right subtree */
};

/* One tree, with every shared subtree written out. It has one split fewer than it has leaves. */
struct lakeml_unfolded {
	u32 leaves;
	s32 leaf[LAKEML_SMALL_LEAVES];				/* as in struct lakeml_leaves */
	struct lakeml_split split[LAKEML_SMALL_LEAVES - 1];	/* each before its subtrees' */
	u8 open[LAKEML_SMALL_LEAVES - 1];
};

/* Return false if the tree has more leaves than that. */
bool lakeml_unfold(struct lakeml_unfolded *unfolded, const struct lakeml_trees *trees, u32 tree,
		   u32 most_leaves);

/* Consecutive trees that add to the same scores. */
struct lakeml_tree_run {
	u16 trees;
	u16 output;
};

struct lakeml_leaves {
	u32 runs;
	u32 width;
	struct lakeml_tree_run *run;
	u32 *first;		/* by tree, where its leaves begin */
	s32 *leaf;		/* a leaf's value or, if it has several, its index in the image */
	const s32 *value;	/* the image's */
};

/* Add a tree after the others. The runs must have been zeroed. */
void lakeml_leaves_append(struct lakeml_leaves *leaves, u32 position, u32 first, u32 output);

/*
 * Return a tree's leaf. What a method found is either a byte for each tree, or a bit for each leaf.
 * Then a tree's bits begin at a byte, and its leaf is the lowest that is set.
 */
static __always_inline s32 lakeml_leaf(const struct lakeml_leaves *leaves, const u8 *found, bool as_bits,
				       size_t tree)
{
	size_t first = leaves->first[tree];
	u64 bits;

	if (!as_bits)
		return leaves->leaf[first + found[tree]];
	__builtin_memcpy(&bits, found + first / 8, sizeof(bits));
	return leaves->leaf[first + (u32)__builtin_ctzll(bits)];
}

static __always_inline void lakeml_leaves_add(const struct lakeml_leaves *leaves, const u8 *found,
					      bool as_bits, s64 *scores)
{
	const struct lakeml_tree_run *run = leaves->run, *last = run + leaves->runs;
	size_t width = leaves->width, tree = 0, j;

	for (; run < last; run++) {
		size_t end = tree + run->trees;
		s64 sum = 0;

		if (width == 1) {
			_Pragma("GCC unroll 4")
			for (; tree < end; tree++)
				sum += lakeml_leaf(leaves, found, as_bits, tree);
			scores[run->output] += sum;
		}
		for (; tree < end; tree++) {
			const s32 *value = leaves->value + lakeml_leaf(leaves, found, as_bits, tree) * width;

			for (j = 0; j < width; j++)
				scores[run->output + j] += value[j];
		}
	}
}

/* Return the next part of some memory. Each begins a cache line. From 0 on, this measures the parts. */
static inline void *lakeml_take(size_t *next, size_t bytes)
{
	size_t start = ALIGN(*next, LAKEML_CACHE_LINE);

	*next = start + bytes;
	return (void *)start;
}

#endif

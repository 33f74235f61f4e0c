/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Walks trees of any size, several at a time, and without a conditional jump at any split. */
#ifndef LAKEML_FOREST_WALK_H
#define LAKEML_FOREST_WALK_H

#include "net.h"

struct lakeml_walked_tree {
	u32 root;
	u32 output;		/* the first score that it adds to */
};

/* What a walk must allow for. Each kind includes the one before, and is slower. */
enum lakeml_split_kind {
	LAKEML_SPLIT_PLAIN,
	LAKEML_SPLIT_MISSING,
	LAKEML_SPLIT_CATEGORICAL,
};

struct lakeml_walk {
	u32 trees;
	enum lakeml_split_kind kind;
	u32 width;
	const struct lakeml_walked_tree *tree;
};

/* The cycles that a tree takes when others go beside it. Adding its leaf counts as a step. */
static inline u32 lakeml_walk_work(const struct lakeml_trees *trees, u32 root)
{
	return 4 * (trees->branch[root].height + 1);
}

/* These add the trees' leaves to one row's scores, and to the scores of each row's answer. */
void lakeml_walk_row(const struct lakeml_walk *walk, const struct lakeml_net *net, const s64 *row,
		     s64 *scores);
void lakeml_walk_rows(const struct lakeml_walk *walk, const struct lakeml_net *net, const s64 *rows,
		      size_t count, s64 *answers);

#endif

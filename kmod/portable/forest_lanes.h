/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Tree lanes take one row through 32 small trees at once, each in one byte of a vector.
 *
 * A column is an input's rank among at most 255 cuts, so a row becomes a few tables of 16 bytes,
 * from which a shuffle picks each tree's column. A lane holds the first leaf of the subtree that
 * the row has reached. Every split is then tested, each before its subtrees'. The row is at a split
 * if that has the same first leaf, and going right adds the leaves of the split's left subtree.
 */
#ifndef LAKEML_FOREST_LANES_H
#define LAKEML_FOREST_LANES_H

#include "forest_small.h"

#define LAKEML_TREE_LANES	32
#define LAKEML_TABLE_COLUMNS	16
/* A shuffle's index has seven bits. */
#define LAKEML_MAX_COLUMNS	128
/* Bytes compare as signed, so ranks are stored with this bit flipped. Only a missing value has rank 0. */
#define LAKEML_RANK_SIGN	0x80

/* Cuts are compared this many at a time. */
#define LAKEML_PAGE_CUTS	16

/* Sorted cuts. A column's last page is filled up with S64_MAX, at least once. */
struct lakeml_cut_page {
	s64 cut[LAKEML_PAGE_CUTS];
};

/* Its index page, which has the column's own number, holds the last cut of each of its pages. */
struct lakeml_column {
	u16 input;
	u16 first_page;
};

/* One split of each tree of a group. A tree that has no more gets one that skips no leaves. */
struct lakeml_split_lanes {
	u8 column[LAKEML_TREE_LANES];
	u8 last_left[LAKEML_TREE_LANES];	/* the highest rank that goes left */
	u8 first[LAKEML_TREE_LANES];
	u8 skipped[LAKEML_TREE_LANES];
};

/* Its tables follow it, in the same allocation. */
struct lakeml_lanes {
	u32 groups;
	u32 columns;
	u32 tables;
	struct lakeml_column *column;
	u8 *splits;				/* by group, those of its largest tree */
	struct lakeml_cut_page *page;
	struct lakeml_split_lanes *split;
	u8 (*missing_right)[LAKEML_TREE_LANES];	/* by split; read only if the row has a missing value */
	struct lakeml_leaves leaves;
	u32 work;				/* for a row */
};

/*
 * Lay out all of a forest's trees. Leaves *lanes NULL if they do not fit, or if a row would not be
 * less than @work_to_beat. Fails only for want of memory. May sleep.
 */
bool lakeml_lanes_build(struct lakeml_lanes **lanes, const struct lakeml_net *net, u32 work_to_beat);

/* Add one row's leaves to its scores. Call it only in an FPU section. */
void lakeml_lanes_add(const struct lakeml_lanes *lanes, const s64 *row, s64 *scores, void *scratch);

/* The columns, and each tree's leaf. */
static inline size_t lakeml_lanes_scratch(const struct lakeml_lanes *lanes)
{
	return LAKEML_MAX_COLUMNS + lanes->groups * LAKEML_TREE_LANES;
}

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Finds the ranks of a row's values. A value's rank is the number of sorted cuts that are below it. */
#ifndef LAKEML_FOREST_SEARCH_H
#define LAKEML_FOREST_SEARCH_H

#include "port.h"

/* Values that are searched side by side, so that one's loads hide behind another's. */
#define LAKEML_SEARCH_LANES	8

/*
 * Its keys are one complete binary search tree for each lane. Lane i begins at the node
 * LAKEML_SEARCH_LANES + i, and node n has the children 2n and 2n + 1.
 */
struct lakeml_search {
	u16 input[LAKEML_SEARCH_LANES];
	u32 depth;
};

/* Keys are unsigned, which lets a search add the carry of its comparison. This is its own inverse. */
static __always_inline u64 lakeml_search_key(s64 x)
{
	return (u64)x ^ 1ULL << 63;
}

static __always_inline u32 lakeml_search_depth(u32 cuts)
{
	return cuts ? 32 - __builtin_clz(cuts) : 0;
}

static __always_inline size_t lakeml_search_keys(u32 depth)
{
	return (size_t)LAKEML_SEARCH_LANES << depth;
}

/* In cycles, as are all estimates of a forest's work. */
static __always_inline u32 lakeml_search_work(u32 depth)
{
	return 2 * LAKEML_SEARCH_LANES * (1 + depth);
}

/* Set each lane's rank, and return the keys of the next search. */
static __always_inline const u64 *lakeml_search(const struct lakeml_search *search, const u64 *keys,
						const s64 *row, u64 *rank)
{
	u64 x[LAKEML_SEARCH_LANES];
	u32 depth, i;

	LAKEML_UNROLL
	for (i = 0; i < LAKEML_SEARCH_LANES; i++) {
		x[i] = lakeml_search_key(row[search->input[i]]);
		rank[i] = LAKEML_SEARCH_LANES + i;
	}
	for (depth = search->depth; depth; depth--) {
		LAKEML_UNROLL
		for (i = 0; i < LAKEML_SEARCH_LANES; i++) {
			u64 key = keys[rank[i]];

			rank[i] *= 2;
			/* This makes the compiler add the carry, and not move it to a register first. */
			__asm__("" : "+r"(rank[i]));
			rank[i] += key < x[i];
		}
	}
	LAKEML_UNROLL
	for (i = 0; i < LAKEML_SEARCH_LANES; i++)
		rank[i] &= (1U << search->depth) - 1;
	return keys + lakeml_search_keys(search->depth);
}

/* Sort keys, drop the repeated ones, and return how many are left. */
u32 lakeml_sort_unique(u64 *keys, u32 count);
/* Write one lane's keys from its sorted cuts, of which there are fewer than 2^depth. */
void lakeml_search_fill(u64 *keys, u32 lane, u32 depth, const u64 *cuts, u32 count);

#endif

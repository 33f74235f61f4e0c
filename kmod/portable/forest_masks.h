/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Leaf masks find the leaves of many small trees at once, and need no vector instructions.
 *
 * As in QuickScorer, every leaf has a bit. A split that sends the row right clears the bits of its
 * left subtree, and a tree's lowest remaining bit is then its leaf. The trees of a block fill one
 * cache line with their bits. All that one input does to a block depends only on the input's rank,
 * so it is worked out at load, as one mask for each rank. A row then costs one search for each
 * input, and one cache line for each input of each block.
 */
#ifndef LAKEML_FOREST_MASKS_H
#define LAKEML_FOREST_MASKS_H

#include "forest_small.h"

#define LAKEML_MASK_WORDS	(LAKEML_CACHE_LINE / 8)

/* Words are little-endian, as is the whole image. */
union lakeml_mask {
	u64 word[LAKEML_MASK_WORDS];
	u8 byte[LAKEML_CACHE_LINE];
};

/* Its tables follow it, in the same allocation. */
struct lakeml_masks {
	u32 blocks;
	u32 searches;
	u32 lookups;			/* the sum of the blocks' inputs */
	struct lakeml_search *search;
	u32 *origin;			/* by lane of the searches, where its input begins in mask_of */
	u16 *inputs;			/* by block, how many its trees test */
	u16 *lane;			/* block by block, the lanes that search those */
	u64 *keys;
	u16 *mask_of;			/* by input, rank and block */
	union lakeml_mask *mask;
	struct lakeml_leaves leaves;
	u32 work;			/* for a row, on the scalar path */
	u32 vector_work;
};

/*
 * Give masks to the trees for which that is less work than a walk, and set their entries of
 * has_masks. Leaves *masks NULL if there are none. Fails only for want of memory. May sleep.
 */
bool lakeml_masks_build(struct lakeml_masks **masks, const struct lakeml_net *net, bool *has_masks);

/* Both add one row's leaves to its scores. Call the second only in an FPU section. */
void lakeml_masks_add(const struct lakeml_masks *masks, const s64 *row, s64 *scores, void *scratch);
void lakeml_masks_add_avx2(const struct lakeml_masks *masks, const s64 *row, s64 *scores, void *scratch);

/*
 * The blocks' remaining bits, each lane's place in mask_of, and the masks that apply. A tree's bits are read as
 * a whole word, which may reach past the last block.
 */
static inline size_t lakeml_masks_scratch(const struct lakeml_masks *masks)
{
	return masks->blocks * sizeof(union lakeml_mask) + sizeof(u64) +
	       (masks->searches * LAKEML_SEARCH_LANES + masks->lookups) * sizeof(u32);
}

#endif

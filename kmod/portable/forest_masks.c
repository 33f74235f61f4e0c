// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Answers a row from the tables that forest_masks.h describes. */
#include "forest_masks.h"
#ifdef __x86_64__
#include "simd.h"
#endif

/* Return the byte offsets of the masks that apply, block by block, and start to load those masks. */
static noinline const u32 *find_masks(const struct lakeml_masks *masks, const s64 *row, u32 *place)
{
	u32 *list = place + masks->searches * LAKEML_SEARCH_LANES, *next = list;
	const u8 *first_mask = masks->mask->byte;
	const u64 *keys = masks->keys;
	const u16 *lane = masks->lane;
	size_t blocks = masks->blocks, s, b, i;

	for (s = 0; s < masks->searches; s++) {
		const u32 *origin = masks->origin + s * LAKEML_SEARCH_LANES;
		u64 rank[LAKEML_SEARCH_LANES];

		keys = lakeml_search(&masks->search[s], keys, row, rank);
		LAKEML_UNROLL
		for (i = 0; i < LAKEML_SEARCH_LANES; i++)
			place[s * LAKEML_SEARCH_LANES + i] = origin[i] + rank[i] * blocks;
	}
	for (b = 0; b < blocks; b++) {
		const u16 *mask_of = masks->mask_of + b, *end = lane + masks->inputs[b];

		for (; lane < end; lane++) {
			size_t offset = mask_of[place[*lane]] * sizeof(union lakeml_mask);

			*next++ = offset;
			__builtin_prefetch(first_mask + offset);
		}
	}
	return list;
}

static noinline void add_leaves(const struct lakeml_masks *masks, const u8 *remaining, s64 *scores)
{
	lakeml_leaves_add(&masks->leaves, remaining, true, scores);
}

void lakeml_masks_add(const struct lakeml_masks *masks, const s64 *row, s64 *scores, void *scratch)
{
	union lakeml_mask *remaining = scratch;
	const u32 *list = find_masks(masks, row, (u32 *)(remaining + masks->blocks));
	u32 b, w;

	for (b = 0; b < masks->blocks; b++) {
		const u32 *end = list + masks->inputs[b];
		u64 bits[LAKEML_MASK_WORDS];

		LAKEML_UNROLL
		for (w = 0; w < LAKEML_MASK_WORDS; w++)
			bits[w] = ~0ULL;
		for (; list < end; list++) {
			const u64 *word = (const void *)masks->mask + *list;

			LAKEML_UNROLL
			for (w = 0; w < LAKEML_MASK_WORDS; w++)
				bits[w] &= word[w];
		}
		LAKEML_UNROLL
		for (w = 0; w < LAKEML_MASK_WORDS; w++)
			remaining[b].word[w] = bits[w];
	}
	add_leaves(masks, scratch, scores);
}

#ifdef __x86_64__
AVX2 void lakeml_masks_add_avx2(const struct lakeml_masks *masks, const s64 *row, s64 *scores, void *scratch)
{
	union lakeml_mask *remaining = scratch;
	const u32 *list = find_masks(masks, row, (u32 *)(remaining + masks->blocks));
	u32 b;

	for (b = 0; b < masks->blocks; b++) {
		__m256i low = _mm256_set1_epi64x(-1), high = low;
		const u32 *end = list + masks->inputs[b];

		for (; list < end; list++) {
			const __m256i *half = (const void *)masks->mask + *list;

			low = _mm256_and_si256(low, load256(half));
			high = _mm256_and_si256(high, load256(half + 1));
		}
		_mm256_storeu_si256((__m256i *)&remaining[b], low);
		_mm256_storeu_si256((__m256i *)&remaining[b] + 1, high);
	}
	add_leaves(masks, scratch, scores);
}
#endif

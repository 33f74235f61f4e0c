// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Answers a row from the tables that forest_lanes.h describes. */
#include "forest_lanes.h"
#ifdef __x86_64__
#include "simd.h"

#define MAX_TABLES (LAKEML_MAX_COLUMNS / LAKEML_TABLE_COLUMNS)

static AVX2 __always_inline size_t cuts_below(const struct lakeml_cut_page *page, __m256i x)
{
	__m256i below[4];
	u32 i;

	LAKEML_UNROLL
	for (i = 0; i < 4; i++)
		below[i] = _mm256_cmpgt_epi64(x, load256(page->cut + 4 * i));
	/* Packing leaves two bytes of each comparison. Their order does not matter. */
	below[0] = _mm256_packs_epi16(_mm256_packs_epi32(below[0], below[1]),
				      _mm256_packs_epi32(below[2], below[3]));
	return (u32)__builtin_popcount(_mm256_movemask_epi8(below[0])) / 2;
}

/* In two passes, so that the loads of all columns' pages overlap. */
static AVX2 __always_inline void find_ranks(const struct lakeml_lanes *lanes, const s64 *row, u8 *rank)
{
	const struct lakeml_column *column = lanes->column;
	const struct lakeml_cut_page *page = lanes->page;
	size_t columns = lanes->columns, c;

	_mm_storeu_si128((__m128i *)rank + lanes->tables - 1, _mm_setzero_si128());
	for (c = 0; c < columns; c++)
		rank[c] = cuts_below(page + c, _mm256_set1_epi64x(row[column[c].input]));
	for (c = 0; c < columns; c++)
		rank[c] = LAKEML_RANK_SIGN + rank[c] * LAKEML_PAGE_CUTS +
			  cuts_below(page + column[c].first_page + rank[c], _mm256_set1_epi64x(row[column[c].input]));
}

/*
 * A shuffle gives 0 for a negative index, and else ignores the index's high bits. So a column takes
 * a byte from every table up to its own, and each table holds its difference from the one before.
 */
static AVX2 __always_inline __m256i pick(const __m256i *table, u32 tables, __m256i column)
{
	__m256i rank = _mm256_shuffle_epi8(table[0], column);
	u32 t;

	LAKEML_UNROLL
	for (t = 1; t < tables; t++) {
		column = _mm256_sub_epi8(column, _mm256_set1_epi8(LAKEML_TABLE_COLUMNS));
		rank = _mm256_xor_si256(rank, _mm256_shuffle_epi8(table[t], column));
	}
	return rank;
}

static AVX2 __always_inline void find_leaves(const struct lakeml_lanes *lanes, const __m256i *table,
					     u32 tables, bool has_missing, __m256i *found)
{
	const struct lakeml_split_lanes *split = lanes->split;
	const __m256i *missing_right = (const void *)lanes->missing_right;
	u32 g;

	for (g = 0; g < lanes->groups; g++) {
		const struct lakeml_split_lanes *end = split + lanes->splits[g];
		__m256i leaf = _mm256_setzero_si256();

		for (; split < end; split++, missing_right++) {
			__m256i rank = pick(table, tables, load256(split->column));
			__m256i right = _mm256_cmpgt_epi8(rank, load256(split->last_left));

			if (has_missing)
				right |= _mm256_cmpeq_epi8(rank, _mm256_set1_epi8((s8)LAKEML_RANK_SIGN)) &
					 load256(missing_right);
			right &= load256(split->skipped);
			/* Keep this work out of the chain from one split's leaf to the next's. */
			__asm__("" : "+x"(right));
			leaf = _mm256_add_epi8(leaf, right & _mm256_cmpeq_epi8(leaf, load256(split->first)));
		}
		_mm256_storeu_si256(found + g, leaf);
	}
}

/* With a constant number of tables, they all stay in registers. */
static AVX2 __always_inline void with_tables(const struct lakeml_lanes *lanes, const __m128i *columns,
					     u32 tables, __m256i *found)
{
	__m256i table[MAX_TABLES], before = _mm256_setzero_si256(), missing = before;
	u32 t;

	LAKEML_UNROLL
	for (t = 0; t < tables; t++) {
		__m256i own = before;

		if (t < lanes->tables)
			own = _mm256_broadcastsi128_si256(_mm_loadu_si128(columns + t));
		missing |= _mm256_cmpeq_epi8(own, _mm256_set1_epi8((s8)LAKEML_RANK_SIGN));
		table[t] = own ^ before;
		before = own;
	}
	if (_mm256_movemask_epi8(missing))
		find_leaves(lanes, table, tables, true, found);
	else
		find_leaves(lanes, table, tables, false, found);
}

AVX2 void lakeml_lanes_add(const struct lakeml_lanes *lanes, const s64 *row, s64 *scores, void *scratch)
{
	void *found = scratch + LAKEML_MAX_COLUMNS;

	find_ranks(lanes, row, scratch);
	if (lanes->tables <= 2)
		with_tables(lanes, scratch, 2, found);
	else if (lanes->tables <= 4)
		with_tables(lanes, scratch, 4, found);
	else
		with_tables(lanes, scratch, MAX_TABLES, found);
	lakeml_leaves_add(&lanes->leaves, found, false, scores);
}
#endif

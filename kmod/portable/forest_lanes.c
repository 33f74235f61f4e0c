// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Answers a row from the tables that forest_lanes.h describes. */
#include "forest_lanes.h"
#ifdef __x86_64__
#include "simd.h"

#define MAX_TABLES (LAKEML_MAX_COLUMNS / LAKEML_TABLE_COLUMNS)

static noinline void find_columns(const struct lakeml_lanes *lanes, const s64 *row, u64 *columns)
{
	const u64 *keys = lanes->keys;
	u32 s, i;

	for (s = 0; s < lanes->searches; s++) {
		u64 rank[LAKEML_SEARCH_LANES], bytes = 0;

		keys = lakeml_search(&lanes->search[s], keys, row, rank);
		LAKEML_UNROLL
		for (i = 0; i < LAKEML_SEARCH_LANES; i++)
			bytes |= rank[i] << 8 * i;
		columns[s] = bytes ^ LAKEML_RANK_SIGN * 0x0101010101010101ULL;
	}
	if (s % 2)
		columns[s] = 0;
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

	find_columns(lanes, row, scratch);
	if (lanes->tables <= 2)
		with_tables(lanes, scratch, 2, found);
	else if (lanes->tables <= 4)
		with_tables(lanes, scratch, 4, found);
	else
		with_tables(lanes, scratch, MAX_TABLES, found);
	lakeml_leaves_add(&lanes->leaves, found, false, scores);
}
#endif

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The AVX2 path's ReLU layers on 8-bit levels, with 16-bit sums. Two levels are broadcast and multiplied with
 * their weights for 16 outputs. That takes one multiplication where 32-bit sums take two, and lets the layer
 * skip every pair of levels that is zero.
 *
 * With LAKEML_PAIRS, the sums provably fit 16 bits. With LAKEML_SPARSE_PAIRS they may not, so the layer keeps a
 * bound on them, from the levels in hand and each input's largest weight. It moves them into 32 bits whenever
 * the next pair could take one too far, which is seldom, because most levels after a ReLU are small.
 */
#ifdef __x86_64__
#include "simd.h"

#define BLOCK_PAIRS 64

static AVX2 __always_inline void add_pair(__m256i *sum, u32 vectors, const u8 *weights, const u8 *in, size_t pair)
{
	__m256i levels = _mm256_set1_epi16(((const s16 *)in)[pair]);
	u32 turn;

	weights += pair * vectors * sizeof(__m256i);
	LAKEML_OPAQUE(weights);
	/* The first half of every cache line comes first, so that all the lines are on their way at once. */
	LAKEML_UNROLL
	for (turn = 0; turn < vectors; turn++) {
		u32 v = 2 * turn % vectors + 2 * turn / vectors;

		sum[v] = ADD_TO("vpaddw", sum[v], _mm256_maddubs_epi16(levels, load256(weights + v * sizeof(__m256i))));
	}
}

/* The layout has put the outputs into the lanes from which packing leaves them in order. */
static AVX2 __always_inline void store_levels(__m256i first, __m256i second, u32 top, u8 *out)
{
	_mm256_storeu_si256((void *)out, _mm256_min_epu8(_mm256_packus_epi16(first, second), _mm256_set1_epi8(top)));
}

static AVX2 __always_inline void fitting_tile(const struct lakeml_packed *packed, u32 vectors, size_t first,
					      const u8 *in, u8 *out)
{
	const s16 *bias = (const s16 *)packed->bias + first, *factor = (const s16 *)packed->scale + first;
	const u8 *weights = (const u8 *)packed->weights + lakeml_pairs_offset(packed, first);
	size_t pairs = packed->groups, pair;
	__m256i sum[LAKEML_TILE];
	u32 v;

	LAKEML_UNROLL
	for (v = 0; v < vectors; v++)
		sum[v] = load256(bias + 16 * v);
	for (pair = 0; pair < pairs; pair++)
		add_pair(sum, vectors, weights, in, pair);
	/* AVX2 cannot shift each 16-bit lane by its own count, so this multiplies by 2^(15 - shift). */
	LAKEML_UNROLL
	for (v = 0; v < vectors; v++) {
		sum[v] = _mm256_max_epi16(sum[v], _mm256_setzero_si256());
		sum[v] = _mm256_mulhi_epu16(_mm256_add_epi16(sum[v], sum[v]), load256(factor + 16 * v));
	}
	LAKEML_UNROLL
	for (v = 0; v < vectors; v += 2)
		store_levels(sum[v], sum[v + 1], packed->top, out + first + 16 * v);
}

/* Store the most that each of 32 pairs can add to a sum. Return a bit for each that can add anything. */
static AVX2 __always_inline u64 bound_pairs(const u8 *largest, const u8 *in, u16 *bounds)
{
	__m256i low = _mm256_maddubs_epi16(load256(largest), load256(in));
	__m256i high = _mm256_maddubs_epi16(load256(largest + 32), load256(in + 32));
	__m256i is_active = _mm256_cmpgt_epi8(_mm256_packs_epi16(low, high), _mm256_setzero_si256());

	_mm256_storeu_si256((void *)bounds, low);
	_mm256_storeu_si256((void *)(bounds + 16), high);
	return (u32)_mm256_movemask_epi8(_mm256_permute4x64_epi64(is_active, 0xd8));
}

/* Return the 32-bit sums of a vector's even lanes, or of its odd ones, added to those before. */
static AVX2 __always_inline __m256i widened(__m256i sum, bool is_odd, const s32 *before)
{
	__m256i wide = is_odd ? _mm256_srai_epi32(sum, 16) : _mm256_madd_epi16(sum, _mm256_set1_epi32(1));

	return _mm256_add_epi32(wide, load256(before + 8 * is_odd));
}

static AVX2 __always_inline void sparse_tile(const struct lakeml_packed *packed, u32 vectors, size_t first,
					     const u8 *in, u8 *out)
{
	const u8 *largest = (const u8 *)packed->weights + lakeml_pairs_offset(packed, first);
	const u8 *weights = largest + lakeml_pairs_header(packed);
	const s32 *before = packed->bias + first, *scale = packed->scale + first;
	s32 wide[16 * LAKEML_TILE] __attribute__((aligned(32))) LAKEML_UNSET, room = S16_MAX, left;
	u16 bounds[BLOCK_PAIRS] LAKEML_UNSET;
	__m256i sum[LAKEML_TILE];
	u32 v;

	LAKEML_UNROLL
	for (v = 0; v < vectors; v++)
		sum[v] = _mm256_setzero_si256();
	for (left = packed->groups; left > 0; left -= BLOCK_PAIRS) {
		u64 active = bound_pairs(largest, in, bounds);

		if (left > 32)
			active |= bound_pairs(largest + 64, in + 64, bounds + 32) << 32;
		for (; active; active &= active - 1) {
			size_t pair = _tzcnt_u64(active);

			room -= bounds[pair];
			if (unlikely(room < 0)) {
				s32 *after = wide;

				/* Meanwhile the weights keep coming. */
				lakeml_prefetch(weights + pair * vectors * sizeof(__m256i), 3 * vectors / 2);
				LAKEML_OPAQUE(after);
				LAKEML_UNROLL
				for (v = 0; v < vectors; v++) {
					_mm256_storeu_si256((void *)(after + 16 * v), widened(sum[v], false, before + 16 * v));
					_mm256_storeu_si256((void *)(after + 16 * v + 8), widened(sum[v], true, before + 16 * v));
					sum[v] = _mm256_setzero_si256();
				}
				before = after;
				room = S16_MAX - bounds[pair];
			}
			add_pair(sum, vectors, weights, in, pair);
		}
		largest += 2 * BLOCK_PAIRS;
		in += 2 * BLOCK_PAIRS;
		weights += BLOCK_PAIRS * vectors * sizeof(__m256i);
	}
	LAKEML_UNROLL
	for (v = 0; v < vectors; v++)
		sum[v] = _mm256_packs_epi32(_mm256_srav_epi32(widened(sum[v], false, before + 16 * v), load256(scale + 16 * v)),
					    _mm256_srav_epi32(widened(sum[v], true, before + 16 * v), load256(scale + 16 * v + 8)));
	LAKEML_UNROLL
	for (v = 0; v < vectors; v += 2)
		store_levels(sum[v], sum[v + 1], packed->top, out + first + 16 * v);
}

/* Every row goes through a tile before the next tile, so its weights come from the cache. */
#define DEFINE_TILES(name, tile)										\
	AVX2 void name(const struct lakeml_packed *packed, const struct lakeml_pass *pass, u32 first, u32 end)	\
	{													\
		const size_t stride = pass->stride, size = pass->rows * stride;					\
		size_t at;											\
														\
		for (; first + 16 * LAKEML_TILE <= end; first += 16 * LAKEML_TILE)				\
			for (at = 0; at < size; at += stride)							\
				tile(packed, LAKEML_TILE, first, pass->in + at, pass->out + at);		\
		for (at = 0; end - first == 64 && at < size; at += stride)					\
			tile(packed, 4, first, pass->in + at, pass->out + at);					\
		for (at = 0; end - first == 32 && at < size; at += stride)					\
			tile(packed, 2, first, pass->in + at, pass->out + at);					\
	}

LAKEML_HOT DEFINE_TILES(lakeml_avx2_pairs, fitting_tile)
DEFINE_TILES(lakeml_avx2_sparse_pairs, sparse_tile)
#endif

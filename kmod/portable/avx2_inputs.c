// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Turns rows into levels with AVX2. */
#ifdef __x86_64__
#include "simd.h"

/* How inputs are quantized to levels. A range check takes as long as a clamp, so no variant does both. */
enum way {
	EXACT,		/* check; each value has a level of its own, so nothing is shifted */
	SHIFTED,	/* check */
	CLAMPED,
};

static AVX2 __always_inline __m256i quad_levels(const struct lakeml_octet *octet, size_t lane, enum way way,
						__m256i x, __m256i *outside)
{
	__m256i low = load256(octet->low + lane), high = load256(octet->high + lane);
	__m256i below = _mm256_cmpgt_epi64(low, x), above = _mm256_cmpgt_epi64(x, high);

	if (way == CLAMPED) {
		/* Not the intrinsic, which GCC 12 drops under the kernel's -funsigned-char. */
		__asm__("vpblendvb %3, %2, %1, %0" : "=x"(x) : "x"(x), "x"(high), "x"(above));
		x = _mm256_andnot_si256(below, _mm256_sub_epi64(x, low));
	} else {
		*outside = _mm256_or_si256(*outside, _mm256_or_si256(below, above));
		x = _mm256_sub_epi64(x, low);
	}
	if (way == EXACT)
		return _mm256_mul_epu32(x, load256(octet->multiplier + lane));
	x = _mm256_mul_epu32(_mm256_srlv_epi64(x, load256(octet->drop + lane)), load256(octet->multiplier + lane));
	return _mm256_srlv_epi64(_mm256_add_epi64(x, load256(octet->half + lane)), load256(octet->shift + lane));
}

static AVX2 __always_inline void store_eight(__m256i first, __m256i second, u32 bytes, u8 *out)
{
	__m256i both = _mm256_or_si256(first, _mm256_slli_epi64(second, 32));
	__m128i x = _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));

	if (bytes == 1)
		_mm_storel_epi64((void *)out, _mm_shuffle_epi8(x, _mm_setr_epi8(
			0, 4, 8, 12, 2, 6, 10, 14, 0, 0, 0, 0, 0, 0, 0, 0)));
	else
		_mm_storeu_si128((void *)out, _mm_shuffle_epi8(x, _mm_setr_epi8(
			0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15)));
}

/* There are four inputs or more, so the last few come from a load that ends with the row. */
static AVX2 __always_inline bool input_rows(const struct lakeml_octet *octets, size_t inputs, u32 bytes,
					    enum way way, const s64 *row, const struct lakeml_pass *pass)
{
	__m256i down = _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
					_mm256_set1_epi32(-inputs % 4 * 2));
	size_t rows = pass->rows, stride = pass->stride;
	__m256i outside = _mm256_setzero_si256();
	u8 *out = pass->out;

	for (; rows; rows--, row += inputs, out += stride) {
		const struct lakeml_octet *octet = octets;
		__m256i tail;
		size_t i;

		for (i = 0; i + 8 < inputs; i += 8, octet++)
			store_eight(quad_levels(octet, 0, way, load256(row + i), &outside),
				    quad_levels(octet, 4, way, load256(row + i + 4), &outside), bytes,
				    out + i * bytes);
		tail = _mm256_permutevar8x32_epi32(load256(row + inputs - 4), down);
		store_eight(quad_levels(octet, 0, way, i + 4 < inputs ? load256(row + i) : tail, &outside),
			    quad_levels(octet, 4, way, tail, &outside), bytes, out + i * bytes);
	}
	return _mm256_movemask_epi8(outside);
}

static AVX2 noinline bool clamp_rows(const struct lakeml_octet *octets, size_t inputs, u32 bytes,
				     const s64 *rows, const struct lakeml_pass *pass)
{
	input_rows(octets, inputs, bytes, CLAMPED, rows, pass);
	return true;
}

static AVX2 noinline LAKEML_HOT bool by_octets(const struct lakeml_engine *engine, const s64 *rows,
					       const struct lakeml_pass *pass)
{
	const void *octets = PTR_ALIGN((u8 *)engine->vector.inputs, LAKEML_ALIGNMENT);
	size_t inputs = engine->net.inputs;
	u32 bytes = engine->vector.packed[0].in_bytes;
	bool outside;

	if (bytes == 1)
		outside = engine->net.exact ? input_rows(octets, inputs, 1, EXACT, rows, pass) :
					      input_rows(octets, inputs, 1, SHIFTED, rows, pass);
	else
		outside = engine->net.exact ? input_rows(octets, inputs, 2, EXACT, rows, pass) :
					      input_rows(octets, inputs, 2, SHIFTED, rows, pass);
	return unlikely(outside) && clamp_rows(octets, inputs, bytes, rows, pass);
}

/* Return the levels of 16 values, and note in outside if any is out of range. */
static AVX2 __always_inline __m256i count_levels(const struct lakeml_counts *counts, const s64 *values, __m256i *outside)
{
	__m256i steps[4], all;
	u32 i;

	LAKEML_UNROLL
	for (i = 0; i < 4; i++)
		steps[i] = _mm256_sub_epi64(load256(values + 4 * i), load256(counts->low + 4 * i));
	all = _mm256_or_si256(_mm256_or_si256(steps[0], steps[1]), _mm256_or_si256(steps[2], steps[3]));
	*outside = _mm256_or_si256(*outside, _mm256_srli_epi64(all, 15));
	all = _mm256_packus_epi32(_mm256_packus_epi32(steps[0], steps[1]), _mm256_packus_epi32(steps[2], steps[3]));
	all = _mm256_permutevar8x32_epi32(all, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
	*outside = _mm256_or_si256(*outside, _mm256_subs_epu16(all, load256(counts->span)));
	return _mm256_mullo_epi16(all, load256(counts->multiplier));
}

/* Return false if a value is out of range, which spoils its level. */
static AVX2 __always_inline bool by_counts(const struct lakeml_counts *first, size_t inputs, u32 bytes, const s64 *row,
					   const struct lakeml_pass *pass)
{
	__m256i outside = _mm256_setzero_si256();
	size_t rows = pass->rows, stride = pass->stride, i;
	u8 *out = pass->out;

	for (; rows; rows--, row += inputs, out += stride) {
		const struct lakeml_counts *counts = first;

		for (i = 0; i < inputs; i += 16, counts++) {
			size_t at = lakeml_min(i, inputs - 16);
			__m256i levels = count_levels(counts, row + at, &outside);

			if (bytes == 1)
				_mm_storeu_si128((void *)(out + at), _mm_packus_epi16(_mm256_castsi256_si128(levels),
										      _mm256_extracti128_si256(levels, 1)));
			else
				_mm256_storeu_si256((void *)(out + 2 * at), levels);
		}
	}
	return _mm256_testz_si256(outside, outside);
}

AVX2 LAKEML_HOT bool lakeml_avx2_inputs(const struct lakeml_engine *engine, const s64 *rows,
					const struct lakeml_pass *pass)
{
	const struct lakeml_plan *plan = &engine->vector;

	if (plan->counts && by_counts(plan->counts, engine->net.inputs, plan->packed[0].in_bytes, rows, pass))
		return false;
	return by_octets(engine, rows, pass);
}
#endif

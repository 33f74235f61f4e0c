// SPDX-License-Identifier: GPL-2.0 OR MIT
#ifdef __x86_64__
#include "avx512.h"

#define NAME(function)		lakeml_avx512_##function
#define TARGET			__attribute__((target("avx2,bmi,avx512f,avx512bw")))

#define vec_words(sum, a, w)	_mm512_add_epi32(sum, _mm512_madd_epi16(a, w))
#define vec_bytes(sum, a, w)	vec_words(sum, _mm512_maddubs_epi16(a, w), _mm512_set1_epi16(1))
#define vec_fastest		vec_narrow

#include "tile.h"

/*
 * Eight inputs of every row at a time, so that their scaling stays in registers.
 * Without clamp, return whether a value is out of range, which spoils its level.
 */
static TARGET __always_inline bool input_rows(const struct lakeml_octet *octet, size_t inputs, u32 bytes,
					      bool clamp, const s64 *rows, const struct lakeml_pass *pass)
{
	size_t count = pass->rows, stride = pass->stride, i, r;
	vec outside = vec_splat(0);

	for (i = 0; i < inputs; i += 8, octet++) {
		vec low = vec_load(octet->low), high = vec_load(octet->high), drop = vec_load(octet->drop);
		vec multiplier = vec_load(octet->multiplier), half = vec_load(octet->half);
		vec shift = vec_load(octet->shift), span = _mm512_sub_epi64(high, low), farthest = span;
		__mmask8 present = inputs - i < 8 ? (1 << (inputs - i)) - 1 : 0xff;
		u8 *out = pass->out + i * bytes;

		for (r = 0; r < count; r++, out += stride) {
			vec x = _mm512_maskz_loadu_epi64(present, rows + r * inputs + i);

			if (clamp)
				x = _mm512_min_epi64(_mm512_max_epi64(x, low), high);
			x = _mm512_sub_epi64(x, low);
			farthest = _mm512_max_epu64(farthest, x);
			x = _mm512_mul_epu32(_mm512_srlv_epi64(x, drop), multiplier);
			x = _mm512_srlv_epi64(_mm512_add_epi64(x, half), shift);
			if (bytes == 1)
				_mm_storel_epi64((void *)out, _mm512_cvtepi64_epi8(x));
			else
				_mm_storeu_si128((void *)out, _mm512_cvtepi64_epi16(x));
		}
		outside = _mm512_or_si512(outside, _mm512_xor_si512(farthest, span));
	}
	return _mm512_test_epi16_mask(outside, outside);
}

TARGET bool lakeml_avx512_inputs(const struct lakeml_engine *engine, const s64 *rows,
				 const struct lakeml_pass *pass)
{
	const void *octets = PTR_ALIGN((u8 *)engine->vector.inputs, LAKEML_ALIGNMENT);
	size_t inputs = engine->net.inputs;
	u32 bytes = engine->vector.packed[0].in_bytes;
	bool outside = bytes == 1 ? input_rows(octets, inputs, 1, false, rows, pass) :
				    input_rows(octets, inputs, 2, false, rows, pass);

	if (unlikely(outside))
		input_rows(octets, inputs, bytes, true, rows, pass);
	return outside;
}

static TARGET __always_inline vec saturate(vec x)
{
	return _mm512_min_epi32(_mm512_max_epi32(x, vec_splat(S16_MIN)), vec_splat(S16_MAX));
}

static TARGET __always_inline vec by_bit(vec index, u32 bit, vec clear, vec set)
{
	return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(bit)), clear, set);
}

/* The knots fit in registers, so looking 32 of them up takes four permutes and no load. */
TARGET void lakeml_avx512_curve(const struct lakeml_packed *packed, const struct lakeml_pass *pass)
{
	size_t outputs = packed->units, bytes = packed->out_bytes, j;
	size_t stride = pass->stride, size = pass->rows * stride, at;
	vec knots[8], last = _mm512_set1_epi16(packed->dense->knots[LAKEML_KNOTS - 1]);
	u8 *out = pass->out;
	u32 i;

	LAKEML_UNROLL
	for (i = 0; i < 8; i++)
		knots[i] = vec_load(packed->dense->knots + 32 * i);
	for (j = 0; j < outputs; j += LANES) {
		vec scale = vec_load(packed->scale + j), shift = _mm512_srli_epi32(scale, 16);

		scale = _mm512_and_si512(scale, vec_splat(0xffff));
		for (at = 0; at < size; at += stride) {
			vec z = saturate(_mm512_srav_epi32(vec_load(out + at + 4 * j), shift)), index, x[4];

			z = saturate(_mm512_srai_epi32(_mm512_madd_epi16(z, scale), 4));
			z = _mm512_add_epi32(z, vec_splat(-S16_MIN));
			/* Each lane's halves: the knots on both sides, and then their shares. */
			index = _mm512_srli_epi32(z, 8);
			index = _mm512_add_epi32(_mm512_add_epi32(index, vec_splat(1 << 16)),
						 _mm512_slli_epi32(index, 16));
			z = _mm512_and_si512(z, vec_splat(255));
			z = _mm512_add_epi32(_mm512_sub_epi32(vec_splat(256), z), _mm512_slli_epi32(z, 16));
			LAKEML_UNROLL
			for (i = 0; i < 4; i++)
				x[i] = _mm512_permutex2var_epi16(knots[2 * i], index, knots[2 * i + 1]);
			x[0] = by_bit(index, 128, by_bit(index, 64, x[0], x[1]), by_bit(index, 64, x[2], x[3]));
			z = _mm512_srli_epi32(vec_words(vec_splat(128), by_bit(index, 256, x[0], last), z), 8);
			if (bytes == 1)
				_mm_storeu_si128((void *)(out + at + j), _mm512_cvtepi32_epi8(z));
			else
				_mm256_storeu_si256((void *)(out + at + 2 * j), _mm512_cvtepi32_epi16(z));
		}
	}
}
#endif

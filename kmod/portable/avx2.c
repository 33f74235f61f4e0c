// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The AVX2 path, and the steps that the wider paths may leave at 256 bits. */
#ifdef __x86_64__
#include "simd.h"

#define NAME(function)		lakeml_avx2_##function
#define TARGET			AVX2

typedef __m256i vec;

#define vec_load(p)		load256(p)
#define vec_splat(x)		_mm256_set1_epi32(x)
#define vec_words(sum, a, w)	ADD_TO("vpaddd", sum, _mm256_madd_epi16(a, w))
#define vec_bytes(sum, a, w)	vec_words(sum, _mm256_maddubs_epi16(a, w), _mm256_set1_epi16(1))
#define vec_narrow(sum, a, w)	ADD_TO("vpaddw", sum, _mm256_maddubs_epi16(a, w))
#define vec_fastest		vec_narrow
#define vec_part(v, i)		(v)
#define vec_pin(v)		__asm__ volatile("" : "+x"(v))

#include "tile.h"

/* Interleave two vectors of partial sums, with half as many of each. The horizontal addition is slower. */
static AVX2 __always_inline __m256i add_across(__m256i a, __m256i b)
{
	return _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

static AVX2 __always_inline void dot_rows(const struct lakeml_packed *packed, u32 outputs, u32 bytes,
					  const struct lakeml_pass *pass)
{
	size_t size = packed->groups * 4, rows = pass->rows, stride = pass->stride, at;
	__m128i bias = _mm_loadu_si128((const void *)packed->bias);
	const u8 *weights = packed->weights, *in = pass->in;
	u8 *out = pass->out;

	for (; rows; rows--, in += stride, out += stride) {
		vec sum[LAKEML_DOT_OUTPUTS] = {}, all, rest;
		u32 j;

		for (at = 0; at < size; at += sizeof(vec)) {
			vec a = load256(in + at);

			LAKEML_UNROLL
			for (j = 0; j < outputs; j++) {
				vec w = load256(weights + at * LAKEML_DOT_OUTPUTS + j * sizeof(vec));

				sum[j] = bytes == 1 ? vec_bytes(sum[j], a, w) : vec_words(sum[j], a, w);
			}
		}
		all = add_across(sum[0], sum[1]);
		rest = outputs > 2 ? add_across(sum[2], sum[3]) : all;
		all = _mm256_add_epi32(_mm256_unpacklo_epi64(all, rest), _mm256_unpackhi_epi64(all, rest));
		_mm_storeu_si128((void *)out,
				 _mm_add_epi32(_mm_add_epi32(_mm256_castsi256_si128(all), bias),
					       _mm256_extracti128_si256(all, 1)));
	}
}

AVX2 LAKEML_HOT void lakeml_avx2_dot(const struct lakeml_packed *packed, const struct lakeml_pass *pass)
{
	bool few = packed->units <= 2;

	if (packed->in_bytes == 1)
		few ? dot_rows(packed, 2, 1, pass) : dot_rows(packed, 4, 1, pass);
	else
		few ? dot_rows(packed, 2, 2, pass) : dot_rows(packed, 4, 2, pass);
}

static AVX2 __always_inline __m256i splat_at(const u16 *from)
{
	s32 value;

	__builtin_memcpy(&value, from, sizeof(value));
	return _mm256_set1_epi32(value);
}

/* Plain loads, because the gather instruction is microcode on AMD and, since Downfall, on Intel. */
static AVX2 __always_inline __m256i gather(const u16 *from, const s16 *at)
{
	__m256i x[4];

	x[0] = _mm256_blend_epi32(splat_at(from + at[0]), splat_at(from + at[2]), 0x02);
	x[1] = _mm256_blend_epi32(splat_at(from + at[4]), splat_at(from + at[6]), 0x08);
	x[2] = _mm256_blend_epi32(splat_at(from + at[8]), splat_at(from + at[10]), 0x20);
	x[3] = _mm256_blend_epi32(splat_at(from + at[12]), splat_at(from + at[14]), 0x80);
	return _mm256_blend_epi32(_mm256_blend_epi32(x[0], x[1], 0x0c),
				  _mm256_blend_epi32(x[2], x[3], 0xc0), 0xf0);
}

static AVX2 __always_inline __m256i saturate(__m256i x)
{
	x = _mm256_max_epi32(x, _mm256_set1_epi32(S16_MIN));
	return _mm256_min_epi32(x, _mm256_set1_epi32(S16_MAX));
}

/*
 * Works in place, in two passes, so that neither is a long chain of latencies.
 * The first leaves each lane's knot in its low half, and the rest of z above.
 */
AVX2 void lakeml_avx2_curve(const struct lakeml_packed *packed, const struct lakeml_pass *pass)
{
	size_t outputs = packed->units, bytes = packed->out_bytes, j;
	size_t stride = pass->stride, size = pass->rows * stride, at;
	const u16 *knots = packed->dense->knots + LAKEML_KNOTS / 2;
	u8 *out = pass->out;

	for (j = 0; j < outputs; j += 8) {
		__m256i scale = load256(packed->scale + j), shift = _mm256_srli_epi32(scale, 16);

		scale = _mm256_and_si256(scale, _mm256_set1_epi32(0xffff));
		for (at = 4 * j; at < size; at += stride) {
			__m256i z = saturate(_mm256_srav_epi32(load256(out + at), shift));

			z = saturate(_mm256_srai_epi32(_mm256_madd_epi16(z, scale), 4));
			z = _mm256_blend_epi16(_mm256_srai_epi32(z, 8), _mm256_slli_epi32(z, 16), 0xaa);
			_mm256_storeu_si256((void *)(out + at), z);
		}
		for (at = 0; at < size; at += stride) {
			const void *z = out + at + 4 * j;
			__m256i part = _mm256_and_si256(load256(z), _mm256_set1_epi32(255 << 16)), x;
			__m128i levels;

			part = _mm256_sub_epi32(_mm256_or_si256(part, _mm256_set1_epi32(256)),
						_mm256_srli_epi32(part, 16));
			/* One 32-bit load brings the knots on both sides. */
			x = _mm256_madd_epi16(gather(knots, z), part);
			x = _mm256_srli_epi32(_mm256_add_epi32(x, _mm256_set1_epi32(128)), 8);
			levels = _mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
			if (bytes == 1)
				_mm_storel_epi64((void *)(out + at + j), _mm_packus_epi16(levels, levels));
			else
				_mm_storeu_si128((void *)(out + at + 2 * j), levels);
		}
	}
}
#endif

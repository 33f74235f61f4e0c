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
#define vec_part(v, i)		(v)
#define vec_pin(v)		__asm__ volatile("" : "+x"(v))

#include "tile.h"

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

AVX2 LAKEML_HOT bool lakeml_avx2_inputs(const struct lakeml_engine *engine, const s64 *rows,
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

static AVX2 __always_inline void dot_rows(const struct lakeml_packed *packed, u32 outputs, u32 bytes,
					  const struct lakeml_pass *pass)
{
	size_t size = packed->groups * 4, rows = pass->rows, stride = pass->stride, at;
	__m128i bias = _mm_loadu_si128((const void *)packed->bias);
	const u8 *weights = packed->weights, *in = pass->in;
	u8 *out = pass->out;

	for (; rows; rows--, in += stride, out += stride) {
		vec sum[LAKEML_DOT_OUTPUTS] = {}, all;
		u32 j;

		for (at = 0; at < size; at += sizeof(vec)) {
			vec a = load256(in + at);

			LAKEML_UNROLL
			for (j = 0; j < outputs; j++) {
				vec w = load256(weights + at * LAKEML_DOT_OUTPUTS + j * sizeof(vec));

				sum[j] = bytes == 1 ? vec_bytes(sum[j], a, w) : vec_words(sum[j], a, w);
			}
		}
		all = _mm256_hadd_epi32(sum[0], sum[1]);
		all = _mm256_hadd_epi32(all, outputs > 2 ? _mm256_hadd_epi32(sum[2], sum[3]) : all);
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

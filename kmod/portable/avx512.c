// SPDX-License-Identifier: GPL-2.0 OR MIT
#ifdef __x86_64__
#include "avx512.h"

#define NAME(function)		lakeml_avx512_##function
#define TARGET			__attribute__((target("avx2,bmi,avx512f,avx512bw")))

#define vec_words(sum, a, w)	_mm512_add_epi32(sum, _mm512_madd_epi16(a, w))
#define vec_bytes(sum, a, w)	vec_words(sum, _mm512_maddubs_epi16(a, w), _mm512_set1_epi16(1))

#include "tile.h"

/* Eight inputs of every row at a time, so that their scaling stays in registers. */
static TARGET __always_inline void input_rows(const struct lakeml_octet *octet, size_t inputs, u32 bytes,
					      const s64 *rows, const struct lakeml_pass *pass)
{
	size_t count = pass->rows, stride = pass->stride, i, r;

	for (i = 0; i < inputs; i += 8, octet++) {
		vec low = vec_load(octet->low), high = vec_load(octet->high), drop = vec_load(octet->drop);
		vec multiplier = vec_load(octet->multiplier), half = vec_load(octet->half);
		vec shift = vec_load(octet->shift);
		__mmask8 present = inputs - i < 8 ? (1 << (inputs - i)) - 1 : 0xff;
		u8 *out = pass->out + i * bytes;

		for (r = 0; r < count; r++, out += stride) {
			vec x = _mm512_maskz_loadu_epi64(present, rows + r * inputs + i);

			x = _mm512_sub_epi64(_mm512_min_epi64(_mm512_max_epi64(x, low), high), low);
			x = _mm512_mul_epu32(_mm512_srlv_epi64(x, drop), multiplier);
			x = _mm512_srlv_epi64(_mm512_add_epi64(x, half), shift);
			if (bytes == 1)
				_mm_storel_epi64((void *)out, _mm512_cvtepi64_epi8(x));
			else
				_mm_storeu_si128((void *)out, _mm512_cvtepi64_epi16(x));
		}
	}
}

TARGET void lakeml_avx512_inputs(const struct lakeml_engine *engine, const s64 *rows,
				 const struct lakeml_pass *pass)
{
	const void *octets = PTR_ALIGN((u8 *)engine->vector.inputs, LAKEML_ALIGNMENT);

	if (engine->vector.packed[0].in_bytes == 1)
		input_rows(octets, engine->net.inputs, 1, rows, pass);
	else
		input_rows(octets, engine->net.inputs, 2, rows, pass);
}
#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the two 512-bit paths share of tile.h's operations. */
#include "simd.h"

typedef __m512i vec;

#define vec_load(p)		_mm512_loadu_si512(p)
#define vec_splat(x)		_mm512_set1_epi32(x)
#define vec_narrow(sum, a, w)	_mm512_add_epi16(sum, _mm512_maddubs_epi16(a, w))
#define vec_part(v, i)		((i) ? _mm512_extracti64x4_epi64(v, 1) : _mm512_castsi512_si256(v))
#define vec_pin(v)		__asm__ volatile("" : "+v"(v))
#define vec_store_bytes		store_bytes

/* Packing works within 128-bit quarters, so a permute follows. */
static __attribute__((target("avx2,bmi,avx512f,avx512bw"))) __always_inline void
store_bytes(u8 *out, const vec *sum, const s32 *shift, u32 top)
{
	static const s32 order[] = { 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15 };
	vec v[4], x;
	u32 i;

	LAKEML_UNROLL
	for (i = 0; i < 4; i++)
		v[i] = _mm512_srav_epi32(sum[i], vec_load(shift + 16 * i));
	x = _mm512_packus_epi16(_mm512_packs_epi32(v[0], v[1]), _mm512_packs_epi32(v[2], v[3]));
	x = _mm512_min_epu8(x, _mm512_set1_epi8(top));
	_mm512_storeu_si512(out, _mm512_permutexvar_epi32(vec_load(order), x));
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the two 512-bit paths share of tile.h's operations. */
#include "simd.h"

typedef __m512i vec;

#define vec_load(p)		_mm512_loadu_si512(p)
#define vec_splat(x)		_mm512_set1_epi32(x)
#define vec_narrow(sum, a, w)	_mm512_add_epi16(sum, _mm512_maddubs_epi16(a, w))
#define vec_part(v, i)		((i) ? _mm512_extracti64x4_epi64(v, 1) : _mm512_castsi512_si256(v))
#define vec_pin(v)		__asm__ volatile("" : "+v"(v))

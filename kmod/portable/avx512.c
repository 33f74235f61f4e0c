// SPDX-License-Identifier: GPL-2.0 OR MIT
#ifdef __x86_64__
#include "avx512.h"

#define NAME(function)		lakeml_avx512_##function
#define TARGET			__attribute__((target("avx2,bmi,avx512f,avx512bw")))

#define vec_words(sum, a, w)	_mm512_add_epi32(sum, _mm512_madd_epi16(a, w))
#define vec_bytes(sum, a, w)	vec_words(sum, _mm512_maddubs_epi16(a, w), _mm512_set1_epi16(1))

#include "tile.h"
#endif

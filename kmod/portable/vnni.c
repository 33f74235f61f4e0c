// SPDX-License-Identifier: GPL-2.0 OR MIT
#ifdef __x86_64__
#include "avx512.h"

#define NAME(function)		lakeml_vnni_##function
#define TARGET			__attribute__((target("avx2,bmi,avx512f,avx512bw,avx512vnni")))

#define vec_words(sum, a, w)	_mm512_dpwssd_epi32(sum, a, w)
#define vec_bytes(sum, a, w)	_mm512_dpbusd_epi32(sum, a, w)
#define vec_fastest		vec_bytes

#include "tile.h"
#endif

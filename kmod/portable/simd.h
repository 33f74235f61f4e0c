/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The compiler's intrinsics. Files are built without vector instructions, and
 * only functions marked with a target get them.
 */
#ifndef LAKEML_SIMD_H
#define LAKEML_SIMD_H

#ifdef __KERNEL__
/* These headers of GCC and clang would bring in the C library. */
#define _MM_MALLOC_H_INCLUDED
#define __MM_MALLOC_H
#endif
#include <immintrin.h>

#include "paths.h"

#define AVX2 __attribute__((target("avx2,bmi")))

/* Spelled out, because GCC adds into another register and then copies the sum back. */
#define ADD_TO(op, sum, x) ({ __m256i s_ = (sum); __asm__(op " %1, %0, %0" : "+x"(s_) : "x"(x)); s_; })

static AVX2 __always_inline __m256i load256(const void *from)
{
	return _mm256_loadu_si256(from);
}

#endif

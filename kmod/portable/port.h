/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What portable code may use, in the kernel and outside it. */
#ifndef LAKEML_PORT_H
#define LAKEML_PORT_H

#ifdef __KERNEL__
#include <linux/kernel.h>
#include <linux/errno.h>
#include <linux/string.h>
#include <linux/types.h>
#else
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <linux/types.h>

typedef __u8 u8;
typedef __s8 s8;
typedef __u16 u16;
typedef __s16 s16;
typedef __u32 u32;
typedef __s32 s32;
typedef __u64 u64;
typedef __s64 s64;

#define S16_MAX	0x7fff
#define S16_MIN	(-S16_MAX - 1)
#define S32_MAX	0x7fffffff
#define U32_MAX	0xffffffffU
#define S64_MAX	0x7fffffffffffffffLL
#define ALIGN(x, a)	(((x) + (a) - 1) & ~((__typeof__(x))(a) - 1))
#define DIV_ROUND_UP(x, d)	(((x) + (d) - 1) / (d))
#define PTR_ALIGN(p, a)	((__typeof__(p))ALIGN((size_t)(p), a))
#define unlikely(x)	__builtin_expect(!!(x), 0)
#define noinline	__attribute__((noinline))

#ifndef __always_inline
#define __always_inline inline __attribute__((always_inline))
#endif
#endif

#include "../uapi/lakeml_abi.h"

/* What the host supplies: core/host.c in the kernel, and user.c outside it. */
void *lakeml_alloc(size_t size);	/* zeroed; may sleep */
void lakeml_free(void *memory);
bool lakeml_relax(void);		/* may sleep; false if the caller should give up */
u64 lakeml_clock_ns(void);
s64 lakeml_read_memory(u64 address, u32 size);	/* up to 8 bytes; LAKEML_MISSING if the kernel cannot */
bool lakeml_cpu_has(enum lakeml_path path);
bool lakeml_fpu_begin(void);		/* false if this context may not use the FPU */
void lakeml_fpu_end(void);

#define LAKEML_UNROLL _Pragma("GCC unroll 8")

/* The linker puts these functions side by side, so that a call with cold caches touches few pages of code. */
#define LAKEML_HOT __attribute__((__hot__))

/* Makes the compiler forget what it knows of a variable, where that knowledge leads it to slower code. */
#define LAKEML_OPAQUE(variable) __asm__("" : "+r"(variable))

/* Kernels zero every array on the stack. This spares one that is written before it is read. */
#if !defined(__CHECKER__) && __has_attribute(__uninitialized__)
#define LAKEML_UNSET __attribute__((__uninitialized__))
#else
#define LAKEML_UNSET
#endif

static __always_inline size_t lakeml_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

static __always_inline size_t lakeml_max(size_t a, size_t b)
{
	return a > b ? a : b;
}

static __always_inline s64 lakeml_clamp(s64 x, s64 low, s64 high)
{
	x = x < low ? low : x;
	return x > high ? high : x;
}

static __always_inline void lakeml_prefetch(const void *start, size_t lines)
{
	size_t line;

	_Pragma("GCC unroll 16")
	for (line = 0; line < lines; line++)
		__builtin_prefetch((const char *)start + 64 * line);
}

static inline bool lakeml_is_name(const char *name, size_t size)
{
	return name[0] && memchr(name, 0, size);
}

#endif

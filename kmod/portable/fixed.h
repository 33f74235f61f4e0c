/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Saturating fixed-point arithmetic. No result is LAKEML_MISSING. */
#ifndef LAKEML_FIXED_H
#define LAKEML_FIXED_H

#include "port.h"

static __always_inline s64 lakeml_saturate(__int128 x)
{
	if (__builtin_expect(x == (s64)x && (s64)x != LAKEML_MISSING, 1))
		return x;
	return x < 0 ? -S64_MAX : S64_MAX;
}

static __always_inline s64 lakeml_add(s64 a, s64 b)
{
	s64 sum;

	if (__builtin_expect(__builtin_add_overflow(a, b, &sum) || sum == LAKEML_MISSING, 0))
		return a < 0 ? -S64_MAX : S64_MAX;
	return sum;
}

/* Return x * multiplier / 2^shift, rounded. The shift is below 64. */
static __always_inline s64 lakeml_scale(s64 x, s64 multiplier, u32 shift)
{
	__int128 product = (__int128)x * multiplier;

	return lakeml_saturate(shift ? (product + (1ULL << (shift & 63) >> 1)) >> (shift & 63) : product);
}

/* Return x / 2^(halvings / 2^32), with a relative error below 2 * 10^-7. */
static __always_inline s64 lakeml_halve(s64 x, u64 halvings)
{
	/* 2^32 / 2^(i / 16) */
	static const u64 sixteenths[] = {
		4294967296, 4112874773, 3938502376, 3771522796, 3611622603, 3458501653, 3311872529, 3171459999,
		3037000500, 2908241642, 2784941738, 2666869345, 2553802834, 2445529972, 2341847524, 2242560872,
	};
	/* The rest is e^-u for a small u, from four terms of its series. The constant is 2^32 * ln 2. */
	u64 u = (halvings & 0x0fffffff) * 2977044472ULL >> 32, square = u * u >> 32;
	u64 loss = u - square / 2 + (square * u >> 32) / 6, step = sixteenths[halvings >> 28 & 15];
	u64 whole = halvings >> 32;

	if (whole > 62)
		return 0;
	x = ((__int128)x * (s64)(step - (step * loss >> 32)) + (1U << 31)) >> 32;
	return whole ? (x >> whole) + (x >> (whole - 1) & 1) : x;
}

/* Convert a regression's score to thousandths of the label's unit. */
static inline s64 lakeml_label_thousandths(const struct lakeml_output *output, s64 score)
{
	s64 value = lakeml_scale(score, output->multiplier, output->shift), whole;

	if (!output->is_logarithm)
		return value;
	whole = (value >> 32) + 1;
	if (whole > 54)
		return S64_MAX;
	if (whole < -12)
		return 0;
	value = lakeml_halve(1000LL << 40, (1ULL << 32) - (value & U32_MAX));
	return whole > 40 ? lakeml_scale(value, 1LL << (whole - 40), 0) : lakeml_scale(value, 1, 40 - whole);
}

#endif

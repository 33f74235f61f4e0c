/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Turns a row's values into the levels that a network's first layer takes. */
#ifndef LAKEML_INPUTS_H
#define LAKEML_INPUTS_H

#include "engine.h"

/* In 2^-16ths. A quartic through the mantissa is good to 2^-12. */
static __always_inline s64 log2_fixed(u64 x)
{
	u32 zeros = __builtin_clzll(x);
	s64 m = (x << zeros >> 47) & 0xffff;
	s64 bend = 28711 + ((((5263 * m) >> 16) - 15512) * m >> 16);

	return ((s64)(63 - zeros) << 16) + m + ((m * (65536 - m) >> 16) * bend >> 16);
}

static __always_inline s64 signed_log(s64 x, u64 one, s64 log_of_one)
{
	s64 log = log2_fixed(one + (x < 0 ? -(u64)x : (u64)x)) - log_of_one;

	return x < 0 ? -log : log;
}

static __always_inline s64 with_log(const struct lakeml_input *in, s64 x)
{
	u64 one;

	if (!in->log)
		return x;
	one = lakeml_input_one(in);
	return signed_log(x, one, one > 1 ? log2_fixed(one) : 0);
}

/* Return the level of x, and note in outcome if it had to be clamped. */
static __always_inline u32 level_of(const struct lakeml_input *in, s64 x, u32 *outcome)
{
	if (unlikely(x < in->low) || unlikely(x > in->high)) {
		x = lakeml_clamp(x, in->low, in->high);
		*outcome = LAKEML_OUT_OF_RANGE;
	}
	return lakeml_input_level(in, x);
}

#endif

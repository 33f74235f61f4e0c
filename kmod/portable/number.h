/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The fallback's arithmetic: floating point that is made of integer instructions. */
#ifndef LAKEML_NUMBER_H
#define LAKEML_NUMBER_H

#include "net.h"

/* Costs in scalar multiply-adds: of one term of a sum, of a finished sum, and of a curve or logarithm. */
#define TERM_COST	6
#define SUM_COST	16
#define FUNCTION_COST	128

/* Products are shifted down by this much, so that 2^16 of them add up without overflow. */
#define HEADROOM	17
/* A smaller sum, under about 2^-27 of its largest term, is rounding error. It counts as a tie. */
#define NOISE		(1 << 17)

/* 1 and ln(2), in the 2^-30ths that curves are computed in. */
#define ONE		(1LL << 30)
#define LN2		744261118

typedef struct lakeml_number number;

static const number zero = { 0, LAKEML_ZERO_EXPONENT };

static __always_inline u64 magnitude(s64 x)
{
	return x < 0 ? -(u64)x : (u64)x;
}

/* Return size * 2^exponent, cut to 31 bits. */
static __always_inline number normalize(bool negative, u64 size, s32 exponent)
{
	s32 zeros, mantissa;

	if (!size)
		return zero;
	zeros = __builtin_clzll(size);
	mantissa = size << zeros >> 33;
	return (number){ negative ? -mantissa : mantissa,
			 lakeml_clamp(exponent + 33 - zeros, -LAKEML_MAX_EXPONENT, LAKEML_MAX_EXPONENT) };
}

static __always_inline number from_integer(s64 x, s32 exponent)
{
	return normalize(x < 0, magnitude(x), exponent);
}

/* Return x * 2^bits, rounded to an integer, and saturated. */
static inline s64 to_integer(number x, s32 bits)
{
	s64 size = magnitude(x.mantissa);
	s32 shift = x.exponent + bits;

	if (shift > 32)
		size = S64_MAX;
	else if (shift >= 0)
		size <<= shift;
	else
		size = ((size >> lakeml_min(-shift - 1, 63)) + 1) >> 1;
	return x.mantissa < 0 ? -size : size;
}

static inline number multiply(number a, number b)
{
	return from_integer((s64)a.mantissa * b.mantissa, a.exponent + b.exponent);
}

/* Return the sum of start and all a[i] * b[i], with every term aligned to the largest. */
static inline number dot(number start, const number *a, const number *b, u32 count)
{
	s32 top = start.exponent - 30;
	s64 sum;
	u32 i;

	for (i = 0; i < count; i++)
		top = a[i].exponent + b[i].exponent > top ? a[i].exponent + b[i].exponent : top;
	top += HEADROOM;
	sum = start.mantissa * ONE >> lakeml_min(top - start.exponent + 30, 63);
	for (i = 0; i < count; i++)
		sum += (s64)a[i].mantissa * b[i].mantissa >>
		       lakeml_min(top - a[i].exponent - b[i].exponent, 63);
	return magnitude(sum) < NOISE ? zero : from_integer(sum, top);
}

/* Take and return 2^-30ths. exp(-|z|) is a power of two times a Taylor series of what remains. */
static inline s64 logistic(s64 z)
{
	u64 size = lakeml_min(magnitude(z), 32 * ONE), rest = size % LN2, series = ONE, value;
	u32 k;

	_Pragma("GCC unroll 11")
	for (k = 11; k; k--)
		series = ONE - (rest * series >> 30) / k;
	value = ONE * ONE / (ONE + (series >> size / LN2));
	return z < 0 ? ONE - value : value;
}

static inline number sigmoid(number x)
{
	return from_integer(logistic(to_integer(x, 30)), -30);
}

static inline number hyperbolic_tangent(number x)
{
	return from_integer(2 * logistic(to_integer(x, 31)) - ONE, -30);
}

/* An output's weights are followed by its bias. */
static inline number output_sum(const number *weights, u32 inputs, u32 output, const number *in)
{
	weights += (size_t)output * (inputs + 1);
	return dot(weights[inputs], weights, in, inputs);
}

/* Take an LSTM's unit through a step, and return its state. in holds the step's inputs and the old states. */
static inline number lstm_state(const number *weights, u32 inputs, u32 hidden, u32 unit, const number *in,
				number *cell)
{
	number gates[] = { sigmoid(output_sum(weights, inputs, unit, in)),
			   sigmoid(output_sum(weights, inputs, hidden + unit, in)) };
	number values[] = { hyperbolic_tangent(output_sum(weights, inputs, 2 * hidden + unit, in)), *cell };

	*cell = dot(zero, gates, values, 2);
	return multiply(sigmoid(output_sum(weights, inputs, 3 * hidden + unit, in)), hyperbolic_tangent(*cell));
}

/* Return an integer that has the sign of x, and sorts as x does. */
static inline s64 rank(number x)
{
	s64 size = ((s64)(x.exponent - LAKEML_ZERO_EXPONENT) << 31) + magnitude(x.mantissa);

	return x.mantissa < 0 ? -size : size;
}

/*
 * graph_fallback.c. Measuring sets the cost and the scratch size, and returns the number of weights.
 * The values start with the scaled inputs, and the result points to the scores among them.
 */
size_t lakeml_graph_measure(const struct lakeml_net *net, struct lakeml_float_net *fallback);
const number *lakeml_graph_fallback(const struct lakeml_net *net, const s64 *row, number *values);

#endif

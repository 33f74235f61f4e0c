/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The compact form of a small network, for single rows and without the FPU. It is one block of memory
 * that holds everything an inference reads, in the order in which it is read:
 *
 *   struct lakeml_compact
 *   the inputs that are not flags: struct compact_exact, then compact_scaled, then compact_general
 *   for each layer: struct compact_layer, its tiles, and a struct compact_unit or compact_fold for its sums
 *   the curves
 *
 * A 64-bit word holds the weights of several units, each in a lane of its own, so one multiplication serves
 * them all. A tile is up to COMPACT_TILE words: their starting sums, then a struct compact_flags for each
 * pair of flags, and then the words' weights for each level.
 */
#ifndef LAKEML_COMPACT_H
#define LAKEML_COMPACT_H

#include "engine.h"

/* Words of sums that stay in registers. */
#define COMPACT_TILE	8

struct lakeml_compact {
	u16 exact, scaled, general;	/* the bytes that each kind of input takes */
	u16 head;
};

/* An input whose level is a multiple of x - low. That factor is in its weights. */
struct compact_exact {
	s64 low;
	u32 span;
	u32 input;
};

/* An input whose level is (x - low) * fraction / 2^64, rounded. */
struct compact_scaled {
	struct compact_exact range;
	u64 fraction;
};

/* Any other input: one with a logarithm, or with a range of more than 32 bits. */
struct compact_general {
	s64 low;
	u64 span;
	u64 one;	/* the x that stands for 1, or 0 without a logarithm */
	s64 log_of_one;
	u32 multiplier;
	u16 input;
	u8 drop;
	u8 shift;	/* all but the last bit of it, which rounds */
};

/* Two inputs that are 0 or 1. Their four combinations' terms are looked up, and not multiplied. */
struct compact_flags {
	u32 input[2];
	u64 terms[];
};

/* What becomes of a layer's sums. */
enum compact_ending {
	COMPACT_RELU,
	COMPACT_CURVE,
	COMPACT_STAIRS,
	COMPACT_SCORES,
	/* A ReLU layer and the single score after it, in words of two or of three lanes. */
	COMPACT_FOLD_2,
	COMPACT_FOLD_3,
};

struct compact_layer {
	u16 flag_pairs;
	u16 levels;	/* those that it multiplies */
	u16 words;
	u16 units;
	u16 ending;
	u16 top;
	union {
		struct {
			s64 last;		/* in 16ths: the curve is flat before point 0, and after this one */
			s64 curve;		/* the bytes from this struct to its segments or stairs */
		};
		struct {
			u64 high;		/* in each lane, the bits of a level that may be above the top */
			s32 bias, scale;	/* the score's */
		};
	};
};

/*
 * A unit's value is (its word >> shift & mask) * multiplier + addend. That is a score, or a point on a curve in
 * 16ths, or without the multiplier a ReLU's input.
 */
struct compact_unit {
	s64 addend;
	s64 multiplier;
	u32 mask;
	u16 word;
	u8 shift;
};

/* Between two knots, a curve's level at a point is (base + slope * point) >> 8, in 32 bits. */
struct compact_segment {
	u32 base;
	u32 slope;
};

/*
 * A curve of few levels, such as a 7-bit sigmoid, rises by at most one level in each stretch of COMPACT_STAIR
 * points. It is then stored as a u16 for each stretch, and needs no multiplication: its level at a point is
 * (that u16 / 2 + point % COMPACT_STAIR) / COMPACT_STAIR. The factor of two suits points in 16ths.
 */
#define COMPACT_STAIR	64

/*
 * In a folded layer, sums never leave their lanes. A word's units share a shift, a mask does their ReLU, and
 * multiplying by their outgoing weights in reverse order adds their terms up in the top lane. Each lane
 * starts with its top bit set, which so stays set unless the sum is negative.
 */
struct compact_fold {
	u64 keep;	/* the bits that a lane has left after the shift */
	u64 shift;
	u64 outgoing;
};

/* Return a word with the lowest bit of each lane set. */
static __always_inline u64 compact_ones(u32 lanes)
{
	return lanes == 2 ? 1 | 1ULL << 32 : 1 | 1ULL << 21 | 1ULL << 42;
}

#endif

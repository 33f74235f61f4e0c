/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The steps that chains of layers and graphs share. Include it only where vector instructions are off. */
#ifndef LAKEML_LAYERS_H
#define LAKEML_LAYERS_H

#include "paths.h"

/* An LSTM's cell counts 5 / 32768ths, which makes it the z of its own tanh. This is 1. */
#define CELL_ONE 6554
/* In vector multiply-adds: one point on a curve, and one LSTM unit's step outside its gates. */
#define CURVE_COST 64
#define CELL_COST 512

struct run {
	const struct lakeml_engine *engine;
	const struct lakeml_plan *plan;
	u8 *buffers;		/* two for levels, and three for an LSTM */
	size_t buffer_size;
	void *spare;		/* the scalar path's list, or a row with its logarithms */
	u64 section;		/* work done in the current FPU section */
};

/* Count work in the FPU section, and restart the section when it gets long, so that other tasks can run. */
static __always_inline void charge(struct run *run, u64 work)
{
	if (run->section && run->section + work > LAKEML_SECTION_COST) {
		lakeml_fpu_end();
		lakeml_fpu_begin();	/* cannot fail where it has just succeeded */
		run->section = 0;
	}
	run->section += work;
}

static __always_inline void put_level(u8 *levels, u32 bytes, size_t index, u32 level)
{
	if (bytes == 1)
		levels[index] = level;
	else
		((u16 *)levels)[index] = level;
}

static __always_inline void dense(struct run *run, bool vector, const struct lakeml_packed *packed,
				  const struct lakeml_pass *pass)
{
	size_t r;
#ifdef __x86_64__
	size_t cost_per_output = pass->rows * packed->dense->layer->inputs;
	u32 slice = packed->outputs, first, end;

	if (vector && packed->method == LAKEML_DOT) {
		charge(run, cost_per_output * packed->outputs);
		lakeml_avx2_dot(packed, pass);
		return;
	}
	if (vector) {
		if (cost_per_output * slice > LAKEML_SECTION_COST)
			slice = lakeml_max(LAKEML_SECTION_COST / LAKEML_SLICE / cost_per_output, 1) * LAKEML_SLICE;
		for (first = 0; first < packed->outputs; first = end) {
			end = lakeml_min(first + slice, packed->outputs);
			charge(run, cost_per_output * (end - first));
			LAKEML_ON_PATH(run->plan->path, dense, packed, pass, first, end);
		}
		if (packed->activation == LAKEML_ACT_CURVE) {
			charge(run, pass->rows * packed->outputs * CURVE_COST);
			if (run->plan->path == LAKEML_PATH_AVX2)
				lakeml_avx2_curve(packed, pass);
			else
				lakeml_avx512_curve(packed, pass);
		}
		return;
	}
#endif
	for (r = 0; r < pass->rows; r++)
		lakeml_scalar_dense(packed, pass->in + r * pass->stride, run->spare,
				    pass->out + r * pass->stride);
}

/* Gates are sigmoids in 2^-15ths, and tanh(x) is 2 * sigmoid(2 * x) - 1. */
static __always_inline u32 lstm_unit(const u16 *gate, u32 hidden, s32 *cell, const u16 *knots,
				     s64 top)
{
	s64 input = gate[0], forget = gate[hidden], output = gate[3 * hidden];
	s64 candidate = 2 * gate[2 * hidden] - LAKEML_MAX_LEVEL, state;

	*cell = (forget * *cell * 32768 + input * candidate * CELL_ONE + (1 << 29)) >> 30;
	state = output * (2 * (s64)lakeml_curve(knots, *cell) - LAKEML_MAX_LEVEL);
	return ((state + (1 << 30)) * top + (1 << 30)) >> 31;
}

#endif

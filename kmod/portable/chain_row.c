// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Takes one row through a chain of dense layers on a vector path. That is what a hook waits for, often with
 * cold caches, so this does nothing else, reads only the vector plan, and asks for every layer's memory at once.
 */
#include "paths.h"

/* This path never ends its FPU section midway, so it takes only models that fit into one with room to spare. */
#define MAX_COST (LAKEML_SECTION_COST / 4)

bool lakeml_chain_row_suits(const struct lakeml_engine *engine)
{
	const struct lakeml_net *net = &engine->net;

	return net->is_chain && !net->has_log && net->inputs >= LAKEML_AVX2_MIN_INPUTS && net->cost <= MAX_COST;
}

#ifdef __x86_64__
LAKEML_HOT u32 lakeml_chain_row(const struct lakeml_engine *engine, const s64 *row, s64 *answer, void *scratch)
{
	const struct lakeml_packed *first = engine->vector.packed, *last = first + engine->net.stages - 1, *packed;
	u8 *buffer = PTR_ALIGN((u8 *)scratch, LAKEML_ALIGNMENT);
	struct lakeml_pass pass = { NULL, buffer, 1, engine->stride };
	enum lakeml_path path = engine->vector.path;
	bool is_out_of_range;
	u32 j;

	for (packed = first; packed <= last; packed++) {
		lakeml_prefetch(packed->bias, 1);
		lakeml_prefetch(packed->weights, 1);
	}
	is_out_of_range = lakeml_avx2_inputs(engine, row, &pass);
	for (packed = first; packed <= last; packed++) {
		pass.in = pass.out;
		pass.out = pass.in == buffer ? buffer + pass.stride : buffer;
		if (packed->method == LAKEML_PAIRS)
			lakeml_avx2_pairs(packed, &pass, 0, packed->outputs);
		else if (packed->method == LAKEML_DOT)
			lakeml_avx2_dot(packed, &pass);
		else
			LAKEML_ON_PATH(path, dense, packed, &pass, 0, packed->outputs);
		if (packed->activation == LAKEML_ACT_CURVE)
			path == LAKEML_PATH_AVX2 ? lakeml_avx2_curve(packed, &pass) : lakeml_avx512_curve(packed, &pass);
	}
	for (j = 0; j < last->units; j++)
		answer[1 + j] = (s64)((const s32 *)pass.out)[j] * last->scale[j];
	answer[0] = lakeml_decide(engine->head, answer + 1, last->units);
	return is_out_of_range ? LAKEML_OUT_OF_RANGE : 0;
}
#endif

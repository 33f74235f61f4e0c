// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The engine's entry points. They choose a path for the rows, and send some rows to the fallback. */
#include "inputs.h"
#include "paths.h"

size_t lakeml_engine_scratch(const struct lakeml_engine *engine, size_t count)
{
	if (engine->net.trees.forest)
		return lakeml_forest_scratch(engine, count);
	return lakeml_max(lakeml_max(lakeml_network_scratch(engine, count), engine->compact_size ? LAKEML_COMPACT_SCRATCH : 0),
			  engine->has_fallback ? engine->net.fallback.scratch : 0) +
	       lakeml_fill_scratch(&engine->net, count);
}

bool lakeml_is_out_of_range(const struct lakeml_net *net, u32 input, s64 x)
{
	const struct lakeml_input *in = &net->input[input];

	if (x == LAKEML_MISSING && lakeml_takes_missing(net, input))
		return false;
	x = with_log(in, x);
	return net->has_range && (x < in->low || x > in->high);
}

static __always_inline u32 layers(const struct lakeml_engine *engine, const s64 *rows, size_t count,
				  s64 *answers, void *scratch)
{
	const struct lakeml_net *net = &engine->net;
	u32 outcome = 0;

	if (net->trees.forest)
		return lakeml_forest_run(engine, rows, count, answers, scratch);
	if (engine->vector.path != LAKEML_PATH_SCALAR && count >= engine->vector_rows &&
	    lakeml_fpu_begin()) {
		outcome = lakeml_network_vector(engine, rows, count, answers, scratch);
		lakeml_fpu_end();
		return outcome | LAKEML_RAN_VECTOR;
	}
	for (; count; count--, rows += net->inputs, answers += 1 + net->outputs) {
		if (!engine->compact_size || !lakeml_compact_row(engine->compact, rows, answers, scratch))
			outcome |= lakeml_network_scalar(engine, rows, answers, scratch);
	}
	return outcome;
}

u32 lakeml_engine_layers(const struct lakeml_engine *engine, const s64 *rows, size_t count,
			 s64 *answers, void *scratch)
{
	return layers(engine, rows, count, answers, scratch);
}

/* Return whether a feature that affects the answer is out of range. */
static bool was_clamped(const struct lakeml_net *net, const s64 *row)
{
	u32 i;

	for (i = 0; i < net->inputs; i++)
		if (lakeml_is_out_of_range(net, i, row[i]) &&
		    (!net->fallback.header || net->fallback.scaling[i].gain.mantissa))
			return true;
	return false;
}

/* The layers' scores are under 2^62 in size, so their differences fit. */
static bool is_close_call(const struct lakeml_net *net, const s64 *answer)
{
	const s64 *scores = answer + 1, margin = net->fallback.margin;
	u32 j;

	if (net->outputs == 1)
		return scores[0] < margin && scores[0] > -margin;
	for (j = 0; j < net->outputs; j++)
		if (j != answer[0] && scores[answer[0]] - scores[j] < margin)
			return true;
	return false;
}

/* Replace the answers for which the quantized layers are unreliable. This runs outside any FPU section. */
static noinline u32 fall_back(const struct lakeml_engine *engine, const s64 *rows, size_t count,
			      s64 *answers, void *scratch, u32 outcome)
{
	const struct lakeml_net *net = &engine->net;

	if (net->fill && outcome & LAKEML_OUT_OF_RANGE && lakeml_fill_rows(net, &rows, count, &scratch))
		outcome = lakeml_engine_layers(engine, rows, count, answers, scratch);
	for (; count; count--, rows += net->inputs, answers += 1 + net->outputs) {
		if (answers[0] == LAKEML_MISSING)	/* an embedding has no row for it */
			continue;
		if (!is_close_call(net, answers) &&
		    !(outcome & LAKEML_OUT_OF_RANGE && was_clamped(net, rows)))
			continue;
		if (!engine->has_fallback)
			return outcome | LAKEML_UNRELIABLE;
		lakeml_fallback_answer(net, rows, answers, scratch);
	}
	return outcome;
}

static noinline u32 infer_batch(const struct lakeml_engine *engine, const s64 *rows, size_t count,
				s64 *answers, void *scratch)
{
	u32 outcome = layers(engine, rows, count, answers, scratch);

	if (unlikely(outcome & LAKEML_OUT_OF_RANGE || engine->has_margin))
		return fall_back(engine, rows, count, answers, scratch, outcome);
	return outcome;
}

static __always_inline u32 infer(const struct lakeml_engine *engine, const s64 *rows, size_t count,
				 s64 *answers, void *scratch)
{
	u32 outcome = 0;
	size_t at, step;

	if (count != 1)
		return infer_batch(engine, rows, count, answers, scratch);
	/* With cold caches, these misses then overlap. The CPU itself fetches the lines in between. */
	lakeml_prefetch(rows, 2);
	lakeml_prefetch(scratch, 1);
	lakeml_prefetch(answers, 1);
	if (engine->row_way == LAKEML_ROW_COMPACT) {
		for (at = 128; at < engine->compact_size; at += 512) {
			LAKEML_UNROLL
			for (step = 0; step < 512; step += 128)
				lakeml_prefetch((const u8 *)engine->compact + at + step, 1);
		}
		if (unlikely(!lakeml_compact_row(engine->compact, rows, answers, scratch)))
			return infer_batch(engine, rows, 1, answers, scratch);
#ifdef __x86_64__
	} else if (engine->row_way == LAKEML_ROW_CHAIN && lakeml_fpu_begin()) {
		outcome = lakeml_chain_row(engine, rows, answers, scratch) | LAKEML_RAN_VECTOR;
		lakeml_fpu_end();
#endif
	} else {
		return infer_batch(engine, rows, 1, answers, scratch);
	}
	if (unlikely(outcome & LAKEML_OUT_OF_RANGE || engine->has_margin))
		return fall_back(engine, rows, 1, answers, scratch, outcome);
	return outcome;
}

LAKEML_HOT bool lakeml_engine_infer(const struct lakeml_engine *engine, const s64 *rows, size_t count,
				    s64 *answers, void *scratch)
{
	return infer(engine, rows, count, answers, scratch) & LAKEML_RAN_VECTOR;
}

LAKEML_HOT u32 lakeml_engine_run(const struct lakeml_engine *engine, const s64 *rows, size_t count,
				 s64 *answers, void *scratch)
{
	u32 outcome = infer(engine, rows, count, answers, scratch);

	return engine->net.trees.forest ? outcome | lakeml_forest_range(engine, rows, count) : outcome;
}

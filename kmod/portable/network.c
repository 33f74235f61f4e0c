// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Takes blocks of rows through a network's layers. This file is built without
 * vector instructions, so it may end a long FPU section and begin another.
 */
#include "inputs.h"
#include "layers.h"

static size_t buffers(const struct lakeml_net *net)
{
	u32 i;

	for (i = 0; i < net->stages; i++)
		if (net->stage[i].lstm)
			return 5;
	return 2;
}

size_t lakeml_network_scratch(const struct lakeml_engine *engine, size_t count)
{
	size_t rows = lakeml_min(count, engine->block);

	if (engine->net.graph.first)
		return lakeml_graph_scratch(engine);
	return LAKEML_ALIGNMENT + (buffers(&engine->net) * rows + 4) * engine->stride;
}

static void take_logs(const struct lakeml_net *net, const s64 *row, s64 *out)
{
	u32 i;

	for (i = 0; i < net->inputs; i++)
		out[i] = with_log(&net->input[i], row[i]);
}

/* This and inputs() return LAKEML_OUT_OF_RANGE or 0. */
static __always_inline u32 levels_of(struct run *run, bool vector, const s64 *rows,
				      const struct lakeml_pass *pass)
{
	const struct lakeml_net *net = &run->engine->net;
	u32 bytes = vector ? run->plan->packed[0].in_bytes : 2, inputs = net->inputs, i;
	const struct lakeml_input *input = net->input;
	u32 outcome = 0;
	size_t r;

#ifdef __x86_64__
	/* The wide way does less work, but takes longer over a single row. */
	if (vector && pass->rows > 1 && run->plan->path != LAKEML_PATH_AVX2)
		return lakeml_avx512_inputs(run->engine, rows, pass) * LAKEML_OUT_OF_RANGE;
	if (vector && inputs >= LAKEML_AVX2_MIN_INPUTS)
		return lakeml_avx2_inputs(run->engine, rows, pass) * LAKEML_OUT_OF_RANGE;
#endif
	for (r = 0; r < pass->rows; r++, rows += inputs) {
		u8 *out = pass->out + r * pass->stride;

		for (i = 0; i < inputs; i++)
			put_level(out, bytes, i, level_of(&input[i], rows[i], &outcome));
	}
	return outcome;
}

static __always_inline u32 inputs(struct run *run, bool vector, const s64 *rows,
				  const struct lakeml_pass *pass)
{
	const struct lakeml_net *net = &run->engine->net;
	struct lakeml_pass one = { NULL, pass->out, 1, pass->stride };
	u32 outcome = 0;
	size_t r;

	if (!net->has_log)
		return levels_of(run, vector, rows, pass);
	for (r = 0; r < pass->rows; r++, one.out += one.stride) {
		take_logs(net, rows + r * net->inputs, run->spare);
		outcome |= levels_of(run, vector, run->spare, &one);
	}
	return outcome;
}

/* Takes copies, so that a dense network can keep its own in registers. Returns run's section. */
static noinline u64 lstm(struct run copy, bool vector, size_t index, struct lakeml_pass rows)
{
	const struct lakeml_stage *stage = &copy.engine->net.stage[index];
	const struct lakeml_packed *packed = &copy.plan->packed[index];
	const struct lakeml_pass *pass = &rows;
	struct run *run = &copy;
	u32 hidden = stage->lstm->hidden, steps = stage->lstm->steps, top = stage->layer->top;
	u32 width = stage->layer->inputs / steps, bytes = packed->in_bytes, step, j;
	u8 *joined = run->buffers + 2 * run->buffer_size, *cells = joined + 2 * run->buffer_size;
	struct lakeml_pass gates = { joined, joined + run->buffer_size, pass->rows, pass->stride };
	size_t end = pass->rows * pass->stride, at;

	for (at = 0; at < end; at += pass->stride) {
		memset(cells + at, 0, hidden * sizeof(s32));
		for (j = 0; j < hidden; j++)
			put_level(joined + at, bytes, width + j, (top + 1) / 2);
	}
	for (step = 0; step < steps; step++) {
		size_t first = stage->layer->outputs > hidden ? step * hidden : 0;

		for (at = 0; at < end; at += pass->stride)
			memcpy(joined + at, pass->in + at + step * width * bytes, width * bytes);
		dense(run, vector, packed, &gates);
		for (at = 0; at < end; at += pass->stride) {
			if (vector)
				charge(run, hidden * CELL_COST);
			for (j = 0; j < hidden; j++) {
				u32 level = lstm_unit((u16 *)(gates.out + at) + j, hidden,
						      (s32 *)(cells + at) + j, stage->dense.knots, top);

				put_level(joined + at, bytes, width + j, level);
				put_level(pass->out + at, packed[1].in_bytes, first + j, level);
			}
		}
	}
	return run->section;
}

static __always_inline void answer_with(const struct lakeml_net *net, u32 head, u32 outputs,
					const struct lakeml_pass *pass, s64 *restrict answers)
{
	const s32 *scale = net->stage[net->stages - 1].dense.scale;
	size_t r, j;

	for (r = 0; r < pass->rows; r++, answers += 1 + outputs) {
		const s32 *sums = (const s32 *)(pass->out + r * pass->stride);

		_Pragma("GCC unroll 4")
		for (j = 0; j < outputs; j++)
			answers[1 + j] = (s64)sums[j] * scale[j];
		answers[0] = lakeml_decide(head, answers + 1, outputs);
	}
}

/* In a small network this is a good part of the work, so the usual shapes get no loop. */
static __always_inline void answer(const struct lakeml_net *net, const struct lakeml_pass *pass,
				   s64 *answers)
{
	if (net->outputs == 1)
		answer_with(net, net->image->head, 1, pass, answers);
	else if (net->outputs == 2)
		answer_with(net, LAKEML_HEAD_MULTICLASS, 2, pass, answers);
	else if (net->outputs == 4)
		answer_with(net, LAKEML_HEAD_MULTICLASS, 4, pass, answers);
	else
		answer_with(net, LAKEML_HEAD_MULTICLASS, net->outputs, pass, answers);
}

static __always_inline u32 network(const struct lakeml_engine *engine, bool vector,
				   const s64 *rows, size_t count, s64 *answers, u8 *scratch)
{
	const struct lakeml_net *net = &engine->net;
	size_t block = count == 1 ? 1 : lakeml_min(count, engine->block), done, i;
	u8 *spare = PTR_ALIGN(scratch, LAKEML_ALIGNMENT);
	struct run run = { engine, vector ? &engine->vector : &engine->scalar,
			   spare + 4 * engine->stride, block * engine->stride, spare, 0 };
	u32 outcome = 0;

	for (done = 0; done < count; done += block) {
		struct lakeml_pass pass = { NULL, run.buffers, lakeml_min(block, count - done),
					    engine->stride };

		/* Small layers cost more than their multiply-adds. */
		if (vector)
			charge(&run, pass.rows * (net->inputs + net->stages) * 64);
		outcome |= inputs(&run, vector, rows + done * net->inputs, &pass);
		for (i = 0; i < net->stages; i++) {
			pass.in = pass.out;
			pass.out = run.buffers + (i % 2 ? 0 : run.buffer_size);
			if (net->stage[i].lstm)
				run.section = lstm(run, vector, i, pass);
			else
				dense(&run, vector, &run.plan->packed[i], &pass);
		}
		answer(net, &pass, answers + done * (1 + net->outputs));
	}
	return outcome;
}

/* A single row is what a hook waits for, so it gets a copy of the code without the loops. */
u32 lakeml_network_scalar(const struct lakeml_engine *engine, const s64 *row, s64 *answer, void *scratch)
{
	if (engine->net.graph.first)
		return lakeml_graph_run(engine, false, row, 1, answer, scratch);
	return network(engine, false, row, 1, answer, scratch);
}

u32 lakeml_network_vector(const struct lakeml_engine *engine, const s64 *rows, size_t count,
			  s64 *answers, void *scratch)
{
	if (engine->net.graph.first)
		return lakeml_graph_run(engine, true, rows, count, answers, scratch);
	if (count == 1)
		return network(engine, true, rows, 1, answers, scratch);
	return network(engine, true, rows, count, answers, scratch);
}

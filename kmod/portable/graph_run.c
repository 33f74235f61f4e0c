// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Takes a row through a graph. All its values are 16-bit levels in one array. An operator gathers
 * its windows from there, hands them to the dense kernels as if they were rows, and appends its outputs.
 */
#include "graph.h"
#include "inputs.h"
#include "layers.h"

/* In vector multiply-adds: moving one level, and normalizing one. A small window costs as much as eight more. */
#define MOVE_COST	32
#define NORM_COST	256
#define SMALL_WINDOW	8

struct walk {
	struct run run;
	bool vector;
	u16 *values;
	u8 *in;		/* a block of windows' levels */
	u8 *out;	/* and of their outputs */
	size_t stride;
};

size_t lakeml_graph_scratch(const struct lakeml_engine *engine)
{
	return LAKEML_ALIGNMENT + (2 * engine->block + 4) * engine->stride +
	       engine->net.graph.values * sizeof(u16) + sizeof(u64);
}

static __always_inline void charge_window(struct walk *walk, u64 levels, u64 cost)
{
	if (walk->vector)
		charge(&walk->run, (levels + SMALL_WINDOW) * cost);
}

/* Copy levels four at a time, so up to three too many. With bytes of 1, they are all below 256. */
static __always_inline void copy_levels(void *to, u32 bytes, const u16 *from, size_t count)
{
	const u16 *end = from + count;
	u8 *at = to;

	for (; from < end; from += 4, at += 4 * bytes) {
		u64 four;

		__builtin_memcpy(&four, from, sizeof(four));
		if (bytes == 1) {
			four = (four | four >> 8) & 0x0000ffff0000ffffULL;
			four |= four >> 16;
		}
		__builtin_memcpy(at, &four, 4 * bytes);
	}
}

static __always_inline const struct lakeml_span *gather_as(const u16 *values, const struct lakeml_span *span,
							   size_t width, u32 bytes, u8 *to)
{
	const u8 *end = to + width * bytes;

	for (; to < end; to += span->count * bytes, span++) {
		if (span->source < 0)
			put_level(to, bytes, 0, ~span->source);
		else
			copy_levels(to, bytes, values + span->source, span->count);
	}
	return span;
}

/* Collect one window's levels, and return the next window's first span. */
static const struct lakeml_span *gather(struct walk *walk, const struct lakeml_operator_plan *plan,
					const struct lakeml_span *span, u8 *to)
{
	charge_window(walk, plan->op->width + plan->op->channels, MOVE_COST);
	if (plan->packed[0].in_bytes == 1)
		return gather_as(walk->values, span, plan->op->width, 1, to);
	return gather_as(walk->values, span, plan->op->width, 2, to);
}

static void multiply(struct walk *walk, const struct lakeml_packed *packed, const u8 *in, u8 *out, size_t rows)
{
	struct lakeml_pass pass = { in, out, rows, walk->stride };

	dense(&walk->run, walk->vector, packed, &pass);
}

/* The last operator's sums stay in walk->out. */
static void dense_windows(struct walk *walk, const struct lakeml_operator_plan *plan, u16 *out)
{
	const struct lakeml_span *span = plan->spans;
	size_t channels = plan->op->channels, left, rows, r;

	for (left = plan->op->windows; left; left -= rows) {
		rows = lakeml_min(left, walk->run.engine->block);
		for (r = 0; r < rows; r++)
			span = gather(walk, plan, span, walk->in + r * walk->stride);
		multiply(walk, plan->packed, walk->in, walk->out, rows);
		for (r = 0; r < rows; r++, out += channels)
			copy_levels(out, 2, (const u16 *)(walk->out + r * walk->stride), channels);
	}
}

/* Return the level of a GRU's state, which counts 2^-15ths and is less than 1 in size. */
static __always_inline u32 state_level(s64 state, s64 top)
{
	return ((state + 32768) * top + 32768) >> 16;
}

/* walk->in holds the step's inputs and the states' levels, and walk->out the gates. */
static void gru_step(struct walk *walk, const struct lakeml_operator_plan *plan, s32 *state, u16 *out)
{
	const struct lakeml_operator *op = plan->op;
	u32 hidden = op->channels, top = op->top, j;
	const u16 *reset = (const u16 *)walk->out, *keep = reset + hidden, *knots = plan->dense[0].knots;
	u16 *sums = (u16 *)(walk->out + walk->stride);
	bool after = op->flags & LAKEML_RESET_AFTER;
	s64 gain = op->parameter;

	for (j = 0; !after && j < hidden; j++)
		put_level(walk->in, plan->packed[0].in_bytes, op->width + j,
			  state_level((reset[j] * state[j] + 16384) >> 15, top));
	multiply(walk, &plan->packed[1], walk->in, (u8 *)sums, 1);
	for (j = 0; j < hidden; j++) {
		s64 sum = (sums[j] - LAKEML_GRU_ZERO) * 32768, candidate;

		if (after)
			sum += reset[j] * (sums[hidden + j] - LAKEML_GRU_ZERO);
		candidate = 2 * (s64)lakeml_curve(knots, (sum * gain + (1 << 30)) >> 31) - LAKEML_MAX_LEVEL;
		state[j] = candidate + (((state[j] - candidate) * keep[j] + 16384) >> 15);
		out[j] = state_level(state[j], top);
	}
}

static void recurrent(struct walk *walk, const struct lakeml_operator_plan *plan, u16 *out)
{
	const struct lakeml_operator *op = plan->op;
	const struct lakeml_span *span = plan->spans;
	u32 hidden = op->channels, bytes = plan->packed[0].in_bytes, step, j;
	s32 *memory = memset(walk->out + 2 * walk->stride, 0, hidden * sizeof(s32));
	u8 *states = walk->in + op->width * bytes;
	const u16 *before = out;

	for (j = 0; j < hidden; j++)
		out[j] = (op->top + 1) / 2;
	for (step = 0; step < op->windows; step++) {
		span = gather(walk, plan, span, walk->in);
		if (bytes == 1)
			copy_levels(states, 1, before, hidden);
		else
			copy_levels(states, 2, before, hidden);
		multiply(walk, plan->packed, walk->in, walk->out, 1);
		charge_window(walk, hidden, CELL_COST);
		if (op->kind == LAKEML_OPERATOR_GRU)
			gru_step(walk, plan, memory, out);
		else
			for (j = 0; j < hidden; j++)
				out[j] = lstm_unit((const u16 *)walk->out + j, hidden, memory + j,
						   plan->dense[0].knots, op->top);
		before = out;
		out += op->flags & LAKEML_LAST_STEP ? 0 : hidden;
	}
}

static __always_inline u32 level_at(const u16 *values, s32 source)
{
	return source < 0 ? ~source : values[source];
}

/*
 * Each x is at most 2^24 in size, so 2^12 squares of their distances from the mean fit 62 bits. No
 * distance is over 2^7 times the root, so each y is at most 2^21.
 */
static void normalize(struct walk *walk, const struct lakeml_operator *op, const s32 *source, u16 *out)
{
	const struct lakeml_norm *norm = lakeml_operator_body(op);
	const u16 *knots = (const u16 *)(norm + op->width), *values = walk->values;
	s64 width = op->width, top = op->top, mean = 0, inverse, j;
	bool is_curve = op->function > LAKEML_FUNCTION_RELU;
	s32 *x = (s32 *)walk->out;
	u64 squares = 0;

	charge_window(walk, width, NORM_COST);
	for (j = 0; j < width; j++) {
		x[j] = ((s64)level_at(values, source[j]) * norm[j].gain + norm[j].offset * 32768LL) >> 23;
		mean += x[j];
	}
	mean /= width;
	for (j = 0; j < width; j++)
		squares += (x[j] - mean) * (x[j] - mean);
	inverse = (1ULL << 46) / lakeml_square_root(squares / width + op->parameter);
	for (j = 0; j < width; j++) {
		s64 y = (x[j] - mean) * inverse >> 32, z = (y * norm[j].scale + norm[j].bias * 65536LL) >> 24;

		out[j] = is_curve ? lakeml_curve(knots, z) : lakeml_clamp(z, 0, top);
	}
}

static u16 pool(struct walk *walk, const struct lakeml_operator *op, const s32 *source)
{
	u32 width = op->width, sum = width / 2, highest = 0, j;

	charge_window(walk, width, MOVE_COST);
	for (j = 0; j < width; j++) {
		u32 level = level_at(walk->values, source[j]);

		sum += level;
		highest = level > highest ? level : highest;
	}
	return op->kind == LAKEML_OPERATOR_MAX ? highest : sum / width;
}

static bool embed(struct walk *walk, const struct lakeml_operator *op, s64 x, u16 *out)
{
	const u16 *levels = (const u16 *)((const s64 *)lakeml_operator_body(op) + op->parameter);
	size_t row = lakeml_embedding_row(op, x);

	if (row == lakeml_embedding_rows(op))
		return false;
	charge_window(walk, op->channels, MOVE_COST);
	/* An operator follows this one, so the copy cannot leave the image. */
	copy_levels(out, 2, levels + row * op->channels, op->channels);
	return true;
}

/* Return false if an embedding has no row for its input. */
static bool operate(struct walk *walk, const struct lakeml_operator_plan *plan, const s64 *row, u16 *out)
{
	const struct lakeml_operator *op = plan->op;
	const s32 *source = lakeml_operator_sources(op);
	u32 window;

	if (op->kind == LAKEML_OPERATOR_DENSE)
		dense_windows(walk, plan, out);
	else if (plan->spans)
		recurrent(walk, plan, out);
	for (window = 0; !plan->spans && window < op->windows; window++, source += op->width, out += op->channels) {
		if (op->kind == LAKEML_OPERATOR_NORM)
			normalize(walk, op, source, out);
		else if (op->kind != LAKEML_OPERATOR_EMBEDDING)
			*out = pool(walk, op, source);
		else if (!embed(walk, op, row[*source], out))
			return false;
	}
	return true;
}

static u32 answer_row(struct walk *walk, const s64 *row, s64 *answer)
{
	const struct lakeml_net *net = &walk->run.engine->net;
	const struct lakeml_operator_plan *plan = walk->run.plan->graph->operator;
	const struct lakeml_operator_plan *last = plan + net->graph.operators - 1;
	u16 *out = walk->values + net->inputs;
	u32 outcome = 0, i;

	charge_window(walk, net->inputs, NORM_COST);
	for (i = 0; i < net->inputs; i++)
		walk->values[i] = level_of(&net->input[i], with_log(&net->input[i], row[i]), &outcome);
	for (; plan <= last; out += lakeml_operator_outputs(plan->op), plan++) {
		if (operate(walk, plan, row, out))
			continue;
		answer[0] = LAKEML_MISSING;
		memset(answer + 1, 0, net->outputs * sizeof(*answer));
		return LAKEML_OUT_OF_RANGE | LAKEML_UNRELIABLE;
	}
	for (i = 0; i < net->outputs; i++)
		answer[1 + i] = (s64)((const s32 *)walk->out)[i] * last->dense[0].scale[i];
	answer[0] = lakeml_decide(net->image->head, answer + 1, net->outputs);
	return outcome;
}

u32 lakeml_graph_run(const struct lakeml_engine *engine, bool vector, const s64 *rows, size_t count,
		     s64 *answers, void *scratch)
{
	u8 *spare = PTR_ALIGN((u8 *)scratch, LAKEML_ALIGNMENT), *in = spare + 4 * engine->stride;
	size_t block = engine->block * engine->stride;
	struct walk walk = {
		.run = { .engine = engine, .plan = vector ? &engine->vector : &engine->scalar, .spare = spare },
		.vector = vector,
		.values = (u16 *)(in + 2 * block),
		.in = in,
		.out = in + block,
		.stride = engine->stride,
	};
	u32 outcome = 0;

	for (; count; count--, rows += engine->net.inputs, answers += 1 + engine->net.outputs)
		outcome |= answer_row(&walk, rows, answers);
	return outcome;
}

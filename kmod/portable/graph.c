// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Validates a graph: every operator reads only earlier values, and no sum can overflow. */
#include "graph.h"

/* In scalar multiply-adds: of starting a window, of reading one source, and of a norm's window and value. */
#define WINDOW_COST	16
#define SOURCE_COST	1
#define ROOT_COST	256
#define NORM_COST	12
/* Of finding an embedding's row, at worst. */
#define SEARCH_COST	64

/* A norm's variance is at most 2^50, so this leaves room for their sum. */
#define MAX_EPSILON	(1ULL << 62)

static const char *const misshapen = "an operator's size does not match its shape";
static const char *const overflows = "an operator's outputs can overflow";

static u32 allowed_flags(u32 kind)
{
	if (kind == LAKEML_OPERATOR_GRU)
		return LAKEML_LAST_STEP | LAKEML_RESET_AFTER;
	if (kind == LAKEML_OPERATOR_LSTM)
		return LAKEML_LAST_STEP;
	return kind == LAKEML_OPERATOR_EMBEDDING ? LAKEML_OTHER_ROW : 0;
}

static const char *check_header(const struct lakeml_operator *op, size_t room)
{
	if (room < sizeof(*op) || room < op->size)
		return "the image is truncated: it ends inside an operator";
	if (op->kind > LAKEML_OPERATOR_EMBEDDING || op->function > LAKEML_FUNCTION_GATED ||
	    op->flags & ~allowed_flags(op->kind))
		return "an operator is of an unknown kind";
	if (!op->width || op->width > LAKEML_MAX_WIDTH || !op->channels || op->channels > LAKEML_MAX_WIDTH)
		return "an operator's window must have 1 to 4096 inputs and outputs";
	if (!op->windows || op->size % 8 || op->size < lakeml_operator_body_offset(op))
		return misshapen;
	return op->top > LAKEML_MAX_LEVEL || op->input_top > LAKEML_MAX_LEVEL ? overflows : NULL;
}

static bool reads_any(const struct lakeml_operator *op, s64 first, s64 end)
{
	const s32 *source = lakeml_operator_sources(op);
	size_t count = (size_t)op->windows * op->width, i;

	lakeml_relax();
	for (i = 0; i < count; i++)
		if (source[i] >= first && source[i] < end)
			return true;
	return false;
}

/* net->graph holds the operators before this one. No input has a level above input_top. */
static const char *check_sources(const struct lakeml_net *net, const struct lakeml_operator *op, u32 input_top)
{
	const struct lakeml_operator *before = net->graph.first;
	s64 first = net->inputs;
	bool is_higher;

	if (op->kind == LAKEML_OPERATOR_EMBEDDING)
		return reads_any(op, -S64_MAX, 0) || reads_any(op, first, S64_MAX) ?
		       "an embedding must read the model's inputs" : NULL;
	if (reads_any(op, net->graph.values, S64_MAX))
		return "an operator reads a value that is not computed before it";

	is_higher = reads_any(op, -S64_MAX, ~(s64)op->input_top) ||
		    (input_top > op->input_top && reads_any(op, 0, first));
	for (; before != op; first += lakeml_operator_outputs(before), before = lakeml_operator_next(before))
		is_higher |= before->top > op->input_top &&
			     reads_any(op, first, first + lakeml_operator_outputs(before));
	return is_higher ? "an operator reads higher levels than it allows for" : NULL;
}

/* Return whether the operator's dense layer of this index has the shape that the operator needs. */
static bool layer_fits(const struct lakeml_operator *op, u32 index, const struct lakeml_layer *layer)
{
	u32 gates = op->kind == LAKEML_OPERATOR_LSTM ? 4 : !index || op->flags & LAKEML_RESET_AFTER ? 2 : 1;

	if (layer->kind != LAKEML_LAYER_DENSE || layer->reserved)
		return false;
	if (op->kind == LAKEML_OPERATOR_DENSE)
		return layer->inputs == op->width && layer->outputs == op->channels && layer->top == op->top;
	return layer->inputs == op->width + op->channels && layer->outputs == gates * op->channels &&
	       layer->top == LAKEML_MAX_LEVEL && layer->activation == (index ? LAKEML_ACT_RELU : LAKEML_ACT_CURVE);
}

/* This and the next two add one window's cost. size is that of the operator's body. */
static const char *check_layers(const struct lakeml_operator *op, size_t size, bool last, u64 *cost)
{
	const char *why;
	u32 i;

	for (i = 0; i < lakeml_operator_layers(op); i++) {
		struct lakeml_dense dense = { .layer = lakeml_operator_layer(op, i),
					      .input_top = lakeml_operator_reads(op) };

		if (size < sizeof(*dense.layer) || size < dense.layer->size || !layer_fits(op, i, dense.layer))
			return misshapen;
		why = lakeml_dense_parse(&dense, last);
		if (why)
			return why;
		size -= dense.layer->size;
		*cost += lakeml_dense_cost(dense.layer);
	}
	if (op->kind != LAKEML_OPERATOR_DENSE)
		*cost += LAKEML_CELL_COST * op->channels;
	if (op->kind == LAKEML_OPERATOR_GRU && op->parameter > S32_MAX)
		return "a GRU's gain is out of range";
	return size ? misshapen : NULL;
}

static const char *check_levels(const struct lakeml_operator *op, const u16 *level, size_t count)
{
	for (; count; count--)
		if (*level++ > op->top)
			return overflows;
	return NULL;
}

/* The types of struct lakeml_norm bound every step of a norm: graph_run.c says how. */
static const char *check_norm(const struct lakeml_operator *op, size_t size, u64 *cost)
{
	const struct lakeml_norm *norm = lakeml_operator_body(op);
	size_t knots = op->function > LAKEML_FUNCTION_RELU ? LAKEML_KNOTS : 0;

	if (op->channels != op->width || size != op->width * sizeof(*norm) + ALIGN(knots * sizeof(u16), 8))
		return misshapen;
	if (!op->parameter || op->parameter > MAX_EPSILON)
		return "a norm's epsilon is out of range";
	*cost += ROOT_COST + op->width * (NORM_COST + (knots ? LAKEML_CURVE_COST : 0));
	return check_levels(op, (const u16 *)(norm + op->width), knots);
}

static const char *check_embedding(const struct lakeml_operator *op, size_t size, u64 *cost)
{
	const s64 *key = lakeml_operator_body(op);
	u64 levels = lakeml_embedding_rows(op) * op->channels, i;

	if (op->width != 1 || !op->parameter || op->parameter > size ||
	    size != op->parameter * sizeof(*key) + ALIGN(levels * sizeof(u16), 8))
		return misshapen;
	for (i = 1; i < op->parameter; i++)
		if (key[i - 1] >= key[i])
			return "an embedding's keys are not in ascending order";
	*cost += SEARCH_COST + op->channels;
	return check_levels(op, (const u16 *)(key + op->parameter), levels);
}

static const char *check_body(const struct lakeml_operator *op, bool last, u64 *cost)
{
	size_t size = op->size - lakeml_operator_body_offset(op);

	if (last && (op->kind != LAKEML_OPERATOR_DENSE || op->windows != 1))
		return "a graph must end with a dense layer";
	if (lakeml_operator_layers(op))
		return check_layers(op, size, last, cost);
	if (op->kind == LAKEML_OPERATOR_NORM)
		return check_norm(op, size, cost);
	if (op->kind == LAKEML_OPERATOR_EMBEDDING)
		return check_embedding(op, size, cost);
	if (size || op->channels != 1)
		return misshapen;
	return op->top < op->input_top ? overflows : NULL;
}

/* The caller knows that the layer's size is there. */
const char *lakeml_graph_parse(struct lakeml_net *net, const struct lakeml_layer *layer, u32 input_top)
{
	const struct lakeml_operator *op = (const void *)(layer + 1);
	struct lakeml_graph *graph = &net->graph;
	size_t room = layer->size - sizeof(*layer);

	if (net->image->layers != 1)
		return "a graph must be a model's only layer";
	if (layer->size <= sizeof(*layer) || layer->activation || layer->weight_bytes)
		return "a layer's size does not match its shape";
	graph->first = op;
	graph->values = net->inputs;
	for (; room; room -= op->size, op = lakeml_operator_next(op)) {
		const char *why = check_header(op, room);
		u64 cost = WINDOW_COST;

		why = why ?: check_sources(net, op, input_top);
		why = why ?: check_body(op, op->size == room, &cost);
		if (why)
			return why;
		if (++graph->operators > LAKEML_MAX_OPERATORS ||
		    graph->values + lakeml_operator_outputs(op) > LAKEML_MAX_VALUES)
			return "a graph may have 128 operators, and 2^17 values";
		if (op->size == room && op->channels != layer->outputs)
			return "a graph's outputs do not match its last operator's";
		graph->values += lakeml_operator_outputs(op);
		net->cost += (cost + SOURCE_COST * op->width) * op->windows;
	}
	return NULL;
}

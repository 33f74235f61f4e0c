// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Lays a graph's operators out for one path. */
#include "graph.h"
#include "paths.h"

/* The windows that go through a dense layer together. A GRU needs three rows of buffers. */
#define MIN_BLOCK	4
#define MAX_BLOCK	16
#define BLOCK_BYTES	(8 << 10)

static bool starts_span(const struct lakeml_operator *op, size_t index)
{
	const s32 *source = lakeml_operator_sources(op) + index;

	return index % op->width == 0 || source[-1] < 0 || source[0] != source[-1] + 1;
}

static struct lakeml_span *find_spans(const struct lakeml_operator *op)
{
	size_t sources = (size_t)op->windows * op->width, count = 0, i;
	struct lakeml_span *spans;

	for (i = 0; i < sources; i++)
		count += starts_span(op, i);
	spans = lakeml_alloc(count * sizeof(*spans));
	for (i = 0, count = 0; spans && i < sources; i++) {
		if (starts_span(op, i))
			spans[count++].source = lakeml_operator_sources(op)[i];
		spans[count - 1].count++;
	}
	return spans;
}

static bool pack_layers(struct lakeml_operator_plan *plan, enum lakeml_path path)
{
	u32 layers = lakeml_operator_layers(plan->op), top = lakeml_operator_reads(plan->op), i;
	bool scalar = path == LAKEML_PATH_SCALAR, bytes = !scalar && top <= 127;

	/* A GRU's two layers read the same levels. */
	for (i = 0; i < layers; i++)
		bytes &= lakeml_operator_layer(plan->op, i)->weight_bytes == 1;
	for (i = 0; i < layers; i++) {
		struct lakeml_dense *dense = &plan->dense[i];
		struct lakeml_packed *packed = &plan->packed[i];

		dense->layer = lakeml_operator_layer(plan->op, i);
		dense->input_top = top;
		lakeml_dense_locate(dense);
		packed->dense = dense;
		packed->top = dense->layer->top;
		packed->activation = dense->layer->activation;
		packed->in_bytes = bytes ? 1 : 2;
		packed->out_bytes = packed->activation == LAKEML_ACT_SCORE ? 4 : 2;
		if (!(scalar ? lakeml_scalar_pack(packed) : lakeml_vector_pack(packed, path)))
			return false;
	}
	plan->spans = layers ? find_spans(plan->op) : NULL;
	return !layers || plan->spans;
}

/* Return the bytes that a window's inputs or sums need. Copies may run on for a word. */
static size_t window_size(const struct lakeml_operator_plan *plan)
{
	const struct lakeml_operator *op = plan->op;
	size_t sums = lakeml_max(plan->packed[0].outputs, plan->packed[1].outputs);

	if (op->kind == LAKEML_OPERATOR_NORM)
		return op->width * sizeof(s32);
	if (!plan->spans)
		return 0;
	return lakeml_max(sums * sizeof(s32), plan->dense[0].layer->inputs * sizeof(u16)) + sizeof(u64);
}

bool lakeml_graph_plan_init(struct lakeml_engine *engine, struct lakeml_plan *plan)
{
	const struct lakeml_graph *graph = &engine->net.graph;
	const struct lakeml_operator *op = graph->first;
	u32 i;

	plan->graph = lakeml_alloc(sizeof(*plan->graph) + graph->operators * sizeof(*plan->graph->operator));
	if (!plan->graph)
		return false;
	plan->graph->operators = graph->operators;
	for (i = 0; i < graph->operators; i++, op = lakeml_operator_next(op)) {
		struct lakeml_operator_plan *part = &plan->graph->operator[i];

		part->op = op;
		if (!pack_layers(part, plan->path))
			return false;
		engine->stride = lakeml_max(engine->stride, ALIGN(window_size(part), LAKEML_ALIGNMENT));
	}
	engine->block = lakeml_clamp(BLOCK_BYTES / engine->stride, MIN_BLOCK, MAX_BLOCK);
	return true;
}

void lakeml_graph_plan_destroy(struct lakeml_graph_plan *plan)
{
	u32 i;

	for (i = 0; plan && i < plan->operators; i++) {
		lakeml_free(plan->operator[i].packed[0].memory);
		lakeml_free(plan->operator[i].packed[1].memory);
		lakeml_free(plan->operator[i].spans);
	}
	lakeml_free(plan);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Lays a network's layers out for one path. */
#include "paths.h"

#define MAX_BLOCK 32
/* A block's levels should stay in the first-level cache beside a tile's weights. */
#define BLOCK_BYTES (12 << 10)

bool lakeml_packed_alloc(struct lakeml_packed *packed, size_t weight_bytes)
{
	size_t vector = ALIGN(packed->outputs * sizeof(s32), LAKEML_ALIGNMENT);
	size_t used = packed->dense->layer->outputs * sizeof(s32);
	u8 *start;

	packed->memory = lakeml_alloc(LAKEML_ALIGNMENT + 2 * vector + weight_bytes);
	if (!packed->memory)
		return false;
	start = PTR_ALIGN((u8 *)packed->memory, LAKEML_ALIGNMENT);
	packed->units = packed->dense->layer->outputs;
	packed->bias = memcpy(start, packed->dense->bias, used);
	packed->scale = memcpy(start + vector, packed->dense->scale, used);
	packed->weights = start + 2 * vector;
	return true;
}

void lakeml_plan_destroy(struct lakeml_plan *plan)
{
	u32 i;

	for (i = 0; i < LAKEML_MAX_LAYERS; i++)
		lakeml_free(plan->packed[i].memory);
	lakeml_free(plan->inputs);
	lakeml_graph_plan_destroy(plan->graph);
	memset(plan, 0, sizeof(*plan));
	plan->path = LAKEML_PATH_SCALAR;
}

bool lakeml_plan_init(struct lakeml_engine *engine, struct lakeml_plan *plan, enum lakeml_path path)
{
	const struct lakeml_net *net = &engine->net;
	bool scalar = path == LAKEML_PATH_SCALAR;
	size_t widest = net->inputs * sizeof(u16);
	int i;

	plan->path = path;
	if (net->graph.first)
		return lakeml_graph_plan_init(engine, plan);
	for (i = net->stages - 1; i >= 0; i--) {
		const struct lakeml_stage *stage = &net->stage[i];
		struct lakeml_packed *packed = &plan->packed[i];
		bool bytes = stage->dense.layer->weight_bytes == 1 && stage->dense.input_top <= 127;

		packed->dense = &stage->dense;
		packed->follows_relu = net->is_chain && i && stage[-1].layer->activation == LAKEML_ACT_RELU;
		packed->top = stage->dense.layer->top;
		packed->activation = stage->dense.layer->activation;
		packed->in_bytes = bytes && !scalar ? 1 : 2;
		if (stage->lstm)
			packed->out_bytes = 2;
		else
			packed->out_bytes = (u32)i + 1 < net->stages ? packed[1].in_bytes : 4;
		if (!(scalar ? lakeml_scalar_pack(packed) : lakeml_vector_pack(packed, path)))
			return false;
		widest = lakeml_max(widest, packed->outputs *
				    (packed->activation == LAKEML_ACT_RELU ? packed->out_bytes : 4));
		widest = lakeml_max(widest, stage->layer->outputs * sizeof(u16));
		widest = lakeml_max(widest, stage->dense.layer->inputs * sizeof(u16));
	}
	engine->stride = lakeml_max(engine->stride, ALIGN(widest, LAKEML_ALIGNMENT));
	engine->block = lakeml_clamp(BLOCK_BYTES / engine->stride, 4, MAX_BLOCK);
	return scalar || lakeml_vector_pack_inputs(net, plan);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The layout of pairs.c. Weights go by tile of up to 128 outputs, then by pair of inputs, then by lane. With
 * LAKEML_SPARSE_PAIRS, a tile begins with the size of each input's largest weight in it.
 */
#include "paths.h"

#define TILE_OUTPUTS	(16 * LAKEML_TILE)
/* Narrower layers would leave most lanes empty. */
#define MIN_OUTPUTS	17
/* With fewer inputs or outputs, finding the active pairs costs more than it saves. */
#define MIN_SPARSE	33

static bool sums_fit(const struct lakeml_dense *dense)
{
	u32 j;

	for (j = 0; j < dense->layer->outputs; j++) {
		struct lakeml_reach reach = { dense->bias[j], -(s64)dense->bias[j] };

		/* A partial sum may wrap around, as long as the whole one fits. */
		lakeml_reach_add(&reach, dense, j, 0, 1);
		if (reach.up > S16_MAX || reach.down > S16_MAX)
			return false;
		lakeml_relax();
	}
	return true;
}

bool lakeml_pairs_choose(struct lakeml_packed *packed)
{
	const struct lakeml_layer *layer = packed->dense->layer;

	if (packed->activation != LAKEML_ACT_RELU || packed->in_bytes != 1 || packed->out_bytes != 1 ||
	    layer->outputs < MIN_OUTPUTS)
		return false;
	if (packed->follows_relu && layer->inputs >= MIN_SPARSE && layer->outputs >= MIN_SPARSE)
		packed->method = LAKEML_SPARSE_PAIRS;
	else if (sums_fit(packed->dense))
		packed->method = LAKEML_PAIRS;
	else
		return false;
	return true;
}

/* Packing two vectors of 16-bit lanes into bytes takes eight lanes of each in turn. */
static u32 packed_lane(u32 output)
{
	return (output & ~24) | (output & 8) << 1 | (output & 16) >> 1;
}

bool lakeml_pairs_pack(struct lakeml_packed *packed)
{
	const struct lakeml_dense *dense = packed->dense;
	u32 inputs = dense->layer->inputs, outputs = dense->layer->outputs, rest = outputs % TILE_OUTPUTS, i, j;
	bool is_sparse = packed->method == LAKEML_SPARSE_PAIRS;

	packed->groups = DIV_ROUND_UP(inputs, 2);
	packed->outputs = outputs - rest + (rest > 64 ? 128 : ALIGN(rest, 32));
	if (!lakeml_packed_alloc(packed, lakeml_pairs_offset(packed, packed->outputs) + lakeml_pairs_header(packed)))
		return false;

	for (j = 0; j < outputs; j++) {
		u32 first = j - j % TILE_OUTPUTS, size = lakeml_min(packed->outputs - first, TILE_OUTPUTS);
		u8 *largest = (u8 *)packed->weights + lakeml_pairs_offset(packed, first);
		s8 *weights = (s8 *)largest + lakeml_pairs_header(packed);
		u32 lane = packed_lane(j);

		if (is_sparse) {
			/* The 32-bit sums come from the even lanes and from the odd ones, four of each in turn. */
			u32 wide = (lane & ~15) | (lane & 4) << 1 | (lane & 8) >> 1 | (lane & 3);

			lane = (lane & ~7) | (lane & 3) << 1 | (lane & 4) >> 2;
			packed->bias[wide] = dense->bias[j];
			packed->scale[wide] = dense->scale[j];
		} else {
			((s16 *)packed->bias)[lane] = dense->bias[j];
			((u16 *)packed->scale)[lane] = 0x8000U >> dense->scale[j];
		}
		for (i = 0; i < inputs; i++) {
			s32 weight = lakeml_weight(dense, j, i);

			weights[(i / 2 * size + lane - first) * 2 + i % 2] = weight;
			if (is_sparse)
				largest[i] = lakeml_max(largest[i], weight < 0 ? -weight : weight);
		}
		lakeml_relax();
	}
	return true;
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The integer engine. Inference takes no lock, allocates nothing and never sleeps. */
#ifndef LAKEML_NET_H
#define LAKEML_NET_H

#include "port.h"

struct lakeml_dense {
	const struct lakeml_layer *layer;
	const void *weights;
	const s32 *bias;
	const s32 *scale;
};

/* A checked view of an image, which must outlive it. */
struct lakeml_net {
	const struct lakeml_image *image;
	const struct lakeml_input *input;
	struct lakeml_dense dense[LAKEML_MAX_LAYERS];
	u32 inputs;
	u32 outputs;
	u32 width;		/* of the widest layer */
	u64 cost;		/* multiply-adds for one row */
	size_t scratch_size;
};

/*
 * Check an 8-byte-aligned image. Returns NULL, after which no input can make
 * inference overflow or leave its buffers, or else what is wrong.
 */
const char *lakeml_net_parse(struct lakeml_net *net, const void *image, size_t size);

/* Each row of answers is the decision followed by net->outputs scores. */
void lakeml_net_infer(const struct lakeml_net *net, const s64 *rows, size_t count,
		      s64 *answers, void *scratch);

static __always_inline u64 lakeml_input_level(const struct lakeml_input *in, s64 x)
{
	u64 steps = ((u64)lakeml_clamp(x, in->low, in->high) - (u64)in->low) >> in->drop;

	return (steps * in->multiplier + (1ULL << in->shift >> 1)) >> in->shift;
}

static __always_inline s32 lakeml_weight(const struct lakeml_dense *dense, size_t index)
{
	if (dense->layer->weight_bytes == 1)
		return ((const s8 *)dense->weights)[index];
	return ((const s16 *)dense->weights)[index];
}

#endif

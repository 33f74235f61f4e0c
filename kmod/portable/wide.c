// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The method of LinnOS's and LAKE's kernel code, as a baseline: weights scaled to
 * 64-bit integers, and a loop over every input of every neuron. The loop is
 * unrolled, so that it runs at the CPU's full rate of scalar multiplications.
 */
#include "timing.h"

bool lakeml_wide_parse(struct lakeml_wide_net *net, u32 inputs, const void *model, size_t size)
{
	memset(net, 0, sizeof(*net));
	while (size) {
		const struct lakeml_wide *layer = model;
		size_t used;

		if (size < sizeof(*layer) || net->layers == LAKEML_MAX_LAYERS)
			return false;
		used = sizeof(*layer) + (layer->inputs + 1ULL) * layer->outputs * sizeof(s64) +
		       ALIGN(LAKEML_KNOTS * sizeof(u16), 8);
		if (size < used || layer->inputs != inputs || !layer->outputs || layer->shift > 63)
			return false;
		net->layer[net->layers++] = layer;
		net->width = lakeml_max(net->width, layer->outputs);
		net->cost += (u64)inputs * layer->outputs;
		inputs = layer->outputs;
		model = (const u8 *)model + used;
		size -= used;
	}
	return net->layers;
}

s64 lakeml_wide_decide(const struct lakeml_wide_net *net, const s64 *row, s64 *scratch)
{
	size_t outputs = 0, i, j;
	u32 l;

	for (l = 0; l < net->layers; l++) {
		const struct lakeml_wide layer = *net->layer[l];
		const s64 *weights = (const s64 *)(net->layer[l] + 1);
		const s64 *bias = weights + (size_t)layer.inputs * layer.outputs;
		s64 *out = scratch + l % 2 * net->width;

		outputs = layer.outputs;
		for (j = 0; j < outputs; j++, weights += layer.inputs) {
			u64 total = bias[j];
			s64 sum;

			LAKEML_UNROLL
			for (i = 0; i < layer.inputs; i++)
				total += (u64)weights[i] * (u64)row[i];
			sum = (s64)total >> layer.shift;
			if (layer.activation == LAKEML_ACT_RELU)
				sum &= ~(sum >> 63);
			else if (layer.activation == LAKEML_ACT_CURVE)
				sum = lakeml_curve((const u16 *)(bias + outputs), sum);
			out[j] = sum;
		}
		row = out;
	}
	return lakeml_decide(outputs > 1 ? LAKEML_HEAD_MULTICLASS : LAKEML_HEAD_BINARY, row, outputs);
}

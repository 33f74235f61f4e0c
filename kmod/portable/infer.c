// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "net.h"

static s32 dense_sum(const struct lakeml_dense *dense, u32 j, const u16 *levels)
{
	u32 inputs = dense->layer->inputs, i;
	s32 sum = dense->bias[j];

	for (i = 0; i < inputs; i++)
		sum += lakeml_weight(dense, (size_t)j * inputs + i) * levels[i];
	return sum;
}

static s64 decide(const struct lakeml_net *net, const s64 *scores)
{
	u32 best = 0, j;

	if (net->image->head == LAKEML_HEAD_BINARY)
		return scores[0] > 0;
	if (net->image->head == LAKEML_HEAD_REGRESSION)
		return scores[0];
	for (j = 1; j < net->outputs; j++)
		if (scores[j] > scores[best])
			best = j;
	return best;
}

static void infer_row(const struct lakeml_net *net, const s64 *row, s64 *answer, u16 *scratch)
{
	const struct lakeml_dense *dense = net->dense;
	u16 *in = scratch, *out = scratch + net->width, *spare;
	u32 j;

	for (j = 0; j < net->inputs; j++)
		in[j] = lakeml_input_level(&net->input[j], row[j]);
	for (; dense->layer->activation != LAKEML_ACT_SCORE; dense++) {
		for (j = 0; j < dense->layer->outputs; j++)
			out[j] = lakeml_clamp(dense_sum(dense, j, in) >> dense->scale[j], 0,
					      dense->layer->top);
		spare = in;
		in = out;
		out = spare;
	}
	for (j = 0; j < net->outputs; j++)
		answer[1 + j] = (s64)dense_sum(dense, j, in) * dense->scale[j];
	answer[0] = decide(net, answer + 1);
}

void lakeml_net_infer(const struct lakeml_net *net, const s64 *rows, size_t count,
		      s64 *answers, void *scratch)
{
	size_t i;

	for (i = 0; i < count; i++)
		infer_row(net, rows + i * net->inputs, answers + i * (1 + net->outputs), scratch);
}

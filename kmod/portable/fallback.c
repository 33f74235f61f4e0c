// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The fallback: the float network itself, in floating point that is made of
 * integer instructions. It is several times slower than the quantized layers,
 * but no input saturates it, so it answers the rows that they cannot.
 */
#include "number.h"

/* Return log2(x) in 2^-32nds. Squaring the mantissa moves the next bit before the point. */
static s64 log2_precise(u64 x)
{
	u32 zeros = __builtin_clzll(x), bit;
	u64 mantissa = x << zeros >> 32, carry;
	s64 log = 63 - zeros;

	for (bit = 0; bit < 32; bit++) {
		mantissa = mantissa * mantissa >> 31;
		carry = mantissa >> 32;
		mantissa >>= carry;
		log = 2 * log + carry;
	}
	return log;
}

static number scaled_input(const struct lakeml_input *in, const struct lakeml_scaling *scaling, s64 x)
{
	u64 distance;

	if (in->log) {
		u64 one = lakeml_input_one(in);
		s64 log = log2_precise(one + magnitude(x)) - (one > 1 ? log2_precise(one) : 0);

		x = x < 0 ? -log : log;
	}
	distance = x < scaling->origin ? (u64)scaling->origin - x : (u64)x - scaling->origin;
	return multiply(normalize(x < scaling->origin, distance, 0), scaling->gain);
}

static void dense(const struct lakeml_layer *layer, bool is_tanh, const number *weights,
		  const number *in, number *out)
{
	u32 j;

	for (j = 0; j < layer->outputs; j++) {
		number sum = output_sum(weights, layer->inputs, j, in);

		if (layer->activation == LAKEML_ACT_CURVE)
			sum = is_tanh ? hyperbolic_tangent(sum) : sigmoid(sum);
		else if (layer->activation == LAKEML_ACT_RELU && sum.mantissa < 0)
			sum = zero;
		out[j] = sum;
	}
}

/* joined has room for one step's inputs, the hidden state, and the cells. */
static void lstm(const struct lakeml_stage *stage, const number *weights, const number *in,
		 number *out, number *joined)
{
	u32 hidden = stage->lstm->hidden, inputs = stage->dense.layer->inputs, step, j;
	u32 width = inputs - hidden;
	number *cell = joined + inputs;

	for (j = 0; j < hidden; j++)
		joined[width + j] = cell[j] = zero;
	for (step = 0; step < stage->lstm->steps; step++, in += width) {
		number *state = out + (stage->layer->outputs > hidden ? step * hidden : 0);

		memcpy(joined, in, width * sizeof(*in));
		for (j = 0; j < hidden; j++)
			state[j] = lstm_state(weights, inputs, hidden, j, joined, &cell[j]);
		memcpy(joined + width, state, hidden * sizeof(*state));
	}
}

static size_t numbers_of(const struct lakeml_stage *stage)
{
	return (size_t)stage->dense.layer->outputs * (stage->dense.layer->inputs + 1);
}

/* The buffers start with the scaled inputs. Returns the scores. */
static const number *chain(const struct lakeml_net *net, number *buffers)
{
	const struct lakeml_float_net *fallback = &net->fallback;
	const number *weights = fallback->weights, *in = buffers;
	u32 i;

	for (i = 0; i < net->stages; i++) {
		const struct lakeml_stage *stage = &net->stage[i];
		number *out = buffers + (i % 2 ? 0 : fallback->width);

		if (stage->lstm)
			lstm(stage, weights, in, out, buffers + 2 * fallback->width);
		else
			dense(stage->layer, fallback->header->tanh_layers >> i & 1, weights, in, out);
		weights += numbers_of(stage);
		in = out;
	}
	return in;
}

void lakeml_fallback_answer(const struct lakeml_net *net, const s64 *row, s64 *answer, void *scratch)
{
	const struct lakeml_float_net *fallback = &net->fallback;
	number *values = (number *)PTR_ALIGN((u8 *)scratch, sizeof(number));
	const number *scores;
	u32 i;

	for (i = 0; i < net->inputs; i++)
		values[i] = scaled_input(&net->input[i], &fallback->scaling[i], row[i]);
	scores = net->graph.first ? lakeml_graph_fallback(net, row, values) : chain(net, values);

	/* A class is decided before the scores are rounded, and perhaps saturated. */
	for (i = 0; i < net->outputs; i++)
		answer[1 + i] = rank(scores[i]);
	answer[0] = lakeml_decide(net->image->head, answer + 1, net->outputs);
	for (i = 0; i < net->outputs; i++)
		answer[1 + i] = to_integer(multiply(scores[i], fallback->header->score_gain), 0);
	if (net->image->head == LAKEML_HEAD_REGRESSION)
		answer[0] = answer[1];
}

static bool is_valid(number x)
{
	return x.exponent >= LAKEML_ZERO_EXPONENT && x.exponent <= LAKEML_MAX_EXPONENT;
}

/* Work out the cost of a row and the size of the buffers, and return the number of weights. */
static size_t measure(const struct lakeml_net *net, struct lakeml_float_net *fallback)
{
	size_t weights = 0, joined = 0;
	u32 i;

	fallback->width = net->inputs;
	for (i = 0; i < net->inputs; i++)
		fallback->cost += SUM_COST + net->input[i].log * FUNCTION_COST;
	if (net->graph.first)
		return lakeml_graph_measure(net, fallback);
	for (i = 0; i < net->stages; i++) {
		const struct lakeml_stage *stage = &net->stage[i];
		const struct lakeml_layer *sums = stage->dense.layer;
		u64 cost = TERM_COST * numbers_of(stage) + SUM_COST * sums->outputs;

		if (sums->activation == LAKEML_ACT_CURVE)
			cost += FUNCTION_COST * sums->outputs;
		if (stage->lstm) {
			cost = (cost + FUNCTION_COST * stage->lstm->hidden) * stage->lstm->steps;
			joined = lakeml_max(joined, sums->inputs + stage->lstm->hidden);
		}
		fallback->cost += cost;
		fallback->width = lakeml_max(fallback->width, stage->layer->outputs);
		weights += numbers_of(stage);
	}
	fallback->scratch = (1 + 2 * fallback->width + joined) * sizeof(number);
	return weights;
}

const char *lakeml_fallback_parse(struct lakeml_net *net, const void *start, size_t size)
{
	struct lakeml_float_net *fallback = &net->fallback;
	const struct lakeml_fallback *header = start;
	size_t weights = measure(net, fallback), i;
	bool valid;

	if (net->trees.forest ||
	    size != sizeof(*header) + net->inputs * sizeof(struct lakeml_scaling) + weights * sizeof(number))
		return "the fallback's size does not match the layers";
	fallback->header = header;
	fallback->scaling = (const void *)(header + 1);
	fallback->weights = (const void *)(fallback->scaling + net->inputs);
	fallback->margin = header->margin;

	valid = header->margin >= 0 && !header->reserved && is_valid(header->score_gain);
	for (i = 0; i < net->inputs; i++)
		valid &= is_valid(fallback->scaling[i].gain);
	for (i = 0; i < weights; i++)
		valid &= is_valid(fallback->weights[i]);
	if (!valid)
		return "the fallback holds a number that is out of range";
	if (header->margin == LAKEML_EVERY_ROW) {
		net->cost += fallback->cost;
		fallback->cost = 0;
	}
	return NULL;
}

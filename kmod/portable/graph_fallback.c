// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The fallback of a graph: its operators in software floating point. */
#include "graph.h"
#include "number.h"

static const number one = { ONE, -30 };

static number negate(number x)
{
	return (number){ -x.mantissa, x.exponent };
}

static number multiply_add(number a, number b, number c)
{
	return dot(c, &a, &b, 1);
}

/* Return 1 / sqrt(x), or 0 unless x is positive. */
static number inverse_root(number x)
{
	s32 shift = 32 - (x.exponent & 1);

	if (x.mantissa <= 0)
		return zero;
	return from_integer((1ULL << 62) / lakeml_square_root((u64)x.mantissa << shift),
			    -62 - (x.exponent - shift) / 2);
}

static number gated(const number *coefficient, number x)
{
	number square = multiply(x, x), sum = zero;
	int i;

	for (i = LAKEML_COEFFICIENTS - 1; i >= 0; i--)
		sum = multiply_add(sum, square, coefficient[i]);
	return multiply(x, sigmoid(multiply(x, sum)));
}

static number activate(u32 function, const number *coefficient, number x)
{
	if (function == LAKEML_FUNCTION_GATED)
		return gated(coefficient, x);
	if (function == LAKEML_FUNCTION_SIGMOID)
		return sigmoid(x);
	if (function == LAKEML_FUNCTION_TANH)
		return hyperbolic_tangent(x);
	if (function == LAKEML_FUNCTION_NONE || x.mantissa >= 0)
		return x;
	return function == LAKEML_FUNCTION_LEAKY ? multiply(x, coefficient[0]) : zero;
}

static void dense(const struct lakeml_operator *op, const number *weights, const number *in, number *out)
{
	const number *coefficient = weights + (size_t)op->channels * (op->width + 1);
	u32 j;

	for (j = 0; j < op->channels; j++)
		out[j] = activate(op->function, coefficient, output_sum(weights, op->width, j, in));
}

static void layer_norm(const struct lakeml_operator *op, const number *share, number *in, number *out)
{
	const number *affine = share + op->width, *epsilon = affine + 2 * op->width;
	number less = negate(dot(zero, share, in, op->width)), inverse;
	u32 j;

	for (j = 0; j < op->width; j++)
		in[j] = multiply_add(less, one, in[j]);
	inverse = inverse_root(multiply_add(dot(zero, in, in, op->width), share[0], *epsilon));
	for (j = 0; j < op->width; j++) {
		number y = multiply(in[j], inverse);

		out[j] = activate(op->function, epsilon + 1, output_sum(affine, 1, j, &y));
	}
}

/* in holds the step's inputs, then the old states, and then has room for as many numbers again, twice. */
static void gru_step(const struct lakeml_operator *op, const number *gates, number *in, number *out)
{
	u32 hidden = op->channels, inputs = op->width + hidden, j;
	const number *weights = gates + 2 * (size_t)hidden * (inputs + 1);
	number *state = in + op->width, *reset = in + inputs, *keep = reset + hidden;
	bool after = op->flags & LAKEML_RESET_AFTER;

	for (j = 0; j < 2 * hidden; j++)
		reset[j] = sigmoid(output_sum(gates, inputs, j, in));
	for (j = 0; j < hidden; j++) {
		out[j] = state[j];
		state[j] = after ? state[j] : multiply(reset[j], state[j]);
	}
	for (j = 0; j < hidden; j++) {
		number sum = output_sum(weights, inputs, j, in), candidate;

		if (after)
			sum = multiply_add(reset[j], output_sum(weights, inputs, hidden + j, in), sum);
		candidate = hyperbolic_tangent(sum);
		out[j] = multiply_add(keep[j], multiply_add(negate(candidate), one, out[j]), candidate);
	}
}

/* The states follow the step's inputs in joined, and an LSTM's cells follow them. */
static void recurrent_step(const struct lakeml_operator *op, const number *weights, bool is_first,
			   number *joined, number *out)
{
	u32 hidden = op->channels, inputs = op->width + hidden, j;

	for (j = 0; is_first && j < 2 * hidden; j++)
		joined[op->width + j] = zero;
	if (op->kind == LAKEML_OPERATOR_GRU)
		gru_step(op, weights, joined, out);
	else
		for (j = 0; j < hidden; j++)
			out[j] = lstm_state(weights, inputs, hidden, j, joined, joined + inputs + j);
	memcpy(joined + op->width, out, hidden * sizeof(*out));
}

static number highest(const number *in, u32 count)
{
	number best = in[0];

	while (--count)
		best = rank(*++in) > rank(best) ? *in : best;
	return best;
}

/* The quantized layers have answered this row, so an embedding has a row for it. */
static void embed(const struct lakeml_operator *op, const number *table, s64 x, number *out)
{
	size_t row = lakeml_embedding_row(op, x);
	u32 j;

	for (j = 0; j < op->channels; j++)
		out[j] = row < lakeml_embedding_rows(op) ? multiply(table[row * op->channels + j], one) : zero;
}

static size_t numbers_of(const struct lakeml_operator *op)
{
	size_t count = op->kind == LAKEML_OPERATOR_DENSE ? LAKEML_COEFFICIENTS : 0;
	u32 i;

	if (op->kind == LAKEML_OPERATOR_NORM)
		return 3 * op->width + 1 + LAKEML_COEFFICIENTS;
	if (op->kind == LAKEML_OPERATOR_EMBEDDING)
		return lakeml_embedding_rows(op) * op->channels;
	for (i = 0; i < lakeml_operator_layers(op); i++)
		count += (size_t)lakeml_operator_layer(op, i)->outputs * (lakeml_operator_layer(op, i)->inputs + 1);
	return op->kind == LAKEML_OPERATOR_MEAN ? op->width : count;
}

static void operate(const struct lakeml_operator *op, const number *weights, const s64 *row,
		    const number *values, number *in, number *out)
{
	const s32 *source = lakeml_operator_sources(op);
	u32 window, j;

	for (window = 0; window < op->windows; window++, source += op->width) {
		for (j = 0; j < op->width; j++)
			in[j] = source[j] < 0 ? zero : values[source[j]];
		if (op->kind == LAKEML_OPERATOR_DENSE)
			dense(op, weights, in, out);
		else if (lakeml_operator_layers(op))
			recurrent_step(op, weights, !window, in, out);
		else if (op->kind == LAKEML_OPERATOR_NORM)
			layer_norm(op, weights, in, out);
		else if (op->kind == LAKEML_OPERATOR_EMBEDDING)
			embed(op, weights, row[*source], out);
		else
			*out = op->kind == LAKEML_OPERATOR_MAX ? highest(in, op->width) :
								 dot(zero, weights, in, op->width);
		out += op->flags & LAKEML_LAST_STEP ? 0 : op->channels;
	}
}

const number *lakeml_graph_fallback(const struct lakeml_net *net, const s64 *row, number *values)
{
	const struct lakeml_operator *op = net->graph.first;
	const number *weights = net->fallback.weights;
	number *out = values + net->inputs;
	u32 i;

	for (i = 0; i < net->inputs; i++)
		values[i] = multiply_add(values[i], one, *weights++);
	for (i = 0; i < net->graph.operators; i++, op = lakeml_operator_next(op)) {
		operate(op, weights, row, values, values + net->graph.values, out);
		weights += numbers_of(op);
		out += lakeml_operator_outputs(op);
	}
	return out - net->outputs;
}

static u64 window_cost(const struct lakeml_operator *op)
{
	u64 terms = op->kind == LAKEML_OPERATOR_EMBEDDING ? op->channels : op->width + numbers_of(op);
	u64 per_channel = SUM_COST;

	if (op->kind == LAKEML_OPERATOR_NORM)
		per_channel = 3 * SUM_COST;
	else if (op->kind == LAKEML_OPERATOR_LSTM || op->kind == LAKEML_OPERATOR_GRU)
		per_channel = 5 * (SUM_COST + FUNCTION_COST);
	if (op->function == LAKEML_FUNCTION_GATED)
		per_channel += FUNCTION_COST + LAKEML_COEFFICIENTS * (TERM_COST + SUM_COST);
	else if (op->function > LAKEML_FUNCTION_RELU)
		per_channel += FUNCTION_COST;
	return FUNCTION_COST + TERM_COST * terms + per_channel * op->channels;
}

size_t lakeml_graph_measure(const struct lakeml_net *net, struct lakeml_float_net *fallback)
{
	const struct lakeml_operator *op = net->graph.first;
	size_t weights = net->inputs, window = 0;
	u32 i;

	fallback->cost += SUM_COST * net->inputs;
	for (i = 0; i < net->graph.operators; i++, op = lakeml_operator_next(op)) {
		fallback->cost += window_cost(op) * op->windows;
		window = lakeml_max(window, op->width + 3 * op->channels);
		weights += numbers_of(op);
	}
	fallback->scratch = (1 + net->graph.values + window) * sizeof(number);
	return weights;
}

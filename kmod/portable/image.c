// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Validates an untrusted model image before the engine may use it. */
#include "net.h"

/* Return the struct lakeml_output that follows an image, if the bytes after it are one. */
static const struct lakeml_output *output_after(const struct lakeml_image *image, size_t size)
{
	const struct lakeml_output *output = (const void *)((const char *)image + image->size);

	if (image->head != LAKEML_HEAD_REGRESSION || image->size % 8 || size - image->size != sizeof(*output))
		return NULL;
	return output->magic == LAKEML_OUTPUT_MAGIC && output->shift < 64 && output->is_logarithm < 2 ? output : NULL;
}

static const char *check_header(const struct lakeml_image *image, size_t size)
{
	if (size > LAKEML_MAX_IMAGE)
		return "the image is oversized: the limit is 16 MiB";
	if (size < sizeof(*image))
		return "the image is truncated: it ends inside its header";
	if (image->magic != LAKEML_IMAGE_MAGIC)
		return "this is not a model image: wrong magic number";
	if (!image->abi || image->abi > LAKEML_IMAGE_FORMAT)
		return "the image has an ABI version that this engine does not know: upgrade the module";
	if (size < image->size)
		return "the image is truncated: it is shorter than its header says";
	if (size > image->size && !output_after(image, size))
		return "the image is oversized: it is longer than its header says";
	if (!image->inputs || image->inputs > LAKEML_MAX_WIDTH)
		return "a model must have 1 to 4096 inputs";
	if (!image->layers || image->layers > LAKEML_MAX_LAYERS)
		return "a model must have 1 to 16 layers";
	if (image->head > LAKEML_HEAD_REGRESSION)
		return "the model has an unknown head";
	if (!lakeml_is_name(image->id, sizeof(image->id)))
		return "the model's id is empty or unterminated";
	return NULL;
}

static const char *check_input(const struct lakeml_input *in)
{
	if (!lakeml_is_name(in->name, sizeof(in->name)))
		return "an input's name is empty or unterminated";
	if (in->log > 1 || in->decimals > LAKEML_MAX_DECIMALS)
		return "an input has an unknown format";
	if (in->low > in->high)
		return "an input's range is empty";
	if (in->drop > 63 || in->shift > 62 || in->multiplier > S32_MAX ||
	    ((u64)in->high - (u64)in->low) >> in->drop > U32_MAX ||
	    lakeml_input_level(in, in->high) > LAKEML_MAX_LEVEL)
		return "an input's scaling can overflow";
	return NULL;
}

/* Levels are never negative, so each weight can move the sum one way only. */
void lakeml_reach_add(struct lakeml_reach *reach, const struct lakeml_dense *dense, u32 output,
		      u32 first, u32 stride)
{
	u32 i;

	for (i = first; i < dense->layer->inputs; i += stride) {
		const struct lakeml_input *in = dense->input ? &dense->input[i] : NULL;
		s64 top = in ? lakeml_input_level(in, in->high) : dense->input_top;
		s64 term = lakeml_weight(dense, output, i) * top;

		if (term > 0)
			reach->up += term;
		else
			reach->down -= term;
	}
}

static bool scale_is_valid(u32 activation, s32 scale)
{
	if (scale < 0)
		return false;
	if (activation == LAKEML_ACT_CURVE)
		return scale >> 16 <= 31 && (scale & 0xffff) <= S16_MAX;
	return activation == LAKEML_ACT_SCORE || scale <= 31;
}

static size_t weights_size(const struct lakeml_layer *layer)
{
	return ALIGN((size_t)layer->inputs * layer->outputs * layer->weight_bytes, 8);
}

void lakeml_dense_locate(struct lakeml_dense *dense)
{
	size_t vector = ALIGN(dense->layer->outputs * sizeof(s32), 8);
	const char *end = (const char *)(dense->layer + 1) + weights_size(dense->layer);

	dense->weights = dense->layer + 1;
	dense->bias = (const s32 *)end;
	dense->scale = (const s32 *)(end + vector);
	dense->knots = (const u16 *)(end + 2 * vector);
}

u64 lakeml_dense_cost(const struct lakeml_layer *layer)
{
	return (u64)layer->outputs *
	       (layer->inputs + (layer->activation == LAKEML_ACT_CURVE ? LAKEML_CURVE_COST : 0));
}

/* The caller has set the layer and what bounds its inputs, and knows that its size is there. */
const char *lakeml_dense_parse(struct lakeml_dense *dense, bool last)
{
	const struct lakeml_layer *layer = dense->layer;
	size_t weights = weights_size(layer), vector = ALIGN(layer->outputs * sizeof(s32), 8);
	size_t knots = layer->activation == LAKEML_ACT_CURVE ? LAKEML_KNOTS : 0;
	u32 j;

	if (layer->outputs > LAKEML_MAX_WIDTH)
		return "a layer must have 1 to 4096 outputs";
	if (layer->weight_bytes != 1 && layer->weight_bytes != 2)
		return "a layer's weights are neither 8 nor 16 bits wide";
	if (layer->activation > LAKEML_ACT_CURVE || (layer->activation == LAKEML_ACT_SCORE) != last)
		return "a layer's activation is unknown or out of place";
	if (layer->size != sizeof(*layer) + weights + 2 * vector + ALIGN(knots * sizeof(u16), 8))
		return "a layer's size does not match its shape";

	lakeml_dense_locate(dense);
	for (j = 0; j < knots; j++)
		if (dense->knots[j] > layer->top)
			return "a layer's outputs can overflow";
	for (j = 0; j < layer->outputs; j++) {
		/* Bounding both signs apart bounds every partial sum, in any order of addition. */
		s64 bias = dense->bias[j];
		struct lakeml_reach reach = { bias > 0 ? bias : 0, bias < 0 ? -bias : 0 };

		if (!scale_is_valid(layer->activation, dense->scale[j]))
			return "a layer's scale is out of range";
		lakeml_reach_add(&reach, dense, j, 0, 1);
		if (reach.up > S32_MAX || reach.down > S32_MAX)
			return "a layer's sums can overflow 32 bits";
		lakeml_relax();
	}
	return NULL;
}

static const char *parse_lstm(struct lakeml_stage *stage, bool last)
{
	const struct lakeml_layer *layer = stage->layer, *gates;
	const struct lakeml_lstm *lstm = (const void *)(layer + 1);
	size_t headers = sizeof(*layer) + sizeof(*lstm);

	if (last)
		return "an LSTM must be followed by a dense layer";
	if (layer->size < headers + sizeof(*gates) || layer->activation || layer->weight_bytes)
		return "a layer's size does not match its shape";
	gates = (const void *)(lstm + 1);
	if (!lstm->steps || layer->inputs % lstm->steps || !lstm->hidden ||
	    gates->kind != LAKEML_LAYER_DENSE || gates->reserved ||
	    gates->size != layer->size - headers || gates->outputs != 4ULL * lstm->hidden ||
	    gates->inputs != layer->inputs / lstm->steps + lstm->hidden ||
	    (layer->outputs != lstm->hidden && layer->outputs != lstm->steps * lstm->hidden) ||
	    gates->activation != LAKEML_ACT_CURVE || gates->top != LAKEML_MAX_LEVEL)
		return "an LSTM's gates do not match its shape";

	stage->lstm = lstm;
	stage->dense.layer = gates;
	stage->dense.input = NULL;
	stage->dense.input_top = lakeml_max(stage->dense.input_top, layer->top);
	return lakeml_dense_parse(&stage->dense, false);
}

static const char *parse_stage(struct lakeml_net *net, const struct lakeml_layer *layer, u32 top)
{
	struct lakeml_stage *stage = &net->stage[net->stages];
	bool last = net->stages + 1 == net->image->layers;
	const char *why;
	u64 cost;

	stage->layer = layer;
	stage->dense.layer = layer;
	stage->dense.input = net->stages ? NULL : net->input;
	stage->dense.input_top = top;
	net->is_chain = layer->kind == LAKEML_LAYER_DENSE && (net->is_chain || !net->stages);
	net->stages++;
	why = layer->kind == LAKEML_LAYER_LSTM ? parse_lstm(stage, last) :
						 lakeml_dense_parse(&stage->dense, last);
	if (why)
		return why;
	cost = lakeml_dense_cost(stage->dense.layer);
	if (stage->lstm)
		cost = (cost + LAKEML_CELL_COST * stage->lstm->hidden) * stage->lstm->steps;
	net->cost += cost;
	return NULL;
}

static const char *parse_layers(struct lakeml_net *net, size_t offset, u32 top)
{
	size_t size = net->image->size;
	const char *why;
	u32 i;

	net->outputs = net->inputs;
	for (i = 0; i < net->image->layers; i++) {
		const struct lakeml_layer *layer = (const void *)((const char *)net->image + offset);

		if (size - offset < sizeof(*layer) || size - offset < layer->size)
			return "the image is truncated: it ends inside a layer";
		if (layer->kind > LAKEML_LAYER_GRAPH || layer->reserved)
			return "a layer is of an unknown kind";
		if (layer->inputs != net->outputs)
			return "a layer's inputs do not match the outputs before it";
		if (!layer->outputs)
			return "a layer must have 1 to 4096 outputs";
		if (layer->top > LAKEML_MAX_LEVEL)
			return "a layer's outputs can overflow";
		if (layer->kind == LAKEML_LAYER_FOREST)
			why = lakeml_forest_parse(net, layer);
		else if (layer->kind == LAKEML_LAYER_GRAPH)
			why = lakeml_graph_parse(net, layer, top);
		else
			why = parse_stage(net, layer, top);
		if (why)
			return why;
		net->outputs = layer->outputs;
		top = layer->top;
		offset += layer->size;
	}
	if (net->image->abi > 1)
		return lakeml_fallback_parse(net, (const char *)net->image + offset, size - offset);
	return offset == size ? NULL : "the image has bytes after its last layer";
}

const char *lakeml_net_parse(struct lakeml_net *net, const void *image, size_t size)
{
	const char *why = check_header(image, size);
	size_t offset;
	u32 top = 0, i;

	if (why)
		return why;
	memset(net, 0, sizeof(*net));
	net->image = image;
	net->output = output_after(image, size);
	net->exact = true;
	net->inputs = net->image->inputs;
	net->input = (const void *)(net->image + 1);

	offset = sizeof(*net->image) + net->inputs * sizeof(*net->input);
	if (offset > net->image->size)
		return "the image is truncated: it ends inside its inputs";
	for (i = 0; i < net->inputs; i++) {
		const struct lakeml_input *in = &net->input[i];

		why = check_input(in);
		if (why)
			return why;
		top = lakeml_max(top, lakeml_input_level(in, in->high));
		net->has_log |= in->log;
		net->has_range |= in->low || in->high;
		net->exact &= !in->drop && !in->shift;
	}
	why = lakeml_fills_parse(net, &offset);
	why = why ?: parse_layers(net, offset, top);
	why = why ?: lakeml_fills_check(net);
	if (why)
		return why;
	net->has_range |= !net->trees.forest;
	if ((net->image->head == LAKEML_HEAD_MULTICLASS) != (net->outputs > 1))
		return "the model's head does not match its number of outputs";
	if (net->cost > LAKEML_MAX_COST)
		return "the model is oversized: a row may take 2^26 multiply-adds";
	return NULL;
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The check that stands between an untrusted image and the engine. */
#include "net.h"

static const char *check_header(const struct lakeml_image *image, size_t size)
{
	if (size > LAKEML_MAX_IMAGE)
		return "the image is oversized: the limit is 16 MiB";
	if (size < sizeof(*image))
		return "the image is truncated: it ends inside its header";
	if (image->magic != LAKEML_IMAGE_MAGIC)
		return "this is not a model image: wrong magic number";
	if (image->abi != LAKEML_ABI_VERSION)
		return "the image has another ABI version than the engine";
	if (size < image->size)
		return "the image is truncated: it is shorter than its header says";
	if (size > image->size)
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
	if (in->reserved || in->decimals > LAKEML_MAX_DECIMALS)
		return "an input has an unknown format";
	if (in->low > in->high)
		return "an input's range is empty";
	if (in->drop > 63 || in->shift > 62 || in->multiplier > S32_MAX ||
	    ((u64)in->high - (u64)in->low) >> in->drop > U32_MAX ||
	    lakeml_input_level(in, in->high) > LAKEML_MAX_LEVEL)
		return "an input's scaling can overflow";
	return NULL;
}

/* The highest level that input i of a layer can take. Levels are never negative. */
static s64 input_top(const struct lakeml_net *net, u32 index, u32 i)
{
	if (index)
		return net->dense[index - 1].layer->top;
	return lakeml_input_level(&net->input[i], net->input[i].high);
}

/* Bounding both signs apart bounds every partial sum, in any order of addition. */
static bool sums_fit(const struct lakeml_net *net, u32 index)
{
	const struct lakeml_dense *dense = &net->dense[index];
	u32 inputs = dense->layer->inputs, i, j;

	for (j = 0; j < dense->layer->outputs; j++) {
		s64 bias = dense->bias[j];
		s64 up = bias > 0 ? bias : 0, down = bias < 0 ? -bias : 0;

		for (i = 0; i < inputs; i++) {
			s64 term = lakeml_weight(dense, (size_t)j * inputs + i) *
				   input_top(net, index, i);

			if (term > 0)
				up += term;
			else
				down -= term;
		}
		if (up > S32_MAX || down > S32_MAX)
			return false;
	}
	return true;
}

static const char *parse_dense(struct lakeml_net *net, u32 index,
			       const struct lakeml_layer *layer)
{
	size_t weights = ALIGN((size_t)layer->inputs * layer->outputs * layer->weight_bytes, 8);
	size_t vector = ALIGN(layer->outputs * sizeof(s32), 8);
	struct lakeml_dense *dense = &net->dense[index];
	bool last = index + 1 == net->image->layers;
	const char *arrays = (const char *)(layer + 1);
	u32 j;

	if (layer->weight_bytes != 1 && layer->weight_bytes != 2)
		return "a layer's weights are neither 8 nor 16 bits wide";
	if (layer->size != sizeof(*layer) + weights + 2 * vector)
		return "a layer's size does not match its shape";
	if (layer->activation != (last ? LAKEML_ACT_SCORE : LAKEML_ACT_RELU))
		return "a layer's activation is unknown or out of place";
	if (layer->top > LAKEML_MAX_LEVEL)
		return "a layer's outputs can overflow";

	dense->layer = layer;
	dense->weights = arrays;
	dense->bias = (const s32 *)(arrays + weights);
	dense->scale = (const s32 *)(arrays + weights + vector);

	for (j = 0; j < layer->outputs; j++)
		if (dense->scale[j] < 0 || (!last && dense->scale[j] > 31))
			return "a layer's scale is out of range";
	if (!sums_fit(net, index))
		return "a layer's sums can overflow 32 bits";
	net->cost += (u64)layer->inputs * layer->outputs;
	return NULL;
}

static const char *parse_layers(struct lakeml_net *net, size_t offset)
{
	size_t size = net->image->size;
	const char *why;
	u32 i;

	net->outputs = net->inputs;
	net->width = net->inputs;
	for (i = 0; i < net->image->layers; i++) {
		const struct lakeml_layer *layer = (const void *)((const char *)net->image + offset);

		if (size - offset < sizeof(*layer) || size - offset < layer->size)
			return "the image is truncated: it ends inside a layer";
		if (layer->kind != LAKEML_LAYER_DENSE || layer->reserved)
			return "a layer is of an unknown kind";
		if (layer->inputs != net->outputs)
			return "a layer's inputs do not match the outputs before it";
		if (!layer->outputs || layer->outputs > LAKEML_MAX_WIDTH)
			return "a layer must have 1 to 4096 outputs";
		why = parse_dense(net, i, layer);
		if (why)
			return why;
		net->outputs = layer->outputs;
		if (net->width < layer->outputs)
			net->width = layer->outputs;
		offset += layer->size;
	}
	return offset == size ? NULL : "the image has bytes after its last layer";
}

const char *lakeml_net_parse(struct lakeml_net *net, const void *image, size_t size)
{
	const char *why = check_header(image, size);
	size_t offset;
	u32 i;

	if (why)
		return why;
	memset(net, 0, sizeof(*net));
	net->image = image;
	net->inputs = net->image->inputs;
	net->input = (const void *)(net->image + 1);

	offset = sizeof(*net->image) + net->inputs * sizeof(*net->input);
	if (offset > size)
		return "the image is truncated: it ends inside its inputs";
	for (i = 0; i < net->inputs && !why; i++)
		why = check_input(&net->input[i]);
	if (!why)
		why = parse_layers(net, offset);
	if (why)
		return why;
	if ((net->image->head == LAKEML_HEAD_MULTICLASS) != (net->outputs > 1))
		return "the model's head does not match its number of outputs";
	net->scratch_size = 2 * net->width * sizeof(u16);
	return NULL;
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Missing values. A forest has a branch for them, and a network sees a fill value in their place. */
#include "inputs.h"

const char *lakeml_fills_parse(struct lakeml_net *net, size_t *offset)
{
	const struct lakeml_fills *fills = (const void *)((const char *)net->image + *offset);
	size_t room = net->image->size - *offset;
	size_t size = sizeof(*fills) + net->inputs * sizeof(*net->fill);

	if (room < sizeof(*fills) || fills->magic != LAKEML_FILLS_MAGIC)
		return NULL;
	if (room < size)
		return "the image is truncated: it ends inside its fill values";
	if (fills->reserved)
		return "the fill values have an unknown format";
	net->fill = (const void *)(fills + 1);
	*offset += size;
	return NULL;
}

static bool is_in_range(const struct lakeml_input *in, s64 x)
{
	x = with_log(in, x);
	return x >= in->low && x <= in->high;
}

const char *lakeml_fills_check(const struct lakeml_net *net)
{
	u32 i;

	for (i = 0; net->fill && i < net->inputs; i++) {
		const struct lakeml_fill *fill = &net->fill[i];

		if (fill->is_taken > 1 || fill->reserved)
			return "the fill values have an unknown format";
		if (!fill->is_taken)
			continue;
		if (net->trees.forest) {
			if (fill->value != LAKEML_MISSING)
				return "a forest takes no fill values";
		} else if (!is_in_range(&net->input[i], fill->value) ||
			   is_in_range(&net->input[i], LAKEML_MISSING)) {
			/* The layers notice a missing value only by its being out of range. */
			return "an input's range must include its fill value, and not the missing value";
		}
	}
	return NULL;
}

size_t lakeml_fill_scratch(const struct lakeml_net *net, size_t count)
{
	return net->fill ? (count * net->inputs + 1) * sizeof(s64) : 0;
}

bool lakeml_fill_rows(const struct lakeml_net *net, const s64 **rows, size_t count, void **scratch)
{
	s64 *copy = (s64 *)ALIGN((unsigned long)*scratch, sizeof(s64)), *to = copy;
	const s64 *from = *rows;
	bool has_filled = false;
	u32 i;

	for (; count; count--) {
		for (i = 0; i < net->inputs; i++, from++, to++) {
			*to = *from == LAKEML_MISSING && net->fill[i].is_taken ? net->fill[i].value : *from;
			has_filled |= *to != *from;
		}
	}
	if (has_filled) {
		*rows = copy;
		*scratch = to;
	}
	return has_filled;
}

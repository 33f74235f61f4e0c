// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "gather.h"
#include "table.h"

struct lakeml_source lakeml_source_of(const struct lakeml_input *input, u16 value, u8 decimals)
{
	s64 factor = decimals > input->decimals ? 0 : lakeml_rescale(1, decimals, input->decimals);

	return (struct lakeml_source){ .factor = factor, .value = value, .decimals = decimals };
}

void lakeml_mark_unread(const struct lakeml_net *net, struct lakeml_source *sources)
{
	const struct lakeml_trees *trees = &net->trees;
	u32 i;

	if (!trees->forest)
		return;
	for (i = 0; i < net->inputs; i++)
		sources[i].is_unread = true;
	for (i = 0; i < trees->forest->branches; i++)
		if (trees->branch[i].height)
			sources[trees->branch[i].input & LAKEML_BRANCH_INDEX].is_unread = false;
	for (i = 0; i < net->inputs; i++)
		if (sources[i].is_unread)
			sources[i].stand_in = net->input[i].low;
}

bool lakeml_loses_precision(const struct lakeml_input *input, const struct lakeml_source *source, const s64 *values)
{
	s64 value = source->is_unread ? LAKEML_MISSING : values[source->value];

	/* An input that has decimals has enough of them. */
	if (value == LAKEML_MISSING || (input->decimals && input->decimals < source->decimals))
		return false;
	return lakeml_rescale(lakeml_rescale(value, source->decimals, input->decimals), input->decimals,
			      source->decimals) != value;
}

static noinline u32 gather_slowly(const struct lakeml_net *net, u32 index, const struct lakeml_source *source,
				  const s64 *values, s64 *out)
{
	const struct lakeml_input *input = &net->input[index];

	if (values[source->value] == LAKEML_MISSING) {
		if (!lakeml_takes_missing(net, index))
			return LAKEML_LACKS_INPUT;
		*out = net->fill[index].value;
		return 0;
	}
	*out = lakeml_rescale(values[source->value], source->decimals, input->decimals);
	return lakeml_loses_precision(input, source, values) ? LAKEML_OUT_OF_RANGE | LAKEML_UNRELIABLE : 0;
}

LAKEML_HOT u32 lakeml_gather(const struct lakeml_net *net, const struct lakeml_source *source, const s64 *values,
			     s64 *row)
{
	u32 inputs = net->inputs, flags = 0, i;

	for (i = 0; i < inputs; i++, source++) {
		s64 value = values[source->value];

		if (source->is_unread)
			row[i] = source->stand_in;
		else if (unlikely(value == LAKEML_MISSING || !source->factor ||
				  __builtin_mul_overflow(value, source->factor, &row[i])))
			flags |= gather_slowly(net, i, source, values, &row[i]);
	}
	return flags;
}

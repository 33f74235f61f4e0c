// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The layout of the vector paths. A group is 32 bits of levels, which is
 * broadcast and multiplied with the group's weights for a vector of outputs.
 * Weights go by tile, then group, then vector, so a tile's are contiguous.
 */
#include "paths.h"

#define DOT_BYTES 32

/* A 16-bit lane sums inputs 0 and 1 of every group, or inputs 2 and 3. */
static bool fits_16_bits(const struct lakeml_dense *dense)
{
	u32 j, first;

	for (j = 0; j < dense->layer->outputs; j++) {
		for (first = 0; first < 4; first += 2) {
			struct lakeml_reach reach = {};

			lakeml_reach_add(&reach, dense, j, first, 4);
			lakeml_reach_add(&reach, dense, j, first + 1, 4);
			if (reach.up > S16_MAX || reach.down > S16_MAX)
				return false;
		}
	}
	return true;
}

static u32 power_of_two_from(u32 count)
{
	return count > 4 ? 8 : count > 2 ? 4 : count;
}

/* Where the weight of output j lies, for the input at a byte of the levels. */
static size_t offset_of(const struct lakeml_packed *packed, u32 lanes, size_t j, size_t byte)
{
	size_t first = j - j % (LAKEML_TILE * lanes);
	size_t tile = lakeml_min(packed->outputs - first, LAKEML_TILE * lanes);

	if (packed->method == LAKEML_DOT)
		return (byte / DOT_BYTES * packed->outputs + j) * DOT_BYTES + byte % DOT_BYTES;
	return (first * packed->groups + byte / 4 * tile + j - first) * 4 + byte % 4;
}

bool lakeml_vector_pack(struct lakeml_packed *packed, enum lakeml_path path)
{
	const struct lakeml_dense *dense = packed->dense;
	u32 inputs = dense->layer->inputs, outputs = dense->layer->outputs;
	u32 lanes = path == LAKEML_PATH_AVX2 ? 8 : 16, bytes = packed->in_bytes, i, j;
	u32 vectors = DIV_ROUND_UP(outputs, lanes);

	if (path == LAKEML_PATH_AVX2 && lakeml_pairs_choose(packed))
		return lakeml_pairs_pack(packed);
	if (packed->out_bytes == 4 && outputs <= LAKEML_DOT_OUTPUTS && inputs * bytes > DOT_BYTES) {
		packed->method = LAKEML_DOT;
		packed->groups = ALIGN(inputs * bytes, DOT_BYTES) / 4;
		packed->outputs = LAKEML_DOT_OUTPUTS;
	} else {
		packed->method = bytes == 2 ? LAKEML_WORDS :
				 path != LAKEML_PATH_VNNI && fits_16_bits(dense) ? LAKEML_NARROW :
										   LAKEML_BYTES;
		packed->groups = DIV_ROUND_UP(inputs * bytes, 4);
		vectors += power_of_two_from(vectors % LAKEML_TILE) - vectors % LAKEML_TILE;
		packed->outputs = vectors * lanes;
	}
	if (!lakeml_packed_alloc(packed, (size_t)packed->outputs * packed->groups * 4))
		return false;

	for (j = 0; j < outputs; j++) {
		for (i = 0; i < inputs; i++) {
			void *at = (u8 *)packed->weights + offset_of(packed, lanes, j, i * bytes);

			if (bytes == 1)
				*(s8 *)at = lakeml_weight(dense, j, i);
			else
				*(s16 *)at = lakeml_weight(dense, j, i);
		}
		lakeml_relax();
	}
	return true;
}

static bool are_counts(const struct lakeml_net *net)
{
	u32 i;

	for (i = 0; i < net->inputs; i++)
		if ((u64)net->input[i].high - (u64)net->input[i].low > S16_MAX)
			return false;
	return net->exact && net->inputs >= 16;
}

static void pack_counts(const struct lakeml_net *net, struct lakeml_counts *counts)
{
	u32 i, lane;

	for (i = 0; i < net->inputs; i += 16, counts++) {
		for (lane = 0; lane < 16; lane++) {
			const struct lakeml_input *in = &net->input[lakeml_min(i, net->inputs - 16) + lane];

			counts->low[lane] = in->low;
			counts->span[lane] = in->high - in->low;
			counts->multiplier[lane] = in->multiplier;
		}
	}
}

/* From an aligned address. A lane past the inputs gives level zero, and is never out of range. */
bool lakeml_vector_pack_inputs(const struct lakeml_net *net, struct lakeml_plan *plan)
{
	static const struct lakeml_input padding = { .low = -S64_MAX - 1, .high = S64_MAX };
	size_t octets = DIV_ROUND_UP(net->inputs, 8), counts = are_counts(net) ? DIV_ROUND_UP(net->inputs, 16) : 0;
	u8 *memory = lakeml_alloc(LAKEML_ALIGNMENT + octets * sizeof(struct lakeml_octet) +
				  counts * sizeof(struct lakeml_counts));
	u32 i;

	plan->inputs = memory;
	if (memory && counts) {
		void *start = (struct lakeml_octet *)PTR_ALIGN(memory, LAKEML_ALIGNMENT) + octets;

		pack_counts(net, start);
		plan->counts = start;
	}
	for (i = 0; memory && i < 8 * octets; i++) {
		struct lakeml_octet *octet = (struct lakeml_octet *)PTR_ALIGN(memory, LAKEML_ALIGNMENT) + i / 8;
		const struct lakeml_input *in = i < net->inputs ? &net->input[i] : &padding;

		octet->low[i % 8] = in->low;
		octet->high[i % 8] = in->high;
		octet->drop[i % 8] = in->drop;
		octet->multiplier[i % 8] = in->multiplier;
		octet->half[i % 8] = 1ULL << in->shift >> 1;
		octet->shift[i % 8] = in->shift;
	}
	return memory;
}

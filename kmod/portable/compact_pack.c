// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Builds a small network's compact form, which compact.h describes. */
#include "compact.h"
#include "inputs.h"
#include "paths.h"

#define MAX_WIDTH	LAKEML_COMPACT_WIDTH
/* No network with more weights fits LAKEML_COMPACT_BYTES. It is better off skipping zeros, or with the FPU. */
#define MAX_WEIGHTS	6144
/* The largest record: a pair of flags in the widest tile. */
#define MAX_RECORD	(sizeof(struct compact_flags) + 4 * COMPACT_TILE * sizeof(u64))

/* About how many cycles a ReLU, a point on a curve and an input take. A multiplication takes one. */
#define RELU_CYCLES	4
#define CURVE_CYCLES	7
#define INPUT_CYCLES	3

/* Where a unit's sum is, and what its lane holds besides the sum. */
struct lane {
	u32 word;
	u32 position;
	s64 offset;
};

struct builder {
	const struct lakeml_net *net;
	u8 *form;
	size_t size;
	u32 cycles;
	/* The first layer's inputs: the flags, and then the others in the order of their levels. */
	u16 order[MAX_WIDTH];
	u32 flags;
	/* Of the layer in hand. */
	u32 words;
	struct lane lane[MAX_WIDTH];
	u64 start[MAX_WIDTH];
	u8 bits[MAX_WIDTH];
	struct compact_unit unit[MAX_WIDTH];
	struct compact_fold fold[MAX_WIDTH];
	struct compact_layer *layer[LAKEML_MAX_LAYERS];
	/* Records that do not fit the form are written here. */
	u64 overflow[MAX_RECORD / sizeof(u64)];
};

/* Return room for the form's next record. It is zeroed. */
static void *take(struct builder *builder, size_t size)
{
	builder->size += size;
	return builder->size > LAKEML_COMPACT_BYTES ? (u8 *)builder->overflow : builder->form + builder->size - size;
}

/* Append records to the form if they fit, and return their size. */
static size_t put(struct builder *builder, const void *data, size_t size)
{
	void *room = take(builder, size);

	if (builder->size <= LAKEML_COMPACT_BYTES)
		memcpy(room, data, size);
	return size;
}

enum kind { FLAG, EXACT, SCALED, GENERAL };

static enum kind kind_of(const struct lakeml_input *in)
{
	if (in->log || in->drop)
		return GENERAL;
	if (in->shift)
		return (u64)in->multiplier >> in->shift ? GENERAL : SCALED;
	return in->low == 0 && in->high == 1 ? FLAG : EXACT;
}

static void add_input(struct builder *builder, struct lakeml_compact *compact, u32 input)
{
	const struct lakeml_input *in = &builder->net->input[input];
	u64 span = (u64)in->high - (u64)in->low, one = lakeml_input_one(in);
	struct compact_exact range = { in->low, span, input };

	if (kind_of(in) == GENERAL) {
		struct compact_general general = { in->low, span, in->log ? one : 0, log2_fixed(one),
						   in->multiplier << !in->shift, input, in->drop, in->shift - !!in->shift };

		compact->general += put(builder, &general, sizeof(general));
	} else if (kind_of(in) == SCALED) {
		struct compact_scaled scaled = { range, (u64)in->multiplier << (64 - in->shift) };

		compact->scaled += put(builder, &scaled, sizeof(scaled));
	} else {
		compact->exact += put(builder, &range, sizeof(range));
	}
}

static void add_inputs(struct builder *builder, struct lakeml_compact *compact)
{
	const struct lakeml_net *net = builder->net;
	u32 count = 0, kind, i;

	for (kind = FLAG; kind <= GENERAL; kind++) {
		for (i = 0; i < net->inputs; i++)
			if (kind_of(&net->input[i]) == kind)
				builder->order[count++] = i;
		/* A flag without a partner is the first of the exact inputs. */
		if (kind == FLAG)
			builder->flags = count & ~1;
	}
	builder->cycles += INPUT_CYCLES * count;
	for (i = builder->flags; i < count; i++)
		add_input(builder, compact, builder->order[i]);
}

/* Return how far above and below zero a unit's sum can end. Either may be negative. */
static struct lakeml_reach reach_of(const struct lakeml_dense *dense, u32 unit, s64 bias)
{
	struct lakeml_reach reach = { bias, -bias };

	lakeml_reach_add(&reach, dense, unit, 0, 1);
	return reach;
}

static s64 farthest(struct lakeml_reach reach)
{
	return reach.up > reach.down ? reach.up : reach.down;
}

/* A curve's flat ends are left out. These return the first and the last segment that are stored. */
static u32 first_segment(const u16 *knots)
{
	u32 first = 0;

	while (first < LAKEML_KNOTS - 2 && knots[first] == knots[first + 1])
		first++;
	return first;
}

static u32 last_segment(const u16 *knots)
{
	u32 first = first_segment(knots), last = LAKEML_KNOTS - 2;

	while (last > first && knots[last - 1] == knots[last] && knots[last] == knots[last + 1])
		last--;
	return last;
}

/*
 * Give each unit just the bits that its sum needs, in the first word with room. An offset keeps the lane
 * from going below zero, and is a multiple of what the unit's shift drops.
 */
static void place_units(struct builder *builder, const struct lakeml_dense *dense)
{
	u32 activation = dense->layer->activation, j;

	for (j = 0; j < dense->layer->outputs; j++) {
		struct lakeml_reach reach = reach_of(dense, j, dense->bias[j]);
		s64 scale = dense->scale[j], multiplier = activation == LAKEML_ACT_CURVE ? scale & 0xffff : scale;
		u32 shift = activation == LAKEML_ACT_RELU ? scale : activation == LAKEML_ACT_CURVE ? scale >> 16 : 0;
		s64 lowest = -reach.down >> shift, offset = -lowest * (1LL << shift);
		u32 bits = 64 - __builtin_clzll((reach.up + offset) | 1ULL << shift), word = 0;
		struct compact_unit *unit = &builder->unit[j];

		while (builder->bits[word] + bits > 64)
			word++;
		builder->words = lakeml_max(builder->words, word + 1);
		builder->lane[j] = (struct lane){ word, builder->bits[word], offset };
		*unit = (struct compact_unit){ lowest, multiplier, (1ULL << (bits - shift)) - 1, word,
					       builder->bits[word] + shift };
		builder->bits[word] += bits;
		if (activation != LAKEML_ACT_RELU)
			unit->addend *= multiplier;
		if (activation == LAKEML_ACT_CURVE)
			unit->addend -= 16 * (S16_MIN + 256 * (s32)first_segment(dense->knots));
	}
}

/* A unit joins a word of a larger shift if its lane can hold its sum scaled up to match. */
static void place_folded(struct builder *builder, struct compact_layer *layer, const struct lakeml_dense *hidden,
			 const struct lakeml_dense *last)
{
	s64 widest = farthest(reach_of(last, 0, 0));
	struct compact_fold *fold = NULL;
	u32 lanes, bits, lane, j;
	int shift;

	for (j = 0; j < layer->units; j++) {
		widest = lakeml_max(widest, farthest(reach_of(hidden, j, hidden->bias[j])));
		builder->lane[j].word = U32_MAX;
	}
	lane = lanes = widest < 1 << 20 ? 3 : 2;
	bits = 64 / lanes;
	layer->ending = lanes == 3 ? COMPACT_FOLD_3 : COMPACT_FOLD_2;
	layer->high = ~(compact_ones(lanes) * (U32_MAX >> 1 >> __builtin_clz(layer->top + 1)));
	layer->bias = last->bias[0];
	layer->scale = last->scale[0];

	/* A larger shift leaves nothing of any sum. */
	for (shift = bits - 2; shift >= 0; shift--) {
		for (j = 0; j < layer->units; j++) {
			if (hidden->scale[j] != shift)
				continue;
			if (lane == lanes ||
			    farthest(reach_of(hidden, j, hidden->bias[j])) << (fold->shift - shift) >> (bits - 1)) {
				builder->start[builder->words] = compact_ones(lanes) << (bits - 1);
				fold = &builder->fold[builder->words++];
				*fold = (struct compact_fold){ (1ULL << (bits - 1 - shift)) - 1, shift };
				lane = 0;
			}
			builder->lane[j] = (struct lane){ builder->words - 1, lane * bits + fold->shift - shift };
			fold->outgoing += (u64)lakeml_weight(last, 0, j) << (lanes - 1 - lane) * bits;
			lane++;
		}
	}
}

/* Add an input's weights to a tile's words, which begin with the layer's word first. */
static void add_weights(const struct builder *builder, const struct lakeml_dense *dense, u32 input, u32 first,
			u32 words, u64 *out)
{
	const struct lakeml_input *in = dense->input ? &dense->input[input] : NULL;
	u64 factor = in && kind_of(in) <= EXACT ? in->multiplier : 1;
	u32 j;

	for (j = 0; j < dense->layer->outputs; j++) {
		const struct lane *lane = &builder->lane[j];

		if (lane->word - first < words)
			out[lane->word - first] += factor * lakeml_weight(dense, j, input) << lane->position;
	}
}

static void add_tile(struct builder *builder, const struct lakeml_dense *dense, u32 first, u32 words)
{
	u32 flags = dense->input ? builder->flags : 0, i, both, which;
	size_t size = words * sizeof(u64);

	put(builder, builder->start + first, size);
	for (i = 0; i < flags; i += 2) {
		struct compact_flags *pair = take(builder, sizeof(*pair) + 4 * size);

		for (which = 0; which < 2; which++) {
			u32 input = pair->input[which] = builder->order[i + which];

			for (both = 0; both < 4; both++)
				if (both >> which & 1)
					add_weights(builder, dense, input, first, words, pair->terms + both * words);
		}
	}
	for (; i < dense->layer->inputs; i++)
		add_weights(builder, dense, dense->input ? builder->order[i] : i, first, words, take(builder, size));
	builder->cycles += words * (dense->layer->inputs - flags / 2);
}

/* Return false if the layer has no compact form. */
static bool add_layer(struct builder *builder, u32 index, bool is_folded)
{
	const struct lakeml_dense *dense = &builder->net->stage[index].dense;
	struct compact_layer *layer = take(builder, sizeof(*layer));
	u32 activation = dense->layer->activation, flags = index ? 0 : builder->flags, j;

	if (builder->size > LAKEML_COMPACT_BYTES)
		return false;
	builder->layer[index] = layer;
	layer->flag_pairs = flags / 2;
	layer->levels = dense->layer->inputs - flags;
	layer->units = dense->layer->outputs;
	layer->top = dense->layer->top;
	layer->ending = activation == LAKEML_ACT_RELU ? COMPACT_RELU :
			activation == LAKEML_ACT_CURVE ? COMPACT_CURVE : COMPACT_SCORES;
	builder->words = 0;
	memset(builder->start, 0, sizeof(builder->start));
	memset(builder->bits, 0, sizeof(builder->bits));
	if (is_folded)
		place_folded(builder, layer, dense, &builder->net->stage[index + 1].dense);
	else
		place_units(builder, dense);
	layer->words = builder->words;
	if (!layer->words || layer->words > LAKEML_COMPACT_WORDS)
		return false;

	for (j = 0; j < layer->units; j++) {
		const struct lane *lane = &builder->lane[j];

		/* A curve saturates twice. From this multiplier on, the second time is enough. */
		if (activation == LAKEML_ACT_CURVE && builder->unit[j].multiplier < 16)
			return false;
		if (lane->word != U32_MAX)
			builder->start[lane->word] += (u64)(dense->bias[j] + lane->offset) << lane->position;
	}
	for (j = 0; j < layer->words; j += COMPACT_TILE)
		add_tile(builder, dense, j, lakeml_min(layer->words - j, COMPACT_TILE));
	if (is_folded)
		put(builder, builder->fold, layer->words * sizeof(*builder->fold));
	else
		put(builder, builder->unit, layer->units * sizeof(*builder->unit));
	builder->cycles += (is_folded ? layer->words : layer->units) *
			   (activation == LAKEML_ACT_CURVE ? CURVE_CYCLES : RELU_CYCLES);
	return true;
}

/* Return whether a curve never falls, and rises by at most one level in any stair. */
static bool has_stairs(const u16 *knots)
{
	u32 i;

	for (i = 0; i + 1 < LAKEML_KNOTS; i++)
		if (knots[i + 1] < knots[i] || knots[i + 1] - knots[i] > 256 / COMPACT_STAIR)
			return false;
	return knots[LAKEML_KNOTS - 1] < (1 << 15) / COMPACT_STAIR;
}

static void add_stairs(struct builder *builder, const u16 *knots, u32 segment)
{
	u16 stairs[256 / COMPACT_STAIR] = {};
	u32 point;

	/* The sum of a stair's levels is its first level times its length, plus the points after its rise. */
	for (point = 0; point < 256; point++)
		stairs[point / COMPACT_STAIR] += 2 * lakeml_curve(knots, S16_MIN + (s64)(256 * segment + point));
	put(builder, stairs, sizeof(stairs));
}

/* Store a layer's curve, unless an earlier layer has the same one. */
static void add_curve(struct builder *builder, u32 index)
{
	const u16 *knots = builder->net->stage[index].dense.knots;
	u32 first = first_segment(knots), count = last_segment(knots) + 1 - first, i;
	struct compact_layer *layer = builder->layer[index];

	layer->last = 16 * (256 * count - 1);
	if (has_stairs(knots))
		layer->ending = COMPACT_STAIRS;
	for (i = 0; i < index; i++) {
		const struct compact_layer *other = builder->layer[i];

		if (other->ending == layer->ending &&
		    !memcmp(knots, builder->net->stage[i].dense.knots, LAKEML_KNOTS * sizeof(*knots))) {
			layer->curve = (const u8 *)other - (const u8 *)layer + other->curve;
			return;
		}
	}
	layer->curve = builder->form + builder->size - (u8 *)layer;
	for (i = 0; i < count; i++) {
		u32 slope = knots[first + i + 1] - knots[first + i];
		struct compact_segment segment = { knots[first + i] * 256 + 128 - slope * 256 * i, slope };

		if (layer->ending == COMPACT_STAIRS)
			add_stairs(builder, knots, first + i);
		else
			put(builder, &segment, sizeof(segment));
	}
}

static bool build(struct builder *builder)
{
	const struct lakeml_net *net = builder->net;
	struct lakeml_compact *compact = take(builder, sizeof(*compact));
	bool folds = net->stages > 1 && net->outputs == 1 &&
		     net->stage[net->stages - 2].layer->activation == LAKEML_ACT_RELU;
	u32 layers = net->stages - folds, i;

	compact->head = net->image->head;
	add_inputs(builder, compact);
	for (i = 0; i < layers; i++)
		if (!add_layer(builder, i, folds && i + 1 == layers))
			return false;
	for (i = 0; i < layers; i++)
		if (builder->layer[i]->ending == COMPACT_CURVE && builder->size <= LAKEML_COMPACT_BYTES)
			add_curve(builder, i);
	return builder->size <= LAKEML_COMPACT_BYTES;
}

static bool is_small(const struct lakeml_net *net)
{
	u64 weights = 0;
	u32 i;

	if (!net->is_chain || net->inputs > MAX_WIDTH)
		return false;
	for (i = 0; i < net->stages; i++) {
		if (net->stage[i].layer->outputs > MAX_WIDTH)
			return false;
		weights += net->stage[i].layer->inputs * net->stage[i].layer->outputs;
	}
	return weights <= MAX_WEIGHTS;
}

bool lakeml_compact_pack(struct lakeml_engine *engine)
{
	struct builder *builder;

	if (!is_small(&engine->net))
		return true;
	builder = lakeml_alloc(sizeof(*builder));
	if (!builder)
		return false;
	builder->net = &engine->net;
	builder->form = (u8 *)engine->compact;
	if (build(builder)) {
		engine->compact_size = builder->size;
		engine->compact_cycles = builder->cycles;
	}
	lakeml_free(builder);
	return true;
}

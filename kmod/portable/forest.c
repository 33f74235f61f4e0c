// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Checks a forest, and defines its scores by a plain walk. forest_run.c has the faster methods. */
#include "net.h"

/* Trees that are walked side by side, so that one's loads hide behind another's. */
#define ABREAST 4
/* A step down a tree takes about as long as this many multiply-adds. */
#define STEP_COST 8

static bool branch_is_valid(const struct lakeml_net *net, u32 index)
{
	const struct lakeml_branch *all = net->trees.branch, *branch = &all[index];
	u32 flags = branch->input & (LAKEML_BRANCH_CATEGORICAL | LAKEML_BRANCH_MISSING_RIGHT);
	u64 first = (u32)branch->threshold, words = (u64)branch->threshold >> 32;

	if (branch->input - flags >= net->inputs)
		return false;
	if (!branch->height)
		return branch->left == index && branch->threshold == S64_MAX && !flags;
	if (flags & LAKEML_BRANCH_CATEGORICAL && (!words || first + words > net->trees.forest->set_words))
		return false;
	return branch->left < net->trees.forest->branches - 1 &&
	       all[branch->left].height < branch->height &&
	       all[branch->left + 1].height < branch->height;
}

const char *lakeml_forest_parse(struct lakeml_net *net, const struct lakeml_layer *layer)
{
	const struct lakeml_forest *forest = (const void *)(layer + 1);
	struct lakeml_trees *trees = &net->trees;
	u64 roots, values;
	u32 i;

	if (net->image->layers != 1 || net->has_log)
		return "a forest must be a model's only layer, on plain inputs";
	if (layer->size < sizeof(*layer) + sizeof(*forest) || layer->activation ||
	    layer->weight_bytes || layer->outputs > LAKEML_MAX_WIDTH ||
	    !forest->width || layer->outputs % forest->width)
		return "a layer's size does not match its shape";
	roots = ALIGN((u64)forest->trees * sizeof(u32), 8);
	values = ALIGN((u64)forest->branches * forest->width * sizeof(s32), 8);
	if (layer->size != sizeof(*layer) + sizeof(*forest) + layer->outputs * sizeof(s64) + roots +
			   (u64)forest->branches * sizeof(struct lakeml_branch) + values +
			   (u64)forest->set_words * sizeof(u64))
		return "a layer's size does not match its shape";

	trees->forest = forest;
	trees->base = (const void *)(forest + 1);
	trees->root = (const void *)(trees->base + layer->outputs);
	trees->branch = (const void *)((const char *)trees->root + roots);
	trees->value = (const void *)(trees->branch + forest->branches);
	trees->sets = (const void *)((const char *)trees->value + values);

	/* An image has room for fewer than 2^22 trees, which add less than 2^53. */
	for (i = 0; i < layer->outputs; i++)
		if (trees->base[i] > S64_MAX / 2 || trees->base[i] < -S64_MAX / 2)
			return "a forest's sums can overflow 64 bits";
	for (i = 0; i < forest->branches; i++) {
		if (!branch_is_valid(net, i))
			return "a tree has a branch that leads nowhere, or in a circle";
		trees->has_flags |= trees->branch[i].input > LAKEML_BRANCH_INDEX;
	}
	for (i = 0; i < forest->trees; i++) {
		if (trees->root[i] >= forest->branches)
			return "a tree has no root";
		net->cost += STEP_COST * trees->branch[trees->root[i]].height + forest->width;
	}
	return NULL;
}

static __always_inline void walk(const struct lakeml_trees *trees, const s64 *row, u32 first,
				 u32 count, u32 *at)
{
	u32 heights, i;

	LAKEML_UNROLL
	for (i = 0; i < count; i++)
		at[i] = trees->root[first + i];
	do {
		heights = 0;
		LAKEML_UNROLL
		for (i = 0; i < count; i++) {
			const struct lakeml_branch *branch = &trees->branch[at[i]];

			heights |= branch->height;
			at[i] = branch->left + (!trees->has_flags ? row[branch->input] > branch->threshold :
				lakeml_goes_right(trees, branch, row[branch->input & LAKEML_BRANCH_INDEX]));
		}
	} while (heights > 1);
}

void lakeml_forest_scores(const struct lakeml_net *net, const s64 *row, s64 *scores)
{
	const struct lakeml_trees *trees = &net->trees;
	u32 width = trees->forest->width, output = 0, leaf[ABREAST], tree, count, i, j;

	for (j = 0; j < net->outputs; j++)
		scores[j] = trees->base[j];
	for (tree = 0; tree < trees->forest->trees; tree += count) {
		count = trees->forest->trees - tree >= ABREAST ? ABREAST : 1;
		if (count == ABREAST)
			walk(trees, row, tree, ABREAST, leaf);
		else
			walk(trees, row, tree, 1, leaf);
		for (i = 0; i < count; i++) {
			for (j = 0; j < width; j++)
				scores[output + j] += trees->value[(size_t)leaf[i] * width + j];
			output = output + width < net->outputs ? output + width : 0;
		}
	}
}

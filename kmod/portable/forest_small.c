// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Lays out the leaves of small trees. */
#include "forest_small.h"

bool lakeml_unfold(struct lakeml_unfolded *unfolded, const struct lakeml_trees *trees, u32 tree,
		   u32 most_leaves)
{
	u32 at = trees->root[tree], splits = 0, depth = 0;

	unfolded->leaves = 0;
	for (;;) {
		struct lakeml_split *split;

		/* A split stays open while its left subtree is visited. */
		for (; trees->branch[at].height; at = trees->branch[at].left) {
			if (splits == most_leaves - 1)
				return false;
			unfolded->open[depth++] = splits;
			unfolded->split[splits++] = (struct lakeml_split){ &trees->branch[at], unfolded->leaves };
		}
		unfolded->leaf[unfolded->leaves++] = trees->forest->width > 1 ? (s32)at : trees->value[at];
		if (!depth)
			return true;
		split = &unfolded->split[unfolded->open[--depth]];
		split->middle = unfolded->leaves;
		at = split->branch->left + 1;
	}
}

void lakeml_leaves_append(struct lakeml_leaves *leaves, u32 position, u32 first, u32 output)
{
	if (!leaves->runs || leaves->run[leaves->runs - 1].output != output)
		leaves->run[leaves->runs++].output = output;
	leaves->run[leaves->runs - 1].trees++;
	leaves->first[position] = first;
}

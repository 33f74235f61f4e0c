// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Builds the searches of forest_search.h. */
#include "forest_search.h"

static void sift_down(u64 *keys, u32 at, u32 count)
{
	u64 key = keys[at];
	u32 child;

	for (; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && keys[child + 1] > keys[child];
		if (keys[child] <= key)
			break;
		keys[at] = keys[child];
	}
	keys[at] = key;
}

u32 lakeml_sort_unique(u64 *keys, u32 count)
{
	u32 kept = 0, i;

	for (i = count / 2; i--;)
		sift_down(keys, i, count);
	for (i = count; i-- > 1;) {
		u64 largest = keys[0];

		keys[0] = keys[i];
		keys[i] = largest;
		sift_down(keys, 0, i);
	}
	for (i = 0; i < count; i++)
		if (!kept || keys[i] != keys[kept - 1])
			keys[kept++] = keys[i];
	return kept;
}

void lakeml_search_fill(u64 *keys, u32 lane, u32 depth, const u64 *cuts, u32 count)
{
	u32 first = (LAKEML_SEARCH_LANES + lane) << depth, position;

	/* The nodes beyond the cuts get a key that no value is above. */
	for (position = 1; position < 1U << depth; position++)
		keys[(first + position) >> (1 + __builtin_ctz(position))] =
			position <= count ? cuts[position - 1] : ~0ULL;
}

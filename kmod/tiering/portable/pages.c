// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "pages.h"

const char *const lakeml_page_names[] = {
	"count_1", "count_2", "count_3", "count_4", "count_5", "count_6",
	"average", "slow_average", "last_count", "age", "gap", "older_gap", "early", "late",
	"below_distance", "below_length", "below_gap", "below_count",
	"above_distance", "above_length", "above_gap", "above_count",
};

/* The averages are in 256ths of an access. */
static void roll(struct lakeml_page *page)
{
	u32 i;

	for (i = LAKEML_PAGE_HISTORY - 1; i; i--)
		page->count[i] = page->count[i - 1];
	page->count[0] = page->now;
	page->average = (4 * page->average + 256ULL * page->now) / 5;
	page->slow_average = (31 * page->slow_average + 256ULL * page->now) / 32;
	page->age += page->age < LAKEML_PAGE_FAR;
	if (page->now) {
		/* A use in the very next epoch continues the previous one, and leaves the gaps unchanged. */
		if (page->age > 1) {
			page->older_gap = page->gap;
			page->gap = page->age;
		}
		page->age = 0;
		page->last_count = page->now;
	}
	page->now = 0;
}

/* A walk in one direction: the last used page that it met, and the length of that one's run. */
struct walk {
	const struct lakeml_page *used;
	u16 length;
};

static struct lakeml_neighbours step(struct walk *walk, const struct lakeml_page *page)
{
	struct lakeml_neighbours seen = { .distance = LAKEML_PAGE_FAR };
	const struct lakeml_page *used = walk->used;
	u64 distance = used ? lakeml_max(page->number, used->number) - lakeml_min(page->number, used->number) :
			      LAKEML_PAGE_FAR;

	if (distance < LAKEML_PAGE_FAR)
		seen = (struct lakeml_neighbours){ distance, walk->length, used->gap,
						   lakeml_min(used->count[0], S16_MAX) };
	if (page->count[0])
		*walk = (struct walk){ page, distance == 1 ? lakeml_min(walk->length + 1, LAKEML_PAGE_FAR) : 1 };
	return seen;
}

void lakeml_pages_close(struct lakeml_page *pages, size_t count)
{
	struct walk up = {}, down = {};
	size_t i;

	for (i = 0; i < count; i++) {
		roll(&pages[i]);
		pages[i].below = step(&up, &pages[i]);
	}
	while (i--)
		pages[i].above = step(&down, &pages[i]);
}

static s64 *put_neighbours(s64 *features, const struct lakeml_neighbours *side)
{
	*features++ = side->distance;
	*features++ = side->length;
	*features++ = side->gap;
	*features++ = side->count;
	return features;
}

void lakeml_page_features(const struct lakeml_page *page, s64 *features)
{
	/* How far the next epoch is from one gap after the last use. */
	s64 due = page->gap < LAKEML_PAGE_FAR ? page->gap - page->age - 1 : LAKEML_PAGE_FAR;
	u32 i;

	for (i = 0; i < LAKEML_PAGE_HISTORY; i++)
		*features++ = page->count[i];
	*features++ = page->average;
	*features++ = page->slow_average;
	*features++ = page->last_count;
	*features++ = page->age;
	*features++ = page->gap;
	*features++ = page->older_gap;
	*features++ = due > 0 ? due : 0;
	*features++ = due < 0 ? -due : 0;
	put_neighbours(put_neighbours(features, &page->below), &page->above);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "pages.h"

const char *const lakeml_page_names[] = {
	"count_1", "count_2", "count_3", "count_4", "count_5", "count_6",
	"average", "slow_average", "last_count", "age", "gap", "older_gap", "early", "late",
	"below_distance", "below_length", "below_gap", "below_count",
	"above_distance", "above_length", "above_gap", "above_count",
	"quick_average", "burst", "older_burst", "burst_left", "bursts", "burst_age", "period",
	"due", "shared_due", "below_lag", "above_lag", "nearby", "recurring",
};

/* The averages are in 256ths of an access. */
static void roll(struct lakeml_page *page)
{
	u32 i;

	for (i = LAKEML_PAGE_HISTORY - 1; i; i--)
		page->count[i] = page->count[i - 1];
	page->count[0] = page->now;
	page->quick_average = (page->quick_average + 256ULL * page->now) / 2;
	page->average = (4 * page->average + 256ULL * page->now) / 5;
	page->slow_average = (31 * page->slow_average + 256ULL * page->now) / 32;
	page->age += page->age < LAKEML_PAGE_FAR;
	page->burst_age += page->burst_age < LAKEML_PAGE_FAR;
	if (page->now) {
		/* A use in the very next epoch continues the previous one, and leaves the gaps unchanged. */
		if (page->age > 1) {
			page->older_gap = page->gap;
			page->gap = page->age;
			page->period = page->burst_age;
			page->older_burst = page->burst;
			page->bursts += page->bursts < LAKEML_PAGE_FAR;
			page->burst_age = 0;
			page->burst = 0;
		}
		page->burst = lakeml_min((u64)page->burst + page->now, U32_MAX);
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

/* A run of n used pages reaches n pages to either side. */
static u32 count_in_reach(const struct lakeml_neighbours *side)
{
	return side->distance <= side->length ? side->count : 0;
}

/* A majority vote in one pass, by Boyer and Moore's method, in which each access is a vote. */
struct vote {
	u16 period;
	s64 lead;
};

static void cast_votes(struct vote *vote, const struct lakeml_page *page)
{
	if (page->period == LAKEML_PAGE_FAR)
		return;
	vote->lead += page->period == vote->period ? page->count[0] : -(s64)page->count[0];
	if (vote->lead < 0)
		*vote = (struct vote){ page->period, -vote->lead };
}

void lakeml_pages_close(struct lakeml_page *pages, size_t count)
{
	struct vote vote = { .period = LAKEML_PAGE_FAR };
	struct walk up = {}, down = {};
	size_t i;

	for (i = 0; i < count; i++) {
		roll(&pages[i]);
		pages[i].below = step(&up, &pages[i]);
		cast_votes(&vote, &pages[i]);
	}
	while (i--) {
		struct lakeml_page *page = &pages[i];

		page->above = step(&down, page);
		page->shared_period = vote.period;
		page->nearby = lakeml_max(page->count[0],
					  lakeml_max(count_in_reach(&page->below), count_in_reach(&page->above)));
	}
}

static s64 *put_neighbours(s64 *features, const struct lakeml_neighbours *side)
{
	*features++ = side->distance;
	*features++ = side->length;
	*features++ = side->gap;
	*features++ = side->count;
	return features;
}

/* Return the epochs until a period ends, which are negative once it has. */
static s64 time_left(u16 period, u16 elapsed)
{
	return period && period < LAKEML_PAGE_FAR ? period - elapsed : LAKEML_PAGE_FAR;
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
	features = put_neighbours(put_neighbours(features, &page->below), &page->above);
	*features++ = page->quick_average;
	*features++ = page->burst;
	*features++ = page->older_burst;
	*features++ = page->age ? page->burst : (s64)page->older_burst - page->burst;
	*features++ = page->bursts;
	*features++ = page->burst_age;
	*features++ = page->period;
	*features++ = time_left(page->period, page->burst_age);
	*features++ = time_left(page->shared_period, page->burst_age);
	*features++ = time_left(page->below.gap, page->age);
	*features++ = time_left(page->above.gap, page->age);
	*features++ = page->nearby;
	*features++ = due ? page->count[0] : page->last_count;
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "heat.h"

#define MOST_TICKS 1023
/* From RETAINED bounces on, a closed knode stays in fast memory. From UNWELCOME on, it is not promoted. */
#define RETAINED 2
#define UNWELCOME 8
#define FORGIVEN_EVERY 64
#define PREDICTION_TICKS 64
/* New pages decay to this percentage in about ten ticks. */
#define MOSTLY_YOUNG 75

const char *const lakeml_knode_names[LAKEML_KNODE_FEATURES] = {
	"inuse", "age", "life", "gap", "older_gap", "busy_ticks", "opens", "pages", "last_read", "last_written",
	"average", "was_written", "is_mapped", "reuse", "total_reuse", "young",
};

static void step(u16 *count)
{
	*count += *count < MOST_TICKS;
}

void lakeml_heat_open(struct lakeml_heat *heat)
{
	heat->inuse++;
	step(&heat->opens);
}

void lakeml_heat_close(struct lakeml_heat *heat)
{
	heat->inuse -= !!heat->inuse;
	heat->is_mapped &= !!heat->inuse;
}

void lakeml_heat_use(struct lakeml_heat *heat, u32 read, u32 written)
{
	heat->read = lakeml_min((u64)heat->read + read, 1 << 22);
	heat->written = lakeml_min((u64)heat->written + written, 1 << 22);
	heat->is_used = heat->is_active = true;
}

void lakeml_heat_bounce(struct lakeml_heat *heat)
{
	heat->bounces += heat->bounces < 2 * UNWELCOME;
}

void lakeml_heat_tick(struct lakeml_heat *heat, u32 cold_ticks, u32 average_ticks)
{
	lakeml_reuse_tick(&heat->reuse, heat->pages, average_ticks);
	step(&heat->life);
	step(&heat->age);
	if (heat->is_used) {
		if (heat->age > 1) {
			heat->older_gap = heat->gap;
			heat->gap = heat->age;
		}
		if (heat->is_out)
			lakeml_heat_bounce(heat);
		step(&heat->busy_ticks);
		heat->age = heat->is_out = 0;
		heat->last_read = heat->read;
		heat->last_written = heat->written;
		heat->was_written |= !!heat->written;
	}
	/* In sixteenths of a page. */
	heat->average = (7 * heat->average + 16 * (heat->read + heat->written)) / 8;
	heat->read = heat->written = heat->is_used = 0;
	if (heat->age >= cold_ticks)
		heat->bounces = 0;
	if (!(++heat->clock % FORGIVEN_EVERY) && heat->bounces >= UNWELCOME)
		heat->bounces /= 2;
	/* A prediction lasts until the next use, or until the knode has been idle for much longer. */
	if (!heat->age || heat->age == 4 || heat->age == 16 || !(heat->clock % PREDICTION_TICKS))
		heat->is_predicted = false;
}

void lakeml_heat_features(const struct lakeml_heat *heat, s64 *features)
{
	const s64 values[LAKEML_KNODE_FEATURES] = {
		heat->inuse, heat->age, heat->life, heat->gap, heat->older_gap, heat->busy_ticks, heat->opens,
		heat->pages, heat->last_read, heat->last_written, heat->average, heat->was_written, heat->is_mapped,
		heat->reuse.recent, lakeml_reuse_total(&heat->reuse), lakeml_young_share(&heat->reuse, heat->pages),
	};

	memcpy(features, values, sizeof(values));
}

u32 lakeml_wait_class(u32 ticks)
{
	return (ticks > 2) + (ticks > 10) + (ticks > LAKEML_HORIZON);
}

struct lakeml_claim lakeml_heat_claim(struct lakeml_heat *heat, u32 cold_ticks, s64 wait_class)
{
	struct lakeml_claim claim = {
		.rank = heat->age, .pages = heat->pages, .fast = heat->fast, .reuse = heat->reuse.recent,
		.is_new = lakeml_young_share(&heat->reuse, heat->pages) > MOSTLY_YOUNG,
	};

	if (wait_class == LAKEML_MISSING) {
		/* Uses of a mapping leave no trace once its pages have been faulted in. */
		claim.is_active = heat->is_mapped || ((heat->inuse || heat->bounces >= RETAINED) && heat->age < cold_ticks);
		claim.is_wanted = claim.is_active && (!heat->age || heat->is_mapped);
	} else {
		wait_class = lakeml_clamp(wait_class, 0, LAKEML_WAITS - 1);
		claim.rank += wait_class * (MOST_TICKS + 1);
		claim.is_active = wait_class <= LAKEML_LAST_ACTIVE_WAIT;
		claim.is_wanted = !wait_class;
	}
	heat->is_following &= heat->inuse && heat->fast < heat->pages && heat->age < MOST_TICKS;
	claim.is_active |= heat->is_following;
	claim.is_wanted |= heat->is_following;
	claim.is_wanted &= heat->bounces < UNWELCOME;
	claim.is_unseen = claim.is_wanted && (heat->is_mapped || heat->is_following);
	heat->is_active = claim.is_active;
	heat->is_out |= !claim.is_active;
	return claim;
}

int lakeml_hotter_first(const void *one, const void *other)
{
	const struct lakeml_claim *a = one, *b = other;

	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	/* Among equally hot knodes, a smaller file gets more use from each page. */
	if (a->pages != b->pages)
		return a->pages < b->pages ? -1 : 1;
	return (a->owner > b->owner) - (a->owner < b->owner);
}

/*
 * An active knode yields fast memory to newly allocated pages, but never to another knode's
 * promotion, which would make the two thrash. An inactive knode yields to both, and keeps its pages
 * while neither needs the room.
 */
void lakeml_grant(struct lakeml_claim *claims, u32 count, u32 budget, u64 shortage)
{
	struct lakeml_claim *claim, *end = claims + count;
	u32 room = budget - budget / LAKEML_HEADROOM;
	u64 inactive_pages = 0;

	for (claim = claims; claim < end; claim++) {
		claim->granted = claim->is_deleted ? claim->fast : 0;
		room -= lakeml_min(room, claim->granted);
	}
	for (claim = claims; claim < end; claim++) {
		if (claim->is_active && !claim->is_deleted) {
			claim->granted = lakeml_min(claim->fast, room);
			room -= claim->granted;
		} else if (!claim->is_deleted) {
			inactive_pages += claim->fast;
		}
	}
	for (claim = claims; claim < end; claim++) {
		u32 more = claim->is_wanted && !claim->is_deleted ? lakeml_min(claim->pages - claim->granted, room) : 0;

		claim->granted += more;
		room -= more;
	}
	room = lakeml_min(room, inactive_pages - lakeml_min(inactive_pages, shortage));
	for (claim = claims; claim < end; claim++) {
		if (!claim->is_active && !claim->is_deleted) {
			claim->granted = lakeml_min(claim->fast, room);
			room -= claim->granted;
		}
	}
}

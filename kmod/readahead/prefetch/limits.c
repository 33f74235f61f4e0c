// SPDX-License-Identifier: GPL-2.0
/*
 * Limits the rate of prefetching, and backs off under memory pressure.
 *
 * A cgroup that is full of page cache is under no pressure, because new pages replace old ones. But a
 * page cannot be reclaimed while it is being read, and a cgroup full of those would have a task killed.
 * So the pages in flight are kept to half of the room, which is what is free or holds page cache.
 */
#include <linux/ktime.h>
#include <linux/mm.h>

#include "hook.h"

/* The rate may be saved up for this long. */
#define BURST_NS	(NSEC_PER_SEC / 10)
#define BACK_OFF_NS	(NSEC_PER_SEC / 50)
#define MIN_ROOM	128L
#define MAX_ROOM	32768L
/* A cgroup is ordinarily above its memory.high by a few batches of charges. */
#define HIGH_SLACK	256
/* Prefetching stops while less than this part of the machine's memory is available. */
#define RESERVE_PART	64

/* In billionths of a page. A candidate may overdraw it. */
static s64 credit;
static u64 credited_ns, resumes_ns;

/* Prefetches that may be in flight. A batch is taken to have arrived once its last page has. */
static struct batch {
	u32 pages;
	u32 file, last_page;
} older, newer;

void limits_reset(void)
{
	older = newer = (struct batch){};
}

void limits_back_off(void)
{
	resumes_ns = ktime_get_ns() + BACK_OFF_NS;
}

static bool has_credit(u64 now_ns)
{
	s64 rate = READ_ONCE(settings.pages_per_second);

	credit += rate * min_t(u64, now_ns - credited_ns, 100 * NSEC_PER_SEC);
	credit = min_t(s64, credit, rate * BURST_NS);
	credited_ns = now_ns;
	return credit > 0;
}

/* memcg_page_state() is not exported, so this adds up the sizes of both kinds of LRU list. */
static long cached_pages(const struct mem_cgroup *memcg)
{
	long pages = 0;
	int node, zone;

	for_each_node_state(node, N_MEMORY) {
		struct lruvec *lists = &memcg->nodeinfo[node]->lruvec;

		for (zone = 0; zone < MAX_NR_ZONES; zone++) {
#ifdef CONFIG_LRU_GEN
			int generation;

			for (generation = 0; generation < MAX_NR_GENS; generation++)
				pages += READ_ONCE(lists->lrugen.nr_pages[generation][LRU_GEN_FILE][zone]);
#endif
			pages += mem_cgroup_get_zone_lru_size(lists, LRU_INACTIVE_FILE, zone) +
				 mem_cgroup_get_zone_lru_size(lists, LRU_ACTIVE_FILE, zone);
		}
	}
	return pages;
}

static long room_in_cgroup(struct mem_cgroup *memcg)
{
	struct mem_cgroup *level;
	long unused = MAX_ROOM;

	if (!mem_cgroup_online(memcg))
		return 0;
	for (level = memcg; level; level = parent_mem_cgroup(level)) {
		long usage = page_counter_read(&level->memory), high = READ_ONCE(level->memory.high);

		if (usage - high > HIGH_SLACK)
			return 0;
		unused = min3(unused, high - usage, (long)READ_ONCE(level->memory.max) - usage);
	}
	return unused < MAX_ROOM ? unused + cached_pages(memcg) : unused;
}

static bool has_arrived(const struct batch *batch)
{
	struct address_space *mapping = batch->pages ? files_open(batch->file) : NULL;

	return !mapping || page_state(mapping, batch->last_page) != PAGE_IS_ARRIVING;
}

/* Return whether the newer batch can take that many pages. Each batch may have a quarter of the room. */
static bool make_room(struct mem_cgroup *memcg, u32 pages)
{
	long room = min(MAX_ROOM, si_mem_available() - (long)(totalram_pages() / RESERVE_PART));

	if (memcg)
		room = min(room, room_in_cgroup(memcg));
	if (room < MIN_ROOM || pages > room / 4)
		return false;
	if (newer.pages + pages <= room / 4)
		return true;
	if (!has_arrived(&older))
		return false;
	older = newer;
	newer.pages = 0;
	return true;
}

bool limits_admit(struct mem_cgroup *memcg, const struct lakeml_candidate *candidate)
{
	u64 pages = hweight64(candidate->absent), now_ns = ktime_get_ns();

	if (!has_credit(now_ns)) {
		this_cpu_add(totals[OVER_RATE], pages);
		return false;
	}
	if (now_ns < resumes_ns || !make_room(memcg, pages)) {
		this_cpu_add(totals[UNDER_PRESSURE], pages);
		return false;
	}
	credit -= pages * NSEC_PER_SEC;
	newer = (struct batch){ newer.pages + pages, candidate->file, candidate->page + fls64(candidate->absent) - 1 };
	return true;
}

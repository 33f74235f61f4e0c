// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "reuse.h"

#define PAGE_BYTES 4096
#define ONE (1ULL << 16)
/* This keeps the products below within 64 bits. */
#define MOST_BYTES (1ULL << 34)
#define INFLOW_TICKS 16
#define BURST_TICKS 4

static u64 decayed(u64 sum, u32 ticks)
{
	return sum - DIV_ROUND_UP(sum, ticks);
}

void lakeml_reuse_tick(struct lakeml_reuse *reuse, u32 pages, u32 average_ticks)
{
	u64 bytes = lakeml_min(reuse->bytes, MOST_BYTES), first_bytes, per_page;

	pages = lakeml_max(pages, 1);
	reuse->unused_bytes += (u64)reuse->born * PAGE_BYTES;
	first_bytes = lakeml_min(bytes, reuse->unused_bytes);
	reuse->unused_bytes = lakeml_min(reuse->unused_bytes - first_bytes, (u64)pages * PAGE_BYTES);

	per_page = (bytes - first_bytes) * ONE / PAGE_BYTES / pages;
	reuse->total += per_page;
	reuse->average = decayed(reuse->average, average_ticks) + per_page;
	reuse->recent = lakeml_min(reuse->average * LAKEML_HORIZON / average_ticks * 100 / ONE, LAKEML_MOST_REUSE);

	reuse->young = lakeml_min(decayed(reuse->young, LAKEML_HORIZON) + reuse->born * ONE, pages * ONE);
	reuse->young_uses = bytes * (reuse->young / pages) / PAGE_BYTES;
	reuse->last_born = reuse->born;
	reuse->bytes = reuse->born = 0;
}

u32 lakeml_reuse_total(const struct lakeml_reuse *reuse)
{
	return reuse->total * 100 / ONE;
}

u32 lakeml_young_share(const struct lakeml_reuse *reuse, u32 pages)
{
	return lakeml_min(reuse->young * 100 / ONE / lakeml_max(pages, 1), 100);
}

void lakeml_inflow_age(struct lakeml_inflow *inflow)
{
	inflow->pages = decayed(inflow->pages, INFLOW_TICKS);
	inflow->uses = decayed(inflow->uses, INFLOW_TICKS);
	inflow->recent_pages = decayed(inflow->recent_pages, BURST_TICKS);
}

void lakeml_inflow_add(struct lakeml_inflow *inflow, const struct lakeml_reuse *reuse)
{
	inflow->pages += reuse->last_born * ONE;
	inflow->recent_pages += reuse->last_born * ONE;
	inflow->uses += reuse->young_uses;
}

u32 lakeml_inflow_uses(const struct lakeml_inflow *inflow)
{
	return inflow->pages < ONE ? 0 : lakeml_min(inflow->uses * 100 / inflow->pages, LAKEML_MOST_REUSE);
}

u64 lakeml_inflow_pages(const struct lakeml_inflow *inflow)
{
	return inflow->recent_pages / BURST_TICKS / ONE;
}

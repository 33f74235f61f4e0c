/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_TIERING_H
#define LAKEML_TIERING_H

#include <linux/mm.h>

#include "../include/lakeml_enclave.h"
#include "portable/placement.h"

#define MAX_PAGES	(1U << 24)
/* A page that could not be moved is left alone for this many epochs, so that others get a turn. */
#define STUCK_EPOCHS	16

/* In a page's flags. */
enum {
	IS_FAST = 1,
	IS_SEEN = 2,		/* by the last scan */
	IS_SCORED = 4,		/* by the model, when the last epoch ended */
	IS_MOVING = 16,
	PACE = 224,		/* with an agent: the page is scanned once in 2^PACE scans */
};

#define PACE_SHIFT	5
#define MAX_PACE	4

/* @phase counts an epoch's scans from 1, and is 0 for one that leaves no page out. */
static inline bool is_due(const struct lakeml_page *page, u32 phase)
{
	return !(phase & ((1 << (page->flags >> PACE_SHIFT)) - 1));
}

/* The anonymous pages that one process had at the last scan, in ascending order. */
struct space {
	struct lakeml_page *pages;
	u32 count, room;
	u32 fast;
	u32 arrivals;		/* the pages that this epoch's scans have found for the first time */
};

struct tiers {
	int fast_node, slow_node;
	u32 budget;
	u32 moves;		/* the most in this epoch */
	struct lakeml_tier_policy policy;
};

/* Since the hook was turned on. */
struct totals {
	u64 scans, seen, seen_fast, promoted, demoted, failed;
};

/* main.c. Only the scanning work changes which pages are tracked, and it holds the lock to do so. */
extern struct lakeml_hook tiering_hook;
extern struct mutex space_lock;
extern struct space tracked;
extern struct totals totals;
struct mm_struct *tracked_mm(void);

/* agent.c. agent_get() returns the enclave with a reference if it has an agent, and otherwise NULL. */
extern struct lakeml_subsystem memory_subsystem;
struct lakeml_enclave *agent_get(void);
void agent_forget(void);
/* For the scanning work, without the lock. */
void agent_report(struct lakeml_enclave *enclave, u32 number, u32 count, struct pid *pid, const struct tiers *tiers);

/* scan.c. Fill @next with the process's pages, which keep the history that they had in @last. */
void scan_space(struct mm_struct *mm, const struct space *last, struct space *next, int fast_node, u32 phase);

/* place.c */
void end_epoch(struct lakeml_hook *hook, struct mm_struct *mm, struct space *space, struct tiers *tiers);

/* move.c. Migrate the flagged pages, within the budget and the rate limit, and return how many moved. */
u32 demote(struct mm_struct *mm, struct space *space, struct tiers *tiers);
u32 promote(struct mm_struct *mm, struct space *space, struct tiers *tiers);

#endif

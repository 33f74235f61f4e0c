/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_TIERING_H
#define LAKEML_TIERING_H

#include <linux/mm.h>

#include "../include/lakeml.h"
#include "portable/pages.h"

#define MAX_PAGES	(1U << 24)
/* A page that could not be moved is left alone for this many epochs, so that others get a turn. */
#define STUCK_EPOCHS	16

/* In a page's flags. */
enum {
	IS_FAST = 1,
	IS_SEEN = 2,		/* by the last scan */
	IS_SCORED = 4,
	IS_WANTED = 8,		/* its last score was above 0 */
	IS_MOVING = 16,
};

/* The anonymous pages that one process had at the last scan, in ascending order. */
struct space {
	struct lakeml_page *pages;
	u32 count, room;
	u32 fast;
};

struct tiers {
	int fast_node, slow_node;
	u32 budget;
	u32 moves;		/* the most in this epoch */
};

/* Since the hook was turned on. Only the scanning work writes them. */
struct totals {
	u64 scans, seen, seen_fast, promoted, demoted, failed;
};

extern struct totals totals;

/* scan.c. Fills @next, whose pages keep the past that they had in @last. */
void scan_space(struct mm_struct *mm, const struct space *last, struct space *next, int fast_node);

/* place.c */
void end_epoch(struct lakeml_hook *hook, struct mm_struct *mm, struct space *space, const struct tiers *tiers);

/* move.c. Moves up to @most of the pages whose IS_MOVING and IS_FAST are @flags, and says how many. */
u32 move_flagged(struct lakeml_hook *hook, struct mm_struct *mm, struct space *space, u8 flags, int node,
		 u32 most);

#endif

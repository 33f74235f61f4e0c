// SPDX-License-Identifier: GPL-2.0
/* Turns the prefetcher's counts into the module's statistics, and into the guard's figure. */
#include "hook.h"

/* The share of fewer pages than this is mostly chance. */
#define SAMPLE_PAGES	256
/*
 * A sample counts as at least this part of the pages that readers have missed meanwhile. So a policy
 * that prefetches next to nothing is healthy, even if none of that is used.
 */
#define MISSED_PART	10

static struct lakeml_prefetch_counts published, sample_start;
static DEFINE_SPINLOCK(health_lock);
static struct lakeml_total health;

void health_reset(void)
{
	published = sample_start = (struct lakeml_prefetch_counts){};
}

static void publish(const struct lakeml_prefetch_counts *counts)
{
	this_cpu_add(totals[PREFETCHED], counts->prefetched - published.prefetched);
	this_cpu_add(totals[USED], counts->used - published.used);
	this_cpu_add(totals[LATE], counts->late - published.late);
	this_cpu_add(totals[WASTED], counts->wasted - published.wasted);
	published = *counts;
}

void health_update(const struct lakeml_prefetch_counts *counts)
{
	u64 wasted = counts->wasted - sample_start.wasted;
	u64 settled = wasted + counts->used - sample_start.used + counts->late - sample_start.late;

	publish(counts);
	/* In shadow, the leftovers of an enforcing model would pass for the baseline of Linux's readahead. */
	if (!is_enforcing()) {
		sample_start = *counts;
	} else if (settled >= SAMPLE_PAGES) {
		spin_lock(&health_lock);
		health.sum += wasted * LAKEML_RATIO_ONE;
		health.count += max(settled, (counts->missed - sample_start.missed) / MISSED_PART);
		spin_unlock(&health_lock);
		sample_start = *counts;
	}
}

void health_measure(struct lakeml_hook *hook, struct lakeml_total *total)
{
	spin_lock(&health_lock);
	*total = health;
	spin_unlock(&health_lock);
}

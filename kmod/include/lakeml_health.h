/* SPDX-License-Identifier: GPL-2.0 */
/* Ready-made health figures, for the `measure_health` of a struct lakeml_hook. */
#ifndef LAKEML_HEALTH_H
#define LAKEML_HEALTH_H

#include <linux/sched/clock.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "lakeml.h"

/* The default guard tolerates an avoidable wait up to this long. */
#define LAKEML_AVOIDABLE_WAIT_FLOOR	NSEC_PER_MSEC

#ifdef CONFIG_SCHED_INFO
/*
 * Return by how many tasks a task's run queue is too long. @own is that queue's length, and
 * @lengths has every CPU's. A queue may hold 2 * shortest + 1 tasks, where shortest is the length
 * of the shortest queue that the task's affinity allows. So beside an idle CPU, a queue of 4 has an
 * excess of 3.
 */
static inline u32 lakeml_queue_excess(const struct task_struct *task, const u32 *lengths, u32 own)
{
	u32 shortest = own, cpu;

	for_each_cpu_and(cpu, &task->cpus_mask, cpu_active_mask)
		shortest = min(shortest, lengths[cpu]);
	return own - min(own, 2 * shortest + 1);
}

/*
 * Add how long the queued tasks have waited so far. Each wait is weighted by the fraction of its
 * queue that is excess, so a machine that is busy but balanced has a low figure.
 */
static inline void lakeml_avoidable_wait(struct lakeml_hook *hook, struct lakeml_total *total)
{
	u32 *lengths = kcalloc(nr_cpu_ids, sizeof(*lengths), GFP_KERNEL);
	struct task_struct *process, *task;

	if (!lengths)
		return;
	rcu_read_lock();
	for_each_process_thread(process, task)
		if (task != current && task_is_running(task))
			lengths[task_cpu(task)]++;
	for_each_process_thread(process, task) {
		u64 queued = READ_ONCE(task->sched_info.last_queued);
		u32 own = lengths[task_cpu(task)];

		if (task == current || !task_is_running(task))
			continue;
		total->demand++;
		total->count += !!queued;
		if (!queued || own < 2)
			continue;
		preempt_disable();
		total->sum += max_t(s64, cpu_clock(task_cpu(task)) - queued, 0) / own *
			      lakeml_queue_excess(task, lengths, own);
		preempt_enable();
	}
	rcu_read_unlock();
	kfree(lengths);
}
#else
#define lakeml_avoidable_wait NULL
#endif

/* The default guard tolerates a placement that gets at least half as many hits as a random one. */
#define LAKEML_PLACEMENT_FLOOR	(2 * LAKEML_RATIO_ONE)

/*
 * Add one period to the health figure of a hook that places pages on a fast node. The figure is the
 * hits expected of a random placement, divided by the actual hits. A good placement is well below 1.
 */
static inline void lakeml_placement_sample(struct lakeml_total *total, u64 accesses, u64 hits, u64 pages,
					   u64 fast_pages)
{
	u64 by_chance = pages ? accesses * fast_pages / pages : 0;

	if (!by_chance)
		return;
	total->sum += by_chance * LAKEML_RATIO_ONE;
	total->count += max(hits, 1ULL);
	total->demand += by_chance;
}

/* That figure, for a module that keeps running counts of accesses and of hits on the fast node. */
struct lakeml_placement {
	spinlock_t lock;		/* guards @total, which the guard reads */
	struct lakeml_total total;
	u64 accesses, hits;		/* the running counts at the last update */
};

#define LAKEML_PLACEMENT_INIT(name)	{ .lock = __SPIN_LOCK_UNLOCKED(name.lock) }

/* The health fields of such a module's struct lakeml_hook. @measure calls lakeml_placement_read(). */
#define LAKEML_PLACEMENT_HEALTH(measure)			\
	.health = "fast-node hits by chance over actual hits",	\
	.measure_health = measure,				\
	.health_is_ratio = true,				\
	.health_floor = LAKEML_PLACEMENT_FLOOR,			\
	.effects_last = true

/* Start the next period at these running counts, without adding to the figure. */
static inline void lakeml_placement_restart(struct lakeml_placement *placement, u64 accesses, u64 hits)
{
	placement->accesses = accesses;
	placement->hits = hits;
}

/* Add the period that ends at these running counts. Updates and restarts must not run concurrently. */
static inline void lakeml_placement_update(struct lakeml_placement *placement, u64 accesses, u64 hits,
					   u64 pages, u64 fast_pages)
{
	spin_lock(&placement->lock);
	lakeml_placement_sample(&placement->total, accesses - placement->accesses, hits - placement->hits,
				pages, fast_pages);
	spin_unlock(&placement->lock);
	lakeml_placement_restart(placement, accesses, hits);
}

static inline void lakeml_placement_read(struct lakeml_placement *placement, struct lakeml_total *total)
{
	spin_lock(&placement->lock);
	*total = placement->total;
	spin_unlock(&placement->lock);
}

#endif

// SPDX-License-Identifier: GPL-2.0
/* Registers the hook, and owns its tables and its worker. Both exist only while the hook is on. */
#include <linux/freezer.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "hook.h"

/* A worker that is behind prefetches only for this many of the newest reads. */
#define RECENT_READS	4
/* After this many reads without a stall or a prefetch, readers are spared waking the worker each time. */
#define CALM_READS	4096
#define IDLE_JIFFIES	(HZ / 10)

struct lakeml_prefetcher __rcu *prefetcher;

/* Held by the worker while it works, and to change the tables or the scope. */
static DEFINE_MUTEX(tables_lock);
static void *memory;
static struct task_struct *worker;
static bool is_calm;

static struct lakeml_prefetcher *locked_prefetcher(void)
{
	return rcu_dereference_protected(prefetcher, lockdep_is_held(&tables_lock));
}

/* The queue and the files take a tenth of the memory at most, but the prefetcher has a least size. */
static size_t memory_size(unsigned int kib)
{
	return (size_t)max(kib, LAKEML_MIN_TABLE_KIB * 9U / 8) << 10;
}

static void *allocate(unsigned int kib)
{
	return __vmalloc(memory_size(kib), GFP_KERNEL | __GFP_NOWARN);
}

/* Take the tables away from the probes, and discard the events that they have queued. */
static void withdraw_tables(void)
{
	struct event event;

	if (!locked_prefetcher())
		return;
	RCU_INIT_POINTER(prefetcher, NULL);
	synchronize_rcu();
	while (queue_take(&event))
		mem_cgroup_put(event.memcg);
}

void tables_pause(void)
{
	mutex_lock(&tables_lock);
	withdraw_tables();
}

void tables_resume(void)
{
	size_t size = memory_size(settings.table_kib), used;

	if (memory) {
		memset(memory, 0, size);
		used = ALIGN(queue_create(memory, size / 32), 64);
		used += ALIGN(files_create(memory + used, size / 16), 64);
		events_forget();
		decide_reset();
		limits_reset();
		health_reset();
		WRITE_ONCE(is_calm, false);
		rcu_assign_pointer(prefetcher, lakeml_prefetch_create(memory + used, size - used));
	}
	mutex_unlock(&tables_lock);
}

int tables_resize(unsigned int kib)
{
	void *resized;

	/* Every push of a model writes the size again, and that must not cost what has been learned. */
	if (kib == settings.table_kib)
		return 0;
	mutex_lock(&tables_lock);
	resized = memory ? allocate(kib) : NULL;
	if (memory && !resized) {
		mutex_unlock(&tables_lock);
		return -ENOMEM;
	}
	withdraw_tables();
	vfree(memory);
	memory = resized;
	settings.table_kib = kib;
	tables_resume();
	return 0;
}

void worker_wake(const struct lakeml_read *read)
{
	if (READ_ONCE(is_calm) && !read->absent && !read->arriving && !queue_is_filling())
		return;
	/* Pairs with set_current_state() in work(): it sees the event, or this sees it asleep. */
	smp_mb();
	if (!task_is_running(worker))
		wake_up_process(worker);
}

static void handle_backlog(struct lakeml_prefetcher *tables)
{
	static u32 calm_reads;
	struct event event;
	u32 left;

	for (left = queue_backlog(); left && queue_take(&event); left--) {
		event.read.file = files_number(&event.handle);
		if (decide(tables, &event, left <= RECENT_READS) || event.read.absent || event.read.arriving)
			calm_reads = 0;
		else if (calm_reads < CALM_READS)
			calm_reads++;
		mem_cgroup_put(event.memcg);
	}
	files_close();
	health_update(lakeml_prefetch_counts(tables));
	if (is_calm != (calm_reads == CALM_READS))
		WRITE_ONCE(is_calm, !is_calm);
}

static int work(void *unused)
{
	set_freezable();
	set_user_nice(current, MIN_NICE);
	while (!kthread_freezable_should_stop(NULL)) {
		set_current_state(TASK_IDLE);
		if (!queue_backlog() && !kthread_should_stop()) {
			schedule_timeout(IDLE_JIFFIES);
			continue;
		}
		__set_current_state(TASK_RUNNING);
		mutex_lock(&tables_lock);
		if (locked_prefetcher())
			handle_backlog(locked_prefetcher());
		mutex_unlock(&tables_lock);
		cond_resched();
	}
	return 0;
}

static int attach(struct lakeml_hook *hook)
{
	int err, cpu;

	/* No probe has seen the unmounts while the hook was off. */
	files_forget_mounts();
	for_each_possible_cpu(cpu)
		memset(per_cpu_ptr(totals, cpu), 0, sizeof(totals));
	err = events_start();
	if (err)
		return err;
	worker = kthread_run(work, NULL, KBUILD_MODNAME);
	if (IS_ERR(worker)) {
		err = PTR_ERR(worker);
		goto err_events;
	}
	tables_pause();
	memory = allocate(settings.table_kib);
	err = memory ? 0 : -ENOMEM;
	tables_resume();
	if (!err)
		return 0;
	kthread_stop(worker);
err_events:
	events_stop();
	return err;
}

/* The probes go last, because the worker relies on the one that sees unmounts. */
static void detach(struct lakeml_hook *hook)
{
	tables_pause();
	vfree(memory);
	memory = NULL;
	tables_resume();
	kthread_stop(worker);
	events_stop();
}

struct lakeml_hook prefetch_hook = {
	.name = "prefetch",
	.function = "filemap_read",
	/* The model may run on 16 candidates for each read. */
	.max_cost = 4096,
	.features = lakeml_prefetch_names,
	.feature_count = LAKEML_PREFETCH_FEATURES,
	.label_decimals = 3,
	.can_enforce = true,
	.health = "share of prefetched pages that go unused",
	.measure_health = health_measure,
	.health_is_ratio = true,
	/* A good policy that spends its whole allowance wastes up to about 60%. */
	.health_floor = LAKEML_RATIO_ONE / 100 * 85,
	/* Linux's readahead has no such figure to compare with, and a page's fate shows only much later. */
	.effects_last = true,
	.attach = attach,
	.detach = detach,
};

static int __init prefetch_init(void)
{
	return lakeml_hook_register(&prefetch_hook);
}

static void __exit prefetch_exit(void)
{
	lakeml_hook_unregister(&prefetch_hook);
}

module_init(prefetch_init);
module_exit(prefetch_exit);
MODULE_DESCRIPTION("lakeml's learned prefetcher for the page cache");
MODULE_LICENSE("GPL");

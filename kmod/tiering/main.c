// SPDX-License-Identifier: GPL-2.0
/* The tiering hook: follows one process, and scans its pages periodically. */
#include <linux/fdtable.h>
#include <linux/magic.h>
#include <linux/mmu_notifier.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "../include/compat.h"
#include "../include/lakeml_health.h"
#include "../include/lakeml_registry.h"
#include "tiering.h"

/* Guarded by the module's parameter lock. An id is looked up as it is written, in the writer's namespace. */
static char process[TASK_COMM_LEN];
static struct pid *followed;
static unsigned int scan_ms = 100, scans = 4, fast_node, slow_node = 1;
static unsigned int fast_pages = MAX_PAGES, pages_per_second = 25600;
static struct lakeml_tier_policy policy = { .horizon = 1 };

DEFINE_MUTEX(space_lock);
struct space tracked;

/* Used only by the scanning work. */
static struct space spare;
static struct pid *scanned;
static u32 scans_done;
static u64 credit;		/* thousandths of a move */
static unsigned long last_scan;
static struct lakeml_registry *registry;
struct totals totals;

static void tick(struct work_struct *work);
static DECLARE_DELAYED_WORK(ticker, tick);

static struct mm_struct *mm_of(struct pid *pid)
{
	struct task_struct *task = get_pid_task(pid, PIDTYPE_PID);
	struct mm_struct *mm = task ? get_task_mm(task) : NULL;

	if (task)
		put_task_struct(task);
	return mm;
}

/* Return the followed process's mm. A name selects the oldest such process, until that one exits. */
static struct mm_struct *follow(void)
{
	struct mm_struct *mm = mm_of(followed);
	struct task_struct *task;

	if (mm || !process[0])
		return mm;
	rcu_read_lock();
	for_each_process(task) {
		if (READ_ONCE(task->mm) && !strncmp(task->comm, process, TASK_COMM_LEN)) {
			put_pid(followed);
			followed = get_pid(task_pid(task));
			break;
		}
	}
	rcu_read_unlock();
	return mm_of(followed);
}

static int is_kvm_guest(const void *unused, struct file *file, unsigned int fd)
{
	struct dentry *dentry = file->f_path.dentry;

	/* An anonymous inode's file is never renamed, so its name is stable. */
	return dentry->d_sb->s_magic == ANON_INODE_FS_MAGIC && !strcmp(dentry->d_name.name, "kvm-vm");
}

/*
 * A guest's accesses set the bits in KVM's own page tables, and mmu_notifier_clear_young() is not for
 * modules. So a scan would find all of the guest's memory cold, and enforcing would demote it.
 */
static bool runs_kvm_guest(struct pid *pid, struct mm_struct *mm)
{
	struct task_struct *task = mm_has_notifiers(mm) ? get_pid_task(pid, PIDTYPE_PID) : NULL;
	bool found;

	if (!task)
		return false;
	task_lock(task);
	found = iterate_fd(task->files, 0, is_kvm_guest, NULL);
	task_unlock(task);
	put_task_struct(task);
	return found;
}

/* Check for a KVM guest before each scan, since a process may create one at any time. */
static struct mm_struct *follow_unless_refused(void)
{
	struct mm_struct *mm = follow();
	bool is_refused = mm && runs_kvm_guest(followed, mm);

	WRITE_ONCE(tiering_hook.refusal, !is_refused ? NULL :
		   "the process is not scanned, because it runs a KVM guest, whose accessed bits a module cannot read");
	if (!is_refused)
		return mm;
	mmput(mm);
	return NULL;
}

static void start_over(struct pid *pid)
{
	mutex_lock(&space_lock);
	kvfree(tracked.pages);
	kvfree(spare.pages);
	tracked = spare = (struct space){};
	put_pid(scanned);
	scanned = get_pid(pid);
	scans_done = credit = 0;
	agent_forget();
	mutex_unlock(&space_lock);
}

/*
 * Allocate room for the next scan. If the process outgrows it meanwhile, the rest waits for the
 * scan after.
 */
static bool make_room(struct mm_struct *mm)
{
	unsigned long pages = get_mm_counter(mm, MM_ANONPAGES);

	if (spare.room >= min_t(unsigned long, pages + 4096, MAX_PAGES))
		return true;
	kvfree(spare.pages);
	spare.room = min_t(unsigned long, pages + pages / 4 + 8192, MAX_PAGES);
	spare.pages = kvmalloc_array(spare.room, sizeof(*spare.pages), GFP_KERNEL | __GFP_NOWARN | __GFP_NORETRY);
	spare.room = spare.pages ? spare.room : 0;
	return spare.pages;
}

/* A vector is 64 pages, of which at least one was accessed. */
static const struct lakeml_feature schema[] = {
	{ "scan", 8, 1 }, { "pid", 8, 1 }, { "first_page", 8, 1 }, { "accessed", 8, 1 },
};

static void publish(void)
{
	const struct lakeml_page *page = tracked.pages, *end = page + tracked.count;
	u64 now = ktime_get_ns();
	u32 i;

	while (page < end) {
		u64 values[] = { totals.scans, pid_nr(scanned), round_down(page->number, 64), 0 };

		for (; page < end && page->number < values[2] + 64; page++) {
			if (!(page->flags & IS_SEEN))
				continue;
			values[3] |= 1ULL << page->number % 64;
			totals.seen++;
			totals.seen_fast += page->flags & IS_FAST;
		}
		if (!values[3])
			continue;
		lakeml_begin_fv_capture(registry, now);
		for (i = 0; i < ARRAY_SIZE(values); i++)
			lakeml_capture_feature(registry, i, &values[i], sizeof(*values));
		lakeml_commit_fv_capture(registry, now);
	}
	totals.scans++;
}

struct mm_struct *tracked_mm(void)
{
	lockdep_assert_held(&space_lock);
	return mm_of(scanned);
}

static struct lakeml_placement placement = LAKEML_PLACEMENT_INIT(placement);

static void measure_health(struct lakeml_hook *unused, struct lakeml_total *total)
{
	lakeml_placement_read(&placement, total);
}

/* Return whether a slow page would repay a swap. Its own average decides, so no model can excuse a miss. */
static bool has_hot_slow_page(const struct lakeml_tier_policy *terms)
{
	const struct lakeml_page *page;

	for (page = tracked.pages; page < tracked.pages + tracked.count; page++)
		if (!(page->flags & IS_FAST) && page->average * terms->horizon > 2 * 256ULL * terms->move_cost)
			return true;
	return false;
}

/* While no move would pay, the policy misses on purpose: leave those misses out of the period. */
static void sample_health(const struct lakeml_tier_policy *terms, bool has_agent)
{
	if (!has_agent && terms->move_cost && !has_hot_slow_page(terms))
		lakeml_placement_restart(&placement, totals.seen - (totals.seen_fast - placement.hits),
					 placement.hits);
	lakeml_placement_update(&placement, totals.seen, totals.seen_fast, tracked.count, tracked.fast);
}

/* Scan once, and end the epoch if it is due. An agent, if there is one, replaces the slot's model. */
static void scan_once(struct mm_struct *mm, struct tiers *tiers)
{
	u32 number = scans_done, count = READ_ONCE(scans);
	bool is_last = number + 1 >= count;
	struct lakeml_enclave *enclave;

	mutex_lock(&space_lock);
	enclave = agent_get();
	scan_space(mm, &tracked, &spare, tiers->fast_node, enclave && !is_last ? number + 1 : 0);
	swap(tracked, spare);
	publish();
	scans_done = is_last ? 0 : number + 1;
	if (is_last) {
		tiers->moves = min_t(u64, credit / 1000, U32_MAX);
		credit %= 1000;
		lakeml_pages_close(tracked.pages, tracked.count);
		sample_health(&tiers->policy, enclave);
		if (!enclave)
			end_epoch(&tiering_hook, mm, &tracked, tiers);
		tracked.arrivals = 0;
	}
	mutex_unlock(&space_lock);
	if (enclave) {
		agent_report(enclave, number, count, scanned, tiers);
		lakeml_enclave_put(enclave);
	}
}

static void tick(struct work_struct *work)
{
	unsigned long began = jiffies, period;
	struct mm_struct *mm;
	struct tiers tiers;

	kernel_param_lock(THIS_MODULE);
	mm = follow_unless_refused();
	if (!mm || scanned != followed)
		start_over(mm ? followed : NULL);
	tiers = (struct tiers){ fast_node, slow_node, fast_pages, .policy = policy };
	period = msecs_to_jiffies(scan_ms);
	kernel_param_unlock(THIS_MODULE);

	if (mm && make_room(mm)) {
		/*
		 * A late scan adds no more migration credit than a punctual one, so no burst
		 * follows a stall.
		 */
		credit += (u64)READ_ONCE(pages_per_second) * jiffies_to_msecs(min(began - last_scan, period));
		scan_once(mm, &tiers);
	}
	last_scan = began;
	if (mm)
		mmput(mm);
	queue_delayed_work(lakeml_unbound_wq, &ticker, max_t(long, began + period - jiffies, 1));
}

static int attach(struct lakeml_hook *unused)
{
	/* The registry is kept when the hook goes off, so that its last vectors can be read. */
	if (IS_ERR_OR_NULL(registry))
		registry = lakeml_create_registry(tiering_hook.name, "tiering", schema, ARRAY_SIZE(schema), 1 << 17);
	if (IS_ERR(registry))
		return PTR_ERR(registry);
	totals = (struct totals){};
	lakeml_placement_restart(&placement, 0, 0);
	last_scan = jiffies;
	queue_delayed_work(lakeml_unbound_wq, &ticker, 0);
	return 0;
}

static void detach(struct lakeml_hook *unused)
{
	cancel_delayed_work_sync(&ticker);
	start_over(NULL);
	WRITE_ONCE(tiering_hook.refusal, NULL);
}

/* Wait for the migrations in progress. Pages that have moved stay where they are. */
static void stand_down(struct lakeml_hook *unused)
{
	lakeml_subsystem_stand_down(&memory_subsystem);
	mutex_lock(&space_lock);
	mutex_unlock(&space_lock);
}

struct lakeml_hook tiering_hook = {
	.name = "tiering",
	.function = "migrate_vma_pages",
	/* Every page may be scored in every epoch. */
	.max_cost = 1 << 14,
	.features = lakeml_page_names,
	.feature_count = LAKEML_PAGE_FEATURES,
	.can_enforce = IS_ENABLED(CONFIG_DEVICE_MIGRATION),
	.compares_in_bulk = true,
	LAKEML_PLACEMENT_HEALTH(measure_health),
	.attach = attach,
	.detach = detach,
	.stand_down = stand_down,
};

static int set_process(const char *text, const struct kernel_param *param)
{
	size_t length = min_t(size_t, strcspn(text, "\n"), sizeof(process) - 1);
	int number = 0;

	put_pid(followed);
	followed = kstrtoint(text, 10, &number) ? NULL : find_get_pid(number);
	strscpy(process, text, number ? 1 : length + 1);
	return 0;
}

static int get_process(char *text, const struct kernel_param *param)
{
	return followed && !process[0] ? sysfs_emit(text, "%d\n", pid_vnr(followed)) :
					 sysfs_emit(text, "%s\n", process);
}

static void forget_process(void *unused)
{
	put_pid(followed);
}

static int get_state(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%d %u %u %llu %llu %llu %llu %llu %llu\n",
			  READ_ONCE(scanned) ? pid_vnr(followed) : 0, tracked.count, tracked.fast, totals.scans,
			  totals.seen, totals.seen_fast, totals.promoted, totals.demoted, totals.failed);
}

lakeml_param(process, set_process, get_process, NULL, forget_process);
MODULE_PARM_DESC(process, "Id or name of the process whose pages are placed");
lakeml_param_range(scan_ms, scan_ms, 10, 60000);
MODULE_PARM_DESC(scan_ms, "Time between scans of the accessed bits, in ms");
lakeml_param_range(scans, scans, 1, 1000);
MODULE_PARM_DESC(scans, "Scans per epoch");
lakeml_param_of(fast_node, fast_node, uint);
MODULE_PARM_DESC(fast_node, "Fast NUMA node");
lakeml_param_of(slow_node, slow_node, uint);
MODULE_PARM_DESC(slow_node, "Slow NUMA node");
lakeml_param_of(fast_pages, fast_pages, uint);
MODULE_PARM_DESC(fast_pages, "Most pages that the process may keep on the fast node");
lakeml_param_of(pages_per_second, pages_per_second, uint);
MODULE_PARM_DESC(pages_per_second, "Most page migrations per second, in both directions together");
lakeml_param_range(move_cost, policy.move_cost, 0, 1000000000);
MODULE_PARM_DESC(move_cost, "Slow accesses that cost as much as one migration; with 0, scores only rank the pages");
lakeml_param_range(horizon, policy.horizon, 1, 1000);
MODULE_PARM_DESC(horizon, "Epochs in which a migration must pay for itself");
lakeml_param_range(headroom, policy.headroom, 0, 1000);
MODULE_PARM_DESC(headroom, "Part of the budget to keep free, as a multiple of the last epoch's new pages");
lakeml_param_range(estimate_epochs, policy.estimate_epochs, 0, 1000);
MODULE_PARM_DESC(estimate_epochs, "Span of the average that stands in for the model between inferences; 0 scores every page");
lakeml_param_shown(state, get_state);
MODULE_PARM_DESC(state, "Read-only: pid, pages, fast pages, scans, accesses, fast-node accesses, promoted, demoted, failed");

static int __init tiering_init(void)
{
	int err;

	if (!lakeml_can_flush_tlb()) {
		pr_notice(KBUILD_MODNAME ": it cannot flush TLBs, because this kernel exports no way to, and this CPU has PCID without INVPCID\n");
		return -EOPNOTSUPP;
	}
	err = lakeml_hook_register(&tiering_hook);
	if (!err)
		lakeml_subsystem_register(&memory_subsystem);
	return err;
}

static void __exit tiering_exit(void)
{
	lakeml_subsystem_unregister(&memory_subsystem);
	lakeml_hook_unregister(&tiering_hook);
	if (!IS_ERR_OR_NULL(registry))
		lakeml_destroy_registry(registry);
}

module_init(tiering_init);
module_exit(tiering_exit);
MODULE_DESCRIPTION("lakeml's hook on the placement of pages in tiered memory");
MODULE_LICENSE("GPL");

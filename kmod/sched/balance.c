// SPDX-License-Identifier: GPL-2.0
/* The load balancer's hook: a return probe on can_migrate_task(). */
#include <linux/module.h>

#include "../include/lakeml_health.h"
#include "layout.h"

struct balance_call {
	struct task_struct *task;
	int dst_cpu;
	u64 hot_refusals;
	struct lakeml_call call;
};

static struct lakeml_hook balance_hook;
static struct kretprobe balance_probe;
static u32 dst_cpu_offset __ro_after_init;	/* in struct lb_env */

/*
 * The function counts a refusal here only at its very end, when the task has passed the tests of
 * throttling, of per-CPU threads, of affinity and of running. The caller holds the lock of the task's
 * queue, so nothing else moves the count. Without schedstats it stands still, and no move is allowed.
 */
static u64 hot_refusals(const struct task_struct *task)
{
#ifdef CONFIG_SCHED_CORE
	/* A cookie that does not match counts as hot too. */
	if (task->core_cookie)
		return U64_MAX;
#endif
#ifdef CONFIG_SCHEDSTATS
	return task->stats.nr_failed_migrations_hot;
#else
	return 0;
#endif
}

/*
 * Return why the task must not move, or NULL. This double-checks a refusal that was counted
 * as hot, in case a kernel counts other refusals there too. It does not replace the counter, since it
 * cannot see throttling.
 *
 * It raises no false alarm, because the lock of the task's queue keeps all three still: affinity and
 * on_cpu change only under that lock, and migration_disabled only while the task runs. The kernel does
 * not test the last, but narrows the affinity of such a task when it leaves its CPU.
 */
static const char *forbids_move(const struct task_struct *task, int dst_cpu)
{
	if ((unsigned int)dst_cpu >= nr_cpu_ids || !cpumask_test_cpu(dst_cpu, task->cpus_ptr))
		return "the kernel counted a refusal as cache-hot, but the task's affinity forbade the move";
#ifdef CONFIG_SMP
	if (READ_ONCE(task->on_cpu))
		return "the kernel counted a refusal as cache-hot, but the task was running";
	if (READ_ONCE(task->migration_disabled))
		return "the kernel counted a refusal as cache-hot, but the task had migration disabled";
#endif
	return NULL;
}

/* Return whether a refusal may be overridden. If the counter and forbids_move() disagree, stop enforcing. */
static bool was_only_hot(const struct balance_call *this)
{
	const char *fault;

	if (this->hot_refusals == U64_MAX || hot_refusals(this->task) != this->hot_refusals + 1)
		return false;
	fault = forbids_move(this->task, this->dst_cpu);
	if (fault)
		lakeml_hook_fault(&balance_hook, fault);
	return !fault;
}

static int balance_enter(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	struct balance_call *this = (struct balance_call *)instance->data;

	this->task = lakeml_argument(struct task_struct *, 0);
	this->dst_cpu = *(const int *)(lakeml_argument(const void *, 1) + dst_cpu_offset);
	this->hot_refusals = hot_refusals(this->task);
	return !lakeml_call_enter(&balance_hook, &this->call, regs);
}

static int balance_return(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	struct balance_call *this = (struct balance_call *)instance->data;
	s64 decision = lakeml_call_return(&balance_hook, &this->call, regs);
	bool allowed = (int)regs_return_value(regs);

	if (decision == LAKEML_MISSING || allowed == (decision > 0) ||
	    lakeml_hook_mode(&balance_hook) != LAKEML_MODE_ENFORCE)
		return 0;
	if ((allowed || was_only_hot(this)) && lakeml_call_override(&balance_hook, &this->call))
		regs_set_return_value(regs, !allowed);
	return 0;
}

static int balance_attach(struct lakeml_hook *hook)
{
	return lakeml_probe_attach(&balance_probe, hook->function, balance_enter, balance_return,
				   sizeof(struct balance_call));
}

static void balance_detach(struct lakeml_hook *hook)
{
	unregister_kretprobe(&balance_probe);
}

static struct lakeml_hook balance_hook = {
	.name = "sched",
	.function = "can_migrate_task",
	/* The call holds a run queue's lock with interrupts off: allow some microseconds. */
	.max_cost = 32768,
	.can_enforce = true,
	.health = "avoidable run-queue wait",
	.measure_health = lakeml_avoidable_wait,
	.health_floor = LAKEML_AVOIDABLE_WAIT_FLOOR,
	.attach = balance_attach,
	.detach = balance_detach,
};

static int __init balance_init(void)
{
	const char *failure = find_dst_cpu(&dst_cpu_offset);

	BUILD_BUG_ON(sizeof(struct balance_call) > KRETPROBE_MAX_DATA_SIZE);
	if (failure) {
		pr_notice(KBUILD_MODNAME ": its self-check failed: %s\n", failure);
		return -EOPNOTSUPP;
	}
	return lakeml_hook_register(&balance_hook);
}

static void __exit balance_exit(void)
{
	lakeml_hook_unregister(&balance_hook);
}

module_init(balance_init);
module_exit(balance_exit);
MODULE_DESCRIPTION("lakeml's hook in the load balancer");
MODULE_LICENSE("GPL");

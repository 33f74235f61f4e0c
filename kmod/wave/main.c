// SPDX-License-Identifier: GPL-2.0
/* The wave hook, and enclaves of threads. */
#include <linux/module.h>
#include <linux/sched/task.h>

#include "../include/compat.h"
#include "threads.h"

atomic64_t waited_ns, waits;
/* The probes are attached while there is an enclave. lakeml_agents.ko creates and destroys one at a time. */
static u32 enclaves;

static bool follow_cpus(struct threads *threads)
{
	struct gate *gate = &threads->gate;
	bool changed = false;
	u32 i;

	for (i = 0; i < gate->cpu_count; i++)
		changed |= gate_set_cpu(gate, gate->cpu_list[i], cpu_active(gate->cpu_list[i]));
	return changed;
}

static int create(struct lakeml_enclave *enclave)
{
	const struct lakeml_enclave_spec *spec = &enclave->info.spec;
	struct threads *threads = enclave->state;
	int err;
	u32 i;

	if (!LAKEML_TASK_WORK)
		return -EOPNOTSUPP;
	threads->enclave = enclave;
	threads->min_slice_ns = max(spec->watchdog_us, 10000U);
	threads->gate.host = &members_host;
	threads->gate.outcomes = enclave->info.outcomes;
	for (i = 0; i < LAKEML_WAVE_CPUS; i++)
		if (spec->cpus[i / 64] >> i % 64 & 1)
			gate_set_cpu(&threads->gate, i, cpu_active(i));
	if (!threads->gate.idle)
		return -ENXIO;
	err = enclaves ? 0 : members_attach();
	if (err)
		return err;
	enclaves++;
	members_init(threads);
	return 0;
}

static void destroy(struct lakeml_enclave *enclave)
{
	members_destroy(enclave->state);
	if (!--enclaves)
		members_detach();
}

static int tag(struct threads *threads, struct task_struct *task, const u64 *tags)
{
	unsigned long flags = threads_lock(threads);
	struct gate_thread *thread = gate_find(&threads->gate, task->pid);

	if (thread)
		gate_tag(&threads->gate, thread, tags);
	threads_unlock(threads, flags);
	return thread ? 0 : -ENOENT;
}

static long call(struct lakeml_enclave *enclave, const struct lakeml_wave_request *req, bool from_agent)
{
	struct task_struct *task;
	int err;

	if (req->arg > LAKEML_CALL_TAG)
		return -EOPNOTSUPP;
	rcu_read_lock();
	task = req->word[0] > PID_MAX_LIMIT ? NULL : get_pid_task(find_vpid(req->word[0]), PIDTYPE_PID);
	rcu_read_unlock();
	if (!task)
		return -ESRCH;
	if (req->arg == LAKEML_CALL_JOIN)
		err = member_join(enclave->state, task);
	else if (req->arg == LAKEML_CALL_LEAVE)
		err = member_leave(enclave->state, task);
	else
		err = tag(enclave->state, task, &req->word[1]);
	put_task_struct(task);
	return err;
}

static struct gate *gate_now(struct lakeml_enclave *enclave)
{
	struct threads *threads = enclave->state;

	lockdep_assert_held(&enclave->lock);
	threads->gate.now = ktime_get_ns();
	return &threads->gate;
}

static void take_turns(struct lakeml_enclave *enclave)
{
	gate_set_closed(gate_now(enclave), enclave->info.in_charge);
	members_hand_over(enclave->state);
}

static enum lakeml_takeover overdue(struct lakeml_enclave *enclave, u64 now)
{
	const struct lakeml_enclave_spec *spec = &enclave->info.spec;
	struct gate *gate = gate_now(enclave);

	if (follow_cpus(enclave->state))
		lakeml_ask_resync(enclave);
	return gate_overdue(gate, (u64)spec->watchdog_us * NSEC_PER_USEC, (u64)spec->starve_ms * NSEC_PER_MSEC);
}

static u32 snapshot(struct lakeml_enclave *enclave, struct lakeml_message *messages)
{
	return gate_snapshot(gate_now(enclave), messages);
}

static void commit(struct lakeml_enclave *enclave, struct lakeml_txn *txns, u32 count)
{
	gate_commit(gate_now(enclave), txns, count);
}

static struct lakeml_subsystem subsystem = {
	.name = "threads",
	.owner = THIS_MODULE,
	.hook = &wave_hook,
	.size = sizeof(struct threads),
	.create = create,
	.destroy = destroy,
	.call = call,
	.take_turns = take_turns,
	.overdue = overdue,
	.snapshot = snapshot,
	.commit = commit,
};

static void stand_down(struct lakeml_hook *unused)
{
	lakeml_subsystem_stand_down(&subsystem);
}

static void gate_wait(struct lakeml_hook *unused, struct lakeml_total *total)
{
	total->sum += atomic64_xchg(&waited_ns, 0);
	total->count += atomic64_xchg(&waits, 0);
}

/* Models belong to the agents, so this slot has no features, and takes none. */
static const char *const no_features[] = { NULL };

struct lakeml_hook wave_hook = {
	.name = "wave",
	.function = "task_work_run",
	.max_cost = LAKEML_MAX_COST,
	.features = no_features,
	.can_enforce = true,
	.health = "wait at the gate",
	.measure_health = gate_wait,
	/* The kernel's scheduler has no gate, so there is nothing to check against. */
	.effects_last = true,
	.health_floor = NSEC_PER_SEC,
	.compares_in_bulk = true,
	.stand_down = stand_down,
};

static int __init wave_init(void)
{
	int err;

	if (IS_ENABLED(CONFIG_PREEMPT_RT)) {
		pr_notice(KBUILD_MODNAME ": it does not support PREEMPT_RT, where an enclave's lock may sleep and so cannot be taken in a tracepoint\n");
		return -EOPNOTSUPP;
	}
	err = lakeml_hook_register(&wave_hook);
	if (!err)
		lakeml_subsystem_register(&subsystem);
	return err;
}

static void __exit wave_exit(void)
{
	lakeml_subsystem_unregister(&subsystem);
	lakeml_hook_unregister(&wave_hook);
	synchronize_rcu_tasks();
}

module_init(wave_init);
module_exit(wave_exit);
MODULE_DESCRIPTION("lakeml's gate, at which an agent schedules the threads of an enclave");
MODULE_LICENSE("GPL");

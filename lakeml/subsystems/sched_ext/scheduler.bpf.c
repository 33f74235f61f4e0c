// SPDX-License-Identifier: GPL-2.0
/*
 * A sched_ext scheduler that serves short runs first. A run is the CPU time that a task uses from its wakeup
 * until it sleeps. The slot next_run predicts its length, which sets the task's place in the queue, its time
 * slice, and whether it preempts another task.
 *
 * No prediction can starve a task. Tasks run in the order of their virtual deadlines, and a new deadline
 * always lies between MAX_CREDIT_NS before the virtual clock and MAX_DEBT_NS + MAX_RUN_NS after it. That
 * clock advances whenever a task runs. So a waiting task's deadline soon comes before every new one, and
 * then no task can overtake it or preempt it.
 */
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
#include "lakeml.bpf.h"

/* The rule is the moving average in which the latest run has the weight 1 / 2^RULE_SHIFT. */
#ifndef RULE_SHIFT
#define RULE_SHIFT	2
#endif
/* With 1, ignore all predictions: run tasks in the order of their arrival, each for MAX_RUN_NS. */
#ifndef FIFO
#define FIFO		0
#endif

#define MS		1000000LL
/* A longer run is cut into runs of this length. It is also the longest slice. */
#define MAX_RUN_NS	(20 * MS)
/* Shorter slices would limit the harm of a wrong prediction, but cost more context switches. */
#define MIN_SLICE_NS	(2 * MS)
/* How far a task's virtual time may be behind the clock when it wakes, and how far ahead at any time. */
#define MAX_CREDIT_NS	(20 * MS)
#define MAX_DEBT_NS	(40 * MS)
/* A task preempts only a run that is over twice as long as its own, and longer than this. */
#define SHORT_RUN_NS	(2 * MS)
/* The number of CPUs on which a waking task looks for a run to preempt. */
#define SEARCHED_CPUS	8
#define AVERAGES	5
#define QUEUE		0

#define min(a, b)		((a) < (b) ? (a) : (b))
#define max(a, b)		((a) > (b) ? (a) : (b))
#define clamp(x, low, high)	min(max(x, low), high)

char LICENSE[] SEC("license") = "GPL";

/* average_N_ns is the moving average of the task's runs in which the latest has the weight 1/N. */
LAKEML_SLOT(next_run,
	    (average_1_ns, average_2_ns, average_4_ns, average_8_ns, average_16_ns,
	     earlier_run_ns, sleep_ns, earlier_sleep_ns, last_wait_ns, runs),
	    .outcome = LAKEML_OUTCOME_NUMBER, .highest = 2 * MAX_RUN_NS,
	    .health = "wait of short runs (ns)", .health_floor = MS / 2);

struct task_state {
	/* The history. */
	s64 average_ns[AVERAGES];
	s64 earlier_run_ns;	/* the run before the last */
	s64 last_sleep_ns;
	s64 last_wait_ns;
	s64 runs;
	/* The present run. */
	s64 predicted_ns;
	s64 ran_ns;
	s64 waited_ns;
	s64 since_ns;		/* when the task began to wait or to sleep */
	s64 charged_ns;		/* its total CPU time when it last got a CPU */
	s64 vtime;
	s64 deadline;
};

/* The run that a CPU is busy with. */
struct cpu_state {
	bool is_preemptible;
	s64 predicted_ns;
	s64 began_ns;		/* when the run would have begun, had it never waited */
	s64 deadline;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_state);
} tasks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu_state);
} cpus SEC(".maps");

/* The CPU time that a task would have had by now, if it had always got an equal share. */
s64 virtual_clock;
/* The longest time for which any task has waited for a CPU. */
s64 longest_wait_ns;

static struct task_state *state_of(struct task_struct *p)
{
	return bpf_task_storage_get(&tasks, p, NULL, 0);
}

static struct cpu_state *state_of_cpu(u32 cpu)
{
	u32 zero = 0;

	return bpf_map_lookup_percpu_elem(&cpus, &zero, cpu);
}

/* Return the time since @then_ns, which may come from the clock of another CPU. */
static s64 elapsed_ns(s64 then_ns)
{
	s64 elapsed = scx_bpf_now() - then_ns;

	return max(elapsed, 0);
}

/* Ask for the length of the run that begins. Unless the slot enforces, the answer is the rule's. */
static void begin_run(struct task_struct *p, struct task_state *task, s64 sleep_ns)
{
	struct next_run_features features = {
		.average_1_ns = task->average_ns[0],
		.average_2_ns = task->average_ns[1],
		.average_4_ns = task->average_ns[2],
		.average_8_ns = task->average_ns[3],
		.average_16_ns = task->average_ns[4],
		.earlier_run_ns = task->earlier_run_ns,
		.sleep_ns = sleep_ns,
		.earlier_sleep_ns = task->last_sleep_ns,
		.last_wait_ns = task->last_wait_ns,
		.runs = task->runs,
	};

	task->predicted_ns = lakeml_decide(&next_run, p->pid, &features, task->average_ns[RULE_SHIFT]);
	task->last_sleep_ns = sleep_ns;
	task->ran_ns = 0;
	task->waited_ns = 0;
}

/* Report how long the run was, and add it to the task's history. */
static void end_run(struct task_struct *p, struct task_state *task)
{
	s64 run_ns = min(task->ran_ns, MAX_RUN_NS);

	lakeml_outcome(&next_run, p->pid, run_ns);
	/* The true length selects the samples, so a model cannot hide the waits that it causes. */
	if (run_ns <= SHORT_RUN_NS)
		lakeml_health(&next_run, task->waited_ns);

	task->earlier_run_ns = task->average_ns[0];
	for (int shift = 0; shift < AVERAGES; shift++)
		task->average_ns[shift] += (run_ns - task->average_ns[shift]) >> (task->runs ? shift : 0);
	task->last_wait_ns = task->waited_ns;
	/* With an unbounded count, a model could tell the tasks of a recording apart by their age. */
	task->runs = min(task->runs + 1, 16);
}

/* A run that has outlasted its prediction is at least as long as it has been so far. */
static s64 expected_length_ns(s64 predicted_ns, s64 ran_ns)
{
	return clamp(predicted_ns, min(ran_ns, MAX_RUN_NS), MAX_RUN_NS);
}

/* Make a CPU that is busy with a much longer run, whose deadline is later, take the head of the queue. */
static void preempt_long_run(struct task_struct *p, s64 length_ns, s64 deadline)
{
	u32 first = scx_bpf_task_cpu(p), count = scx_bpf_nr_cpu_ids();

	for (u32 i = 0; i < SEARCHED_CPUS && i < count; i++) {
		u32 cpu = (first + i) % count;
		struct cpu_state *busy = state_of_cpu(cpu);
		s64 busy_ns;

		if (!busy || !busy->is_preemptible || busy->deadline <= deadline)
			continue;
		busy_ns = expected_length_ns(busy->predicted_ns, elapsed_ns(busy->began_ns));
		if (busy_ns > max(2 * length_ns, SHORT_RUN_NS) && bpf_cpumask_test_cpu(cpu, p->cpus_ptr)) {
			busy->is_preemptible = false;
			scx_bpf_kick_cpu(cpu, SCX_KICK_PREEMPT);
			return;
		}
	}
}

/*
 * Put a waking task on an idle CPU, if there is one. With SCX_WAKE_SYNC, the kernel would count the waker's CPU
 * as idle too. Tasks that wake each other could then keep that CPU from ever taking a task from the queue.
 */
SEC("struct_ops")
s32 BPF_PROG(on_select_cpu, struct task_struct *p, s32 previous_cpu, u64 flags)
{
	bool is_idle = false;
	s32 cpu = scx_bpf_select_cpu_dfl(p, previous_cpu, flags & ~SCX_WAKE_SYNC, &is_idle);

	if (is_idle)
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MAX_RUN_NS, 0);
	return cpu;
}

SEC("struct_ops")
void BPF_PROG(on_runnable, struct task_struct *p, u64 flags)
{
	struct task_state *task = state_of(p);

	if (!task)
		return;
	begin_run(p, task, task->runs ? elapsed_ns(task->since_ns) : 0);
	task->since_ns = scx_bpf_now();
	/* This deadline holds if the task gets an idle CPU, and so never enters the queue. */
	task->deadline = virtual_clock + MAX_RUN_NS;
}

/* A task for which on_select_cpu() has found an idle CPU does not come here. */
SEC("struct_ops")
void BPF_PROG(on_enqueue, struct task_struct *p, u64 flags)
{
	struct task_state *task = state_of(p);
	bool has_woken = flags & SCX_ENQ_WAKEUP;
	s64 now = virtual_clock, length_ns = 0;
	s32 idle_cpu;

	if (FIFO || !task) {
		scx_bpf_dsq_insert(p, FIFO ? QUEUE : SCX_DSQ_GLOBAL, MAX_RUN_NS, flags);
	} else {
		length_ns = expected_length_ns(task->predicted_ns, task->ran_ns);
		task->vtime = clamp(task->vtime, has_woken ? now - MAX_CREDIT_NS : now, now + MAX_DEBT_NS);
		task->deadline = task->vtime + length_ns;
		scx_bpf_dsq_insert_vtime(p, QUEUE, clamp(2 * length_ns, MIN_SLICE_NS, MAX_RUN_NS),
					 task->deadline, flags);
	}

	idle_cpu = scx_bpf_pick_idle_cpu(p->cpus_ptr, 0);
	if (idle_cpu >= 0)
		scx_bpf_kick_cpu(idle_cpu, SCX_KICK_IDLE);
	else if (!FIFO && task && has_woken)
		preempt_long_run(p, length_ns, task->deadline);
}

SEC("struct_ops")
void BPF_PROG(on_dispatch, s32 cpu, struct task_struct *previous)
{
	struct cpu_state *busy = state_of_cpu(cpu);

	if (scx_bpf_dsq_move_to_local(QUEUE) || !busy)
		return;
	/* The queue is empty, so the CPU's task runs on, with a new slice and a new deadline. */
	busy->deadline = virtual_clock + MAX_RUN_NS;
	busy->is_preemptible = true;
}

SEC("struct_ops")
void BPF_PROG(on_running, struct task_struct *p)
{
	struct cpu_state *busy = state_of_cpu(scx_bpf_task_cpu(p));
	struct task_state *task = state_of(p);
	s64 wait_ns;

	if (!task || !busy)
		return;
	wait_ns = elapsed_ns(task->since_ns);
	if (wait_ns > longest_wait_ns)
		longest_wait_ns = wait_ns;
	task->waited_ns += wait_ns;
	task->charged_ns = p->se.sum_exec_runtime;

	busy->predicted_ns = task->predicted_ns;
	busy->began_ns = scx_bpf_now() - task->ran_ns;
	busy->deadline = task->deadline;
	busy->is_preemptible = true;
}

SEC("struct_ops")
void BPF_PROG(on_stopping, struct task_struct *p, bool is_runnable)
{
	struct task_state *task = state_of(p);
	u64 used_ns, sharers = scx_bpf_nr_cpu_ids() + scx_bpf_dsq_nr_queued(QUEUE);

	if (!task)
		return;
	used_ns = p->se.sum_exec_runtime - task->charged_ns;
	__sync_fetch_and_add(&virtual_clock, used_ns / sharers);
	task->vtime += used_ns;
	task->ran_ns += used_ns;
	task->since_ns = scx_bpf_now();

	if (is_runnable && task->ran_ns < MAX_RUN_NS)
		return;
	end_run(p, task);
	if (is_runnable)
		begin_run(p, task, 0);
}

SEC("struct_ops.s")
s32 BPF_PROG(on_init_task, struct task_struct *p, struct scx_init_task_args *args)
{
	struct task_state *task = bpf_task_storage_get(&tasks, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!task)
		return -12; /* ENOMEM */
	task->since_ns = scx_bpf_now();
	return 0;
}

SEC("struct_ops.s")
s32 BPF_PROG(on_init)
{
	return scx_bpf_create_dsq(QUEUE, -1);
}

SEC(".struct_ops.link")
struct sched_ext_ops short_first = {
	.select_cpu = (void *)on_select_cpu,
	.runnable = (void *)on_runnable,
	.enqueue = (void *)on_enqueue,
	.dispatch = (void *)on_dispatch,
	.running = (void *)on_running,
	.stopping = (void *)on_stopping,
	.init_task = (void *)on_init_task,
	.init = (void *)on_init,
	/* If a task waits for this long, the kernel goes back to its own scheduler. */
	.timeout_ms = 10000,
	.name = "short_first",
};

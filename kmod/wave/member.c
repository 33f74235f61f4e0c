// SPDX-License-Identifier: GPL-2.0
/*
 * The threads of an enclave. The gate is a task work, which a thread runs on its way back to user
 * space, where it holds no kernel lock. It sleeps there until an agent's transaction schedules it.
 *
 * The scheduler's probes run under a runqueue's lock. So they only set flags and arm the work, and
 * leave the enclave's lock, under which threads are woken, to an irq_work.
 *
 * The table holds a reference to a member, and so does its armed work, which also pins the module.
 */
#include <linux/hashtable.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <trace/events/sched.h>

#include "../include/compat.h"
#include "threads.h"

enum {
	ARMED,
	AWAY,		/* it must pass the gate before it runs on */
	AT_GATE,
	YIELDED,
};

struct member {
	struct task_struct *task;
	struct threads *threads;
	unsigned long flags;
	struct hlist_node link;
	struct callback_head work, rcu;
	struct kref ref;
	struct hrtimer slice;

	/* Under the enclave's lock. */
	struct gate_thread *thread;	/* NULL once it has left */
	u64 out_ns;			/* when it passed the gate for this time slice, or 0 */
	int cpu;			/* -1 while the default policy places it */

	struct mutex pin_lock;
	int pinned;
	cpumask_t own_cpus;
};

static DEFINE_HASHTABLE(table, 10);
static DEFINE_SPINLOCK(table_lock);

static struct member *find(const struct task_struct *task)
{
	struct member *member;

	hash_for_each_possible_rcu(table, member, link, (unsigned long)task, rcu_read_lock_any_held())
		if (member->task == task)
			return member;
	return NULL;
}

static void release(struct kref *ref)
{
	struct member *member = container_of(ref, struct member, ref);

	put_task_struct(member->task);
	lakeml_enclave_put(member->threads->enclave);
	kfree_rcu(member, rcu);
}

static void put(struct member *member)
{
	kref_put(&member->ref, release);
}

/*
 * Queue the gate's task work. A caller under a runqueue's lock has found the task in the table, so
 * the task has not yet run its final task works, and put() cannot free the member there.
 */
static void arm(struct member *member)
{
	if (test_and_set_bit(ARMED, &member->flags) || !try_module_get(THIS_MODULE))
		return;
	if (kref_get_unless_zero(&member->ref)) {
		if (!lakeml_task_work_add(member->task, &member->work))
			return;
		put(member);
	}
	module_put(THIS_MODULE);
}

static void pin(struct member *member)
{
	int cpu;

	mutex_lock(&member->pin_lock);
	cpu = READ_ONCE(member->cpu);
	if (cpu >= 0 && member->pinned < 0)
		cpumask_copy(&member->own_cpus, &member->task->cpus_mask);
	if (cpu >= 0 || member->pinned >= 0)
		set_cpus_allowed_ptr(member->task, cpu < 0 ? &member->own_cpus : cpumask_of(cpu));
	member->pinned = cpu;
	mutex_unlock(&member->pin_lock);
}

static void note_block(struct member *member)
{
	if (member->thread->state != GATE_RUNNING || !member->out_ns || !test_bit(AWAY, &member->flags))
		return;
	member->threads->prefetched = lakeml_prefetch_txn(member->threads->enclave, member->thread->cpu);
	member->out_ns = 0;
	hrtimer_try_to_cancel(&member->slice);
	gate_block(&member->threads->gate, member->thread);
}

/* Tell the gate why the thread is here, if it does not know. Returns whether the thread must wait. */
static bool must_wait(struct member *member)
{
	struct gate_thread *thread = member->thread;
	struct gate *gate = &member->threads->gate;
	bool yielded = test_and_clear_bit(YIELDED, &member->flags);

	if (thread)
		note_block(member);
	clear_bit(AWAY, &member->flags);
	if (!thread || !gate->is_closed)
		return false;
	if (thread->state == GATE_AWAY) {
		gate_arrive(gate, thread, LAKEML_MSG_WOKE);
	} else if (member->out_ns && (yielded || gate->cpus[thread->cpu].stopping)) {
		member->threads->prefetched = lakeml_prefetch_txn(member->threads->enclave, thread->cpu);
		member->out_ns = 0;
		gate_arrive(gate, thread, yielded ? LAKEML_MSG_YIELDED : LAKEML_MSG_PREEMPTED);
	}
	return thread->state != GATE_RUNNING;
}

static void time_slice(struct member *member)
{
	struct gate_thread *thread = member->thread;
	u64 slice_ns = member->threads->gate.cpus[thread->cpu].stopping ? 1 : thread->slice_ns;

	slice_ns = slice_ns ? lakeml_clamp(min_t(u64, slice_ns, S64_MAX), member->threads->min_slice_ns, S64_MAX / 2) : 0;
	if (slice_ns)
		hrtimer_start(&member->slice, member->out_ns + slice_ns, HRTIMER_MODE_ABS);
}

static void pass_gate(struct member *member)
{
	struct threads *threads = member->threads;
	unsigned long flags = threads_lock(threads);
	u64 came_ns = threads->gate.now;
	int cpu = -2;

	/* Loop, because pinning sleeps, and the thread's state may change meanwhile. */
	for (;;) {
		bool waits = must_wait(member);

		if (fatal_signal_pending(current) || (!waits && cpu == member->cpu))
			break;
		cpu = waits ? -2 : member->cpu;
		if (waits)
			set_current_state(TASK_KILLABLE);
		threads_unlock(threads, flags);
		if (waits)
			schedule();
		else
			pin(member);
		flags = threads_lock(threads);
	}
	if (member->thread && member->thread->state == GATE_RUNNING && !member->out_ns) {
		member->out_ns = threads->gate.now;
		time_slice(member);
		atomic64_add(member->out_ns - came_ns, &waited_ns);
		atomic64_inc(&waits);
		lakeml_hook_count(&wave_hook);
	}
	clear_bit(AT_GATE, &member->flags);
	threads_unlock(threads, flags);
}

static void gate_task_work(struct callback_head *work)
{
	struct member *member = container_of(work, struct member, work);

	set_bit(AT_GATE, &member->flags);
	clear_bit(ARMED, &member->flags);
	if (!(current->flags & PF_EXITING))
		pass_gate(member);
	put(member);
	/* The module's exit waits for this task to leave its code. */
	module_put(THIS_MODULE);
}

static enum hrtimer_restart end_slice(struct hrtimer *timer)
{
	struct member *member = container_of(timer, struct member, slice);
	struct gate *gate = &member->threads->gate;
	unsigned long flags = threads_lock(member->threads);

	/* If the timer has been restarted, it belongs to a later time slice. */
	if (member->thread && member->out_ns && !hrtimer_is_queued(timer)) {
		if (gate->cpus[member->thread->cpu].stopping)
			arm(member);
		else if (member->thread->slice_ns)
			gate_expire(gate, member->thread);
	}
	threads_unlock(member->threads, flags);
	return HRTIMER_NORESTART;
}

static void run(struct gate *gate, struct gate_thread *thread)
{
	struct member *member = thread->owner;

	WRITE_ONCE(member->cpu, thread->cpu);
	wake_up_process(member->task);
}

static void stop(struct gate *gate, struct gate_thread *thread)
{
	struct member *member = thread->owner;

	if (member->out_ns && gate->now - member->out_ns >= member->threads->min_slice_ns)
		arm(member);
	else if (member->out_ns)
		time_slice(member);
}

static struct threads *threads_of(struct gate *gate)
{
	return container_of(gate, struct threads, gate);
}

static void send(struct gate *gate, u32 cpu, struct lakeml_message *message, u32 words)
{
	lakeml_send_message(threads_of(gate)->enclave, cpu, message, words);
}

static bool read_staged(struct gate *gate, u32 cpu, u64 after, struct lakeml_txn *txn)
{
	return lakeml_read_txn(threads_of(gate)->enclave, cpu, after, threads_of(gate)->prefetched, txn);
}

static bool is_alive(u32 id)
{
	struct task_struct *task;
	bool alive;

	rcu_read_lock();
	task = pid_task(find_pid_ns(id, &init_pid_ns), PIDTYPE_PID);
	alive = task && !(task->flags & PF_EXITING);
	rcu_read_unlock();
	return alive;
}

const struct gate_host members_host = { send, read_staged, run, stop, is_alive };

static void note_blocks(struct irq_work *work)
{
	struct threads *threads = container_of(work, struct threads, blocks);
	struct gate *gate = &threads->gate;
	unsigned long flags = threads_lock(threads);
	u32 i;

	for (i = 0; i < gate->cpu_count; i++)
		if (gate->cpus[gate->cpu_list[i]].running)
			note_block(gate->cpus[gate->cpu_list[i]].running->owner);
	threads_unlock(threads, flags);
}

static bool is_held(const struct member *member)
{
	return member && READ_ONCE(member->threads->gate.is_closed) && !test_bit(AT_GATE, &member->flags) &&
	       !(member->task->flags & PF_EXITING);
}

static void on_switch(void *unused, bool preempt, struct task_struct *prev, struct task_struct *next,
		      unsigned int prev_state)
{
	struct member *member = preempt || task_is_running(prev) ? NULL : find(prev);

	if (is_held(member) && !test_and_set_bit(AWAY, &member->flags))
		irq_work_queue(&member->threads->blocks);
	member = find(next);
	if (is_held(member) && test_bit(AWAY, &member->flags))
		arm(member);
}

static int on_yield(struct kprobe *probe, struct pt_regs *regs)
{
	struct member *member = find(current);

	if (is_held(member)) {
		set_bit(YIELDED, &member->flags);
		arm(member);
	}
	return 0;
}

/* Send a thread to the gate. A sleeping one goes there when it next gets a CPU. */
static void call_to_gate(struct member *member)
{
	set_bit(AWAY, &member->flags);
	smp_mb__after_atomic();
	if (task_is_running(member->task) || READ_ONCE(member->task->on_rq))
		arm(member);
}

static void release_from_gate(struct member *member)
{
	member->out_ns = 0;
	WRITE_ONCE(member->cpu, -1);
	if (test_bit(AT_GATE, &member->flags))
		wake_up_process(member->task);
}

void members_hand_over(struct threads *threads)
{
	struct gate *gate = &threads->gate;
	u32 i;

	for (i = 0; i < gate->places; i++) {
		if (!gate->threads[i].owner)
			continue;
		release_from_gate(gate->threads[i].owner);
		if (gate->is_closed)
			call_to_gate(gate->threads[i].owner);
	}
	if (!gate->is_closed)
		queue_work(system_highpri_wq, &threads->unpin);
}

/* Return the member at an index with a reference, or NULL. */
static struct member *member_at(struct threads *threads, u32 place)
{
	unsigned long flags = threads_lock(threads);
	struct member *member = threads->gate.threads[place].owner;

	if (member)
		kref_get(&member->ref);
	threads_unlock(threads, flags);
	return member;
}

static void unpin_all(struct work_struct *work)
{
	struct threads *threads = container_of(work, struct threads, unpin);
	u32 i;

	for (i = 0; i < READ_ONCE(threads->gate.places); i++) {
		struct member *member = member_at(threads, i);

		if (member) {
			pin(member);
			put(member);
		}
	}
}

/* The caller has a reference, or is an RCU reader. */
static void remove(struct member *member)
{
	unsigned long flags = threads_lock(member->threads);
	struct gate_thread *thread = member->thread;

	if (thread) {
		member->thread = NULL;
		member->threads->enclave->info.members--;
		gate_leave(&member->threads->gate, thread);
		release_from_gate(member);
		spin_lock(&table_lock);
		hash_del_rcu(&member->link);
		spin_unlock(&table_lock);
	}
	threads_unlock(member->threads, flags);
	if (thread) {
		hrtimer_cancel(&member->slice);
		put(member);
	}
}

static void on_exit(void *unused, LAKEML_PROCESS_EXIT_ARGUMENTS(task))
{
	struct member *member;

	rcu_read_lock();
	member = find(task);
	if (member)
		remove(member);
	rcu_read_unlock();
}

static int add(struct member *member)
{
	struct gate *gate = &member->threads->gate;

	lockdep_assert_held(&table_lock);
	if (find(member->task))
		return -EEXIST;
	/* After an exec in a process of several threads, one that has joined has another's id. */
	if (gate_find(gate, member->task->pid))
		return -EEXIST;
	member->thread = gate_join(gate, member->task->pid);
	if (!member->thread)
		return -ENOSPC;
	member->thread->owner = member;
	member->threads->enclave->info.members++;
	kref_get(&member->ref);
	hash_add_rcu(table, &member->link, (unsigned long)member->task);
	return 0;
}

int member_join(struct threads *threads, struct task_struct *task)
{
	struct member *member;
	unsigned long flags;
	int err;

	if (task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_NO_SETAFFINITY))
		return -EINVAL;
	member = kzalloc(sizeof(*member), GFP_KERNEL);
	if (!member)
		return -ENOMEM;
	member->task = get_task_struct(task);
	member->threads = threads;
	member->cpu = member->pinned = -1;
	lakeml_enclave_get(threads->enclave);
	kref_init(&member->ref);
	mutex_init(&member->pin_lock);
	init_task_work(&member->work, gate_task_work);
	hrtimer_setup(&member->slice, end_slice, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);

	flags = threads_lock(threads);
	spin_lock(&table_lock);
	err = add(member);
	spin_unlock(&table_lock);
	if (!err && threads->gate.is_closed)
		call_to_gate(member);
	threads_unlock(threads, flags);
	/* Either its exit finds it in the table, or this sees the flag. */
	smp_mb();
	if (!err && READ_ONCE(task->flags) & PF_EXITING) {
		remove(member);
		err = -ESRCH;
	}
	put(member);
	return err;
}

static void remove_and_unpin(struct member *member)
{
	remove(member);
	pin(member);
	put(member);
}

int member_leave(struct threads *threads, struct task_struct *task)
{
	struct member *member;

	rcu_read_lock();
	member = find(task);
	if (member && (member->threads != threads || !kref_get_unless_zero(&member->ref)))
		member = NULL;
	rcu_read_unlock();
	if (!member)
		return -ENOENT;
	remove_and_unpin(member);
	return 0;
}

void members_init(struct threads *threads)
{
	init_irq_work(&threads->blocks, note_blocks);
	INIT_WORK(&threads->unpin, unpin_all);
}

void members_destroy(struct threads *threads)
{
	u32 i;

	cancel_work_sync(&threads->unpin);
	for (i = 0; i < threads->gate.places; i++) {
		struct member *member = member_at(threads, i);

		if (member)
			remove_and_unpin(member);
	}
	/* Wait for probes that have already found a member. */
	synchronize_rcu();
	irq_work_sync(&threads->blocks);
}

static struct lakeml_point points[] = {
	LAKEML_TRACEPOINT(sched_process_exit, on_exit),
	LAKEML_TRACEPOINT(sched_switch, on_switch),
	{ "yield_task_fair", on_yield },
};

int members_attach(void)
{
	return lakeml_points_attach(points, ARRAY_SIZE(points));
}

void members_detach(void)
{
	lakeml_points_detach(points, ARRAY_SIZE(points));
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "gate.h"

#define SHORT_WORDS LAKEML_THREAD_RAN_NS

static bool is_idle(const struct gate_cpu *cpu)
{
	return cpu->is_online && !cpu->running;
}

static void describe(const struct gate *gate, const struct gate_thread *thread, u32 kind,
		     struct lakeml_message *message)
{
	message->call = kind;
	message->result = 0;
	message->deadline_ns = gate->now;
	message->word[LAKEML_THREAD_ID] = thread->id | (u64)(thread - gate->threads) << 32;
	message->word[LAKEML_THREAD_BARRIER] = thread->barrier;
	message->word[LAKEML_THREAD_CPU] = thread->cpu;
	message->word[LAKEML_THREAD_RAN_NS] = thread->ran_ns;
	memcpy(&message->word[LAKEML_THREAD_TAGS], thread->tags, sizeof(thread->tags));
}

static void tell(struct gate *gate, const struct gate_thread *thread, u32 kind)
{
	struct lakeml_message message;

	describe(gate, thread, kind, &message);
	gate->host->send(gate, thread->cpu, &message, kind < LAKEML_MSG_BLOCKED ? LAKEML_THREAD_WORDS : SHORT_WORDS);
}

static void report(struct gate *gate, const struct lakeml_txn *txn, const struct gate_thread *thread)
{
	struct lakeml_message message;

	message.call = LAKEML_MSG_OUTCOME;
	message.result = txn->outcome;
	message.deadline_ns = gate->now;
	message.word[LAKEML_THREAD_ID] = txn->thread | (u64)(thread ? thread - gate->threads : 0) << 32;
	message.word[LAKEML_THREAD_BARRIER] = txn->id;
	message.word[LAKEML_THREAD_CPU] = txn->cpu;
	gate->outcomes[txn->outcome]++;
	gate->host->send(gate, txn->cpu, &message, SHORT_WORDS);
}

static void set_state(struct gate *gate, struct gate_thread *thread, enum gate_state state)
{
	if (thread->state == GATE_RUNNING)
		thread->ran_ns += gate->now - thread->since_ns;
	gate->waiting += (state == GATE_WAITING) - (thread->state == GATE_WAITING);
	thread->state = state;
	thread->since_ns = gate->now;
	thread->barrier = ++gate->barriers;
}

static void run(struct gate *gate, struct gate_cpu *cpu, struct gate_thread *thread)
{
	gate->idle -= is_idle(cpu);
	cpu->running = thread;
	set_state(gate, thread, GATE_RUNNING);
	gate->host->run(gate, thread);
}

static void stop(struct gate *gate, struct gate_cpu *cpu)
{
	gate->expired -= cpu->expired;
	cpu->expired = false;
	if (cpu->stopping)
		return;
	cpu->stopping = true;
	gate->stopping++;
	gate->host->stop(gate, cpu->running);
}

/* Runs after every change. A thread whose slice is over is preempted only once another needs its CPU. */
static void settle(struct gate *gate)
{
	u32 i;

	for (i = 0; gate->expired && gate->waiting > gate->idle + gate->stopping && i < gate->cpu_count; i++)
		if (gate->cpus[gate->cpu_list[i]].expired)
			stop(gate, &gate->cpus[gate->cpu_list[i]]);
	if (!gate->waiting || !gate->idle)
		gate->due_ns = 0;
	else if (!gate->due_ns)
		gate->due_ns = gate->now;
}

struct gate_thread *gate_find(struct gate *gate, u32 id)
{
	struct gate_thread *thread = gate->buckets[id % GATE_BUCKETS];

	while (thread && thread->id != id)
		thread = thread->chain;
	return thread;
}

static enum lakeml_outcome check(struct gate *gate, const struct lakeml_txn *txn, const struct gate_thread *thread)
{
	const struct gate_cpu *cpu = txn->cpu < LAKEML_WAVE_CPUS ? &gate->cpus[txn->cpu] : NULL;

	if (!cpu || !cpu->is_ours)
		return LAKEML_TXN_FOREIGN_CPU;
	if (!thread)
		return gate->host->is_alive(txn->thread) ? LAKEML_TXN_FOREIGN_THREAD : LAKEML_TXN_DEAD;
	if (!gate->is_closed)
		return LAKEML_TXN_DEFAULT;
	if (!cpu->is_online)
		return LAKEML_TXN_OFFLINE;
	if (thread->state != GATE_WAITING || thread->barrier != txn->barrier)
		return LAKEML_TXN_STALE;
	return cpu->next || (cpu->running && cpu->running->id != txn->evict) ? LAKEML_TXN_BUSY : LAKEML_TXN_DONE;
}

static void apply(struct gate *gate, const struct lakeml_txn *txn, struct gate_thread *thread)
{
	struct gate_cpu *cpu = &gate->cpus[txn->cpu];

	cpu->last_txn = lakeml_max(cpu->last_txn, txn->id);
	thread->cpu = txn->cpu;
	thread->slice_ns = txn->slice_ns;
	gate->due_ns = 0;
	if (cpu->running) {
		cpu->next = thread;
		set_state(gate, thread, GATE_NEXT);
		stop(gate, cpu);
	} else {
		run(gate, cpu, thread);
	}
}

static void take_staged(struct gate *gate, u32 number)
{
	struct gate_cpu *cpu = &gate->cpus[number];
	struct gate_thread *thread;
	struct lakeml_txn txn;

	if (!gate->host->read_staged(gate, number, cpu->last_txn, &txn))
		return;
	cpu->last_txn = txn.id;
	txn.cpu = number;
	thread = gate_find(gate, txn.thread);
	txn.outcome = check(gate, &txn, thread);
	if (txn.outcome == LAKEML_TXN_DONE)
		apply(gate, &txn, thread);
	report(gate, &txn, thread);
}

/*
 * Change a thread's state. The CPU's new thread is reported first, so the agent never sees the CPU
 * as idle.
 */
static void move(struct gate *gate, struct gate_thread *thread, enum gate_state state, u32 kind)
{
	struct gate_cpu *cpu = &gate->cpus[thread->cpu];
	enum gate_state was = thread->state;

	set_state(gate, thread, state);
	if (was == GATE_NEXT) {
		cpu->next = NULL;
	} else if (was == GATE_RUNNING) {
		struct gate_thread *next = cpu->next;

		gate->stopping -= cpu->stopping;
		gate->expired -= cpu->expired;
		cpu->stopping = cpu->expired = false;
		cpu->running = cpu->next = NULL;
		gate->idle += is_idle(cpu);
		if (next)
			run(gate, cpu, next);
		else
			take_staged(gate, thread->cpu);
	}
	if (gate->is_closed)
		tell(gate, thread, kind);
	settle(gate);
}

void gate_arrive(struct gate *gate, struct gate_thread *thread, enum lakeml_wave_message why)
{
	move(gate, thread, GATE_WAITING, why);
}

void gate_block(struct gate *gate, struct gate_thread *thread)
{
	move(gate, thread, GATE_AWAY, LAKEML_MSG_BLOCKED);
}

void gate_expire(struct gate *gate, struct gate_thread *thread)
{
	struct gate_cpu *cpu = &gate->cpus[thread->cpu];

	if (cpu->stopping || cpu->expired)
		return;
	cpu->expired = true;
	gate->expired++;
	settle(gate);
}

void gate_commit(struct gate *gate, struct lakeml_txn *txns, u32 count)
{
	bool fails = false;
	u32 i, j;

	for (i = 0; i < count; i++) {
		txns[i].outcome = check(gate, &txns[i], gate_find(gate, txns[i].thread));
		for (j = 0; j < i && txns[i].outcome == LAKEML_TXN_DONE; j++) {
			if (txns[j].thread == txns[i].thread)
				txns[i].outcome = LAKEML_TXN_STALE;
			else if (txns[j].cpu == txns[i].cpu)
				txns[i].outcome = LAKEML_TXN_BUSY;
		}
		fails |= txns[i].outcome != LAKEML_TXN_DONE;
	}
	for (i = 0; i < count; i++) {
		struct gate_thread *thread = gate_find(gate, txns[i].thread);

		if (!fails)
			apply(gate, &txns[i], thread);
		else if (txns[i].outcome == LAKEML_TXN_DONE)
			txns[i].outcome = LAKEML_TXN_GROUP;
		report(gate, &txns[i], thread);
	}
	settle(gate);
}

struct gate_thread *gate_join(struct gate *gate, u32 id)
{
	struct gate_thread *thread = gate->threads, **bucket = &gate->buckets[id % GATE_BUCKETS];

	while (thread->state != GATE_FREE)
		if (++thread == gate->threads + LAKEML_WAVE_THREADS)
			return NULL;
	*thread = (struct gate_thread){ .id = id, .cpu = gate->cpu_list[0], .state = GATE_AWAY, .chain = *bucket };
	*bucket = thread;
	gate->places = lakeml_max(gate->places, thread - gate->threads + 1);
	return thread;
}

void gate_leave(struct gate *gate, struct gate_thread *thread)
{
	struct gate_thread **link = &gate->buckets[thread->id % GATE_BUCKETS];

	while (*link != thread)
		link = &(*link)->chain;
	*link = thread->chain;
	thread->owner = NULL;
	move(gate, thread, GATE_FREE, LAKEML_MSG_GONE);
}

/* Set a thread's tags. For a waiting thread, that makes earlier transactions for it stale. */
void gate_tag(struct gate *gate, struct gate_thread *thread, const u64 *tags)
{
	memcpy(thread->tags, tags, sizeof(thread->tags));
	thread->ran_ns = 0;
	if (thread->state == GATE_RUNNING)
		thread->since_ns = gate->now;
	if (thread->state == GATE_WAITING) {
		thread->barrier = ++gate->barriers;
		tell(gate, thread, LAKEML_MSG_WOKE);
	}
}

bool gate_set_cpu(struct gate *gate, u32 number, bool is_online)
{
	struct gate_cpu *cpu = &gate->cpus[number];

	if (cpu->is_ours && cpu->is_online == is_online)
		return false;
	if (!cpu->is_ours)
		gate->cpu_list[gate->cpu_count++] = number;
	gate->idle -= is_idle(cpu);
	cpu->is_ours = true;
	cpu->is_online = is_online;
	gate->idle += is_idle(cpu);
	if (cpu->running && !is_online)
		stop(gate, cpu);
	settle(gate);
	return true;
}

void gate_set_closed(struct gate *gate, bool is_closed)
{
	u32 i;

	gate->is_closed = is_closed;
	for (i = 0; i < gate->places; i++)
		if (gate->threads[i].state != GATE_FREE)
			set_state(gate, &gate->threads[i], GATE_AWAY);
	gate->idle = gate->stopping = gate->expired = gate->due_ns = 0;
	for (i = 0; i < gate->cpu_count; i++) {
		struct gate_cpu *cpu = &gate->cpus[gate->cpu_list[i]];

		*cpu = (struct gate_cpu){ .is_ours = true, .is_online = cpu->is_online };
		gate->idle += cpu->is_online;
	}
}

/* A waiting thread's message has the time at which it began to wait. */
u32 gate_snapshot(struct gate *gate, struct lakeml_message *messages)
{
	struct lakeml_message *next = messages;
	u32 i;

	for (i = 0; i < gate->cpu_count; i++)
		if (gate->cpus[gate->cpu_list[i]].is_online)
			*next++ = (struct lakeml_message){ .call = LAKEML_MSG_CPU, .deadline_ns = gate->now,
							   .word[LAKEML_THREAD_CPU] = gate->cpu_list[i] };
	for (i = 0; i < gate->places; i++) {
		const struct gate_thread *thread = &gate->threads[i];

		/* A thread that is being evicted reports that later, and its CPU belongs to its successor. */
		if (thread->state < GATE_WAITING || (thread->state == GATE_RUNNING && gate->cpus[thread->cpu].next))
			continue;
		describe(gate, thread, thread->state == GATE_WAITING ? LAKEML_MSG_WAITING : LAKEML_MSG_RUNNING, next);
		next++->deadline_ns = thread->since_ns;
	}
	return next - messages;
}

enum lakeml_takeover gate_overdue(const struct gate *gate, u64 watchdog_ns, u64 starve_ns)
{
	u32 i;

	if (gate->due_ns && gate->now - gate->due_ns > watchdog_ns)
		return LAKEML_TAKEOVER_LATE;
	for (i = 0; i < gate->places; i++) {
		const struct gate_thread *thread = &gate->threads[i];

		if ((thread->state == GATE_WAITING || thread->state == GATE_NEXT) &&
		    gate->now - thread->since_ns > starve_ns)
			return LAKEML_TAKEOVER_STARVED;
	}
	return LAKEML_TAKEOVER_NONE;
}

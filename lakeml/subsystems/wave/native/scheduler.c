#include <stddef.h>
#include <string.h>

#include "scheduler.h"

#define each_cpu(s, number, cpu) \
	for (uint32_t i_ = 0; i_ < (s)->cpu_count && (number = (s)->cpu_list[i_], cpu = &(s)->cpus[number]); i_++)

void scheduler_forget(struct scheduler *s)
{
	memset(&s->cpu_count, 0, sizeof(*s) - offsetof(struct scheduler, cpu_count));
}

static void enqueue(struct scheduler *s, struct known *t)
{
	uint32_t queue = t->thread.queue;
	struct known *before = s->last[queue];

	while (before && before->thread.key > t->thread.key)
		before = before->before;
	t->before = before;
	t->after = before ? before->after : s->first[queue];
	*(t->before ? &t->before->after : &s->first[queue]) = t;
	*(t->after ? &t->after->before : &s->last[queue]) = t;
	t->state = QUEUED;
}

/* An offer stands until its outcome comes, even if the thread has moved on. */
static void detach(struct scheduler *s, struct known *t)
{
	if (t->state == QUEUED) {
		*(t->before ? &t->before->after : &s->first[t->thread.queue]) = t->after;
		*(t->after ? &t->after->before : &s->last[t->thread.queue]) = t->before;
	}
	if (s->cpus[t->cpu].running == t)
		s->cpus[t->cpu].running = NULL;
	t->state = AWAY;
}

static void set_running(struct scheduler *s, struct known *t, uint32_t cpu)
{
	detach(s, t);
	t->state = RUNNING;
	t->cpu = cpu;
	s->cpus[cpu].running = t;
}

static void place(struct scheduler *s, struct known *t, const struct lakeml_message *message)
{
	const __u64 *word = message->word, *tags = &word[LAKEML_THREAD_TAGS];

	t->barrier = word[LAKEML_THREAD_BARRIER];
	t->thread = (struct lakeml_thread){
		.id = word[LAKEML_THREAD_ID], .why = message->call, .since_ns = message->deadline_ns,
		.ran_ns = word[LAKEML_THREAD_RAN_NS], .slo_ns = tags[0], .features = { tags[1], tags[2], tags[3] },
		.key = message->deadline_ns,
		.note = t->thread.id == (uint32_t)word[LAKEML_THREAD_ID] ? t->thread.note : 0,
	};
	s->policy.place(s->policy.state, &t->thread);
	if (t->thread.queue > LAKEML_BATCH_QUEUE)
		t->thread.queue = LAKEML_BATCH_QUEUE;
}

static void hear_outcome(struct scheduler *s, struct known *t, uint32_t number, uint64_t id, int outcome)
{
	struct known_cpu *cpu = &s->cpus[number];

	if (cpu->offered && cpu->offer.id == id) {
		if (cpu->offered->state == OFFERED && cpu->offered->offer == id)
			enqueue(s, cpu->offered);
		cpu->offered = NULL;
	}
	if (outcome == LAKEML_TXN_DONE)
		set_running(s, t, number);
}

void scheduler_hear(struct scheduler *s, const struct lakeml_message *message)
{
	struct known *t = &s->threads[(message->word[LAKEML_THREAD_ID] >> 32) % LAKEML_WAVE_THREADS];
	uint32_t cpu = message->word[LAKEML_THREAD_CPU] % LAKEML_WAVE_CPUS;

	if (message->call == LAKEML_MSG_CPU) {
		s->cpu_list[s->cpu_count++ % LAKEML_WAVE_CPUS] = cpu;
	} else if (message->call == LAKEML_MSG_OUTCOME) {
		hear_outcome(s, t, cpu, message->word[LAKEML_THREAD_BARRIER], message->result);
	} else {
		detach(s, t);
		if (message->call <= LAKEML_MSG_RUNNING)
			place(s, t, message);
		if (message->call == LAKEML_MSG_RUNNING)
			set_running(s, t, cpu);
		else if (message->call < LAKEML_MSG_RUNNING)
			enqueue(s, t);
	}
}

/* The thread that the policy would run next, batch threads apart. */
static struct known *best(struct scheduler *s, uint64_t now_ns)
{
	struct lakeml_thread *heads[LAKEML_RUN_QUEUES] = {};
	uint32_t lowest = 0, count = 0, chosen;

	for (uint32_t queue = LAKEML_BATCH_QUEUE; queue--;) {
		if (s->first[queue]) {
			heads[lowest = queue] = &s->first[queue]->thread;
			count++;
		}
	}
	chosen = count > 1 && s->policy.choose ? s->policy.choose(s->policy.state, heads, now_ns) : lowest;
	return s->first[chosen < LAKEML_BATCH_QUEUE && heads[chosen] ? chosen : lowest];
}

static bool has_live_stage(const struct known_cpu *cpu)
{
	return cpu->offered && cpu->is_staged && cpu->offered->state == OFFERED &&
	       cpu->offered->offer == cpu->offer.id;
}

/* Takes back the longest waiter of those that are staged. If the host was quicker, the commit is stale. */
static struct known *withdraw(struct scheduler *s)
{
	struct known_cpu *cpu, *from = NULL;
	struct known *t;
	uint32_t number;

	each_cpu(s, number, cpu)
		if (has_live_stage(cpu) && (!from || cpu->offered->thread.since_ns < from->offered->thread.since_ns))
			from = cpu;
	if (!from)
		return NULL;
	s->stages[s->stage_count++] = (struct lakeml_txn){ .cpu = from->offer.cpu };
	t = from->offered;
	from->offered = NULL;
	return t;
}

static void send_offer(struct scheduler *s, struct known_cpu *cpu, bool stages)
{
	cpu->is_staged = stages;
	cpu->offer.evict = !stages && cpu->running ? cpu->running->thread.id : 0;
	*(stages ? &s->stages[s->stage_count++] : &s->commits[s->commit_count++]) = cpu->offer;
}

static void offer(struct scheduler *s, struct known *t, uint32_t number, bool stages)
{
	struct known_cpu *cpu = &s->cpus[number];

	detach(s, t);
	t->state = OFFERED;
	t->offer = ++s->txns;
	cpu->offered = t;
	cpu->offer = (struct lakeml_txn){ t->offer, t->barrier, t->thread.slice_ns, t->thread.id, 0, number };
	send_offer(s, cpu, stages);
}

static bool runs_batch(const struct known_cpu *cpu)
{
	return cpu->running && cpu->running->thread.queue == LAKEML_BATCH_QUEUE;
}

static bool has_room(const struct scheduler *s)
{
	return s->commit_count < LAKEML_WAVE_GROUP && s->stage_count < LAKEML_WAVE_GROUP;
}

/* Returns false once there is nobody left. A thread that was just preempted does not overtake a staged one. */
static bool fill(struct scheduler *s, uint32_t number, uint64_t now_ns)
{
	struct known *t = best(s, now_ns);

	if (s->prestages && (!t || t->thread.why == LAKEML_MSG_PREEMPTED))
		t = withdraw(s) ?: t;
	if (t)
		offer(s, t, number, false);
	return t;
}

bool scheduler_decide(struct scheduler *s, uint64_t now_ns)
{
	struct known_cpu *cpu;
	struct known *t;
	uint32_t number;
	bool more = true;

	s->commit_count = s->stage_count = 0;
	/* The CPU came free before the decision was there, and the host will not look again. */
	each_cpu(s, number, cpu)
		if (cpu->offered && cpu->is_staged && (!cpu->running || runs_batch(cpu)) && has_room(s))
			send_offer(s, cpu, false);
	each_cpu(s, number, cpu) {
		if (cpu->offered || cpu->running || !has_room(s))
			continue;
		more = more && fill(s, number, now_ns);
		if (!more && s->first[LAKEML_BATCH_QUEUE])
			offer(s, s->first[LAKEML_BATCH_QUEUE], number, false);
	}
	each_cpu(s, number, cpu)
		if (more && !cpu->offered && runs_batch(cpu) && has_room(s))
			more = fill(s, number, now_ns);
	each_cpu(s, number, cpu) {
		if (!more || !s->prestages || cpu->offered || !cpu->running || !has_room(s))
			continue;
		more = (t = best(s, now_ns));
		if (t)
			offer(s, t, number, true);
	}
	return s->commit_count || s->stage_count;
}

/* Events in time, around the module's own gate and the agent's own scheduler. */
#include <stdlib.h>

#include "../../../kmod/portable/queue.h"
#include "gate.h"
#include "simulator.h"

/* More than the threads and the CPUs can have under way. */
#define IN_FLIGHT 16384
/* An agent decides again after this many messages, however many wait. */
#define MESSAGES_A_ROUND 16

enum kind { FINISH, EXPIRE, LEAVE, AGENT, STAGE, COMMIT };

struct event {
	u64 time, order;
	u32 kind, subject;
};

struct worker {
	struct gate_thread *thread;
	size_t request;
	u64 left_ns, start_ns;
	u64 turn;		/* the order of the first event that still counts for it */
	bool is_batch, is_leaving;
};

struct sim {
	struct gate gate;
	struct wave_world *world;
	const struct wave_costs *costs;
	struct scheduler *scheduler;
	const struct wave_request *requests;
	uint64_t *done_ns;
	size_t arrived, taken, done;

	/* Within one call of the gate: the host's time so far, and what it has been asked to do. */
	u64 spent, hidden;
	struct worker *started, *stopped[LAKEML_WAVE_CPUS];
	u32 stopped_count;

	struct event *heap;
	size_t events, room;
	u64 order;
	bool failed, agent_is_due;
	u64 sent, heard, offers, agent_free_ns;
	struct { struct lakeml_message message; u64 ready; u32 words; } queue[IN_FLIGHT];
	struct lakeml_txn offered[IN_FLIGHT], staged[LAKEML_WAVE_CPUS];
	u64 free_ns[LAKEML_WAVE_CPUS], switching_since[LAKEML_WAVE_CPUS];
	struct worker workers[LAKEML_WAVE_THREADS], *idle[LAKEML_WAVE_THREADS];
	u32 idle_count;
};

static bool earlier(const struct event *a, const struct event *b)
{
	return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void schedule(struct sim *sim, u64 time, enum kind kind, u32 subject)
{
	struct event event = { time, sim->order++, kind, subject };
	size_t at = sim->events;

	if (at == sim->room) {
		struct event *heap = realloc(sim->heap, (sim->room = 2 * at + 256) * sizeof(event));

		sim->failed |= !heap;
		sim->heap = heap ?: sim->heap;
	}
	if (sim->failed)
		return;
	for (sim->events++; at && earlier(&event, &sim->heap[(at - 1) / 2]); at = (at - 1) / 2)
		sim->heap[at] = sim->heap[(at - 1) / 2];
	sim->heap[at] = event;
}

static struct event next_event(struct sim *sim)
{
	struct event first = sim->heap[0], last = sim->heap[--sim->events];
	size_t at = 0, child;

	for (; (child = 2 * at + 1) < sim->events; at = child) {
		child += child + 1 < sim->events && earlier(&sim->heap[child + 1], &sim->heap[child]);
		if (!earlier(&sim->heap[child], &last))
			break;
		sim->heap[at] = sim->heap[child];
	}
	sim->heap[at] = last;
	return first;
}

static void send(struct gate *gate, u32 cpu, struct lakeml_message *message, u32 words)
{
	struct sim *sim = (struct sim *)gate;
	__auto_type entry = &sim->queue[sim->sent++ % IN_FLIGHT];

	words += LAKEML_HEADER_WORDS;
	sim->spent += words * sim->costs->write_word + DIV_ROUND_UP(words, 8) * sim->costs->write_line;
	entry->message = *message;
	entry->words = words;
	entry->ready = gate->now + sim->spent + sim->costs->flight;
	if (!sim->agent_is_due)
		schedule(sim, lakeml_max(entry->ready, sim->agent_free_ns), AGENT, 0);
	sim->agent_is_due = true;
}

static bool read_staged(struct gate *gate, u32 cpu, u64 after, struct lakeml_txn *txn)
{
	struct sim *sim = (struct sim *)gate;

	if (sim->scheduler->prestages)
		sim->spent += sim->costs->read_txn - lakeml_min(sim->costs->read_txn, sim->hidden);
	*txn = sim->staged[cpu];
	return txn->id > after;
}

static void run(struct gate *gate, struct gate_thread *thread)
{
	((struct sim *)gate)->started = thread->owner;
}

static void stop(struct gate *gate, struct gate_thread *thread)
{
	struct sim *sim = (struct sim *)gate;

	sim->stopped[sim->stopped_count++] = thread->owner;
}

static bool is_alive(u32 id)
{
	return false;
}

static const struct gate_host host = { send, read_staged, run, stop, is_alive };

static void start(struct sim *sim, struct worker *worker)
{
	u32 cpu = worker->thread->cpu, index = worker - sim->workers;
	u64 slice_ns = worker->thread->slice_ns;

	worker->start_ns = lakeml_max(sim->gate.now, sim->free_ns[cpu]) + sim->costs->half_switch;
	worker->turn = sim->order;
	worker->is_leaving = false;
	if (sim->switching_since[cpu]) {
		sim->world->switch_ns += worker->start_ns - sim->switching_since[cpu];
		sim->world->switches++;
		sim->switching_since[cpu] = 0;
	}
	if (!worker->is_batch)
		schedule(sim, worker->start_ns + worker->left_ns, FINISH, index);
	/* As in the module, a slice has a least length. */
	if (slice_ns && slice_ns < worker->left_ns)
		schedule(sim, worker->start_ns + lakeml_max(slice_ns, 1000), EXPIRE, index);
}

static void halt(struct sim *sim, struct worker *worker, u64 interrupt_ns)
{
	u64 now = lakeml_max(sim->gate.now, worker->start_ns), ran_ns = now - worker->start_ns;

	worker->left_ns -= ran_ns;
	worker->turn = sim->order;
	worker->is_leaving = true;
	sim->world->batch_ns += worker->is_batch ? ran_ns : 0;
	schedule(sim, lakeml_max(now + interrupt_ns, sim->free_ns[worker->thread->cpu]) + sim->costs->half_switch,
		 LEAVE, worker - sim->workers);
}

/* After a call of the gate. Its time is that CPU's, or with -1 the load generator's. */
static void follow_up(struct sim *sim, int cpu)
{
	if (cpu >= 0)
		sim->free_ns[cpu] = lakeml_max(sim->free_ns[cpu], sim->gate.now) + sim->spent;
	if (sim->started)
		start(sim, sim->started);
	while (sim->stopped_count) {
		struct worker *worker = sim->stopped[--sim->stopped_count];

		if (!worker->is_leaving && worker->start_ns + worker->left_ns > sim->gate.now) {
			halt(sim, worker, sim->costs->receive);
			sim->world->preemptions++;
		}
	}
	sim->started = NULL;
	sim->spent = sim->hidden = 0;
}

static void hand_out(struct sim *sim)
{
	while (sim->taken < sim->arrived && sim->idle_count) {
		struct worker *worker = sim->idle[--sim->idle_count];
		const struct wave_request *request = &sim->requests[worker->request = sim->taken++];

		worker->left_ns = lakeml_max(request->service_ns + sim->costs->host_request, 1);
		gate_tag(&sim->gate, worker->thread, (const u64 *)request->tags);
		gate_arrive(&sim->gate, worker->thread, LAKEML_MSG_WOKE);
		follow_up(sim, -1);
	}
}

static void on_thread(struct sim *sim, struct worker *worker, enum kind kind)
{
	u32 cpu = worker->thread->cpu;

	if (kind == FINISH) {
		sim->done_ns[worker->request] = sim->gate.now;
		sim->done++;
		sim->switching_since[cpu] = sim->gate.waiting >= sim->world->cpus ? sim->gate.now : 0;
		halt(sim, worker, 0);
	} else if (kind == EXPIRE) {
		gate_expire(&sim->gate, worker->thread);
		follow_up(sim, -1);
	} else if (worker->left_ns) {
		gate_arrive(&sim->gate, worker->thread, LAKEML_MSG_PREEMPTED);
		follow_up(sim, cpu);
	} else {
		/* A thread that blocks has prefetched as it began to; a preempted one cannot. */
		sim->hidden = sim->costs->half_switch;
		gate_block(&sim->gate, worker->thread);
		follow_up(sim, cpu);
		sim->idle[sim->idle_count++] = worker;
		hand_out(sim);
	}
}

static void post(struct sim *sim, u64 time, enum kind kind, const struct lakeml_txn *txn)
{
	sim->offered[sim->offers % IN_FLIGHT] = *txn;
	schedule(sim, time, kind, sim->offers++ % IN_FLIGHT);
}

static void agent_round(struct sim *sim)
{
	const struct wave_costs *costs = sim->costs;
	struct scheduler *s = sim->scheduler;
	u64 now = sim->gate.now;
	bool decided;
	u32 i;

	for (i = 0; i < MESSAGES_A_ROUND && sim->heard < sim->sent; i++, sim->heard++) {
		__auto_type entry = &sim->queue[sim->heard % IN_FLIGHT];

		if (entry->ready > now)
			break;
		now += costs->hear + entry->words * costs->hear_word;
		now += entry->message.call == LAKEML_MSG_WOKE ? costs->agent_request : 0;
		scheduler_hear(s, &entry->message);
	}
	decided = scheduler_decide(s, now);
	for (i = 0; i < s->stage_count; i++)
		post(sim, now += costs->stage, STAGE, &s->stages[i]);
	for (i = 0; i < s->commit_count; i++)
		post(sim, (now += costs->commit) + costs->notify, COMMIT, &s->commits[i]);
	sim->agent_free_ns = now;
	sim->agent_is_due = decided || sim->heard < sim->sent;
	if (sim->agent_is_due)
		schedule(sim, decided ? now : lakeml_max(now, sim->queue[sim->heard % IN_FLIGHT].ready), AGENT, 0);
}

static void handle(struct sim *sim, struct event event)
{
	struct lakeml_txn *txn = &sim->offered[event.subject];

	if (event.kind == AGENT) {
		agent_round(sim);
	} else if (event.kind == STAGE) {
		sim->staged[txn->cpu] = *txn;
	} else if (event.kind == COMMIT) {
		sim->spent = sim->costs->receive + sim->costs->read_txn;
		gate_commit(&sim->gate, txn, 1);
		follow_up(sim, txn->cpu);
	} else if (event.order >= sim->workers[event.subject].turn) {
		on_thread(sim, &sim->workers[event.subject], event.kind);
	}
}

static void set_up(struct sim *sim)
{
	const struct wave_world *world = sim->world;
	u32 i, count;

	sim->gate.host = &host;
	sim->gate.outcomes = (u64 *)sim->world->outcomes;
	for (i = 0; i < world->cpus; i++)
		gate_set_cpu(&sim->gate, i, true);
	gate_set_closed(&sim->gate, true);
	scheduler_forget(sim->scheduler);
	count = gate_snapshot(&sim->gate, (struct lakeml_message *)sim->offered);
	for (i = 0; i < count; i++)
		scheduler_hear(sim->scheduler, (struct lakeml_message *)sim->offered + i);
	for (i = 0; i < world->workers + world->batch_threads; i++) {
		struct worker *worker = &sim->workers[i];

		worker->thread = gate_join(&sim->gate, i + 1);
		worker->thread->owner = worker;
		worker->is_batch = i >= world->workers;
		worker->left_ns = S64_MAX;
		if (worker->is_batch)
			gate_arrive(&sim->gate, worker->thread, LAKEML_MSG_WOKE);
		else
			sim->idle[sim->idle_count++] = worker;
		follow_up(sim, -1);
	}
}

int wave_simulate(struct wave_world *world, struct scheduler *scheduler, const struct wave_request *requests,
		  size_t count, uint64_t *done_ns)
{
	struct sim *sim = calloc(1, sizeof(*sim));
	u64 limit_ns = world->at_least_ns + (count ? requests[count - 1].arrival_ns : 0);
	int result;

	if (!sim)
		return -ENOMEM;
	sim->world = world;
	sim->costs = &world->costs;
	sim->scheduler = scheduler;
	sim->requests = requests;
	sim->done_ns = done_ns;
	/* Far beyond what one CPU would need for them all. */
	for (size_t i = 0; i < count; i++)
		limit_ns += 100 * (requests[i].service_ns + 100000);
	set_up(sim);
	while (!sim->failed && sim->gate.now <= limit_ns) {
		u64 next = sim->events ? sim->heap[0].time : S64_MAX;

		if (sim->arrived < count && requests[sim->arrived].arrival_ns < next) {
			sim->gate.now = requests[sim->arrived++].arrival_ns;
			hand_out(sim);
		} else if (!sim->events || (sim->done == count && next > world->at_least_ns)) {
			break;
		} else {
			sim->gate.now = next;
			handle(sim, next_event(sim));
		}
	}
	sim->gate.now = world->end_ns = lakeml_max(sim->gate.now, world->at_least_ns);
	for (u32 i = 0; i < world->cpus; i++) {
		struct worker *worker = sim->gate.cpus[i].running ? sim->gate.cpus[i].running->owner : NULL;

		if (worker && worker->is_batch && !worker->is_leaving)
			halt(sim, worker, 0);
	}
	result = sim->failed ? -ENOMEM : sim->done < count ? -EDEADLK : 0;
	free(sim->heap);
	free(sim);
	return result;
}

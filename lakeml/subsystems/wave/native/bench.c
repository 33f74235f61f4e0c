/* The module's gate and queue in one thread, and an agent in another, timed natively. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "../../../kmod/portable/queue.h"
#include "clock.h"
#include "gate.h"
#include "simulator.h"

/* Between decisions: one of the paper's GETs. */
#define WORK_NS 10000
#define THREADS 4
#define DMA_BATCH 64
/* Stands in for the interrupt. Polling it is the quickest that a host could hear. */
#define MAILBOX 8

struct bench {
	struct gate gate;
	struct lakeml_sender sender;
	u64 outcomes[LAKEML_TXN_OUTCOMES], prefetched;
	struct lakeml_link_costs link;
	struct scheduler *scheduler;
	bool dma;
	struct { bool ended; } __attribute__((aligned(128)));
	struct lakeml_wave_region region __attribute__((aligned(128)));
};

static void delay(u64 ns)
{
	for (u64 until = ns ? now_ns() + ns : 0; until && now_ns() < until;)
		;
}

/* The other thread may be waiting for this very CPU. */
static void spin(u32 *spins)
{
	if (++*spins % 65536 == 0)
		sched_yield();
}

static void send(struct gate *gate, u32 cpu, struct lakeml_message *message, u32 words)
{
	struct bench *bench = (struct bench *)gate;

	for (u32 spins = 0; !lakeml_queue_has_room(bench->region.queue, &bench->sender);)
		spin(&spins);
	delay(bench->dma ? 0 : (LAKEML_HEADER_WORDS + words) * bench->link.write_ns);
	lakeml_queue_put(bench->region.queue, &bench->sender, message, words);
}

static bool read_staged(struct gate *gate, u32 cpu, u64 after, struct lakeml_txn *txn)
{
	struct bench *bench = (struct bench *)gate;

	if (!bench->scheduler->prestages)
		return false;
	if (bench->link.read_ns)
		delay(bench->link.read_ns - lakeml_min(bench->link.read_ns, now_ns() - bench->prefetched));
	return lakeml_staged_read(&bench->region.staged[cpu], after, txn);
}

static void nothing(struct gate *gate, struct gate_thread *thread)
{
}

static const struct gate_host host = { send, read_staged, nothing, nothing };

static void *agent(void *argument)
{
	struct bench *bench = argument;
	struct lakeml_wave wave = { .region = &bench->region };
	struct scheduler *s = bench->scheduler;
	struct lakeml_message messages[DMA_BATCH];
	u64 batch_ns = bench->dma ? bench->link.batch_ns : 0, notify_ns = bench->link.notify_ns;

	for (u32 spins = 0; !__atomic_load_n(&bench->ended, __ATOMIC_ACQUIRE); spin(&spins)) {
		int count;

		delay(batch_ns);
		count = lakeml_poll_messages(&wave, 0, messages, DMA_BATCH);
		for (int i = 0; s && i < count; i++)
			scheduler_hear(s, &messages[i]);
		if (!s || !count || !scheduler_decide(s, messages[0].deadline_ns))
			continue;
		lakeml_txns_stage(&wave, s->stages, s->stage_count);
		if (s->commit_count) {
			delay(notify_ns);
			s->commits->cpu = MAILBOX;
			lakeml_txns_stage(&wave, s->commits, 1);
		}
	}
	return NULL;
}

static struct bench *begin(const struct lakeml_link_costs *link, struct scheduler *s, bool dma, pthread_t *other)
{
	struct bench *bench = aligned_alloc(128, sizeof(*bench));

	if (!bench)
		return NULL;
	memset(bench, 0, sizeof(*bench));
	bench->link = *link;
	bench->scheduler = s;
	bench->dma = dma;
	if (!pthread_create(other, NULL, agent, bench))
		return bench;
	free(bench);
	return NULL;
}

static int end(struct bench *bench, pthread_t other)
{
	__atomic_store_n(&bench->ended, true, __ATOMIC_RELEASE);
	pthread_join(other, NULL);
	free(bench);
	return 0;
}

static void await_decision(struct bench *bench, u64 *heard)
{
	struct lakeml_txn txn;

	for (u32 spins = 0; !bench->gate.cpus->running; spin(&spins)) {
		if (!lakeml_staged_read(&bench->region.staged[MAILBOX], *heard, &txn))
			continue;
		*heard = txn.id;
		txn.cpu = 0;
		delay(bench->link.read_ns);
		gate_commit(&bench->gate, &txn, 1);
	}
}

/* From a thread's blocking until the host has its successor and has sent both messages, less the clock's time. */
int wave_time_decisions(struct scheduler *s, const struct lakeml_link_costs *link, uint32_t count, int64_t *ns)
{
	struct bench *bench;
	pthread_t other;
	u64 heard = 0;

	scheduler_forget(s);
	scheduler_hear(s, &(struct lakeml_message){ .call = LAKEML_MSG_CPU });
	bench = begin(link, s, false, &other);
	if (!bench)
		return -ENOMEM;
	bench->gate.host = &host;
	bench->gate.outcomes = bench->outcomes;
	gate_set_cpu(&bench->gate, 0, true);
	gate_set_closed(&bench->gate, true);
	for (u32 i = 1; i <= THREADS; i++)
		gate_arrive(&bench->gate, gate_join(&bench->gate, i), LAKEML_MSG_WOKE);
	await_decision(bench, &heard);
	while (count--) {
		struct gate_thread *thread = bench->gate.cpus->running;
		u64 before, began;

		delay(WORK_NS);
		/* The module prefetches as the thread starts to block, and the switch takes longer than the read. */
		__builtin_prefetch(bench->region.staged);
		bench->prefetched = now_ns();
		delay(1000);
		before = now_ns();
		bench->gate.now = began = now_ns();
		gate_block(&bench->gate, thread);
		await_decision(bench, &heard);
		__atomic_thread_fence(__ATOMIC_SEQ_CST);
		*ns++ = (now_ns() - began) - (began - before);
		gate_arrive(&bench->gate, thread, LAKEML_MSG_WOKE);
	}
	return end(bench, other);
}

int wave_time_queue(const struct lakeml_link_costs *link, bool dma, uint32_t count, double *ns_each)
{
	struct lakeml_message message = {};
	pthread_t other;
	struct bench *bench = begin(link, NULL, dma, &other);
	u64 began = now_ns();

	if (!bench)
		return -ENOMEM;
	for (u32 i = 0; i < count; i++)
		send(&bench->gate, 0, &message, LAKEML_THREAD_WORDS);
	for (u32 spins = 0; __atomic_load_n(&bench->region.queue->taken, __ATOMIC_ACQUIRE) < count;)
		spin(&spins);
	*ns_each = (double)(now_ns() - began) / count;
	return end(bench, other);
}

uint32_t wave_time_ticks(uint64_t for_ns, uint32_t room, int64_t *ns)
{
	u64 began = now_ns(), last = began, now;
	u32 count = 0;

	for (; (now = now_ns()) - began < for_ns && count < room; last = now)
		if (now - last > 1000)
			ns[count++] = now - last;
	return count;
}

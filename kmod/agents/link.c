// SPDX-License-Identifier: GPL-2.0
/*
 * Messages and transactions between the kernel and an agent, by MMIO or DMA, with the link's
 * emulated delays.
 */
#include <linux/export.h>
#include <linux/prefetch.h>

#include "agents.h"

void lakeml_link_delay(u64 ns)
{
	u64 until = ns ? ktime_get_ns() + ns : 0;

	while (until && ktime_get_ns() < until)
		cpu_relax();
}

static u32 queue_of(const struct lakeml_agent *agent, u32 cpu)
{
	return cpu < LAKEML_WAVE_CPUS ? agent->queue_of[cpu] : 0;
}

void lakeml_ask_resync(struct lakeml_enclave *enclave)
{
	struct lakeml_agent *agent = enclave->agent;

	lockdep_assert_held(&enclave->lock);
	if (!agent)
		return;
	if (!agent->needs_sync)
		agent->sync_requested_ns = ktime_get_ns();
	agent->needs_sync = true;
	WRITE_ONCE(agent->mapped->resync, 1);
	wake_up_interruptible(&agent->doorbell);
}
EXPORT_SYMBOL_GPL(lakeml_ask_resync);

bool lakeml_can_send(struct lakeml_enclave *enclave, u32 cpu)
{
	struct lakeml_agent *agent = enclave->agent;

	lockdep_assert_held(&enclave->lock);
	return !agent || agent->needs_sync ||
	       lakeml_queue_has_room(&agent->region->queue[queue_of(agent, cpu)], &agent->sender[queue_of(agent, cpu)]);
}
EXPORT_SYMBOL_GPL(lakeml_can_send);

void lakeml_send_message(struct lakeml_enclave *enclave, u32 cpu, struct lakeml_message *message, u32 words)
{
	struct lakeml_agent *agent = enclave->agent;

	if (!agent || agent->needs_sync)
		return;
	if (!lakeml_can_send(enclave, cpu)) {
		enclave->info.overflows++;
		lakeml_ask_resync(enclave);
		return;
	}
	message->id = ++enclave->info.messages;
	if (!lakeml_uses_dma(agent))
		lakeml_link_delay((LAKEML_HEADER_WORDS + words) * enclave->info.spec.link.write_ns);
	lakeml_queue_put(&agent->region->queue[queue_of(agent, cpu)], &agent->sender[queue_of(agent, cpu)], message,
			 words);
	/* No barrier is needed: poll() checks the queues under the lock that is held here. */
	if (waitqueue_active(&agent->doorbell))
		wake_up_interruptible(&agent->doorbell);
}
EXPORT_SYMBOL_GPL(lakeml_send_message);

u64 lakeml_prefetch_txn(struct lakeml_enclave *enclave, u32 cpu)
{
	if (enclave->agent)
		prefetch(&enclave->agent->region->staged[cpu]);
	return ktime_get_ns();
}
EXPORT_SYMBOL_GPL(lakeml_prefetch_txn);

bool lakeml_read_txn(struct lakeml_enclave *enclave, u32 cpu, u64 after, u64 prefetched, struct lakeml_txn *txn)
{
	struct lakeml_agent *agent = enclave->agent;
	u64 cost = enclave->info.spec.link.read_ns;

	lockdep_assert_held(&enclave->lock);
	if (!agent || agent->needs_sync)
		return false;
	if (cost && !lakeml_uses_dma(agent))
		lakeml_link_delay(cost - min(cost, ktime_get_ns() - prefetched));
	return lakeml_staged_read(&agent->region->staged[cpu], after, txn);
}
EXPORT_SYMBOL_GPL(lakeml_read_txn);

static void empty(struct lakeml_agent *agent, u32 queue)
{
	agent->sender[queue].taken = agent->mark[queue] = agent->sender[queue].sent;
	WRITE_ONCE(agent->region->queue[queue].taken, agent->sender[queue].sent);
}

/* Discard everything queued or staged, which is older than the snapshot that the agent is being given. */
void lakeml_queues_reset(struct lakeml_agent *agent)
{
	u32 i;

	for (i = 0; i < LAKEML_WAVE_QUEUES; i++)
		empty(agent, i);
	for (i = 0; i < min_t(u32, nr_cpu_ids, LAKEML_WAVE_CPUS); i++)
		WRITE_ONCE(agent->region->staged[i].turn, 0);
	agent->needs_sync = false;
	WRITE_ONCE(agent->mapped->resync, 0);
}

bool lakeml_queues_unread(struct lakeml_agent *agent)
{
	u32 i;

	for (i = 0; i < LAKEML_WAVE_QUEUES; i++)
		if (READ_ONCE(agent->region->queue[i].taken) != agent->sender[i].sent)
			return true;
	return agent->needs_sync;
}

/* Return whether a message, or the request to SYNC, has been unread for longer than @limit_ns. */
bool lakeml_queues_overdue(struct lakeml_agent *agent, u64 now, u64 limit_ns)
{
	u32 i;

	if (agent->needs_sync)
		return now > agent->sync_requested_ns + limit_ns;
	for (i = 0; i < LAKEML_WAVE_QUEUES; i++) {
		u64 sent = agent->sender[i].sent;

		if (sent - READ_ONCE(agent->region->queue[i].taken) > sent - agent->mark[i])
			return now - agent->marked_ns > limit_ns;
	}
	for (i = 0; i < LAKEML_WAVE_QUEUES; i++)
		agent->mark[i] = agent->sender[i].sent;
	agent->marked_ns = now;
	return false;
}

static bool is_queue(const struct lakeml_agent *agent, u32 queue)
{
	return queue < LAKEML_WAVE_QUEUES && test_bit(queue, &agent->queues);
}

static bool is_own_cpu(const struct lakeml_agent *agent, u64 cpu)
{
	return cpu < LAKEML_WAVE_CPUS && agent->enclave->info.spec.cpus[cpu / 64] >> cpu % 64 & 1;
}

int lakeml_queue_change(struct lakeml_agent *agent, unsigned int cmd, const struct lakeml_wave_request *req)
{
	u32 i = ffz(agent->queues);

	if (cmd == LAKEML_WAVE_ADD_QUEUE) {
		if (i >= LAKEML_WAVE_QUEUES)
			return -ENOSPC;
		__set_bit(i, &agent->queues);
		return i;
	}
	if (!is_queue(agent, req->arg))
		return -ENOENT;
	if (cmd == LAKEML_WAVE_ASSOCIATE) {
		if (!is_own_cpu(agent, req->word[0]))
			return -EXDEV;
		agent->queue_of[req->word[0]] = req->arg;
		return 0;
	}
	if (!req->arg)
		return -EINVAL;
	__clear_bit(req->arg, &agent->queues);
	for (i = 0; i < LAKEML_WAVE_CPUS; i++)
		if (agent->queue_of[i] == req->arg)
			agent->queue_of[i] = 0;
	if (READ_ONCE(agent->region->queue[req->arg].taken) != agent->sender[req->arg].sent)
		lakeml_ask_resync(agent->enclave);
	return 0;
}

int lakeml_queue_pull(struct lakeml_agent *agent, u32 queue, struct lakeml_message *messages, u32 room)
{
	struct lakeml_ring *ring;
	u32 count = 0;

	if (!lakeml_uses_dma(agent) || !is_queue(agent, queue))
		return -EINVAL;
	ring = &agent->region->queue[queue];
	while (count < room && lakeml_ring_take(ring, &ring->taken, &messages[count]))
		count++;
	return count;
}

int lakeml_txns_stage(struct lakeml_agent *agent, const struct lakeml_txn *txns, u32 count)
{
	u32 i;

	if (!lakeml_uses_dma(agent))
		return -EINVAL;
	for (i = 0; i < count; i++)
		if (!is_own_cpu(agent, txns[i].cpu))
			return -EXDEV;
	for (i = 0; i < count; i++)
		agent->region->staged[txns[i].cpu] = (struct lakeml_staged){ txns[i].id, txns[i] };
	return 0;
}

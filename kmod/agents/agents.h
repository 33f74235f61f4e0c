/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_AGENTS_H
#define LAKEML_AGENTS_H

#include <linux/wait.h>

#include "../include/lakeml_enclave.h"
#include "../portable/queue.h"

/* An open /dev/lakeml-wave. Each has its own memory, so the writes of an evicted agent affect nothing. */
struct lakeml_agent {
	struct mutex setup;
	struct lakeml_enclave *enclave;		/* set once */
	struct module *pinned;
	/* Both are set once. The kernel uses @region, which with DMA is separate from what the agent maps. */
	struct lakeml_wave_region *mapped, *region;
	wait_queue_head_t doorbell;

	/* Under the enclave's lock. */
	bool needs_sync;
	unsigned long queues;
	u8 queue_of[LAKEML_WAVE_CPUS];
	struct lakeml_sender sender[LAKEML_WAVE_QUEUES];
	/*
	 * For the watchdog: the positions that the agent must read up to, when those were set, and
	 * when a SYNC was requested.
	 */
	u64 mark[LAKEML_WAVE_QUEUES], marked_ns, sync_requested_ns;
};

static inline bool lakeml_uses_dma(const struct lakeml_agent *agent)
{
	return agent->region != agent->mapped;
}

/* enclave.c */
int lakeml_enclave_create(const struct lakeml_enclave_spec *spec);
struct lakeml_enclave *lakeml_enclave_find(const char *name);
void lakeml_enclave_destroy(struct lakeml_enclave *enclave);
u32 lakeml_enclaves_list(struct lakeml_enclave_info *infos);
int lakeml_agent_start(struct lakeml_agent *agent, bool replace);
void lakeml_agent_stop(struct lakeml_agent *agent);

/* link.c. All but the first need the enclave's lock, and an agent. */
void lakeml_link_delay(u64 ns);
void lakeml_queues_reset(struct lakeml_agent *agent);
bool lakeml_queues_unread(struct lakeml_agent *agent);
bool lakeml_queues_overdue(struct lakeml_agent *agent, u64 now, u64 limit_ns);
int lakeml_queue_change(struct lakeml_agent *agent, unsigned int cmd, const struct lakeml_wave_request *req);
int lakeml_queue_pull(struct lakeml_agent *agent, u32 queue, struct lakeml_message *messages, u32 room);
int lakeml_txns_stage(struct lakeml_agent *agent, const struct lakeml_txn *txns, u32 count);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's half of the Wave API, which lakeml_agents.ko exports to subsystems that agents can drive. */
#ifndef LAKEML_ENCLAVE_H
#define LAKEML_ENCLAVE_H

#include <linux/hrtimer.h>
#include <linux/kref.h>
#include <linux/spinlock.h>

#include "../uapi/lakeml_wave.h"
#include "lakeml.h"

struct lakeml_enclave;

/**
 * struct lakeml_subsystem - a mechanism that agents can drive
 * @hook: an agent is in charge only while this enforces
 * @size: bytes of zeroed state that each enclave gets for the subsystem
 * @create: set up a new enclave; may sleep
 * @destroy: tear it down, once the agent is evicted and no call is running; may sleep
 * @call: handle the subsystem's own calls; may sleep. @from_agent says whether the enclave's agent made it
 * @take_turns: if set, runs when info.in_charge changes. This and the rest run under the enclave's lock
 * @overdue: for the watchdog: return why the agent should be evicted, or 0
 * @snapshot: if set, write the whole state as messages, one at most for each CPU and thread
 * @commit: if set, the handler of an agent's notification: decide a group, and set the outcomes
 */
struct lakeml_subsystem {
	const char *name;
	struct module *owner;
	struct lakeml_hook *hook;
	size_t size;
	int (*create)(struct lakeml_enclave *enclave);
	void (*destroy)(struct lakeml_enclave *enclave);
	long (*call)(struct lakeml_enclave *enclave, const struct lakeml_wave_request *req, bool from_agent);
	void (*take_turns)(struct lakeml_enclave *enclave);
	enum lakeml_takeover (*overdue)(struct lakeml_enclave *enclave, u64 now);
	u32 (*snapshot)(struct lakeml_enclave *enclave, struct lakeml_message *messages);
	void (*commit)(struct lakeml_enclave *enclave, struct lakeml_txn *txns, u32 count);
	struct list_head link;
};

struct lakeml_enclave {
	spinlock_t lock;		/* take it with interrupts off, and never under a runqueue's lock */
	struct lakeml_enclave_info info;
	void *state;
	/* The rest is private to lakeml_agents.ko. */
	struct lakeml_subsystem *subsystem;	/* NULL once it is destroyed */
	struct rw_semaphore calls;
	struct lakeml_agent *agent;
	struct hrtimer watchdog;
	struct list_head link;
	struct kref ref;
	struct rcu_head rcu;
};

void lakeml_subsystem_register(struct lakeml_subsystem *subsystem);
/* Unregister a subsystem, and destroy its enclaves. */
void lakeml_subsystem_unregister(struct lakeml_subsystem *subsystem);
/*
 * Return control to the default policy, from the hook's stand_down(). The watchdog hands it back to
 * the agent once the hook enforces again.
 */
void lakeml_subsystem_stand_down(struct lakeml_subsystem *subsystem);

/* For any context. The memory, state included, lasts a grace period beyond the last put. */
void lakeml_enclave_get(struct lakeml_enclave *enclave);
void lakeml_enclave_put(struct lakeml_enclave *enclave);

/* These need the enclave's lock, and do nothing without an agent. */
void lakeml_send_message(struct lakeml_enclave *enclave, u32 cpu, struct lakeml_message *message, u32 words);
/* Return false while a message would overflow its queue. */
bool lakeml_can_send(struct lakeml_enclave *enclave, u32 cpu);
void lakeml_ask_resync(struct lakeml_enclave *enclave);
/*
 * Prefetch a staged transaction, and return the time. Pass that to lakeml_read_txn(), which
 * subtracts the time since then from the emulated cost of the read.
 */
u64 lakeml_prefetch_txn(struct lakeml_enclave *enclave, u32 cpu);
bool lakeml_read_txn(struct lakeml_enclave *enclave, u32 cpu, u64 after, u64 prefetched, struct lakeml_txn *txn);

#endif

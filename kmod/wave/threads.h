/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_THREADS_H
#define LAKEML_THREADS_H

#include <linux/irq_work.h>
#include <linux/workqueue.h>

#include "../include/lakeml_enclave.h"
#include "portable/gate.h"

/* An enclave's state, under its lock. */
struct threads {
	struct gate gate;
	struct lakeml_enclave *enclave;
	u64 prefetched;
	/* The shortest time that a thread runs before an agent can preempt it. */
	u64 min_slice_ns;
	struct irq_work blocks;
	struct work_struct unpin;
};

/* main.c. The time that threads have waited at the gate, and how often. */
extern atomic64_t waited_ns, waits;
extern struct lakeml_hook wave_hook;

/* member.c */
extern const struct gate_host members_host;
int members_attach(void);
void members_detach(void);
void members_init(struct threads *threads);
void members_destroy(struct threads *threads);
void members_hand_over(struct threads *threads);
int member_join(struct threads *threads, struct task_struct *task);
int member_leave(struct threads *threads, struct task_struct *task);

static inline unsigned long threads_lock(struct threads *threads) __acquires(&threads->enclave->lock)
{
	unsigned long flags;

	spin_lock_irqsave(&threads->enclave->lock, flags);
	threads->prefetched = threads->gate.now = ktime_get_ns();
	return flags;
}

static inline void threads_unlock(struct threads *threads, unsigned long flags) __releases(&threads->enclave->lock)
{
	spin_unlock_irqrestore(&threads->enclave->lock, flags);
}

#endif

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_REMOTE_HOST_H
#define LAKEML_REMOTE_HOST_H

#include <linux/irq_work.h>

#include "../core/core.h"
#include "../include/lakeml_service.h"
#include "portable/chooser.h"
#include "portable/remote.h"

struct lakeml_service {
	struct lakeml_chooser chooser;
	struct list_head link;
	spinlock_t lock;		/* the chooser's */
	struct bpf_prog __rcu *program;
	struct lakeml_hook *hook;
	char *columns;			/* the hook's */
	u64 binding;			/* its slot's, when the user last set it; or 0 */
	u32 streak;			/* batches since the worker last had one */
	unsigned long rests_until;

	lakeml_flush_fn *flush;
	void *context;
	atomic_t waiting;
	struct irq_work nudge;
	struct hrtimer timer;
	struct work_struct work;
	struct workqueue_struct *queue;
};

/* service.c */
void lakeml_service_follow_slot(struct lakeml_service *service);

/* batcher.c */
int lakeml_batcher_init(struct lakeml_service *service);
void lakeml_batcher_exit(struct lakeml_service *service);

/* netlink.c. The first is for under the link's lock, and the other two may sleep. */
void lakeml_outbox_add(const struct lakeml_message *message, bool waits);
extern struct notifier_block lakeml_outbox_notifier;
void lakeml_outbox_flush(void);
void lakeml_outbox_open(u32 port);

/* rows.c. Free them with kvfree(). */
char *lakeml_hook_columns(const struct lakeml_hook *hook);

/* gcm.c */
void lakeml_gcm_exit(void);

#endif

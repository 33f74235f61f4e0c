/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_REMOTE_HOST_H
#define LAKEML_REMOTE_HOST_H

#include <linux/irq_work.h>

#include "../core/worker.h"
#include "../include/lakeml_service.h"
#include "portable/chooser.h"
#include "portable/remote.h"

struct lakeml_service {
	struct lakeml_chooser chooser;
	struct list_head link;
	spinlock_t lock;		/* guards the chooser */
	struct bpf_prog __rcu *program;
	struct lakeml_hook *hook;
	char *columns;			/* the hook's feature names, as the worker takes them */
	u64 binding;			/* serial of the slot's binding at the last configuration, or 0 */
	u32 engine_streak;			/* consecutive batches that did not go to the worker */
	unsigned long batching_resumes;

	lakeml_flush_fn *flush;
	void *context;
	atomic_t waiting;
	struct irq_work wakeup;
	struct hrtimer timer;
	struct work_struct work;
	struct workqueue_struct *queue;
};

/* link.c */
int lakeml_link_init(void);
void lakeml_link_exit(void);

/* service.c */
int lakeml_services_ioctl(unsigned int cmd, struct lakeml_request *req);
void lakeml_service_follow_slot(struct lakeml_service *service);

/* batcher.c */
int lakeml_batcher_init(struct lakeml_service *service);
void lakeml_batcher_exit(struct lakeml_service *service);

/* netlink.c. Call lakeml_outbox_add() under the link's lock. Flushing and opening may sleep. */
void lakeml_outbox_add(const struct lakeml_message *message, bool waits);
extern struct notifier_block lakeml_outbox_notifier;
void lakeml_outbox_flush(void);
void lakeml_outbox_open(u32 port);
int lakeml_netlink_reply(struct genl_info *info);

/* rows.c. Return the hook's feature names and decimals, one per line. Free them with kvfree(). */
char *lakeml_hook_columns(const struct lakeml_hook *hook);

/* gcm.c */
void lakeml_gcm_exit(void);

#endif

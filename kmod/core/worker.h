/* SPDX-License-Identifier: GPL-2.0 */
/* The private interface through which lakeml.ko forwards requests to lakeml_worker.ko. */
#ifndef LAKEML_CORE_WORKER_H
#define LAKEML_CORE_WORKER_H

#include "core.h"

struct genl_info;
struct sk_buff;

/* Handle an ioctl from one kernel buffer into another. Returns a result, or an errno and the reason. */
typedef int lakeml_job_fn(const void *in, size_t in_size, void *out, size_t out_size, const char **why);

/**
 * struct lakeml_worker_ops - the worker's commands on /dev/lakeml and in the core's netlink family
 * @owner: pinned for as long as a handler runs
 * @services_ioctl: LAKEML_IOC_SERVICES, LAKEML_IOC_SERVICE and LAKEML_IOC_PROGRAM
 * @relay: LAKEML_IOC_RELAY
 * @contest: LAKEML_IOC_CONTEST
 * @netlink_reply: LAKEML_CMD_CALL, from a sender that has CAP_SYS_ADMIN
 */
struct lakeml_worker_ops {
	struct module *owner;
	int (*services_ioctl)(unsigned int cmd, struct lakeml_request *req);
	lakeml_job_fn *relay;
	lakeml_job_fn *contest;
	int (*netlink_reply)(struct genl_info *info);
};

/*
 * Register as the last step of the module's init, because a module whose init fails is freed even
 * if it is pinned. Unregister as the first step of its exit.
 */
void lakeml_worker_register(const struct lakeml_worker_ops *ops);
void lakeml_worker_unregister(void);

/* Return the handlers with their module pinned, or NULL if it is not loaded. */
const struct lakeml_worker_ops *lakeml_worker_get(void);
void lakeml_worker_put(const struct lakeml_worker_ops *ops);

#endif

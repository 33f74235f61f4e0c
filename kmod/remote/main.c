// SPDX-License-Identifier: GPL-2.0
/* lakeml_worker.ko: calls to the user-space worker, and the services that batch and route them. */
#include <linux/module.h>

#include "host.h"

static const struct lakeml_worker_ops worker_ops = {
	.owner = THIS_MODULE,
	.services_ioctl = lakeml_services_ioctl,
	.relay = lakeml_relay,
	.contest = lakeml_contest,
	.netlink_reply = lakeml_netlink_reply,
};

static int __init worker_init(void)
{
	int err = lakeml_link_init();

	if (!err)
		lakeml_worker_register(&worker_ops);
	return err;
}

/* No call is in flight: a worker, an ioctl and every module that can make a call all pin this one. */
static void __exit worker_exit(void)
{
	lakeml_worker_unregister();
	lakeml_link_exit();
}

module_init(worker_init);
module_exit(worker_exit);
MODULE_DESCRIPTION("lakeml's calls from the kernel to a user-space worker");
MODULE_LICENSE("GPL");

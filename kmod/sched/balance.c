// SPDX-License-Identifier: GPL-2.0
/* The load balancer's hook: a return probe on can_migrate_task(). */
#include <linux/kprobes.h>
#include <linux/module.h>

#include "../include/lakeml.h"

static struct lakeml_hook balance_hook;
static struct kretprobe balance_probe;

static int balance_enter(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	return !lakeml_call_enter(&balance_hook, (struct lakeml_call *)instance->data, regs);
}

static int balance_return(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	lakeml_call_return(&balance_hook, (struct lakeml_call *)instance->data, regs);
	return 0;
}

static int balance_attach(struct lakeml_hook *hook)
{
	/* A probe that was registered before keeps an address and flags that must go. */
	balance_probe = (struct kretprobe) {
		.kp.symbol_name = hook->function,
		.entry_handler = balance_enter,
		.handler = balance_return,
		.data_size = sizeof(struct lakeml_call),
	};
	return register_kretprobe(&balance_probe);
}

static void balance_detach(struct lakeml_hook *hook)
{
	unregister_kretprobe(&balance_probe);
}

static struct lakeml_hook balance_hook = {
	.name = "sched",
	.function = "can_migrate_task",
	/* The call holds a run queue's lock with interrupts off: allow some microseconds. */
	.max_cost = 32768,
	.attach = balance_attach,
	.detach = balance_detach,
};

static int __init balance_init(void)
{
	return lakeml_hook_register(&balance_hook);
}

static void __exit balance_exit(void)
{
	lakeml_hook_unregister(&balance_hook);
}

module_init(balance_init);
module_exit(balance_exit);
MODULE_DESCRIPTION("lakeml's hook in the load balancer");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0
#include <linux/module.h>

#include "core.h"

/* A slot without a hook, which takes any model: for checking and timing one through the device. */
static struct lakeml_slot *scratch_slot;

int lakeml_fail(struct lakeml_request *req, int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vscnprintf(req->error, sizeof(req->error), format, args);
	va_end(args);
	return err;
}

void lakeml_sum_percpu(void *total, const void __percpu *percpu, size_t size)
{
	unsigned int cpu, i;

	memset(total, 0, size);
	for_each_possible_cpu(cpu)
		for (i = 0; i < size / sizeof(u64); i++)
			((u64 *)total)[i] += READ_ONCE(((const u64 *)per_cpu_ptr(percpu, cpu))[i]);
}

static int __init lakeml_init(void)
{
	int err;

	scratch_slot = lakeml_slot_create("scratch", LAKEML_MAX_COST, NULL);
	if (IS_ERR(scratch_slot))
		return PTR_ERR(scratch_slot);
	err = lakeml_netlink_init();
	if (err)
		goto err_slot;
	err = lakeml_device_init();
	if (err)
		goto err_netlink;
	lakeml_kfuncs_init();
	return 0;

err_netlink:
	lakeml_netlink_exit();
err_slot:
	lakeml_slot_destroy(scratch_slot);
	return err;
}

static void __exit lakeml_exit(void)
{
	lakeml_device_exit();
	lakeml_stopwatch_exit();
	lakeml_function_exit();
	lakeml_bpf_slots_exit();
	lakeml_guard_exit();
	lakeml_netlink_exit();
	lakeml_slot_destroy(scratch_slot);
}

module_init(lakeml_init);
module_exit(lakeml_exit);
MODULE_DESCRIPTION("lakeml's model slots, hooks, guard, feature registries and integer inference");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0
/* Probes on a function or a tracepoint that is given by name. */
#include <linux/export.h>
#include <linux/security.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>

#include "core.h"

int lakeml_probe_attach(struct kretprobe *probe, const char *function, kretprobe_handler_t enter,
			kretprobe_handler_t leave, size_t data_size)
{
	/* A probe that was registered before keeps an address and flags that must go. */
	*probe = (struct kretprobe) {
		.kp.symbol_name = function,
		.entry_handler = enter,
		.handler = leave,
		.data_size = data_size,
		/* Calls that may be under way at once, which takes many if the function sleeps. */
		.maxactive = max(512U, 2 * num_possible_cpus()),
	};
	return register_kretprobe(probe);
}
EXPORT_SYMBOL_GPL(lakeml_probe_attach);

static void match_tracepoint(struct tracepoint *each, void *data)
{
	struct lakeml_tracepoint *point = data;

	if (!strcmp(each->name, point->name))
		point->found = each;
}

int lakeml_tracepoint_attach(struct lakeml_tracepoint *point)
{
	for_each_kernel_tracepoint(match_tracepoint, point);
	return point->found ? tracepoint_probe_register(point->found, point->handler, NULL) : -ENOENT;
}
EXPORT_SYMBOL_GPL(lakeml_tracepoint_attach);

void lakeml_tracepoint_detach(struct lakeml_tracepoint *point)
{
	tracepoint_probe_unregister(point->found, point->handler, NULL);
	tracepoint_synchronize_unregister();
}
EXPORT_SYMBOL_GPL(lakeml_tracepoint_detach);

/* A probe that has one of these is never optimized into a jump, which would ignore a new address. */
static void after(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

int lakeml_points_attach(struct lakeml_point *points, u32 count)
{
	struct lakeml_point *point;
	int err = 0;

	for (point = points; point < points + count; point++) {
		point->probe = (struct kprobe){ .symbol_name = point->name, .pre_handler = point->enter,
						.post_handler = point->redirects ? after : NULL };
		point->tracepoint = (struct lakeml_tracepoint){ point->name, point->trace };
		if (point->name)
			err = point->enter ? register_kprobe(&point->probe) : lakeml_tracepoint_attach(&point->tracepoint);
		if (err) {
			lakeml_points_detach(points, point - points);
			break;
		}
	}
	return err;
}
EXPORT_SYMBOL_GPL(lakeml_points_attach);

void lakeml_points_detach(struct lakeml_point *points, u32 count)
{
	while (count--) {
		if (points[count].name && points[count].enter)
			unregister_kprobe(&points[count].probe);
		else if (points[count].name)
			tracepoint_probe_unregister(points[count].tracepoint.found, points[count].trace, NULL);
	}
	tracepoint_synchronize_unregister();
}
EXPORT_SYMBOL_GPL(lakeml_points_detach);

/* Take the name of a function from user space, if the kernel deems that function safe to probe. */
int lakeml_probe_name(struct lakeml_request *req, char *function)
{
	struct kprobe trial = { .symbol_name = function, .flags = KPROBE_FLAG_DISABLED };
	bool traceable;
	int err;

	if (security_locked_down(LOCKDOWN_KPROBES))
		return lakeml_fail(req, -EPERM, "kernel lockdown forbids probes");
	if (req->in_size >= LAKEML_NAME_LEN)
		return lakeml_fail(req, -EINVAL, "a function's name may be %d bytes long",
				   LAKEML_NAME_LEN - 1);
	if (copy_from_user(function, u64_to_user_ptr(req->in), req->in_size))
		return -EFAULT;
	function[req->in_size] = 0;

	err = register_kprobe(&trial);
	if (err == -ENOENT)
		return lakeml_fail(req, err, "this kernel has no function %s", function);
	if (err == -ENOMEM)
		return err;
	/* The tracers themselves call what is marked notrace, and so may a probe. */
	traceable = !err && (kprobe_ftrace(&trial) || !IS_ENABLED(CONFIG_KPROBES_ON_FTRACE));
	if (!err)
		unregister_kprobe(&trial);
	if (!traceable)
		return lakeml_fail(req, -EINVAL, "the kernel forbids probes on %s: choose its caller",
				   function);
	return 0;
}

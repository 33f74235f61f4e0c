// SPDX-License-Identifier: GPL-2.0
/* Probes on a function or a tracepoint that is given by name. */
#include <linux/export.h>
#include <linux/kallsyms.h>
#include <linux/security.h>
#include <linux/sizes.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>

#include "core.h"

/* More than the code of any one file that has a probed function. */
#define CLONE_REACH SZ_128K
/* The instances of a kretprobe. Each takes a page while its hook is on. */
#define MAX_ACTIVE_CALLS 4096U

static const char *const own_calls[] = {
#include "own_calls.h"
};

int lakeml_kretprobe_attach(struct kretprobe *probe, const char *function, kretprobe_handler_t enter,
			    kretprobe_handler_t leave, size_t data_size)
{
	/* A probe that was registered before keeps an address and flags that must go. */
	*probe = (struct kretprobe) {
		.kp.symbol_name = function,
		.entry_handler = enter,
		.handler = leave,
		.data_size = data_size,
		/* Calls that may be under way at once, which takes many if the function sleeps. */
		.maxactive = max(MAX_ACTIVE_CALLS, 2 * num_possible_cpus()),
	};
	return register_kretprobe(probe);
}

int lakeml_probe_attach(struct kretprobe *probe, const char *function, kretprobe_handler_t enter,
			kretprobe_handler_t leave, size_t data_size)
{
	int err = lakeml_kretprobe_attach(probe, function, enter, leave, data_size);

	if (!err)
		lakeml_hook_add_probe(probe);
	return err;
}
EXPORT_SYMBOL_GPL(lakeml_probe_attach);

static void match_tracepoint(struct tracepoint *tracepoint, void *data)
{
	struct lakeml_tracepoint *point = data;

	if (!strcmp(tracepoint->name, point->name))
		point->found = tracepoint;
}

int lakeml_tracepoint_attach(struct lakeml_tracepoint *point)
{
	for_each_kernel_tracepoint(match_tracepoint, point);
	return point->found ? tracepoint_probe_register(point->found, point->handler, point->data) : -ENOENT;
}
EXPORT_SYMBOL_GPL(lakeml_tracepoint_attach);

void lakeml_tracepoint_detach(struct lakeml_tracepoint *point)
{
	tracepoint_probe_unregister(point->found, point->handler, point->data);
	tracepoint_synchronize_unregister();
}
EXPORT_SYMBOL_GPL(lakeml_tracepoint_detach);

/* A kprobe with a post handler is never optimized into a jump, which would ignore a changed address. */
static void empty_post_handler(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

/* Write the name of the symbol that holds an address, and return its start and size. False if none does. */
static bool symbol_at(unsigned long address, char *name, unsigned long *start, unsigned long *size)
{
	unsigned long offset;
	char *plus;

	sprint_symbol(name, address);
	plus = strchr(name, '+');
	if (!plus || sscanf(plus, "+%lx/%lx", &offset, size) != 2 || offset >= *size)
		return false;
	*plus = 0;
	*start = address - offset;
	return true;
}

/* NAME.cold is only the unlikely branches of NAME, and nothing calls it. */
static bool is_clone(const char *name, const char *function)
{
	size_t length = str_has_prefix(name, function);

	return length && name[length] == '.' && !strstr(name + length, ".cold");
}

/*
 * Look for a clone of a probed function, and leave its name in @name. A module cannot list the kernel's
 * symbols, so this steps through the function's neighbours: a clone is in the same object file.
 */
static bool find_clone(const struct kprobe *probe, char *name)
{
	unsigned long entry = (unsigned long)probe->addr, at, start, size;

	for (at = entry; entry - at < CLONE_REACH && symbol_at(at, name, &start, &size); at = start - 1)
		if (is_clone(name, probe->symbol_name))
			return true;
	for (at = entry; at - entry < CLONE_REACH && symbol_at(at, name, &start, &size); at = start + size)
		if (is_clone(name, probe->symbol_name))
			return true;
	return false;
}

/* Report why a probe failed: to the caller that is setting a hook's mode, or else to the kernel's log. */
static int refuse_point(const struct lakeml_point *point, int err, const char *cause, const char *clone)
{
	struct lakeml_request *req = lakeml_attach_request();

	if (req)
		return lakeml_fail(req, err, "cannot attach to %s: %s%s", point->name, cause, clone);
	pr_notice("lakeml: cannot attach to %s: %s%s\n", point->name, cause, clone);
	return err;
}

static int attach_point(struct lakeml_point *point)
{
	int err = point->enter ? register_kprobe(&point->probe) : lakeml_tracepoint_attach(&point->tracepoint);
	char clone[KSYM_SYMBOL_LEN];

	if (err == -ENOENT && point->enter)
		return refuse_point(point, err, "this kernel lacks it, or its compiler has inlined or renamed it", "");
	if (err)
		return refuse_point(point, err, err == -ENOENT ? "this kernel has no such tracepoint" :
				    "the kernel refused the probe", "");
	if (!point->enter || point->external || !find_clone(&point->probe, clone))
		return 0;
	unregister_kprobe(&point->probe);
	return refuse_point(point, -EOPNOTSUPP, "a probe would miss the calls that go to this kernel's clone ", clone);
}

int lakeml_points_attach(struct lakeml_point *points, u32 count)
{
	struct lakeml_point *point;
	int err = 0;

	for (point = points; point < points + count; point++) {
		point->probe = (struct kprobe){ .symbol_name = point->name, .pre_handler = point->enter,
						.post_handler = point->redirects ? empty_post_handler : NULL };
		point->tracepoint = (struct lakeml_tracepoint){ point->name, point->trace };
		if (point->name)
			err = attach_point(point);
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

/* Take the name of a function or a tracepoint from user space. */
int lakeml_probe_name(struct lakeml_request *req, char *function)
{
	if (req->in_size >= LAKEML_NAME_LEN)
		return lakeml_fail(req, -EINVAL, "a function's name may be %d bytes long",
				   LAKEML_NAME_LEN - 1);
	if (copy_from_user(function, u64_to_user_ptr(req->in), req->in_size))
		return -EFAULT;
	function[req->in_size] = 0;
	return 0;
}

/* Fail if a hook on this function would call itself. */
int lakeml_probe_check_recursion(struct lakeml_request *req, const char *function)
{
	u32 i;

	for (i = 0; i < ARRAY_SIZE(own_calls); i++)
		if (str_has_prefix(function, own_calls[i]))
			return lakeml_fail(req, -EDEADLK, "inference itself calls %s: choose its caller", function);
	return 0;
}

/* Fail unless the kernel deems a function safe to probe. */
int lakeml_probe_check(struct lakeml_request *req, const char *function)
{
	struct kprobe trial = { .symbol_name = function, .flags = KPROBE_FLAG_DISABLED };
	bool traceable;
	int err;

	if (security_locked_down(LOCKDOWN_KPROBES))
		return lakeml_fail(req, -EPERM, "kernel lockdown forbids probes");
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

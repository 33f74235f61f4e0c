// SPDX-License-Identifier: GPL-2.0
/* Measures the duration of a function's calls, including its hook, and the cost of an empty probe. */
#include <linux/ktime.h>
#include <linux/percpu.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

#define MAX_WATCHES 8
#define PROBED_CALLS 1000

struct watch {
	struct kretprobe probe;
	struct lakeml_durations __percpu *durations;
	char name[LAKEML_SLOT_LEN];
	char function[LAKEML_NAME_LEN];
};

static DEFINE_MUTEX(watches_lock);
static struct watch *watches[MAX_WATCHES];

static int watch_enter(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	*(u64 *)instance->data = ktime_get_mono_fast_ns();
	return 0;
}

static int watch_return(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	u64 ns = max_t(s64, ktime_get_mono_fast_ns() - *(u64 *)instance->data, 0);
	struct kretprobe *probe = get_kretprobe(instance);
	u32 shift = max(fls64(ns), 4) - 4;
	struct lakeml_durations __percpu *durations;

	if (!probe)
		return 0;
	durations = container_of(probe, struct watch, probe)->durations;
	this_cpu_add(durations->total_ns, ns);
	this_cpu_inc(durations->bucket[min_t(u32, 8 * shift + (ns >> shift), LAKEML_BUCKETS - 1)]);
	return 0;
}

static void release(struct watch *watch)
{
	free_percpu(watch->durations);
	kfree(watch);
}

static int start(struct watch **place, struct lakeml_request *req)
{
	struct watch *watch = kzalloc(sizeof(*watch), GFP_KERNEL);
	int err;

	if (!watch)
		return -ENOMEM;
	strscpy(watch->name, req->slot, sizeof(watch->name));
	watch->durations = alloc_percpu(struct lakeml_durations);
	err = watch->durations ? lakeml_probe_name(req, watch->function) : -ENOMEM;
	if (!err)
		err = lakeml_probe_check(req, watch->function);
	if (!err)
		err = lakeml_probe_attach(&watch->probe, watch->function, watch_enter, watch_return,
					  sizeof(u64));
	if (err)
		release(watch);
	else
		*place = watch;
	return err;
}

static int stop(struct watch **place, struct lakeml_request *req)
{
	struct lakeml_durations *total = kzalloc(sizeof(*total), GFP_KERNEL);
	struct watch *watch = *place;
	int err = 0;

	if (!total)
		return -ENOMEM;
	unregister_kretprobe(&watch->probe);
	lakeml_sum_percpu(total, watch->durations, sizeof(*total));
	total->skipped = watch->probe.nmissed + watch->probe.kp.nmissed;
	req->result = min_t(u64, req->out_size, sizeof(*total));
	if (copy_to_user(u64_to_user_ptr(req->out), total, req->result))
		err = -EFAULT;
	*place = NULL;
	release(watch);
	kfree(total);
	return err;
}

static struct watch **find(const char *name)
{
	u32 i;

	for (i = 0; i < MAX_WATCHES; i++)
		if (watches[i] ? name && !strcmp(watches[i]->name, name) : !name)
			return &watches[i];
	return NULL;
}

int lakeml_stopwatch(struct lakeml_request *req)
{
	struct watch **named, **vacant;
	int err;

	mutex_lock(&watches_lock);
	named = find(req->slot);
	vacant = find(NULL);
	if (!req->in_size)
		err = named ? stop(named, req) :
		      lakeml_fail(req, -ENOENT, "there is no stopwatch '%s'", req->slot);
	else if (named || !vacant)
		err = lakeml_fail(req, -EBUSY, "the stopwatch '%s' is running, or %d others are",
				  req->slot, MAX_WATCHES);
	else
		err = start(vacant, req);
	mutex_unlock(&watches_lock);
	return err;
}

void lakeml_stopwatch_exit(void)
{
	u32 i;

	for (i = 0; i < MAX_WATCHES; i++) {
		if (!watches[i])
			continue;
		unregister_kretprobe(&watches[i]->probe);
		release(watches[i]);
	}
}

static noinline void lakeml_empty_function(void)
{
	barrier();
}

static int do_nothing(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	return 0;
}

/* Return the shortest time that PROBED_CALLS calls took, over several tries. */
static u64 time_calls(void)
{
	u64 best = U64_MAX, started;
	u32 try, i;

	for (try = 0; try < 9; try++) {
		started = ktime_get_ns();
		for (i = 0; i < PROBED_CALLS; i++)
			lakeml_empty_function();
		best = min(best, ktime_get_ns() - started);
		cond_resched();
	}
	return best;
}

int lakeml_probe_cost(struct lakeml_request *req)
{
	u64 bare = time_calls();
	struct kretprobe probe;
	int err = lakeml_probe_attach(&probe, "lakeml_empty_function", do_nothing, do_nothing, 0);

	if (err)
		return err;
	req->result = (max(time_calls(), bare) - bare) / PROBED_CALLS;
	unregister_kretprobe(&probe);
	return 0;
}

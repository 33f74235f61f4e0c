// SPDX-License-Identifier: GPL-2.0
/* The guard. It reads the hooks' counters from a workqueue, so it adds nothing to a hooked call. */
#include <linux/export.h>
#include <linux/irq_work.h>
#include <linux/math64.h>
#include <linux/uaccess.h>
#include <linux/workqueue.h>

#include "core.h"

#define TICK_MS 50

static void tick(struct work_struct *work);
static DECLARE_DELAYED_WORK(ticker, tick);

static bool is_watched(const struct lakeml_slot *slot)
{
	return slot->mode != LAKEML_MODE_OFF && slot->hook->can_enforce;
}

/* Read the running totals from which each figure is computed. */
static void read_totals(struct lakeml_slot *slot, struct lakeml_total *now)
{
	struct lakeml_counters counters;

	lakeml_slot_counters(slot, &counters);
	now[LAKEML_FIGURE_DISAGREEMENT] = (struct lakeml_total){ counters.differed * 1000000, counters.asked };
	now[LAKEML_FIGURE_INFERENCE] = (struct lakeml_total){ counters.inference_ns, counters.timed_decisions };
	if (slot->hook->measure_health) {
		slot->hook->measure_health(slot->hook, &slot->health);
	} else {
		lakeml_sum_percpu(&slot->health.sum, &lakeml_locked(slot->binding)->extra->call_ns, sizeof(u64));
		slot->health.count = counters.timed_calls;
	}
	now[LAKEML_FIGURE_HEALTH] = slot->health;
	/* The log is replaced only under lakeml_lock. */
	lakeml_log_outcome(slot, LAKEML_LOG_HEALTH, slot->health.count, slot->health.sum);
}

/* Start new windows, after a change of the model, the mode or the limits. */
void lakeml_guard_restart(struct lakeml_slot *slot)
{
	lockdep_assert_held(&lakeml_lock);
	lakeml_exploration_review(slot);
	memset(slot->guard.figure, 0xff, sizeof(slot->guard.figure));
	if (!is_watched(slot))
		return;
	read_totals(slot, slot->window);
	slot->window_end = jiffies + msecs_to_jiffies(slot->guard.limits.window_ms);
	lakeml_default_guard_restart(slot);
	queue_delayed_work(system_highpri_wq, &ticker, msecs_to_jiffies(TICK_MS));
}

void lakeml_guard_trip(struct lakeml_slot *slot, enum lakeml_figure figure, u64 value, u64 limit)
{
	static const char *const names[] = { "disagreement", "inference time", "health" };

	lakeml_hook_stop_enforcing(slot);
	slot->trip = (struct lakeml_trip){ figure, value, limit, ktime_get_real_seconds() };
	pr_info("lakeml: the guard on %s put slot '%s' back in shadow\n", names[figure], slot->name);
	lakeml_netlink_event(slot);
}

static void check_user_limits(struct lakeml_slot *slot)
{
	const struct lakeml_limits *limits = &slot->guard.limits;
	const u64 min_count[] = { limits->min_calls, DIV_ROUND_UP(limits->min_calls, LAKEML_TIME_EVERY), 1 };
	struct lakeml_total now[LAKEML_FIGURES];
	u32 i;

	read_totals(slot, now);
	if (!limits->window_ms || time_before(jiffies, slot->window_end))
		return;
	slot->window_end = jiffies + msecs_to_jiffies(limits->window_ms);
	for (i = 0; i < LAKEML_FIGURES; i++) {
		u64 count = now[i].count - slot->window[i].count;

		/* Too few samples: they carry over to the next window. */
		if (count < min_count[i])
			continue;
		slot->guard.figure[i] = div64_u64(now[i].sum - slot->window[i].sum, count);
		slot->window[i] = now[i];
		if (slot->mode == LAKEML_MODE_ENFORCE && slot->guard.figure[i] > limits->limit[i])
			lakeml_guard_trip(slot, i, slot->guard.figure[i], limits->limit[i]);
	}
}

static void tick(struct work_struct *work)
{
	struct lakeml_slot *slot;

	mutex_lock(&lakeml_lock);
	list_for_each_entry(slot, &lakeml_slots, link) {
		if (!is_watched(slot))
			continue;
		check_user_limits(slot);
		lakeml_default_guard_tick(slot);
		queue_delayed_work(system_highpri_wq, &ticker, msecs_to_jiffies(TICK_MS));
	}
	mutex_unlock(&lakeml_lock);
}

static void handle_faults(struct work_struct *work)
{
	struct lakeml_slot *slot;

	mutex_lock(&lakeml_lock);
	list_for_each_entry(slot, &lakeml_slots, link) {
		if (slot->mode != LAKEML_MODE_ENFORCE || !READ_ONCE(slot->fault))
			continue;
		lakeml_hook_stop_enforcing(slot);
		slot->trip = (struct lakeml_trip){ LAKEML_TRIP_FAULT, .time = ktime_get_real_seconds() };
		pr_notice("lakeml: slot '%s' no longer enforces: %s\n", slot->name, slot->fault);
		lakeml_netlink_event(slot);
	}
	mutex_unlock(&lakeml_lock);
}

static DECLARE_WORK(fault_work, handle_faults);

static void queue_fault_work(struct irq_work *work)
{
	queue_work(system_highpri_wq, &fault_work);
}

static struct irq_work fault_irq_work = IRQ_WORK_INIT(queue_fault_work);

/*
 * This goes through an irq_work, because the caller may hold a run queue's lock, and so cannot wake
 * a task.
 */
void lakeml_hook_fault(struct lakeml_hook *hook, const char *reason)
{
	if (!cmpxchg(&hook->slot->fault, NULL, reason))
		irq_work_queue(&fault_irq_work);
}
EXPORT_SYMBOL_GPL(lakeml_hook_fault);

int lakeml_guard_set(struct lakeml_slot *slot, struct lakeml_request *req)
{
	struct lakeml_limits limits = {};

	if (!slot->hook || !slot->hook->can_enforce)
		return lakeml_fail(req, -EOPNOTSUPP, "slot '%s' cannot enforce, so needs no guard", slot->name);
	if (req->in_size && req->in_size != sizeof(limits))
		return lakeml_fail(req, -EINVAL, "the limits must be one struct lakeml_limits");
	if (copy_from_user(&limits, u64_to_user_ptr(req->in), req->in_size))
		return -EFAULT;
	if (req->in_size && (limits.window_ms < TICK_MS || limits.window_ms > 3600000 ||
			     !limits.min_calls || limits.min_calls > 1000000000))
		return lakeml_fail(req, -EINVAL, "a window is %d ms to an hour, and 1 to 10^9 calls", TICK_MS);
	if (req->in_size && limits.limit[LAKEML_FIGURE_HEALTH] != LAKEML_NO_FIGURE &&
	    !lakeml_hook_health(slot->hook))
		return lakeml_fail(req, -EOPNOTSUPP, "slot '%s' has no health figure", slot->name);
	slot->guard.limits = limits;
	slot->is_unguarded |= !req->in_size;
	lakeml_guard_restart(slot);
	return 0;
}

void lakeml_guard_exit(void)
{
	irq_work_sync(&fault_irq_work);
	cancel_work_sync(&fault_work);
	cancel_delayed_work_sync(&ticker);
}

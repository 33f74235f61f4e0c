// SPDX-License-Identifier: GPL-2.0
/* Hooks: registration, attaching, and changes of mode. */
#include <linux/export.h>
#include <linux/percpu.h>

#include "core.h"

int lakeml_hook_register(struct lakeml_hook *hook)
{
	return PTR_ERR_OR_ZERO(lakeml_slot_create(hook->name, hook->max_cost, hook));
}
EXPORT_SYMBOL_GPL(lakeml_hook_register);

void lakeml_hook_unregister(struct lakeml_hook *hook)
{
	lakeml_slot_destroy(hook->slot);
}
EXPORT_SYMBOL_GPL(lakeml_hook_unregister);

static void undo_enforcing(struct lakeml_hook *hook)
{
	if (hook->stand_down) {
		synchronize_rcu();
		hook->stand_down(hook);
	}
}

/* Drop from enforce to shadow, and undo what was enforced. Every exit from enforce goes through here. */
void lakeml_hook_stop_enforcing(struct lakeml_slot *slot)
{
	lockdep_assert_held(&lakeml_lock);
	if (slot->mode != LAKEML_MODE_ENFORCE)
		return;
	WRITE_ONCE(slot->mode, LAKEML_MODE_SHADOW);
	WRITE_ONCE(slot->is_paused, false);
	lakeml_exploration_review(slot);
	undo_enforcing(slot->hook);
}

/* Let the kernel's heuristic decide until is_paused is cleared. */
void lakeml_hook_pause(struct lakeml_slot *slot)
{
	WRITE_ONCE(slot->is_paused, true);
	undo_enforcing(slot->hook);
}

/* Return the name of the hook's health figure, or NULL if it has none. */
const char *lakeml_hook_health(const struct lakeml_hook *hook)
{
	if (!hook->can_enforce)
		return NULL;
	if (hook->measure_health)
		return hook->health ?: "health";
	return hook->features ? NULL : "time in the hooked function";
}

/* All three are written under lakeml_lock. */
static struct task_struct *attacher;
static struct lakeml_request *attach_request;
static struct lakeml_slot *attached_slot;

struct lakeml_request *lakeml_attach_request(void)
{
	return READ_ONCE(attacher) == current ? attach_request : NULL;
}

/* Note a probe of the hook that this task is attaching, if it is attaching one. */
void lakeml_hook_add_probe(struct kretprobe *probe)
{
	u32 i;

	for (i = 0; lakeml_attach_request() && i < LAKEML_MAX_PROBES; i++) {
		if (!attached_slot->probes[i]) {
			attached_slot->probes[i] = probe;
			return;
		}
	}
}

/* Add the calls that the hook's probes have missed since the last update to the model's counters. */
void lakeml_hook_count_dropped(struct lakeml_slot *slot)
{
	struct lakeml_binding *binding = lakeml_locked(slot->binding);
	u32 missed = 0, i;

	/* The first is for lack of a free instance, and the second for a probe that would have nested. */
	for (i = 0; i < LAKEML_MAX_PROBES && slot->probes[i]; i++)
		missed += READ_ONCE(slot->probes[i]->nmissed) + READ_ONCE(slot->probes[i]->kp.nmissed);
	this_cpu_add(binding->extra->dropped, (u64)(missed - slot->dropped));
	slot->dropped = missed;
	if (binding->stream)
		this_cpu_add(binding->extra->dropped, (u64)lakeml_stream_newly_missed(binding->stream));
}

static void forget_probes(struct lakeml_slot *slot)
{
	memset(slot->probes, 0, sizeof(slot->probes));
	slot->dropped = 0;
}

static int attach(struct lakeml_hook *hook, struct lakeml_request *req)
{
	int err;

	req->error[0] = 0;
	attach_request = req;
	attached_slot = hook->slot;
	WRITE_ONCE(attacher, current);
	err = hook->attach ? hook->attach(hook) : 0;
	WRITE_ONCE(attacher, NULL);
	/* Second, because history must not begin before the hook reports its own calls. */
	if (!err) {
		err = lakeml_stream_start(hook->slot, lakeml_locked(hook->slot->binding), req);
		if (err && hook->detach)
			hook->detach(hook);
	}
	if (err)
		forget_probes(hook->slot);
	if (err && !req->error[0])
		lakeml_fail(req, err, "cannot attach to %s (error %d)", hook->function, err);
	return err;
}

void lakeml_hook_detach(struct lakeml_slot *slot)
{
	if (slot->mode == LAKEML_MODE_OFF)
		return;
	lakeml_hook_count_dropped(slot);
	forget_probes(slot);
	lakeml_stream_stop(lakeml_locked(slot->binding));
	if (slot->hook->detach)
		slot->hook->detach(slot->hook);
}

int lakeml_hook_set_mode(struct lakeml_slot *slot, struct lakeml_request *req)
{
	struct lakeml_hook *hook = slot->hook;
	bool is_unguarded = req->arg & LAKEML_NO_DEFAULT_GUARD;
	u32 mode = req->arg & ~LAKEML_NO_DEFAULT_GUARD;
	int err;

	lockdep_assert_held(&lakeml_lock);
	if (!hook)
		return lakeml_fail(req, -EOPNOTSUPP, "slot '%s' has no hook", slot->name);
	if (mode > LAKEML_MODE_ENFORCE)
		return lakeml_fail(req, -EINVAL, "there is no mode %u", mode);
	if (mode == LAKEML_MODE_ENFORCE && !hook->can_enforce)
		return lakeml_fail(req, -EOPNOTSUPP, "the hook of slot '%s' cannot enforce: use shadow",
				   slot->name);
	if (mode == LAKEML_MODE_ENFORCE && lakeml_is_watch_only(lakeml_locked(slot->binding)->model))
		return lakeml_fail(req, -EOPNOTSUPP,
				   "the model in slot '%s' predicts something other than the decision: use shadow",
				   slot->name);
	if (mode == LAKEML_MODE_ENFORCE && READ_ONCE(slot->fault))
		return lakeml_fail(req, -EOPNOTSUPP, "slot '%s' no longer enforces: %s", slot->name, slot->fault);
	if (mode == LAKEML_MODE_ENFORCE && !is_unguarded && !lakeml_hook_health(hook) && !slot->guard.limits.window_ms)
		return lakeml_fail(req, -EOPNOTSUPP,
				   "slot '%s' has no health figure to guard: give its hook one, set a guard, or pass --no-guard",
				   slot->name);

	if (slot->mode == LAKEML_MODE_OFF && mode != LAKEML_MODE_OFF) {
		err = attach(hook, req);
		if (err)
			return err;
	}
	if (mode != LAKEML_MODE_ENFORCE)
		lakeml_hook_stop_enforcing(slot);
	if (mode == LAKEML_MODE_OFF)
		lakeml_hook_detach(slot);
	slot->is_unguarded = is_unguarded;
	WRITE_ONCE(slot->mode, mode);
	slot->trip.time = 0;
	lakeml_guard_restart(slot);
	return 0;
}

enum lakeml_mode lakeml_hook_mode(const struct lakeml_hook *hook)
{
	const struct lakeml_slot *slot = hook->slot;
	enum lakeml_mode mode = READ_ONCE(slot->mode);

	/* A fault takes effect at once, although a work item changes the slot's mode only later. */
	if (mode == LAKEML_MODE_ENFORCE && (READ_ONCE(slot->fault) || READ_ONCE(slot->is_paused)))
		return LAKEML_MODE_SHADOW;
	return mode;
}
EXPORT_SYMBOL_GPL(lakeml_hook_mode);

bool lakeml_hook_has_model(const struct lakeml_hook *hook)
{
	bool has_model;

	rcu_read_lock();
	has_model = rcu_dereference(hook->slot->binding)->model;
	rcu_read_unlock();
	return has_model;
}
EXPORT_SYMBOL_GPL(lakeml_hook_has_model);

// SPDX-License-Identifier: GPL-2.0
/* Chooses a hook's action, now and then at random, and logs each choice with its probability and its outcome. */
#include <linux/export.h>
#include <linux/percpu.h>
#include <linux/random.h>
#include <linux/uaccess.h>

#include "core.h"

static DEFINE_PER_CPU(u64, draws);
static u64 seed;

/* Return a random number below @end. Unlike the kernel's generator this takes no lock, so an NMI may call it. */
static u32 draw(u32 end)
{
	u64 number = lakeml_op_hash(this_cpu_inc_return(draws), READ_ONCE(seed) + raw_smp_processor_id());

	return (number >> 31) * end >> 32;
}

/* Return how many actions a slot can choose from: the hook's, or else its model's classes. 0 for none. */
static u32 count_actions(const struct lakeml_slot *slot, const struct lakeml_binding *binding)
{
	const struct lakeml_net *net = binding->model ? &binding->model->engine.net : NULL;

	if (slot->hook->actions || slot->hook->declaration)
		return slot->hook->actions;
	if (!net || net->image->head == LAKEML_HEAD_REGRESSION || net->outputs > LAKEML_MAX_ACTIONS)
		return 0;
	return max(net->outputs, 2U);
}

/*
 * Set the action of a choice, and log it. Return whether the hook enforces. While it does, the action is
 * the prediction, or a random one if the slot explores. Otherwise it is the fallback. Needs RCU.
 */
bool lakeml_slot_choose(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
			struct lakeml_action *choice)
{
	bool enforces = lakeml_hook_mode(slot->hook) == LAKEML_MODE_ENFORCE;
	s64 usual = enforces && choice->prediction != LAKEML_MISSING ? choice->prediction : choice->fallback;
	u32 epsilon = enforces ? READ_ONCE(slot->exploration) : 0;
	u32 actions = epsilon ? count_actions(slot, binding) : 0;

	choice->action = usual;
	choice->exploration = (u64)usual < actions ? epsilon : 0;
	choice->actions = actions;
	if (choice->exploration && draw(LAKEML_RATIO_ONE) < epsilon)
		choice->action = draw(actions);
	if (choice->action != usual)
		this_cpu_inc(binding->extra->decisions.explored);
	lakeml_log_choice(slot, binding, values, choice, usual);
	return enforces;
}

void lakeml_hook_reward(struct lakeml_hook *hook, u64 key, s64 reward)
{
	const struct lakeml_binding *binding;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	this_cpu_inc(binding->extra->decisions.rewarded);
	this_cpu_add(binding->extra->decisions.reward, reward);
	lakeml_log_outcome(hook->slot, LAKEML_LOG_OUTCOME, key, reward);
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_hook_reward);

static bool is_guarded(const struct lakeml_slot *slot)
{
	return lakeml_default_guard_is_on(slot) ||
	       (slot->guard.limits.window_ms && slot->guard.limits.limit[LAKEML_FIGURE_HEALTH] != LAKEML_NO_FIGURE);
}

/* Stop exploring if the hook no longer enforces, or no guard watches its health any more. */
void lakeml_exploration_review(struct lakeml_slot *slot)
{
	if (slot->exploration && (slot->mode != LAKEML_MODE_ENFORCE || !is_guarded(slot)))
		WRITE_ONCE(slot->exploration, 0);
}

int lakeml_exploration_set(struct lakeml_slot *slot, struct lakeml_request *req)
{
	if (req->arg > LAKEML_RATIO_ONE)
		return lakeml_fail(req, -EINVAL, "the probability of exploring is 0 to 1,000,000 millionths");
	if (req->arg && slot->mode != LAKEML_MODE_ENFORCE)
		return lakeml_fail(req, -EOPNOTSUPP, "slot '%s' can explore only while it enforces", slot->name);
	if (req->arg && !is_guarded(slot))
		return lakeml_fail(req, -EOPNOTSUPP, "slot '%s' can explore only while a guard watches its health",
				   slot->name);
	if (req->arg && !count_actions(slot, lakeml_locked(slot->binding)))
		return lakeml_fail(req, -EOPNOTSUPP,
				   "slot '%s' has no actions to try: it needs rewards, or a model with up to %d classes",
				   slot->name, LAKEML_MAX_ACTIONS);
	WRITE_ONCE(seed, get_random_u64());
	WRITE_ONCE(slot->exploration, req->arg);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* What a hook does on each call: read the features, run the model, and count how it did. */
#include <linux/export.h>
#include <linux/ktime.h>
#include <linux/percpu.h>
#include <linux/sched/clock.h>

#include "../portable/fixed.h"
#include "read.h"

static void ask(struct lakeml_hook *hook, const struct lakeml_binding *binding, const s64 *features,
		struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *trial;
	bool abstained;

	*verdict = (struct lakeml_verdict){ .decision = LAKEML_MISSING };
	if (binding->model)
		*verdict = (struct lakeml_verdict){ binding->serial, lakeml_binding_decide(binding, features, &abstained),
						    binding->model->engine.head };
	trial = rcu_dereference(hook->slot->trial);
	if (trial) {
		verdict->trial = trial->serial;
		verdict->trial_decision = lakeml_binding_decide(trial, features, &abstained);
	}
}

static bool explores_or_logs(const struct lakeml_slot *slot)
{
	return READ_ONCE(slot->exploration) || rcu_access_pointer(slot->log);
}

/* Return the decision to pass to a hook that knows its fallback itself: the prediction, or a random class. */
s64 lakeml_slot_explore(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
			s64 prediction, s64 fallback)
{
	struct lakeml_action choice = { .fallback = fallback, .prediction = prediction };

	if (prediction == LAKEML_MISSING || !explores_or_logs(slot))
		return prediction;
	return lakeml_slot_choose(slot, binding, values, &choice) ? choice.action : prediction;
}

bool lakeml_hook_ask(struct lakeml_hook *hook, const s64 *features, struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *binding;
	s64 action;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	ask(hook, binding, features, verdict);
	action = lakeml_slot_explore(hook->slot, binding, features, verdict->decision, LAKEML_MISSING);
	/* A random action is no model's prediction, so it gets a serial number that no model has. */
	if (action != verdict->decision)
		*verdict = (struct lakeml_verdict){ U64_MAX, action, verdict->head };
	rcu_read_unlock();
	return verdict->decision != LAKEML_MISSING;
}
EXPORT_SYMBOL_GPL(lakeml_hook_ask);

s64 lakeml_hook_thousandths(struct lakeml_hook *hook, const struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *binding;
	s64 value = LAKEML_MISSING;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	if (verdict->decision != LAKEML_MISSING && verdict->head != LAKEML_HEAD_REGRESSION)
		value = 1000 * verdict->decision;
	else if (verdict->decision != LAKEML_MISSING && binding->serial == verdict->binding &&
		 binding->model->engine.net.output)
		value = lakeml_label_thousandths(binding->model->engine.net.output, verdict->decision);
	rcu_read_unlock();
	return value;
}
EXPORT_SYMBOL_GPL(lakeml_hook_thousandths);

void lakeml_hook_count(struct lakeml_hook *hook)
{
	rcu_read_lock();
	this_cpu_inc(rcu_dereference(hook->slot->binding)->counters->calls);
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_hook_count);

void lakeml_hook_compare(struct lakeml_hook *hook, bool differs, bool overridden)
{
	struct lakeml_counters __percpu *counters;

	rcu_read_lock();
	counters = rcu_dereference(hook->slot->binding)->counters;
	/* With a field table, lakeml_call_return() has counted these two. */
	if (hook->features) {
		this_cpu_inc(counters->asked);
		this_cpu_add(counters->differed, (u64)differs);
	}
	this_cpu_add(counters->overridden, (u64)overridden);
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_hook_compare);

void lakeml_hook_judge(struct lakeml_hook *hook, const struct lakeml_verdict *verdict, s64 label)
{
	const struct lakeml_binding *binding;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	if (binding->serial == verdict->binding && verdict->decision != LAKEML_MISSING)
		lakeml_count_agreement(binding->counters, verdict->decision, label);
	binding = rcu_dereference(hook->slot->trial);
	if (binding && binding->serial == verdict->trial && verdict->trial_decision != LAKEML_MISSING)
		lakeml_count_agreement(binding->counters, verdict->trial_decision, label);
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_hook_judge);

s64 lakeml_hook_choose(struct lakeml_hook *hook, u64 key, const s64 *features, s64 heuristic)
{
	struct lakeml_action choice = { .key = key, .fallback = heuristic };
	const struct lakeml_binding *binding;
	struct lakeml_verdict verdict;
	bool enforces;

	if (lakeml_hook_mode(hook) == LAKEML_MODE_OFF)
		return heuristic;
	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	this_cpu_inc(binding->counters->calls);
	ask(hook, binding, features, &verdict);
	/* A score is a vote for class 1 if it is positive. */
	if (verdict.decision != LAKEML_MISSING && verdict.head == LAKEML_HEAD_REGRESSION)
		verdict.decision = verdict.decision > 0;
	choice.prediction = verdict.decision;
	if (verdict.decision != LAKEML_MISSING && hook->actions && (u64)verdict.decision >= hook->actions) {
		this_cpu_inc(binding->extra->decisions.out_of_bounds);
		choice.prediction = LAKEML_MISSING;
	}
	enforces = lakeml_slot_choose(hook->slot, binding, features, &choice);
	if (verdict.decision != LAKEML_MISSING)
		lakeml_hook_judge(hook, &verdict, heuristic);
	if (choice.prediction != LAKEML_MISSING || choice.action != heuristic)
		lakeml_hook_compare(hook, (enforces ? choice.action : choice.prediction) != heuristic,
				    choice.action != heuristic);
	rcu_read_unlock();
	return choice.action;
}
EXPORT_SYMBOL_GPL(lakeml_hook_choose);

s64 lakeml_hook_decide(struct lakeml_hook *hook, const s64 *features, s64 heuristic)
{
	return lakeml_hook_choose(hook, 0, features, heuristic);
}
EXPORT_SYMBOL_GPL(lakeml_hook_decide);

static void evaluate(const struct lakeml_binding *binding, struct lakeml_call *call,
		     struct pt_regs *regs, u32 from, u32 to)
{
	const struct lakeml_node *node = lakeml_table_nodes(binding->table);
	u64 started = call->timed ? local_clock() : 0;
	const u16 *next = binding->order + (from ? binding->first_return_node : 0);
	u32 i;

	for (i = call->whole ? from : *next; i < to; i = call->whole ? i + 1 : *++next)
		call->values[i] = lakeml_node_value(&node[i], call->values, regs, lakeml_read_kernel);
	if (call->timed)
		call->feature_ns += local_clock() - started;
}

static bool enter_call(const struct lakeml_slot *slot, const struct lakeml_binding *binding, struct lakeml_call *call,
		       struct pt_regs *regs)
{
	call->timed = this_cpu_inc_return(binding->counters->calls) % LAKEML_TIME_EVERY == 0;
	call->feature_ns = 0;
	call->binding = binding->serial;
	call->whole = rcu_access_pointer(slot->capture) || rcu_access_pointer(slot->trial) || explores_or_logs(slot);
	if (!binding->table)
		return false;
	lakeml_engine_prefetch(&binding->model->engine);
	evaluate(binding, call, regs, 0, binding->table->entry_nodes);
	return true;
}

bool lakeml_call_enter(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs)
{
	const struct lakeml_binding *binding;
	bool needs_return;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	needs_return = lakeml_event_table_of(binding->table) ? lakeml_stream_call_enter(binding, call, regs) :
							       enter_call(hook->slot, binding, call, regs);
	if (needs_return && call->timed)
		call->entered_ns = ktime_get_mono_fast_ns();
	rcu_read_unlock();
	return needs_return;
}
EXPORT_SYMBOL_GPL(lakeml_call_enter);

/* Run the model on a call that the kernel has decided, and return its decision. */
static s64 decide(const struct lakeml_binding *binding, const s64 *values)
{
	s64 scored = values[binding->table->scored], decision = LAKEML_MISSING;
	bool abstained = false;

	if (!scored)
		return decision;
	if (scored != LAKEML_MISSING && values[binding->table->label] != LAKEML_MISSING)
		decision = lakeml_binding_decide(binding, values, &abstained);
	if (decision == LAKEML_MISSING && !abstained)
		this_cpu_inc(binding->counters->missing);
	return decision;
}

static s64 finish_call(struct lakeml_slot *slot, const struct lakeml_binding *binding, struct lakeml_call *call,
		       struct pt_regs *regs)
{
	const struct lakeml_binding *trial = call->whole ? rcu_dereference(slot->trial) : NULL;
	struct lakeml_verdict verdict = { .binding = binding->serial };
	s64 label, action;
	bool was_wrong;

	evaluate(binding, call, regs, binding->table->entry_nodes, binding->table->nodes);
	if (call->timed) {
		this_cpu_add(binding->counters->feature_ns, call->feature_ns);
		this_cpu_inc(binding->counters->timed_calls);
	}
	verdict.decision = decide(binding, call->values);
	if (trial) {
		verdict.trial = trial->serial;
		verdict.trial_decision = decide(trial, call->values);
	}
	if (call->whole)
		lakeml_capture_add(slot, binding, call->values, verdict.decision);
	label = call->values[binding->table->label];
	was_wrong = lakeml_slot_score(slot, binding, label, &verdict);
	if (!slot->hook->can_enforce || binding->table->watch_only)
		return verdict.decision;
	action = call->whole ? lakeml_slot_explore(slot, binding, call->values, verdict.decision, label) : verdict.decision;
	call->differs = action == verdict.decision ? was_wrong : action != label;
	return action;
}

s64 lakeml_call_return(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs)
{
	const struct lakeml_binding *binding;
	s64 decision = LAKEML_MISSING;
	bool has_events;

	call->differs = false;
	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	has_events = lakeml_event_table_of(binding->table);
	/* After a swap in mid-call, the values are not the ones that the new model needs. */
	if (has_events || binding->serial == call->binding) {
		if (call->timed)
			this_cpu_add(binding->extra->call_ns,
				     (u64)max_t(s64, ktime_get_mono_fast_ns() - call->entered_ns, 0));
		decision = has_events ? lakeml_stream_call_return(binding, call, regs) :
					finish_call(hook->slot, binding, call, regs);
	}
	rcu_read_unlock();
	return decision;
}
EXPORT_SYMBOL_GPL(lakeml_call_return);

bool lakeml_call_override(struct lakeml_hook *hook, const struct lakeml_call *call)
{
	if (!call->differs || lakeml_hook_mode(hook) != LAKEML_MODE_ENFORCE)
		return false;
	lakeml_hook_compare(hook, true, true);
	return true;
}
EXPORT_SYMBOL_GPL(lakeml_call_override);

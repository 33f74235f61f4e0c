// SPDX-License-Identifier: GPL-2.0
/* What a hook does on each call: read the features, run the model, and count how it did. */
#include <linux/export.h>
#include <linux/ktime.h>
#include <linux/percpu.h>
#include <linux/sched/clock.h>
#include <linux/uaccess.h>

#include "core.h"

static void count_agreement(struct lakeml_counters __percpu *counters, s64 decision, s64 label)
{
	this_cpu_inc(counters->scored);
	if (decision == label)
		this_cpu_inc(counters->agreed);
	if ((u64)decision < LAKEML_CLASSES)
		this_cpu_inc(counters->predicted[decision]);
	if ((u64)label < LAKEML_CLASSES) {
		this_cpu_inc(counters->labelled[label]);
		if (decision == label)
			this_cpu_inc(counters->matched[label]);
	}
}

bool lakeml_hook_ask(struct lakeml_hook *hook, const s64 *features, struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *binding, *trial;
	bool abstained;

	*verdict = (struct lakeml_verdict){ .decision = LAKEML_MISSING };
	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	if (binding->model)
		*verdict = (struct lakeml_verdict){ binding->serial, lakeml_binding_decide(binding, features, &abstained),
						    binding->model->engine.net.image->head };
	trial = rcu_dereference(hook->slot->trial);
	if (trial) {
		verdict->trial = trial->serial;
		verdict->trial_decision = lakeml_binding_decide(trial, features, &abstained);
	}
	rcu_read_unlock();
	return verdict->decision != LAKEML_MISSING;
}
EXPORT_SYMBOL_GPL(lakeml_hook_ask);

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
		count_agreement(binding->counters, verdict->decision, label);
	binding = rcu_dereference(hook->slot->trial);
	if (binding && binding->serial == verdict->trial && verdict->trial_decision != LAKEML_MISSING)
		count_agreement(binding->counters, verdict->trial_decision, label);
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_hook_judge);

s64 lakeml_hook_decide(struct lakeml_hook *hook, const s64 *features, s64 heuristic)
{
	enum lakeml_mode mode = lakeml_hook_mode(hook);
	struct lakeml_verdict verdict;
	bool differs;

	if (mode == LAKEML_MODE_OFF)
		return heuristic;
	lakeml_hook_count(hook);
	if (!lakeml_hook_ask(hook, features, &verdict))
		return heuristic;
	/* A score is a vote for class 1 if it is positive. */
	if (verdict.head == LAKEML_HEAD_REGRESSION)
		verdict.decision = verdict.decision > 0;
	differs = verdict.decision != heuristic;
	lakeml_hook_judge(hook, &verdict, heuristic);
	lakeml_hook_compare(hook, differs, differs && mode == LAKEML_MODE_ENFORCE);
	return mode == LAKEML_MODE_ENFORCE ? verdict.decision : heuristic;
}
EXPORT_SYMBOL_GPL(lakeml_hook_decide);

static __always_inline s64 read_kernel_value(const struct lakeml_node *node, s64 address, void *regs)
{
	u64 value = 0;

	switch (node->op) {
	case LAKEML_OP_ARG:
		return regs_get_kernel_argument(regs, node->imm);
	case LAKEML_OP_RET:
		return regs_return_value(regs);
	case LAKEML_OP_NOW:
		return ktime_get_mono_fast_ns();
	default:
		if (copy_from_kernel_nofault(&value, (const void *)address, node->size))
			return LAKEML_MISSING;
		return value;
	}
}

static void evaluate(const struct lakeml_binding *binding, struct lakeml_call *call,
		     struct pt_regs *regs, u32 from, u32 to)
{
	const struct lakeml_node *node = lakeml_table_nodes(binding->table);
	u64 started = call->timed ? local_clock() : 0;
	const u16 *next = binding->order + (from ? binding->first_return_node : 0);
	u32 i;

	for (i = call->whole ? from : *next; i < to; i = call->whole ? i + 1 : *++next)
		call->values[i] = lakeml_node_value(&node[i], call->values, regs, read_kernel_value);
	if (call->timed)
		call->feature_ns += local_clock() - started;
}

bool lakeml_call_enter(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs)
{
	const struct lakeml_binding *binding;
	bool has_table;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	call->timed = this_cpu_inc_return(binding->counters->calls) % LAKEML_TIME_EVERY == 0;
	call->feature_ns = 0;
	call->binding = binding->serial;
	call->whole = rcu_access_pointer(hook->slot->capture) || rcu_access_pointer(hook->slot->trial);
	has_table = binding->table;
	if (has_table)
		evaluate(binding, call, regs, 0, binding->table->entry_nodes);
	if (has_table && call->timed)
		call->entered_ns = ktime_get_mono_fast_ns();
	rcu_read_unlock();
	return has_table;
}
EXPORT_SYMBOL_GPL(lakeml_call_enter);

static bool is_regression(const struct lakeml_binding *binding)
{
	return binding->model->engine.net.image->head == LAKEML_HEAD_REGRESSION;
}

/* Run the model on a call that the kernel has decided, and count whether the two agree. */
static s64 score(const struct lakeml_binding *binding, const s64 *values)
{
	struct lakeml_counters __percpu *counters = binding->counters;
	s64 scored = values[binding->table->scored], label = values[binding->table->label];
	s64 decision = LAKEML_MISSING;
	bool abstained = false;

	if (!scored)
		return decision;
	if (scored != LAKEML_MISSING && label != LAKEML_MISSING)
		decision = lakeml_binding_decide(binding, values, &abstained);
	if (decision == LAKEML_MISSING && !abstained)
		this_cpu_inc(counters->missing);
	/*
	 * A regression's output has units of its own, so it cannot be compared with the label for
	 * equality.
	 */
	else if (decision != LAKEML_MISSING && !is_regression(binding))
		count_agreement(counters, decision, label);
	return decision;
}

static bool differs_from_kernel(const struct lakeml_binding *binding, const s64 *values, s64 decision)
{
	s64 label = values[binding->table->label];

	return is_regression(binding) ? (decision > 0) != (label > 0) : decision != label;
}

s64 lakeml_call_return(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs)
{
	const struct lakeml_binding *binding, *trial;
	s64 decision = LAKEML_MISSING;

	call->differs = false;
	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	/* After a swap in mid-call, the values are not the ones that the new model needs. */
	if (binding->serial != call->binding)
		goto out;
	if (call->timed)
		this_cpu_add(binding->extra->call_ns, (u64)max_t(s64, ktime_get_mono_fast_ns() - call->entered_ns, 0));
	evaluate(binding, call, regs, binding->table->entry_nodes, binding->table->nodes);
	if (call->timed) {
		this_cpu_add(binding->counters->feature_ns, call->feature_ns);
		this_cpu_inc(binding->counters->timed_calls);
	}
	decision = score(binding, call->values);
	if (hook->can_enforce && !binding->table->watch_only && decision != LAKEML_MISSING) {
		call->differs = differs_from_kernel(binding, call->values, decision);
		this_cpu_inc(binding->counters->asked);
		this_cpu_add(binding->counters->differed, (u64)call->differs);
	}
	if (!call->whole)
		goto out;
	lakeml_capture_add(hook->slot, binding, call->values, decision);
	trial = rcu_dereference(hook->slot->trial);
	if (trial)
		score(trial, call->values);
out:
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

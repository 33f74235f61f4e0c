// SPDX-License-Identifier: GPL-2.0
/* Compares predictions with their labels, and counts the result. */
#include <linux/export.h>
#include <linux/percpu.h>

#include "../portable/fixed.h"
#include "core.h"

void lakeml_count_agreement(struct lakeml_counters __percpu *counters, s64 decision, s64 label)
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

static void add_to_sum(struct lakeml_wide_sum __percpu *sum, unsigned __int128 value)
{
	u32 i;

	for (i = 0; value; i++, value >>= 32)
		this_cpu_add(sum->part[i], (u64)value & U32_MAX);
}

static void count_error(const struct lakeml_binding *binding, s64 decision, s64 label)
{
	struct lakeml_errors __percpu *errors = &binding->extra->errors;
	s64 actual = lakeml_rescale(label, binding->label_decimals, 3);
	s64 predicted = lakeml_label_thousandths(binding->model->engine.net.output, decision);
	u64 error = lakeml_magnitude(lakeml_saturate((__int128)predicted - actual)), size = lakeml_magnitude(actual);

	this_cpu_inc(binding->counters->scored);
	this_cpu_inc(errors->rows);
	add_to_sum(&errors->absolute, error);
	add_to_sum(&errors->squared, (unsigned __int128)error * error);
	add_to_sum(actual < 0 ? &errors->negative_labels : &errors->positive_labels, size);
	add_to_sum(&errors->squared_labels, (unsigned __int128)size * size);
}

/* Score a decision, and return whether it was wrong. A number is judged by its sign. */
bool lakeml_binding_score(const struct lakeml_binding *binding, s64 decision, s64 label)
{
	const struct lakeml_engine *engine = &binding->model->engine;

	if (engine->head != LAKEML_HEAD_REGRESSION) {
		lakeml_count_agreement(binding->counters, decision, label);
		return decision != label;
	}
	if (engine->net.output)
		count_error(binding, decision, label);
	return (decision > 0) != (label > 0);
}

static s64 predict(const struct lakeml_binding *binding, const s64 *values)
{
	bool abstained = false;
	s64 decision = lakeml_binding_decide(binding, values, &abstained);

	if (decision == LAKEML_MISSING && !abstained)
		this_cpu_inc(binding->counters->missing);
	return decision;
}

/* Run the serving model, and any that is on trial, on one row of values. The caller is an RCU reader. */
void lakeml_slot_predict(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
			 struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *trial = rcu_dereference_raw(slot->trial);

	verdict->binding = binding->serial;
	verdict->decision = predict(binding, values);
	if (trial) {
		verdict->trial = trial->serial;
		verdict->trial_decision = predict(trial, values);
	}
}

/* Score a verdict, and return whether the serving model was wrong. A model is scored only on its own. */
bool lakeml_slot_score(struct lakeml_slot *slot, const struct lakeml_binding *binding, s64 label,
		       const struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *trial = rcu_dereference_raw(slot->trial);
	bool was_wrong;

	if (trial && trial->serial == verdict->trial && verdict->trial_decision != LAKEML_MISSING)
		lakeml_binding_score(trial, verdict->trial_decision, label);
	if (binding->serial != verdict->binding || verdict->decision == LAKEML_MISSING)
		return false;
	was_wrong = lakeml_binding_score(binding, verdict->decision, label);
	if (slot->hook->can_enforce && binding->table && !binding->table->watch_only) {
		this_cpu_inc(binding->counters->asked);
		this_cpu_add(binding->counters->differed, (u64)was_wrong);
	}
	return was_wrong;
}

void lakeml_hook_judge_value(struct lakeml_hook *hook, const struct lakeml_verdict *verdict, s64 label)
{
	const struct lakeml_binding *binding;

	rcu_read_lock();
	binding = rcu_dereference(hook->slot->binding);
	if (binding->model)
		lakeml_slot_score(hook->slot, binding, label, verdict);
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_hook_judge_value);

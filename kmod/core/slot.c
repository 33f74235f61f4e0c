// SPDX-License-Identifier: GPL-2.0
/* Named slots. A change builds a whole new binding and swaps it in, or changes nothing. */
#include <linux/rculist.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "core.h"

DEFINE_MUTEX(lakeml_lock);
LIST_HEAD(lakeml_slots);

/* The caller of these two holds lakeml_lock or the RCU read lock. */
struct lakeml_slot *lakeml_slot_named(const char *name)
{
	struct lakeml_slot *slot;

	list_for_each_entry_rcu(slot, &lakeml_slots, link, lockdep_is_held(&lakeml_lock))
		if (!strcmp(slot->name, name))
			return slot;
	return NULL;
}

struct lakeml_slot *lakeml_slot_find(struct lakeml_request *req)
{
	struct lakeml_slot *slot = lakeml_slot_named(req->slot);

	if (!slot)
		lakeml_fail(req, -ENOENT, "there is no slot '%s'", req->slot);
	return slot;
}

struct lakeml_slot *lakeml_slot_create(const char *name, u64 max_cost, struct lakeml_hook *hook)
{
	struct lakeml_slot *slot = kzalloc(sizeof(*slot), GFP_KERNEL);
	struct lakeml_binding *binding;

	if (!slot)
		return ERR_PTR(-ENOMEM);
	slot->max_cost = max_cost;
	slot->hook = hook;

	mutex_lock(&lakeml_lock);
	if (strscpy(slot->name, name, sizeof(slot->name)) <= 0)
		binding = ERR_PTR(-EINVAL);
	else if (lakeml_slot_named(name))
		binding = ERR_PTR(-EEXIST);
	else
		binding = lakeml_binding_create(hook, NULL, NULL);
	if (IS_ERR(binding)) {
		mutex_unlock(&lakeml_lock);
		kfree(slot);
		return ERR_CAST(binding);
	}
	RCU_INIT_POINTER(slot->binding, binding);
	if (hook)
		hook->slot = slot;
	list_add_tail_rcu(&slot->link, &lakeml_slots);
	mutex_unlock(&lakeml_lock);
	return slot;
}

static void replace_trial(struct lakeml_slot *slot, struct lakeml_binding *trial)
{
	trial = rcu_replace_pointer(slot->trial, trial, lockdep_is_held(&lakeml_lock));
	if (trial) {
		synchronize_rcu();
		lakeml_binding_destroy(trial);
	}
}

/*
 * The slot leaves the list under the same hold of the lock that detaches its
 * hook, so nothing can attach it again. An inference through the device may
 * still be running: it holds the model, not the slot.
 */
void lakeml_slot_destroy(struct lakeml_slot *slot)
{
	mutex_lock(&lakeml_lock);
	lakeml_hook_stop_enforcing(slot);
	lakeml_hook_detach(slot);
	replace_trial(slot, NULL);
	list_del_rcu(&slot->link);
	synchronize_rcu();
	lakeml_binding_destroy(lakeml_locked(slot->binding));
	kvfree(lakeml_locked(slot->capture));
	kvfree(lakeml_locked(slot->log));
	mutex_unlock(&lakeml_lock);

	lakeml_model_put(slot->previous);
	lakeml_model_put(slot->own_model);
	kfree(slot);
}

/* Add up the serving model's counters, as the guards use them. */
void lakeml_slot_counters(struct lakeml_slot *slot, struct lakeml_counters *counters)
{
	u64 abstained, answers;

	lakeml_sum_percpu(counters, lakeml_locked(slot->binding)->counters, sizeof(*counters));
	/* A module that runs the model but never calls lakeml_hook_compare() must still be guarded. */
	lakeml_sum_percpu(&abstained, &lakeml_locked(slot->binding)->extra->abstained, sizeof(abstained));
	answers = counters->decisions - min(abstained, counters->decisions);
	if (slot->hook->features && !slot->hook->compares_in_bulk && !counters->asked && answers > num_online_cpus())
		counters->asked = counters->differed = answers;
}

static bool same_table(const struct lakeml_model *a, const struct lakeml_model *b)
{
	return b && a->table_size == b->table_size && !memcmp(a->table, b->table, a->table_size);
}

/* Make @model serve, or none. On success, the model that served takes the place of *@kept. */
static int slot_bind(struct lakeml_slot *slot, struct lakeml_model *model, struct lakeml_model **kept,
		     struct lakeml_request *req)
{
	struct lakeml_binding *old = lakeml_locked(slot->binding), *new;
	int err = 0;

	if ((lakeml_locked(slot->capture) || lakeml_locked(slot->log)) && old->table && !same_table(old->model, model))
		return lakeml_fail(req, -EBUSY, "slot '%s' is capturing calls with other fields",
				   slot->name);
	if (slot->mode == LAKEML_MODE_ENFORCE && lakeml_is_watch_only(model))
		return lakeml_fail(req, -EOPNOTSUPP,
				   "slot '%s' enforces, and this model predicts something other than the decision",
				   slot->name);
	new = lakeml_binding_create(slot->hook, model, req);
	if (IS_ERR(new))
		return PTR_ERR(new);
	if (old->stream && same_table(old->model, model))
		new->stream = old->stream;
	else if (slot->mode != LAKEML_MODE_OFF)
		err = lakeml_stream_start(slot, new, req);
	if (err) {
		lakeml_binding_destroy(new);
		return err;
	}
	/* First, because a trial reads the values of the old model's table. */
	replace_trial(slot, NULL);
	lakeml_hook_count_dropped(slot);
	rcu_assign_pointer(slot->binding, new);
	synchronize_rcu();
	if (old->stream != new->stream)
		lakeml_stream_stop(old);
	lakeml_guard_restart(slot);
	/* The old binding's destruction drops whichever reference it is left with. */
	if (kept)
		swap(old->model, *kept);
	lakeml_binding_destroy(old);
	req->result = model ? model->generation : 0;
	return 0;
}

static int inherit_table(struct lakeml_slot *slot, struct lakeml_model *model,
			 struct lakeml_request *req)
{
	const struct lakeml_model *serving = lakeml_locked(slot->binding)->model;

	if (!serving)
		return lakeml_fail(req, -ENODATA, "slot '%s' has no field table to supply features",
				   slot->name);
	model->table = kvmalloc(serving->table_size, GFP_KERNEL);
	if (!model->table)
		return -ENOMEM;
	model->table_size = serving->table_size;
	memcpy(model->table, serving->table, model->table_size);
	return 0;
}

/* Give a model the request's field table. Each model keeps its own, so that a rollback restores both. */
static int take_table(struct lakeml_slot *slot, struct lakeml_model *model,
		      struct lakeml_request *req)
{
	const struct lakeml_event_table *events;
	struct lakeml_table *table;
	const char *why;

	if (!slot->hook || slot->hook->features)
		return !req->table_size ? 0 :
		       lakeml_fail(req, -EOPNOTSUPP, "slot '%s' has no hook that a probe feeds", slot->name);
	if (!req->table_size)
		return inherit_table(slot, model, req);
	/* A table reads kernel memory as freely as a BPF probe does. */
	if (security_locked_down(LOCKDOWN_BPF_READ_KERNEL))
		return lakeml_fail(req, -EPERM, "kernel lockdown forbids reading kernel memory");

	table = vmemdup_user(u64_to_user_ptr(req->table), req->table_size);
	if (IS_ERR(table))
		return PTR_ERR(table);
	model->table = table;
	model->table_size = req->table_size;
	if (req->table_size >= sizeof(*table) && lakeml_event_table_of(table))
		why = lakeml_event_table_check(lakeml_event_table_of(table), req->table_size);
	else
		why = lakeml_table_check(table, req->table_size);
	if (why)
		return lakeml_fail(req, -EINVAL, "%s", why);
	if (strcmp(table->function, slot->hook->function))
		return lakeml_fail(req, -EINVAL, "the fields are for %s, and slot '%s' hooks %s",
				   table->function, slot->name, slot->hook->function);
	events = lakeml_event_table_of(table);
	if (lakeml_is_tracepoint(table->function) != (events && events->site[0].kind == LAKEML_SITE_TRACEPOINT))
		return lakeml_fail(req, -EINVAL, "the table does not begin with the function or tracepoint of slot '%s'",
				   slot->name);
	return 0;
}

static struct lakeml_model *model_for(struct lakeml_slot *slot, struct lakeml_request *req)
{
	if (slot->hook && slot->hook->without_fpu)
		req->arg = LAKEML_PATH_SCALAR;
	return lakeml_model_create(req, slot->max_cost);
}

static int bind_new(struct lakeml_slot *slot, struct lakeml_model **kept, struct lakeml_request *req)
{
	static u64 generation;
	struct lakeml_model *model = model_for(slot, req);
	int err;

	if (IS_ERR(model))
		return PTR_ERR(model);
	model->generation = generation + 1;
	err = take_table(slot, model, req);
	if (!err)
		err = slot_bind(slot, model, kept, req);
	if (!err)
		generation++;
	lakeml_model_put(model);
	return err;
}

/* Push a model. That ends a borrowing, and a rollback then restores the slot's own model. */
int lakeml_slot_push(struct lakeml_slot *slot, struct lakeml_request *req)
{
	int err = bind_new(slot, slot->is_borrowed ? NULL : &slot->previous, req);

	if (err || !slot->is_borrowed)
		return err;
	lakeml_model_put(slot->previous);
	slot->previous = slot->own_model;
	slot->own_model = NULL;
	slot->is_borrowed = false;
	return 0;
}

/* Push a model temporarily. The slot keeps its own model, and the one before that. */
int lakeml_slot_borrow(struct lakeml_slot *slot, struct lakeml_request *req)
{
	int err = bind_new(slot, slot->is_borrowed ? NULL : &slot->own_model, req);

	slot->is_borrowed |= !err;
	return err;
}

/* Turn the hook off, and leave the slot as it was before it was borrowed. */
int lakeml_slot_give_back(struct lakeml_slot *slot, struct lakeml_request *req)
{
	int err = 0;

	if (!slot->is_borrowed)
		return 0;
	/* For these calls, 0 stops the capture and the log, and is LAKEML_MODE_OFF. */
	req->arg = 0;
	req->out_size = 0;
	lakeml_capture_start(slot, req);
	lakeml_log_swap(slot, req);
	if (slot->hook)
		err = lakeml_hook_set_mode(slot, req);
	err = err ?: slot_bind(slot, slot->own_model, NULL, req);
	if (err)
		return err;
	lakeml_model_put(slot->own_model);
	slot->own_model = NULL;
	slot->is_borrowed = false;
	return 0;
}

/* Start running a candidate model beside the serving one. Without an image, stop that. */
int lakeml_slot_trial(struct lakeml_slot *slot, struct lakeml_request *req)
{
	struct lakeml_binding *trial = NULL;
	struct lakeml_model *model;
	int err;

	if (req->in_size) {
		if (!slot->hook || !lakeml_locked(slot->binding)->model)
			return lakeml_fail(req, -ENODATA, "slot '%s' has no hook, or no model to compare with",
					   slot->name);
		model = model_for(slot, req);
		if (IS_ERR(model))
			return PTR_ERR(model);
		err = slot->hook->features ? 0 : inherit_table(slot, model, req);
		trial = err ? ERR_PTR(err) : lakeml_binding_create(slot->hook, model, req);
		lakeml_model_put(model);
		if (IS_ERR(trial))
			return PTR_ERR(trial);
	}
	replace_trial(slot, trial);
	return 0;
}

/* Swap the serving model and the previous one. A second rollback undoes the first. */
int lakeml_slot_rollback(struct lakeml_slot *slot, struct lakeml_request *req)
{
	if (slot->is_borrowed)
		return lakeml_fail(req, -EBUSY, "a run has borrowed slot '%s': wait for it to end", slot->name);
	if (!slot->previous)
		return lakeml_fail(req, -ENODATA, "slot '%s' has no earlier model to roll back to",
				   slot->name);
	return slot_bind(slot, slot->previous, &slot->previous, req);
}

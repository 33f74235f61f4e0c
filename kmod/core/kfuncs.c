// SPDX-License-Identifier: GPL-2.0
/*
 * The functions that BPF programs call. uapi/lakeml.bpf.h describes them. This is the only file that is
 * compiled with debugging information, from which the module's BTF is made.
 */
#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/hash.h>
#include <linux/module.h>

#include "../portable/fixed.h"
#include "bpf_slot.h"

static bool has_kfuncs;

static int get_kfuncs(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%c\n", has_kfuncs ? 'Y' : 'N');
}

lakeml_param_shown(kfuncs, get_kfuncs);
MODULE_PARM_DESC(kfuncs, "whether BPF programs can call the module, which takes module BTF");

static atomic_long_t skipped_calls;

static int get_skipped_calls(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%lu\n", atomic_long_read(&skipped_calls));
}

lakeml_param_shown(bpf_skipped_calls, get_skipped_calls);
MODULE_PARM_DESC(bpf_skipped_calls, "calls of BPF programs from inside another call, or where RCU was not watching");

#if defined(BTF_KFUNCS_START) && defined(CONFIG_DEBUG_INFO_BTF_MODULES)

/* A tracing program can fire inside a kfunc, and would then reuse the workspace of the model's inference. */
static DEFINE_PER_CPU(bool[LAKEML_CONTEXTS], is_inside);

static void leave(void)
{
	barrier();
	this_cpu_write(is_inside[lakeml_context()], false);
	preempt_enable_notrace();
}

/* Return whether a kfunc may run here, and then leave() must follow. */
static bool enter(void)
{
	preempt_disable_notrace();
	/* On an idle CPU that RCU ignores, a model could be freed while it runs. */
	if (!rcu_is_watching() || this_cpu_xchg(is_inside[lakeml_context()], true)) {
		atomic_long_inc(&skipped_calls);
		preempt_enable_notrace();
		return false;
	}
	barrier();
	return true;
}

/* Return the declared hook if it is on, and otherwise NULL. Needs RCU. */
static struct lakeml_bpf_hook *running_hook(struct lakeml_bpf_slot *declaration)
{
	struct lakeml_bpf_hook *bpf = declaration ? lakeml_bpf_hook_of(declaration) : NULL;

	return bpf && lakeml_hook_mode(&bpf->hook) != LAKEML_MODE_OFF ? bpf : NULL;
}

static struct lakeml_pending *take_pending(struct lakeml_bpf_hook *bpf, u64 key)
{
	struct lakeml_pending *pending = &bpf->pending[hash_64(key, LAKEML_PENDING_BITS)];

	return cmpxchg(&pending->is_busy, 0, 1) ? NULL : pending;
}

static void release_pending(struct lakeml_pending *pending)
{
	/* The next owner must see this one's writes. */
	smp_store_release(&pending->is_busy, 0);
}

static void await_label(struct lakeml_bpf_hook *bpf, const struct lakeml_binding *binding, u64 key,
			const struct lakeml_verdict *verdict)
{
	struct lakeml_pending *pending = take_pending(bpf, key);

	if (!pending) {
		this_cpu_inc(binding->extra->history.no_room);
		return;
	}
	if (pending->verdict.binding)
		this_cpu_inc(binding->extra->history.unlabelled);
	pending->key = key;
	pending->verdict = *verdict;
	release_pending(pending);
}

/* Return the model's prediction in the program's units, or LAKEML_MISSING if it must not be acted on. */
static s64 usable_prediction(const struct lakeml_bpf_hook *bpf, const struct lakeml_binding *binding, s64 decision)
{
	const struct lakeml_net *net = &binding->model->engine.net;

	if (decision == LAKEML_MISSING)
		return decision;
	if (net->output)
		decision = lakeml_rescale(lakeml_label_thousandths(net->output, decision), 3, 0);
	if (decision >= bpf->declared.lowest && decision <= bpf->declared.highest)
		return decision;
	this_cpu_inc(binding->extra->decisions.out_of_bounds);
	return LAKEML_MISSING;
}

static s64 decide(struct lakeml_bpf_hook *bpf, u64 key, const s64 *features, u32 size, s64 fallback)
{
	struct lakeml_slot *slot = bpf->hook.slot;
	const struct lakeml_binding *binding = rcu_dereference(slot->binding);
	struct lakeml_action choice = { .key = key, .fallback = fallback, .prediction = LAKEML_MISSING };
	struct lakeml_verdict verdict = {};
	bool enforces;

	this_cpu_inc(binding->counters->calls);
	if (size != bpf->hook.feature_count * sizeof(s64) || !IS_ALIGNED((unsigned long)features, sizeof(s64))) {
		this_cpu_inc(binding->extra->decisions.mismatched);
		return fallback;
	}
	if (binding->model) {
		lakeml_slot_predict(slot, binding, features, &verdict);
		choice.prediction = usable_prediction(bpf, binding, verdict.decision);
		if (bpf->pending)
			await_label(bpf, binding, key, &verdict);
	} else {
		this_cpu_inc(binding->extra->decisions.without_model);
	}
	enforces = lakeml_slot_choose(slot, binding, features, &choice);
	if (choice.prediction != LAKEML_MISSING || choice.action != fallback)
		lakeml_hook_compare(&bpf->hook, (enforces ? choice.action : choice.prediction) != fallback,
				    choice.action != fallback);
	return choice.action;
}

static void report_outcome(struct lakeml_bpf_hook *bpf, u64 key, s64 value)
{
	const struct lakeml_binding *binding = rcu_dereference(bpf->hook.slot->binding);
	struct lakeml_verdict verdict = {};
	struct lakeml_pending *pending;

	if (!bpf->pending) {
		lakeml_hook_reward(&bpf->hook, key, value);
		return;
	}
	lakeml_log_outcome(bpf->hook.slot, LAKEML_LOG_OUTCOME, key, value);
	pending = take_pending(bpf, key);
	if (!pending)
		return;
	if (pending->key == key)
		swap(verdict, pending->verdict);
	release_pending(pending);
	if (verdict.binding)
		lakeml_slot_score(bpf->hook.slot, binding, value, &verdict);
}

__bpf_kfunc_start_defs();

__bpf_kfunc s64 lakeml_decision(struct lakeml_bpf_slot *slot, u64 key, void *features, u32 features__sz, s64 fallback)
{
	struct lakeml_bpf_hook *bpf;
	s64 action = fallback;

	if (!enter())
		return action;
	rcu_read_lock();
	bpf = running_hook(slot);
	if (bpf)
		action = decide(bpf, key, features, features ? features__sz : 0, fallback);
	rcu_read_unlock();
	leave();
	return action;
}

__bpf_kfunc void lakeml_outcome(struct lakeml_bpf_slot *slot, u64 key, s64 value)
{
	struct lakeml_bpf_hook *bpf;

	if (value == LAKEML_MISSING || !enter())
		return;
	rcu_read_lock();
	bpf = running_hook(slot);
	if (bpf)
		report_outcome(bpf, key, value);
	rcu_read_unlock();
	leave();
}

__bpf_kfunc void lakeml_health(struct lakeml_bpf_slot *slot, u64 value)
{
	struct lakeml_bpf_hook *bpf;

	if (!enter())
		return;
	rcu_read_lock();
	bpf = running_hook(slot);
	if (bpf) {
		/* A wait that has gone negative must not cancel the others out. */
		this_cpu_add(bpf->health->sum, (u64)lakeml_clamp(value, 0, 1LL << 48));
		this_cpu_inc(bpf->health->count);
	}
	rcu_read_unlock();
	leave();
}

__bpf_kfunc int lakeml_history_values(struct lakeml_bpf_history *history, u64 *key, void *values, u32 values__sz)
{
	u32 count = values ? values__sz / sizeof(s64) : 0;
	int result = LAKEML_HISTORY_BUSY;

	if (!history || !key || !count || !IS_ALIGNED((unsigned long)values | values__sz, sizeof(s64))) {
		result = LAKEML_HISTORY_BAD_SIZE;
	} else if (enter()) {
		rcu_read_lock();
		result = lakeml_bpf_history_read(history, *key, values, count);
		rcu_read_unlock();
		leave();
	}
	while (result < 0 && count--)
		((s64 *)values)[count] = LAKEML_MISSING;
	return result;
}

__bpf_kfunc_end_defs();

BTF_KFUNCS_START(kfunc_ids)
BTF_ID_FLAGS(func, lakeml_decision)
BTF_ID_FLAGS(func, lakeml_outcome)
BTF_ID_FLAGS(func, lakeml_health)
BTF_ID_FLAGS(func, lakeml_history_values)
BTF_KFUNCS_END(kfunc_ids)

static const struct btf_kfunc_id_set kfuncs = { .owner = THIS_MODULE, .set = &kfunc_ids };

/* Offer the kfuncs to programs of every type. The kernel withdraws them with the module's BTF. */
void lakeml_kfuncs_init(void)
{
	/* Registering without any BTF would log a warning. */
	has_kfuncs = THIS_MODULE->btf_data_size && !register_btf_kfunc_id_set(BPF_PROG_TYPE_UNSPEC, &kfuncs);
}

#else

void lakeml_kfuncs_init(void)
{
}

#endif

/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * Lets a BPF program ask a model in lakeml.ko for its decisions. Include vmlinux.h first, and keep
 * lakeml_bpf_slot.h beside this file. The program's licence must be compatible with the GPL.
 *
 *	LAKEML_SLOT(next_run, (last_run_ns, sleep_ns),
 *		    .outcome = LAKEML_OUTCOME_NUMBER, .highest = 1000000000, .health = "run-queue wait");
 *
 *	struct next_run_features features = { .last_run_ns = ..., .sleep_ns = ... };
 *	s64 run_ns = lakeml_decide(&next_run, p->pid, &features, features.last_run_ns);
 *	...
 *	lakeml_outcome(&next_run, p->pid, ran_ns);
 *
 * The slot appears shortly after the program's first call. These functions work in every context.
 */
#ifndef LAKEML_BPF_H
#define LAKEML_BPF_H

#include "lakeml_bpf_slot.h"

#define LAKEML_LIST(...)	__VA_ARGS__
#define LAKEML_TEXT(...)	#__VA_ARGS__
#define LAKEML_KFUNC		__attribute__((section(".ksyms")))

/*
 * Declare a slot, and `struct SLOT_features` with one __s64 for each feature in the parentheses. The other
 * arguments set members of struct lakeml_bpf_slot.
 */
#define LAKEML_SLOT(slot, feature_names, ...)							\
	struct slot##_features { __s64 LAKEML_LIST feature_names; };				\
	struct lakeml_bpf_slot slot __attribute__((section(".data.lakeml"), used)) = {		\
		.name = #slot, .features = LAKEML_TEXT feature_names, __VA_ARGS__		\
	}

/*
 * Return the decision to act on. That is the model's while the slot enforces, rounded if it is a number.
 * It is @fallback in any other mode, without a model, and if the model abstains or leaves the slot's range.
 * @key is a number of your choice, by which lakeml_outcome() refers to this decision.
 */
extern __s64 lakeml_decision(struct lakeml_bpf_slot *slot, __u64 key, void *features, __u32 features__sz,
			     __s64 fallback) LAKEML_KFUNC;
#define lakeml_decide(slot, key, features, fallback) \
	lakeml_decision(slot, key, features, sizeof(*(features)), fallback)

/* Report the label or the reward of the latest decision with this key. */
extern void lakeml_outcome(struct lakeml_bpf_slot *slot, __u64 key, __s64 value) LAKEML_KFUNC;

/* Report one sample of the slot's health metric: a value, such as a wait in ns, that a bad model raises. */
extern void lakeml_health(struct lakeml_bpf_slot *slot, __u64 value) LAKEML_KFUNC;

/*
 * Name one key of the probe that runs in a slot, and some of its history fields or ts_ns. This also declares
 * `struct NAME_values`, with one __s64 for each. A field with decimals, such as a mean, is in thousandths.
 *
 *	LAKEML_HISTORY(runs, "run_burst", pid, (run_ns_1, mean_run_ns));
 *
 *	struct runs_values past;
 *	if (lakeml_history(&runs, p, &past) >= 0)
 *		...
 */
#define LAKEML_HISTORY(name, slot_name, key_name, field_names)					\
	struct name##_values { __s64 LAKEML_LIST field_names; };				\
	struct lakeml_bpf_history name = { .slot = slot_name, .key = #key_name, .fields = LAKEML_TEXT field_names }

/*
 * Get the values that the probe's next prediction for @key would see now, and return an enum
 * lakeml_history_result. The history does not change. If the probe's key is a task's pid or tgid, an inode's
 * number, or id() or hash() of a pointer, then @key is the pointer to that object. Otherwise it is the number.
 */
#define lakeml_history(history, key, values) ({							\
	__u64 lakeml_key = (__u64)(key);	/* The verifier refuses a pointer as a number argument. */	\
	lakeml_history_values(history, &lakeml_key, values, sizeof(*(values)));			\
})
extern int lakeml_history_values(struct lakeml_bpf_history *history, __u64 *key, void *values,
				 __u32 values__sz) LAKEML_KFUNC;

#endif

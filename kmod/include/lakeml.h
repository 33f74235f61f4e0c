/* SPDX-License-Identifier: GPL-2.0 */
/* What lakeml.ko exports to the modules of subsystems. */
#ifndef LAKEML_H
#define LAKEML_H

#include <linux/ptrace.h>
#include <linux/types.h>

#include "../uapi/lakeml_abi.h"

struct lakeml_slot;

/**
 * struct lakeml_hook - a place in the kernel where a model is asked
 * @name: the name of the hook and of its slot
 * @function: the kernel function whose arguments the field table reads, or what is decided
 * @max_cost: the most multiply-adds that one decision may take here
 * @features: the names of a tracker's features; NULL where a field table supplies them
 * @feature_count: how many
 * @can_enforce: whether the module acts on decisions, and is safe whatever they are
 * @attach: if set, start to report calls; runs when the mode leaves off, and may sleep
 * @detach: stop, and return only once no call is being reported
 * @slot: private to lakeml.ko
 */
struct lakeml_hook {
	const char *name;
	const char *function;
	u64 max_cost;
	const char *const *features;
	u32 feature_count;
	bool can_enforce;
	int (*attach)(struct lakeml_hook *hook);
	void (*detach)(struct lakeml_hook *hook);
	struct lakeml_slot *slot;
};

/* One call of the hooked function, from its entry to its return. */
struct lakeml_call {
	u64 binding;
	bool captured;
	s64 values[LAKEML_MAX_NODES];
};

int lakeml_hook_register(struct lakeml_hook *hook);
void lakeml_hook_unregister(struct lakeml_hook *hook);

/* All that follows works in any context. */
enum lakeml_mode lakeml_hook_mode(const struct lakeml_hook *hook);

/* For a hook with a field table. Report the return only if the entry gave true. */
bool lakeml_call_enter(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs);
void lakeml_call_return(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs);

struct lakeml_verdict {
	u64 binding;		/* never 0; it tells the slot's models apart */
	s64 decision;
	enum lakeml_head head;
};

/* For a hook with a tracker: ask the slot's model, if there is one, whatever the mode. */
bool lakeml_hook_ask(struct lakeml_hook *hook, const s64 *features, struct lakeml_verdict *verdict);
/* Count a call, and later how its decision compares with what came about. */
void lakeml_hook_count(struct lakeml_hook *hook, bool overridden);
void lakeml_hook_judge(struct lakeml_hook *hook, const struct lakeml_verdict *verdict, s64 label);

#endif

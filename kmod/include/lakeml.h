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
 * @function: the kernel function whose arguments the field table reads
 * @max_cost: the most multiply-adds that one decision may take here
 * @attach: start to report calls; runs when the mode leaves off, and may sleep
 * @detach: stop, and return only once no call is being reported
 * @slot: private to lakeml.ko
 */
struct lakeml_hook {
	const char *name;
	const char *function;
	u64 max_cost;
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

/* Both work in any context. Report the return only if the entry gave true. */
bool lakeml_call_enter(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs);
void lakeml_call_return(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs);

#endif

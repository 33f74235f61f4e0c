/* SPDX-License-Identifier: GPL-2.0 */
/* What kfuncs.c needs of bpf_slot.c and bpf_history.c. */
#ifndef LAKEML_BPF_HOOK_H
#define LAKEML_BPF_HOOK_H

#include <linux/types.h>

#include "../uapi/lakeml_bpf_slot.h"
#include "core.h"

#define LAKEML_PENDING_BITS 15

/* A prediction that waits for its label. Whoever sets is_busy owns the entry, and nobody waits for it. */
struct lakeml_pending {
	u32 is_busy;
	u64 key;
	struct lakeml_verdict verdict;	/* the entry is empty if its binding is 0 */
};

struct lakeml_bpf_hook {
	struct lakeml_hook hook;
	struct lakeml_bpf_slot declared;	/* its handle is this hook's */
	struct lakeml_total __percpu *health;
	struct lakeml_pending *pending;		/* NULL if the outcomes are rewards */
	char names[sizeof_field(struct lakeml_bpf_slot, features)];
	const char *features[LAKEML_BPF_MAX_FEATURES];
};

/* Return the hook that a program's declaration stands for, or count the call and return NULL. Needs RCU. */
struct lakeml_bpf_hook *lakeml_bpf_hook_of(struct lakeml_bpf_slot *declaration);

/* Write the @count values that a declaration names, and return an enum lakeml_history_result. Needs RCU. */
int lakeml_bpf_history_read(struct lakeml_bpf_history *declaration, u64 key, s64 *values, u32 count);

/* The kfuncs. Only BPF programs call them. */
s64 lakeml_decision(struct lakeml_bpf_slot *slot, u64 key, void *features, u32 features__sz, s64 fallback);
void lakeml_outcome(struct lakeml_bpf_slot *slot, u64 key, s64 value);
void lakeml_health(struct lakeml_bpf_slot *slot, u64 value);
int lakeml_history_values(struct lakeml_bpf_history *history, u64 *key, void *values, u32 values__sz);

#endif

// SPDX-License-Identifier: GPL-2.0
/* Asks a slot with labels and one with rewards, at most once a millisecond, when anything calls kill(). */
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
#include "lakeml.bpf.h"

#define SYS_KILL 62

char LICENSE[] SEC("license") = "GPL";

LAKEML_SLOT(guess, (size), .outcome = LAKEML_OUTCOME_CLASS, .highest = 1);
LAKEML_SLOT(pick, (size), .outcome = LAKEML_OUTCOME_REWARD, .highest = 1, .health = "wait", .health_floor = 1000);

__u64 last_ns;

SEC("raw_tp/sys_enter")
int decide(struct bpf_raw_tracepoint_args *ctx)
{
	struct pick_features features = { .size = bpf_get_prandom_u32() % 100 };
	__s64 is_large = features.size >= 50, action;
	__u64 now;

	if (ctx->args[1] != SYS_KILL)
		return 0;
	now = bpf_ktime_get_ns();
	if (now - last_ns < 1000000)
		return 0;
	last_ns = now;
	lakeml_decide(&guess, now, &features, 0);
	lakeml_outcome(&guess, now, is_large);
	action = lakeml_decide(&pick, now, &features, 0);
	lakeml_outcome(&pick, now, action == is_large ? 100 : 0);
	lakeml_health(&pick, 1000);
	return 0;
}

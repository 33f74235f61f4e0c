// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A policy in eBPF: lakeml offload set example --program policy.c */
#include "lakeml_policy.h"

/* No model for a row that comes alone; else the worker, unless others use half of its device. */
LAKEML_POLICY_PROGRAM int choose(const struct lakeml_choice *choice)
{
	if (choice->batch == 1)
		return LAKEML_SIDE_NONE;
	return choice->has_worker && choice->utilization < 500000 ? LAKEML_SIDE_WORKER : LAKEML_SIDE_ENGINE;
}

char LICENSE[] __attribute__((section("license"), used)) = "Dual MIT/GPL";

/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* All that a policy in eBPF needs. It includes nothing, so that it builds for that target. */
#ifndef _UAPI_LAKEML_POLICY_H
#define _UAPI_LAKEML_POLICY_H

enum lakeml_side {
	LAKEML_SIDE_NONE,	/* no model: the caller's heuristic decides */
	LAKEML_SIDE_ENGINE,
	LAKEML_SIDE_WORKER,
};

/* As many words as the verifier lets a raw tracepoint's program read. */
struct lakeml_choice {
	unsigned long long batch;
	unsigned long long threshold;
	unsigned long long utilization;	/* millionths of the worker's device that others use */
	unsigned long long has_worker;
	unsigned long long in_flight;
	unsigned long long engine_ns;	/* measured at about this batch size, or 0 */
	unsigned long long worker_ns;
	unsigned long long side;	/* what the default policy would say */
	unsigned long long reserved[4];
};

/* Goes before the function, which takes a struct lakeml_choice and returns a side. */
#define LAKEML_POLICY_PROGRAM	__attribute__((section("raw_tracepoint/lakeml"), used))

#endif

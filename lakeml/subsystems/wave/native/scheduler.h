/* An agent's picture of its enclave, and the decisions that a policy makes of it. It does no I/O. */
#pragma once

#include <stdbool.h>

#include "lakeml_agent.h"

struct known {
	struct lakeml_thread thread;
	enum { AWAY, QUEUED, OFFERED, RUNNING } state;
	uint32_t cpu;
	uint64_t barrier, offer;
	struct known *before, *after;
};

struct known_cpu {
	struct known *running, *offered;
	struct lakeml_txn offer;	/* until its outcome is heard */
	bool is_staged;
};

struct scheduler {
	struct lakeml_policy policy;
	bool prestages;
	/* Of the last round. Each is to be carried out, the staged first. */
	uint32_t commit_count, stage_count;
	struct lakeml_txn commits[LAKEML_WAVE_GROUP], stages[LAKEML_WAVE_GROUP];
	uint64_t txns;

	uint32_t cpu_count;
	uint16_t cpu_list[LAKEML_WAVE_CPUS];
	struct known *first[LAKEML_RUN_QUEUES], *last[LAKEML_RUN_QUEUES];
	struct known_cpu cpus[LAKEML_WAVE_CPUS];
	struct known threads[LAKEML_WAVE_THREADS];
};

/* Before the messages of a SYNC. */
void scheduler_forget(struct scheduler *scheduler);
void scheduler_hear(struct scheduler *scheduler, const struct lakeml_message *message);
/* Returns whether it decided anything, in which case it may have more. */
bool scheduler_decide(struct scheduler *scheduler, uint64_t now_ns);

/* live.c. A round with the kernel, which gives how many messages and decisions it had; and rounds for a while. */
int scheduler_step(struct scheduler *scheduler, struct lakeml_wave *wave);
int scheduler_serve(struct scheduler *scheduler, struct lakeml_wave *wave, uint64_t spin_ns, uint64_t for_ns);

/* policies.c. The state of them all. */
struct policy_settings {
	uint64_t slice_ns;
	/* For the learned one: lakeml_engine_infer, and for each input its feature and multiplier. */
	uintptr_t infer, engine;
	void *scratch;
	uint32_t inputs, feature[LAKEML_WAVE_TAGS];
	int64_t scale[LAKEML_WAVE_TAGS];
	double ns_a_unit;
	/* Without infer, the prediction is a rule: base_ns, and ns_a_key for each of `count` keys. */
	double base_ns, ns_a_key;
};

extern const struct lakeml_policy policy_fifo, policy_shinjuku, policy_multi_queue, policy_shenango, policy_learned;

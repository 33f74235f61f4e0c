/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The state of an enclave's threads and CPUs, against which transactions are validated. The module
 * and the simulator both use it. The caller serializes.
 */
#ifndef LAKEML_GATE_H
#define LAKEML_GATE_H

#include "../../portable/port.h"
#include "../../uapi/lakeml_wave.h"

#define GATE_BUCKETS 512

enum gate_state {
	GATE_FREE,
	GATE_AWAY,		/* blocked, or not yet at the gate */
	GATE_WAITING,
	GATE_NEXT,		/* it has a CPU, which another thread has still to leave */
	GATE_RUNNING,
};

struct gate_thread {
	u32 id, cpu;
	enum gate_state state;
	u64 barrier, since_ns, slice_ns, ran_ns;
	u64 tags[LAKEML_WAVE_TAGS];
	struct gate_thread *chain;
	void *owner;
};

struct gate_cpu {
	struct gate_thread *running, *next;
	u64 last_txn;
	bool is_ours, is_online;
	bool expired;		/* its slice is over, but nobody needs the CPU */
	bool stopping;
};

struct gate;

struct gate_host {
	void (*send)(struct gate *gate, u32 cpu, struct lakeml_message *message, u32 words);
	bool (*read_staged)(struct gate *gate, u32 cpu, u64 after, struct lakeml_txn *txn);
	void (*run)(struct gate *gate, struct gate_thread *thread);
	/* Preempt the thread, so that it returns to the gate. */
	void (*stop)(struct gate *gate, struct gate_thread *thread);
	bool (*is_alive)(u32 id);
};

struct gate {
	const struct gate_host *host;
	u64 now;		/* the caller updates this */
	u64 *outcomes;		/* a counter for each transaction outcome */
	bool is_closed;		/* an agent is in charge */
	u32 cpu_count, places;	/* places: how many of threads[] have ever been used */
	u32 waiting, idle, stopping, expired;
	u64 barriers;
	u64 due_ns;		/* since when a thread has waited beside an idle CPU, or 0 */
	u16 cpu_list[LAKEML_WAVE_CPUS];
	struct gate_cpu cpus[LAKEML_WAVE_CPUS];
	struct gate_thread threads[LAKEML_WAVE_THREADS], *buckets[GATE_BUCKETS];
};

/* Set whether a CPU is online, and add it if it is new. Returns whether anything changed. */
bool gate_set_cpu(struct gate *gate, u32 cpu, bool is_online);
/* Close or open the gate. In both cases every thread is GATE_AWAY afterwards. */
void gate_set_closed(struct gate *gate, bool is_closed);

struct gate_thread *gate_find(struct gate *gate, u32 id);
/* Add a thread. Returns NULL if the enclave is full. */
struct gate_thread *gate_join(struct gate *gate, u32 id);
void gate_leave(struct gate *gate, struct gate_thread *thread);
void gate_tag(struct gate *gate, struct gate_thread *thread, const u64 *tags);

/* For a closed gate. An away thread has woken, or a running one has yielded or been preempted. */
void gate_arrive(struct gate *gate, struct gate_thread *thread, enum lakeml_wave_message why);
/* Both are for a running thread. */
void gate_block(struct gate *gate, struct gate_thread *thread);
void gate_expire(struct gate *gate, struct gate_thread *thread);

/* Commit a group of transactions: all of them take effect, or none. */
void gate_commit(struct gate *gate, struct lakeml_txn *txns, u32 count);
u32 gate_snapshot(struct gate *gate, struct lakeml_message *messages);
enum lakeml_takeover gate_overdue(const struct gate *gate, u64 watchdog_ns, u64 starve_ns);

#endif

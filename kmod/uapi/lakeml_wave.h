/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* The ABI of /dev/lakeml-wave, after Wave (Humphries et al.). docs/reference/agents.md explains it. */
#ifndef _UAPI_LAKEML_WAVE_H
#define _UAPI_LAKEML_WAVE_H

#include "lakeml_worker.h"

#define LAKEML_WAVE_ENCLAVES	16
#define LAKEML_WAVE_CPUS	1024		/* an enclave's CPUs have numbers below this */
#define LAKEML_WAVE_THREADS	1024		/* in an enclave */
#define LAKEML_WAVE_QUEUES	8
#define LAKEML_WAVE_GROUP	64		/* transactions in a commit */
#define LAKEML_WAVE_BATCHES	(1 << 18)	/* of pages, in a call */
#define LAKEML_WAVE_TAGS	4
#define LAKEML_WAVE_MAX_COST_NS	10000

/* Emulated delays of the link to the agent, added to this machine's own memory latency. */
struct lakeml_link_costs {
	__u32 read_ns;		/* a cache line of the agent's memory */
	__u32 write_ns;		/* a word of it */
	__u32 notify_ns;	/* from a commit until the host is notified */
	__u32 batch_ns;		/* a DMA transfer */
};

struct lakeml_enclave_spec {
	char name[LAKEML_SLOT_LEN];
	char subsystem[LAKEML_SLOT_LEN];
	__u64 cpus[LAKEML_WAVE_CPUS / 64];
	__u32 watchdog_us;	/* for a decision that is due, and for reading a message */
	__u32 starve_ms;	/* the longest that one thread may be passed over */
	struct lakeml_link_costs link;
};

enum lakeml_outcome {
	LAKEML_TXN_DONE,
	LAKEML_TXN_STALE,		/* the thread has changed since its barrier */
	LAKEML_TXN_DEAD,
	LAKEML_TXN_FOREIGN_THREAD,
	LAKEML_TXN_FOREIGN_CPU,
	LAKEML_TXN_OFFLINE,
	LAKEML_TXN_BUSY,		/* the CPU runs a thread other than the one to evict */
	LAKEML_TXN_GROUP,		/* another of its group failed */
	LAKEML_TXN_DEFAULT,		/* the default policy is in charge */
	LAKEML_TXN_OUTCOMES,
};

/* Why the last agent lost its enclave. */
enum lakeml_takeover {
	LAKEML_TAKEOVER_NONE,
	LAKEML_TAKEOVER_EXIT,
	LAKEML_TAKEOVER_REPLACED,
	LAKEML_TAKEOVER_DEAF,
	LAKEML_TAKEOVER_LATE,
	LAKEML_TAKEOVER_STARVED,
};

struct lakeml_enclave_info {
	struct lakeml_enclave_spec spec;
	__u32 agent;		/* its process, or 0 */
	__u32 in_charge;
	__u32 members;
	__u32 takeover;
	__u64 agents;		/* how many have started */
	__u64 watchdogs;	/* how many the watchdog has evicted */
	__u64 messages;
	__u64 overflows;
	__u64 outcomes[LAKEML_TXN_OUTCOMES];
};

/*
 * A message is a struct lakeml_message. Its id counts the enclave's messages, its call is one of
 * these, and its deadline_ns is when it was sent.
 */
enum lakeml_wave_message {
	/* These have every word of enum lakeml_thread_word. The last two come only from a SYNC. */
	LAKEML_MSG_WOKE,
	LAKEML_MSG_YIELDED,
	LAKEML_MSG_PREEMPTED,
	LAKEML_MSG_WAITING,
	LAKEML_MSG_RUNNING,
	/* These have the first three. An outcome is in result, and its barrier is the transaction's id. */
	LAKEML_MSG_BLOCKED,
	LAKEML_MSG_GONE,
	LAKEML_MSG_OUTCOME,
	LAKEML_MSG_CPU,		/* from a SYNC: one that is the enclave's, and online */
	LAKEML_MSG_BITS,	/* result is how many struct lakeml_page_bits the words hold */
	LAKEML_MSG_SCANNED,	/* with the words of enum lakeml_scan_word */
};

enum lakeml_thread_word {
	LAKEML_THREAD_ID,	/* in the initial namespace, plus 2^32 times a place below LAKEML_WAVE_THREADS */
	LAKEML_THREAD_BARRIER,
	LAKEML_THREAD_CPU,	/* the last that it was given */
	LAKEML_THREAD_RAN_NS,	/* since it was tagged */
	LAKEML_THREAD_TAGS,	/* by convention its request's SLO in ns, and then three features */
	LAKEML_THREAD_WORDS = LAKEML_THREAD_TAGS + LAKEML_WAVE_TAGS,
};

enum lakeml_scan_word {
	LAKEML_SCAN_NUMBER,	/* in its epoch, from 0 */
	LAKEML_SCAN_COUNT,	/* in an epoch */
	LAKEML_SCAN_BARRIER,	/* for the calls that follow an epoch's last scan */
	LAKEML_SCAN_PID,
	LAKEML_SCAN_BUDGET,	/* pages on the fast node */
	LAKEML_SCAN_MOVES,	/* how many the rate allows in this epoch */
	LAKEML_SCAN_WORDS,
};

/* Bit i of each mask is for page first + i, and first is a multiple of 64. */
struct lakeml_page_bits {
	__u64 first, present, accessed, fast;
};

struct lakeml_page_set {
	__u64 first, pages;
};

/* Run a thread on a CPU. */
struct lakeml_txn {
	__u64 id;		/* above that of every earlier one for the CPU */
	__u64 barrier;		/* from the thread's last message */
	__u64 slice_ns;		/* 0 for no end */
	__u32 thread;
	__u32 evict;		/* the thread to preempt, if that still runs there; or 0 */
	__u32 cpu;
	__u32 outcome;		/* out */
};

/* A decision for when the CPU is next free. It is valid while turn is its id; write turn last. */
struct lakeml_staged {
	__u64 turn;
	struct lakeml_txn txn;
	__u64 reserved[2];
};

/* What an agent maps. With DMA only resync is in use. */
struct lakeml_wave_region {
	__u64 resync;		/* the host has dropped messages: SYNC */
	__u64 reserved[15];
	struct lakeml_staged staged[LAKEML_WAVE_CPUS];
	struct lakeml_ring queue[LAKEML_WAVE_QUEUES];
};

enum lakeml_start_flags {
	LAKEML_START_DMA = 1,
	LAKEML_START_REPLACE = 2,
};

/* Those of the subsystems. A thread's id is that in the caller's namespace. */
enum lakeml_wave_call {
	LAKEML_CALL_JOIN,	/* words: a thread */
	LAKEML_CALL_LEAVE,
	LAKEML_CALL_TAG,	/* words: a thread, and its tags */
	/* Words: a barrier. Data: struct lakeml_page_set, ascending. Each gives how many pages it concerned. */
	LAKEML_CALL_PROMOTE,
	LAKEML_CALL_DEMOTE,
	LAKEML_CALL_PAGE_OUT,	/* leaves in the sets the pages that the host's shim is to advise out */
	LAKEML_CALL_PACE,	/* also a word n up to 4: scan these pages once in 2^n scans */
};

struct lakeml_wave_request {
	__u32 abi;
	__u32 arg;
	__u64 data;
	__u64 count;		/* of the items at data */
	__u64 word[1 + LAKEML_WAVE_TAGS];
};

#define LAKEML_WAVE_IOC(n)	_IOW(0xb9, 0x20 + (n), struct lakeml_wave_request)

/* Each gives a negative errno, or else 0 or the number of items that it wrote. */
#define LAKEML_WAVE_CREATE	LAKEML_WAVE_IOC(0)	/* data: a struct lakeml_enclave_spec */
#define LAKEML_WAVE_LIST	LAKEML_WAVE_IOC(1)	/* data: room for struct lakeml_enclave_info */
#define LAKEML_WAVE_OPEN	LAKEML_WAVE_IOC(2)	/* data: a name. What follows is for that enclave */
#define LAKEML_WAVE_DESTROY	LAKEML_WAVE_IOC(3)
#define LAKEML_WAVE_CALL	LAKEML_WAVE_IOC(4)	/* arg: an enum lakeml_wave_call */
#define LAKEML_WAVE_START	LAKEML_WAVE_IOC(5)	/* arg: flags. The rest give -EPIPE to all but the agent */
#define LAKEML_WAVE_SYNC	LAKEML_WAVE_IOC(6)	/* data: room for a message for each CPU and thread */
#define LAKEML_WAVE_ADD_QUEUE	LAKEML_WAVE_IOC(7)	/* gives its number; queue 0 is always there */
#define LAKEML_WAVE_DROP_QUEUE	LAKEML_WAVE_IOC(8)	/* arg: a queue */
#define LAKEML_WAVE_ASSOCIATE	LAKEML_WAVE_IOC(9)	/* arg: a queue. words: a CPU */
#define LAKEML_WAVE_COMMIT	LAKEML_WAVE_IOC(10)	/* data: transactions; gives 0 even if they fail */
#define LAKEML_WAVE_PULL	LAKEML_WAVE_IOC(11)	/* DMA. arg: a queue. data: room for messages */
#define LAKEML_WAVE_STAGE	LAKEML_WAVE_IOC(12)	/* DMA. data: transactions; an id of 0 withdraws */

#endif

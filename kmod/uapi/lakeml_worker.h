/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The ABI between lakeml_worker.ko and the worker, and that of services. docs/reference/abi.md
 * explains it.
 */
#ifndef _UAPI_LAKEML_WORKER_H
#define _UAPI_LAKEML_WORKER_H

#include "lakeml_abi.h"
#include "lakeml_calls.h"
#include "lakeml_policy.h"

#define LAKEML_MAX_CALLS	256		/* in flight */
#define LAKEML_MAX_BUFFERS	2048
#define LAKEML_MAX_REGION	(1 << 30)
#define LAKEML_MAX_PADDING	(32 << 10)
#define LAKEML_WORDS		12

/*
 * A command or its reply, with a word for each declared argument. A buffer's word is its offset in
 * the region times 2^32, plus its size. The result is 0, a negative errno, or a CUresult.
 */
struct lakeml_message {
	__u64 id;
	__u32 call;
	__s32 result;
	__u64 deadline_ns;
	__u64 word[LAKEML_WORDS];
};

/* The message at position p, counted from 0, is in cell p % LAKEML_MAX_CALLS once its turn is p + 1. */
struct lakeml_cell {
	__u64 turn;
	struct lakeml_message message;
};

struct lakeml_ring {
	__u64 asleep;		/* set by the reader, who must then be woken */
	__u64 reserved[14];
	__u64 taken;		/* the reader's position, where the ring can fill: see lakeml_wave.h */
	struct lakeml_cell cell[LAKEML_MAX_CALLS];
};

/* The start of the region. Buffers follow. */
struct lakeml_rings {
	struct lakeml_ring commands, replies;
};

enum lakeml_channel {
	LAKEML_CHANNEL_RING,
	LAKEML_CHANNEL_NETLINK,
};

/* The argument of the one ioctl on /dev/lakeml-worker. The first worker sets the region's size. */
struct lakeml_attach {
	__u32 abi;
	__u32 channel;
	__u32 port;		/* of its netlink socket */
	__u32 family;		/* out: the number of the netlink family */
	__u32 region;		/* in and out */
	__u32 poll_us;		/* how long a caller polls before it sleeps */
	char device[LAKEML_NAME_LEN];	/* shown to users */
};

#define LAKEML_IOC_ATTACH	_IOWR(0xb9, 0x3f, struct lakeml_attach)

enum lakeml_format {
	LAKEML_FORMAT_S64,
	LAKEML_FORMAT_MILLIONTHS,	/* also 64 bits */
	LAKEML_FORMAT_FLOAT,		/* 32 bits */
};

enum lakeml_seal {
	LAKEML_SEAL_ENCRYPT,
	LAKEML_SEAL_DECRYPT,
	LAKEML_SEAL_DONE,
	LAKEML_SEAL_FORGED,
};

/*
 * One record of aes_gcm, followed by the associated data and the text, and padded to 8 bytes. The
 * worker changes the text in place, and then the state.
 */
struct lakeml_gcm {
	__u32 state;
	__u16 key_size;
	__u16 tag_size;
	__u32 associated;
	__u32 text;
	__u8 key[32];
	__u8 tag[16];
	__u8 iv[12];
	__u32 reserved;
};

enum lakeml_rule {
	LAKEML_RULE_NONE,
	LAKEML_RULE_ENGINE,
	LAKEML_RULE_WORKER,
	LAKEML_RULE_AUTO,
};

#define LAKEML_NEVER		0xffffffff
#define LAKEML_MAX_BATCH	4096

struct lakeml_settings {
	__u32 rule;
	__u32 threshold;	/* 0 to measure it */
	__u32 busy_percent;
	__u32 batch;
	__u32 wait_us;
	__u32 deadline_us;
	__u32 window;		/* outcomes in a trial with or without the model; 0 for no trials */
	__u32 period;		/* windows from one trial to the next */
};

struct lakeml_service_info {
	char name[LAKEML_SLOT_LEN];
	struct lakeml_settings settings;
	__u32 threshold;
	__u32 program;		/* the id of its eBPF program, or 0 */
	__u64 uses_model;
	__u64 rows[3];		/* by the side that served them */
	__u64 fallbacks;	/* rows that the worker was given, and failed */
};

/* Followed by a struct lakeml_service_info for each service. */
struct lakeml_worker_info {
	char device[LAKEML_NAME_LEN];	/* empty while there is no worker */
	__u32 pid;
	__u32 channel;
	__u64 region;
	__u64 used;
	__u64 in_flight;
	__u64 utilization;
	__u64 calls;
	__u64 timeouts;
	__u64 dropped;		/* replies that came late, or matched no call */
};

enum lakeml_job {
	LAKEML_JOB_PING,
	LAKEML_JOB_MODEL,	/* data: an image and its columns; an item is a row */
	LAKEML_JOB_KNN,		/* data: the references; an item is a query */
	LAKEML_JOB_GCM,		/* an item is a record */
};

/*
 * A timing job: this, the rounds, the items and the data, each padded to 8 bytes. The answer is a
 * struct lakeml_lap for each round, and then the last call's output.
 */
struct lakeml_contest {
	__u32 job;
	__u32 rounds;
	__u32 items;
	__u32 item_size;
	__u32 data_size;
	__u32 columns_size;
	__u32 k;
	__u32 limit_ms;		/* no round starts later than this */
	struct lakeml_settings settings;
	char model[LAKEML_SLOT_LEN];
};

struct lakeml_round {
	__u16 rule;
	__u16 staged;		/* 1 if the input is on the worker's device beforehand */
	__u32 batch;		/* of a ping, its padding */
	__u32 calls;
	__u32 pause_us;		/* before it */
};

struct lakeml_lap {
	__u64 start_ns;
	__u64 ns;
	__u64 sent_ns;		/* of pings: until each stub returned, and until the worker had it */
	__u64 heard_ns;
	__u32 on_worker;	/* calls */
	__u32 fallbacks;
	__u32 threshold;
	__u32 utilization;
};

#endif

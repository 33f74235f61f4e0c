/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The caller's side of remoting. It is the same in the module and, with target=none, in Python. */
#ifndef LAKEML_PORTABLE_REMOTE_H
#define LAKEML_PORTABLE_REMOTE_H

#include "../../include/lakeml_remote.h"

#ifdef __KERNEL__
#include <linux/export.h>
#else
#define EXPORT_SYMBOL_GPL(name)
#endif

#define LAKEML_PEEK(x)		__atomic_load_n(&(x), __ATOMIC_RELAXED)
#define LAKEML_POKE(x, value)	__atomic_store_n(&(x), value, __ATOMIC_RELAXED)
#define LAKEML_MILLION		1000000

enum lakeml_kind {
	LAKEML_KIND_END,
	LAKEML_KIND_VALUE,
	LAKEML_KIND_TEXT,
	LAKEML_KIND_READS,
	LAKEML_KIND_WRITES,
	LAKEML_KIND_RESULT,
	LAKEML_KIND_LENGTH,
};

struct lakeml_argument {
	enum lakeml_kind kind;
	u64 value;		/* of a length, the most that it may be */
	const void *pointer;	/* a text, a buffer, or the place for a result */
};

/* What the host supplies. One lock guards the region's allocator and the calls in flight. */
unsigned long lakeml_link_lock(void);
void lakeml_link_unlock(unsigned long flags);
/* Send a command, under the lock, and arrange for lakeml_calls_expire() to run by its deadline. */
int lakeml_link_send(const struct lakeml_message *message, bool waits);
/* Wait for a call to finish, without the lock. Returns false if the caller should give up. */
bool lakeml_link_wait(struct lakeml_remote *how);
/* Wake the callers that wait for calls. */
void lakeml_link_wake(void);
/* Check for replies, on a host that gets no notification of them. */
void lakeml_link_look(void);
void lakeml_link_pause(u32 us);
/* Encrypt records with the host's own AES-GCM, as the worker would. */
int lakeml_link_gcm(void *records, size_t size);

/* region.c */
void lakeml_region_init(void *base, u32 size);
u64 lakeml_buffer_hold(struct lakeml_buffer *buffer);	/* under the lock; returns its word in a message */

/* calls.c */
extern struct lakeml_worker_info lakeml_link;
/* 0 while there is no worker. It changes with the worker, and with its models. */
extern u64 lakeml_link_epoch;
/* Calls past their deadlines that the worker has yet to answer. */
extern u32 lakeml_link_overdue;
int lakeml_call(struct lakeml_remote *how, u32 call, const struct lakeml_argument *arguments);
void lakeml_calls_reply(const struct lakeml_message *reply);
/* Fail the calls whose deadline has passed. Returns the next deadline, or 0. */
u64 lakeml_calls_expire(u64 now);
void lakeml_calls_open(void);
/* Fail every call in flight. Call this once the worker can no longer touch the region. */
void lakeml_calls_close(void);

/* usage.c: the moving average of what others use of the worker's device, in millionths. */
u32 lakeml_usage(void);
void lakeml_usage_set(u32 millionths);

/* relay.c and contest.c: the ioctls that call the worker for user space. */
int lakeml_relay(const void *in, size_t in_size, void *out, size_t out_size, const char **why);
int lakeml_contest(const void *in, size_t in_size, void *out, size_t out_size, const char **why);

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Calls to the worker, after LAKE (Fingler et al., ASPLOS 2023), which lakeml_worker.ko exports.
 * docs/reference/worker.md explains them.
 */
#ifndef LAKEML_REMOTE_H
#define LAKEML_REMOTE_H

#include "../portable/port.h"
#include "../uapi/lakeml_worker.h"

/* A buffer in the region shared with the worker, which can change it at any time: read each value once. */
struct lakeml_buffer {
	void *data;
	u32 size;		/* the bytes that a call passes; the owner may lower this */
	bool secret;		/* wipe it when it is freed */
};

/*
 * Allocate or release a buffer, in any context but an NMI. Allocation returns NULL if the region is
 * full, or if no worker has ever attached. A released buffer stays reserved while the worker may
 * still use it, so after a failed call, allocate a new one.
 */
struct lakeml_buffer *lakeml_buffer_get(size_t size);
void lakeml_buffer_put(struct lakeml_buffer *buffer);

/**
 * struct lakeml_remote - how a call is made
 * @timeout_us: the call ends within this time, whatever the worker does
 * @done: NULL for a synchronous call, which sleeps. Otherwise the stub returns at once, and may be
 *	called in any context that may wake a task. If it returned 0, @done runs once, and must not
 *	sleep. Keep this structure and the result variables until then, and call synchronize_rcu()
 *	before unloading the module that holds @done.
 * @finished: private
 * @result: private
 */
struct lakeml_remote {
	u32 timeout_us;
	void (*done)(struct lakeml_remote *how, int result);
	bool finished;
	int result;
};

#define LAKEML_WITHIN(us)	(&(struct lakeml_remote){ .timeout_us = (us) })

#define LAKEML_PARAM_VALUE(x)	, u64 x
#define LAKEML_PARAM_HANDLE(x)	, u64 x
#define LAKEML_PARAM_ENDS(x)	, u64 x
#define LAKEML_PARAM_TEXT(x)	, const char *x
#define LAKEML_PARAM_READS(x)	, struct lakeml_buffer *x
#define LAKEML_PARAM_WRITES(x)	, struct lakeml_buffer *x
#define LAKEML_PARAM_PARAMS(x)	, struct lakeml_buffer *x
#define LAKEML_PARAM_SIZE(x)
#define LAKEML_PARAM_RESULT(x)	, u64 *x
#define LAKEML_PARAM_NEW(x)	, u64 *x
#define LAKEML_PARAM_LENGTH(x)	, u64 *x##_length
#define LAKEML_PARAM_END

/*
 * Each stub returns 0, a CUresult, the handler's negative errno, or one of these: -ENODEV (no
 * worker), -EBUSY (too many calls in flight), -ENOMEM (the region is full), -ETIMEDOUT, -EPIPE (the
 * worker exited), -EPROTO (a malformed reply) and -EINTR (the caller was killed).
 */
#define LAKEML_STUB(name, ...)	int lakeml_##name(struct lakeml_remote *how LAKEML_EACH(LAKEML_PARAM_, ##__VA_ARGS__))
#define LAKEML_DECLARE(number, name, ...)	LAKEML_STUB(name, ##__VA_ARGS__);
LAKEML_CALLS(LAKEML_DECLARE)

/**
 * struct lakeml_work - a batch, and the two ways to run it; each returns 0 or an error
 * @count: the number of items
 * @model: if this differs from the last batch's, the sides are timed afresh
 * @engine: run it in the kernel; NULL if that is not possible
 * @worker: run it on the worker, within the timeout
 */
struct lakeml_work {
	u32 count;
	u64 model;
	int (*engine)(struct lakeml_work *work);
	int (*worker)(struct lakeml_work *work, u32 timeout_us);
};

#define LAKEML_MAX_REFERENCES	(1 << 18)
#define LAKEML_MAX_NEIGHBOURS	64

/* For each query, the indices of the @k nearest references: the nearest first, and of equals the earlier. */
struct lakeml_search {
	const s16 *references, *queries;	/* rows of @width */
	u32 reference_count, count, width, k;
	u32 *nearest;
	struct lakeml_buffer *shared;		/* for the worker: the references, in the region */
	u64 staged;				/* the handle from lakeml_stage() for those, or 0 */
};

/* Search in the kernel, or on the worker, whose indices are checked. Both may sleep. */
int lakeml_search_here(const struct lakeml_search *search);
int lakeml_search_there(const struct lakeml_search *search, u32 timeout_us);

#endif

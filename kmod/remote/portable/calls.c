// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The calls in flight. A call returns to its caller at the reply or at the deadline. Its entry and
 * its buffers stay reserved until the reply or the worker's exit, so a late worker overwrites
 * nothing.
 */
#include "remote.h"

#define MAX_ERRNO_	4095
#define MAX_CURESULT	999

struct pending {
	u64 id;				/* 0 if the entry is free */
	u64 deadline;
	u32 call;
	bool overdue;
	struct lakeml_remote *how;	/* NULL once the caller has its answer */
	struct lakeml_argument argument[LAKEML_WORDS];
};

/* What remains to be done for a finished call after the lock is released. */
struct call_completion {
	struct lakeml_remote *how;
	bool wake;
	int result;
	u32 held;
	struct lakeml_buffer *buffer[LAKEML_WORDS];
};

struct lakeml_worker_info lakeml_link;
u64 lakeml_link_epoch;
u32 lakeml_link_overdue;
static struct pending pending[LAKEML_MAX_CALLS];
static u64 serial;

static bool is_buffer(const struct lakeml_argument *argument)
{
	return argument->pointer && (argument->kind == LAKEML_KIND_READS || argument->kind == LAKEML_KIND_WRITES);
}

static void set_result(struct pending *call, int result, struct call_completion *completion)
{
	struct lakeml_remote *how = call->how;

	call->how = NULL;
	if (how && how->done) {
		completion->how = how;
		completion->result = result;
	} else if (how) {
		completion->wake = true;
		how->result = result;
		__atomic_store_n(&how->finished, true, __ATOMIC_RELEASE);
	}
}

static void release(struct pending *call, struct call_completion *completion)
{
	u32 i;

	for (i = 0; i < LAKEML_WORDS; i++)
		if (is_buffer(&call->argument[i]))
			completion->buffer[completion->held++] = (void *)call->argument[i].pointer;
	LAKEML_POKE(lakeml_link_overdue, lakeml_link_overdue - call->overdue);
	call->overdue = false;
	call->id = 0;
	lakeml_link.in_flight--;
}

static void unlock_and_complete(struct call_completion *completion, unsigned long flags)
{
	lakeml_link_unlock(flags);
	while (completion->held)
		lakeml_buffer_put(completion->buffer[--completion->held]);
	if (completion->how)
		completion->how->done(completion->how, completion->result);
	if (completion->wake)
		lakeml_link_wake();
}

static int send(struct lakeml_remote *how, struct lakeml_message *message, const struct lakeml_argument *arguments)
{
	unsigned long flags = lakeml_link_lock();
	struct pending *call = pending;
	struct call_completion completion = {};
	int err = !lakeml_link_epoch ? -ENODEV : lakeml_link.in_flight == LAKEML_MAX_CALLS ? -EBUSY : 0;
	u32 i;

	if (err)
		goto out;
	while (call->id)
		call++;
	call->id = message->id = ++serial * LAKEML_MAX_CALLS + (call - pending);
	call->deadline = message->deadline_ns;
	call->call = message->call;
	call->how = how;
	for (i = 0; i < LAKEML_WORDS; i++) {
		call->argument[i] = arguments[i];
		message->word[i] = is_buffer(&arguments[i]) ? lakeml_buffer_hold((void *)arguments[i].pointer) :
							      arguments[i].value;
	}
	lakeml_link.in_flight++;
	err = lakeml_link_send(message, !how->done);
	if (err) {
		call->how = NULL;
		release(call, &completion);
	} else {
		lakeml_link.calls++;
	}
out:
	unlock_and_complete(&completion, flags);
	return err;
}

static void abandon(struct lakeml_remote *how, u64 id)
{
	unsigned long flags = lakeml_link_lock();
	struct call_completion completion = {};

	if (!how->finished)
		set_result(&pending[id % LAKEML_MAX_CALLS], -EINTR, &completion);
	unlock_and_complete(&completion, flags);
}

int lakeml_call(struct lakeml_remote *how, u32 call, const struct lakeml_argument *given)
{
	struct lakeml_message message = { .call = call, .deadline_ns = lakeml_clock_ns() + how->timeout_us * 1000ULL };
	struct lakeml_argument arguments[LAKEML_WORDS];
	int err = LAKEML_PEEK(lakeml_link_epoch) ? 0 : -ENODEV;
	bool waits = !how->done;
	u32 i;

	for (i = 0; i < LAKEML_WORDS; i++) {
		arguments[i] = given[i];
		if (given[i].kind == LAKEML_KIND_TEXT) {
			struct lakeml_buffer *text = err ? NULL : lakeml_buffer_get(strlen(given[i].pointer));

			if (text)
				memcpy(text->data, given[i].pointer, text->size);
			err = err ?: text ? 0 : -ENOMEM;
			arguments[i] = (struct lakeml_argument){ LAKEML_KIND_READS, 0, text };
		}
	}
	how->finished = false;
	err = err ?: send(how, &message, arguments);
	for (i = 0; i < LAKEML_WORDS; i++)
		if (given[i].kind == LAKEML_KIND_TEXT)
			lakeml_buffer_put((void *)arguments[i].pointer);
	if (err || !waits)
		return err;
	if (!lakeml_link_wait(how))
		abandon(how, message.id);
	return how->result;
}

static int take_results(const struct pending *call, const struct lakeml_message *reply)
{
	u32 i;

	if (reply->result < -MAX_ERRNO_ || reply->result > MAX_CURESULT)
		return -EPROTO;
	if (reply->result)
		return reply->result;
	for (i = 0; i < LAKEML_WORDS; i++)
		if (call->argument[i].kind == LAKEML_KIND_LENGTH && reply->word[i] > call->argument[i].value)
			return -EPROTO;
	for (i = 0; i < LAKEML_WORDS; i++)
		if (call->argument[i].kind >= LAKEML_KIND_RESULT && call->argument[i].pointer)
			*(u64 *)call->argument[i].pointer = reply->word[i];
	return 0;
}

void lakeml_calls_reply(const struct lakeml_message *reply)
{
	struct pending *call = &pending[reply->id % LAKEML_MAX_CALLS];
	unsigned long flags = lakeml_link_lock();
	bool known = reply->id && call->id == reply->id;
	struct call_completion completion = {};

	if (known && call->how)
		set_result(call, take_results(call, reply), &completion);
	else
		lakeml_link.dropped++;
	if (known && call->call == LAKEML_CALL_load_model && lakeml_link_epoch)
		LAKEML_POKE(lakeml_link_epoch, ++serial);
	if (known)
		release(call, &completion);
	unlock_and_complete(&completion, flags);
}

u64 lakeml_calls_expire(u64 now)
{
	unsigned long flags = lakeml_link_lock();
	struct pending *call;
	u64 next = 0;

	for (call = pending; call < pending + LAKEML_MAX_CALLS; call++) {
		struct call_completion completion = {};

		if (!call->how)
			continue;
		if (call->deadline > now) {
			next = next && next < call->deadline ? next : call->deadline;
			continue;
		}
		lakeml_link.timeouts++;
		call->overdue = true;
		LAKEML_POKE(lakeml_link_overdue, lakeml_link_overdue + 1);
		set_result(call, -ETIMEDOUT, &completion);
		unlock_and_complete(&completion, flags);
		flags = lakeml_link_lock();
	}
	lakeml_link_unlock(flags);
	return next;
}

void lakeml_calls_open(void)
{
	unsigned long flags = lakeml_link_lock();

	lakeml_usage_set(0);
	LAKEML_POKE(lakeml_link_epoch, ++serial);
	lakeml_link_unlock(flags);
}

void lakeml_calls_close(void)
{
	struct pending *call;

	for (call = pending; call < pending + LAKEML_MAX_CALLS; call++) {
		unsigned long flags = lakeml_link_lock();
		struct call_completion completion = {};

		LAKEML_POKE(lakeml_link_epoch, 0);
		if (call->id) {
			set_result(call, -EPIPE, &completion);
			release(call, &completion);
		}
		unlock_and_complete(&completion, flags);
	}
}

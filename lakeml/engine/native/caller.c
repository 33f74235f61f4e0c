/* SPDX-License-Identifier: MIT */
/* The host's part of remote.h, in a process. One thread calls at a time, so nothing is locked. */
#include <unistd.h>

#include "remote.h"
#include "end.h"

static struct lakeml_end *worker;
static u64 earliest;	/* no deadline is before this; 0 if there is none */

void lakeml_caller_open(struct lakeml_end *end, void *region, unsigned int size)
{
	lakeml_calls_close();
	worker = end;
	lakeml_region_init(region, size);
	if (end)
		lakeml_calls_open();
}

unsigned long lakeml_link_lock(void)
{
	return 0;
}

void lakeml_link_unlock(unsigned long flags)
{
}

int lakeml_link_send(const struct lakeml_message *message, bool waits)
{
	earliest = lakeml_min(earliest ?: ~0ULL, message->deadline_ns);
	return lakeml_end_send(worker, message);
}

static int take_one(u64 deadline)
{
	struct lakeml_message reply;
	int err = lakeml_end_receive(worker, &reply, deadline);

	if (!err)
		lakeml_calls_reply(&reply);
	else if (err == -ETIMEDOUT && lakeml_clock_ns() >= earliest)
		earliest = lakeml_calls_expire(lakeml_clock_ns());
	else if (err != -ETIMEDOUT && err != -EINTR)
		lakeml_calls_close();
	return err;
}

bool lakeml_link_wait(struct lakeml_remote *how)
{
	while (!how->finished)
		if (take_one(earliest) == -EINTR)
			return false;
	return true;
}

void lakeml_link_look(void)
{
	while (lakeml_link_epoch && !take_one(1))
		;
}

void lakeml_link_wake(void)
{
}

void lakeml_link_pause(u32 us)
{
	if (us)
		usleep(us);
}

/* SPDX-License-Identifier: MIT */
#define _GNU_SOURCE
#include <linux/genetlink.h>
#include <poll.h>
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#include "ring.h"
#include "end.h"

#define DESCRIBE(number, name, ...) #number " " #name " " #__VA_ARGS__ "\n"

struct envelope {
	struct nlmsghdr netlink;
	struct genlmsghdr generic;
	struct nlattr attribute;
};

static char padding[LAKEML_MAX_PADDING];

const char *lakeml_declarations(void)
{
	return LAKEML_CALLS(DESCRIBE);
}

int lakeml_end_send(struct lakeml_end *end, const struct lakeml_message *message)
{
	size_t more = message->call == LAKEML_CALL_ping ? lakeml_min(message->word[0], sizeof(padding)) : 0;
	struct envelope envelope = {
		{ sizeof(envelope) + sizeof(*message) + more, end->family, NLM_F_REQUEST },
		{ LAKEML_CMD_CALL, LAKEML_ABI_VERSION },
		{ NLA_HDRLEN + sizeof(*message) + more, LAKEML_A_MESSAGE },
	};
	struct iovec parts[] = {
		{ &envelope, end->family ? sizeof(envelope) : 0 }, { (void *)message, sizeof(*message) }, { padding, more },
	};

	if (!end->outbox)
		return writev(end->wake, parts, 3) < 0 ? -EPIPE : 0;
	if (lakeml_ring_put(end->outbox, &end->sent, message) && write(end->wake, "", 1) < 0 && errno != EAGAIN)
		return -EPIPE;
	return 0;
}

static int sleep_until(const struct lakeml_end *end, u64 deadline)
{
	u64 now = lakeml_clock_ns(), left = deadline > now ? deadline - now : 0;
	struct timespec time = { left / 1000000000, left % 1000000000 }, *limit = deadline ? &time : NULL;
	sigset_t signals;
	int ready;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	ready = end->by_signal ? sigtimedwait(&signals, NULL, limit) :
				 ppoll(&(struct pollfd){ end->wait, POLLIN }, 1, limit, NULL);
	return ready > 0 ? 0 : !ready || errno == EAGAIN ? -ETIMEDOUT : -errno;
}

static int from_socket(struct lakeml_end *end, struct lakeml_message *message, u64 deadline)
{
	struct envelope envelope = {};
	struct iovec parts[] = {
		{ &envelope, end->family ? sizeof(envelope) : 0 }, { message, sizeof(*message) }, { padding, sizeof(padding) },
	};
	int err = deadline ? sleep_until(end, deadline) : 0;
	ssize_t got = err ? 0 : readv(end->wait, parts, 3);

	if (err || got < 0)
		return err ?: -errno;
	return (size_t)got >= parts[0].iov_len + sizeof(*message) && envelope.netlink.nlmsg_type == end->family ? 0 : -EPIPE;
}

int lakeml_end_receive(struct lakeml_end *end, struct lakeml_message *message, unsigned long long deadline)
{
	u64 until = lakeml_min(lakeml_clock_ns() + end->poll_us * 1000ULL, deadline ?: ~0ULL);
	char rings[64];
	int err = 0, i;

	if (!end->inbox)
		return from_socket(end, message, deadline);
	do {
		for (i = 0; i < 64; i++)
			if (lakeml_ring_take(end->inbox, &end->taken, message))
				return 0;
	} while (lakeml_clock_ns() < until);
	if (deadline && until == deadline)
		return -ETIMEDOUT;
	lakeml_ring_sleeps(end->inbox, true);
	while (!err && !lakeml_ring_take(end->inbox, &end->taken, message)) {
		err = sleep_until(end, deadline);
		if (!err && !read(end->wait, rings, sizeof(rings)))
			err = -EPIPE;
	}
	lakeml_ring_sleeps(end->inbox, false);
	return err;
}

/* These are worth doing however late. */
static bool frees(u32 call)
{
	return call == LAKEML_CALL_unstage || call == LAKEML_CALL_cuMemFree || call == LAKEML_CALL_cuModuleUnload ||
	       call == LAKEML_CALL_cuStreamDestroy || call == LAKEML_CALL_cuDevicePrimaryCtxRelease;
}

int lakeml_end_next(struct lakeml_end *end, struct lakeml_message *message)
{
	int err;

	while (!(err = lakeml_end_receive(end, message, 0))) {
		u64 now = lakeml_clock_ns();

		if (now >= message->deadline_ns && !frees(message->call))
			message->result = -ETIMEDOUT;
		else if (message->call == LAKEML_CALL_ping)
			message->word[1] = now;
		else
			break;
		err = lakeml_end_send(end, message);
		if (err)
			break;
	}
	return err;
}

// SPDX-License-Identifier: GPL-2.0
/* Calls over netlink. Sending may sleep, so a command is queued until its caller or a work item sends it. */
#include <linux/kfifo.h>
#include <net/genetlink.h>

#include "host.h"

/* The link's lock guards the fifo's writing end. This mutex guards its reading end and the port. */
static DEFINE_MUTEX(sending);
static DEFINE_KFIFO(outbox, struct lakeml_message, LAKEML_MAX_CALLS);
static u32 worker_port;

static int send(const struct lakeml_message *message)
{
	size_t padding = message->call == LAKEML_CALL_ping ? min_t(u64, message->word[0], LAKEML_MAX_PADDING) : 0;
	struct sk_buff *skb = genlmsg_new(nla_total_size(sizeof(*message) + padding), GFP_NOIO | __GFP_NOWARN);
	void *header, *payload;

	if (!skb)
		return -ENOMEM;
	header = genlmsg_put(skb, 0, 0, &lakeml_family, 0, LAKEML_CMD_CALL);
	payload = nla_data(nla_reserve(skb, LAKEML_A_MESSAGE, sizeof(*message) + padding));
	memcpy(payload, message, sizeof(*message));
	memset(payload + sizeof(*message), 0, padding);
	genlmsg_end(skb, header);
	return genlmsg_unicast(&init_net, skb, worker_port);
}

static void deliver(const struct lakeml_message *reply)
{
	rcu_read_lock();
	lakeml_calls_reply(reply);
	rcu_read_unlock();
}

void lakeml_outbox_flush(void)
{
	struct lakeml_message message;

	mutex_lock(&sending);
	while (kfifo_get(&outbox, &message)) {
		message.result = worker_port && send(&message) >= 0 ? 0 : -EPIPE;
		if (message.result)
			deliver(&message);
	}
	mutex_unlock(&sending);
}

static void flush(struct work_struct *unused)
{
	lakeml_outbox_flush();
}

static DECLARE_WORK(flusher, flush);

void lakeml_outbox_add(const struct lakeml_message *message, bool waits)
{
	kfifo_put(&outbox, *message);
	if (!waits)
		queue_work(system_highpri_wq, &flusher);
}

/* Empty the outbox, and set the worker's port. No worker is attached now, so nothing can be added. */
void lakeml_outbox_open(u32 port)
{
	cancel_work_sync(&flusher);
	mutex_lock(&sending);
	kfifo_reset_out(&outbox);
	WRITE_ONCE(worker_port, port);
	mutex_unlock(&sending);
}

/* Forget the worker's port when its socket closes, because any process may then bind it. */
static int forget_port(struct notifier_block *block, unsigned long event, void *data)
{
	const struct netlink_notify *closed = data;

	if (event == NETLINK_URELEASE && closed->protocol == NETLINK_GENERIC && net_eq(closed->net, &init_net))
		cmpxchg(&worker_port, closed->portid, 0);
	return NOTIFY_DONE;
}

struct notifier_block lakeml_outbox_notifier = { .notifier_call = forget_port };

int lakeml_netlink_reply(struct genl_info *info)
{
	struct lakeml_message reply;

	if (!info->snd_portid || info->snd_portid != READ_ONCE(worker_port))
		return -EPERM;
	if (!info->attrs[LAKEML_A_MESSAGE])
		return -EINVAL;
	nla_memcpy(&reply, info->attrs[LAKEML_A_MESSAGE], sizeof(reply));
	deliver(&reply);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* Status and events over generic netlink. */
#include <linux/module.h>
#include <linux/percpu.h>
#include <net/genetlink.h>

#include "../uapi/lakeml_bpf_slot.h"
#include "../uapi/lakeml_worker.h"
#include "worker.h"

static int put_u64(struct sk_buff *skb, int type, u64 value)
{
	return nla_put_u64_64bit(skb, type, value, LAKEML_A_PAD);
}

static bool put_model(struct sk_buff *skb, const struct lakeml_model *model)
{
	return !nla_put_string(skb, LAKEML_A_MODEL, model->engine.net.image->id) &&
	       !put_u64(skb, LAKEML_A_GENERATION, model->generation) &&
	       !put_u64(skb, LAKEML_A_COST, model->engine.net.cost) &&
	       !nla_put_u32(skb, LAKEML_A_PATH, model->engine.vector.path) &&
	       !nla_put_u32(skb, LAKEML_A_INPUTS, model->engine.net.inputs) &&
	       !nla_put_u32(skb, LAKEML_A_OUTPUTS, model->engine.net.outputs);
}

static bool put_counters(struct sk_buff *skb, int type, const struct lakeml_binding *binding)
{
	struct lakeml_counters total;

	lakeml_sum_percpu(&total, binding->counters, sizeof(total));
	return !nla_put(skb, type, sizeof(total), &total);
}

static bool put_extra_counters(struct sk_buff *skb, int type, const struct lakeml_binding *binding)
{
	struct lakeml_extra_counters total;

	lakeml_sum_percpu(&total, binding->extra, sizeof(total));
	return !nla_put(skb, type, sizeof(total), &total);
}

static bool put_health(struct sk_buff *skb, const struct lakeml_slot *slot)
{
	struct lakeml_default_guard guard = slot->default_guard.status;

	guard.is_checking = slot->is_paused;
	return !nla_put_string(skb, LAKEML_A_HEALTH, lakeml_hook_health(slot->hook)) &&
	       !nla_put_u8(skb, LAKEML_A_HEALTH_IS_RATIO, slot->hook->health_is_ratio) &&
	       (slot->mode == LAKEML_MODE_OFF || !lakeml_default_guard_is_on(slot) ||
		!nla_put(skb, LAKEML_A_DEFAULT_GUARD, sizeof(guard), &guard));
}

static bool put_hook(struct sk_buff *skb, const struct lakeml_slot *slot,
		     const struct lakeml_binding *binding)
{
	const struct lakeml_binding *trial = lakeml_locked(slot->trial);
	const struct lakeml_hook *hook = slot->hook;
	const char *fault = READ_ONCE(slot->fault), *refusal = fault ?: READ_ONCE(hook->refusal);

	return !nla_put_string(skb, LAKEML_A_FUNCTION, hook->function) &&
	       !nla_put_u32(skb, LAKEML_A_MODE, slot->mode) &&
	       !nla_put_u8(skb, LAKEML_A_CAN_ENFORCE,
			   hook->can_enforce && !fault && !lakeml_is_watch_only(binding->model)) &&
	       !nla_put_u32(skb, LAKEML_A_FIELDS,
			    binding->table ? binding->table->fields : hook->feature_count) &&
	       put_counters(skb, LAKEML_A_COUNTERS, binding) &&
	       put_extra_counters(skb, LAKEML_A_EXTRA_COUNTERS, binding) &&
	       (!lakeml_hook_health(hook) || put_health(skb, slot)) &&
	       (!slot->guard.limits.window_ms ||
		!nla_put(skb, LAKEML_A_GUARD, sizeof(slot->guard), &slot->guard)) &&
	       (!slot->trip.time || !nla_put(skb, LAKEML_A_TRIP, sizeof(slot->trip), &slot->trip)) &&
	       (!hook->declaration || !nla_put(skb, LAKEML_A_DECLARATION, sizeof(*hook->declaration), hook->declaration)) &&
	       (!slot->exploration || !nla_put_u32(skb, LAKEML_A_EXPLORATION, slot->exploration)) &&
	       (!refusal || !nla_put_string(skb, LAKEML_A_REFUSAL, refusal)) &&
	       (!trial || (!nla_put_string(skb, LAKEML_A_TRIAL, trial->model->engine.net.image->id) &&
			   put_counters(skb, LAKEML_A_TRIAL_COUNTERS, trial) &&
			   put_extra_counters(skb, LAKEML_A_TRIAL_EXTRA_COUNTERS, trial)));
}

static bool put_slot(struct sk_buff *skb, void *header, struct lakeml_slot *slot)
{
	const struct lakeml_binding *binding = lakeml_locked(slot->binding);

	if (!header)
		return false;
	lakeml_hook_count_dropped(slot);
	if (nla_put_string(skb, LAKEML_A_SLOT, slot->name) ||
	    put_u64(skb, LAKEML_A_MAX_COST, slot->max_cost) ||
	    (binding->model && !put_model(skb, binding->model)) ||
	    (slot->previous &&
	     nla_put_string(skb, LAKEML_A_PREVIOUS, slot->previous->engine.net.image->id)) ||
	    (slot->hook && !put_hook(skb, slot, binding))) {
		genlmsg_cancel(skb, header);
		return false;
	}
	genlmsg_end(skb, header);
	return true;
}

/* Multicast a slot's status. A failure is harmless, because a later status still shows the trip. */
void lakeml_netlink_event(struct lakeml_slot *slot)
{
	struct sk_buff *skb = genlmsg_new(2 * NLMSG_DEFAULT_SIZE, GFP_KERNEL);

	if (skb && put_slot(skb, genlmsg_put(skb, 0, 0, &lakeml_family, 0, LAKEML_CMD_EVENT), slot))
		genlmsg_multicast(&lakeml_family, skb, 0, 0, GFP_KERNEL);
	else
		nlmsg_free(skb);
}

/* GENL_ADMIN_PERM would ask for CAP_NET_ADMIN, which is the wrong capability. */
static int status_start(struct netlink_callback *cb)
{
	/* The status of a BPF program's slot with a model on trial is larger than a page. */
	cb->min_dump_alloc = 2 * NLMSG_DEFAULT_SIZE;
	return netlink_capable(cb->skb, CAP_SYS_ADMIN) ? 0 : -EPERM;
}

static int status_dump(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct lakeml_slot *slot;
	long index = 0;

	mutex_lock(&lakeml_lock);
	list_for_each_entry(slot, &lakeml_slots, link) {
		if (index >= cb->args[0] &&
		    !put_slot(skb, genlmsg_put(skb, NETLINK_CB(cb->skb).portid, cb->nlh->nlmsg_seq, &lakeml_family,
					       NLM_F_MULTI, LAKEML_CMD_STATUS), slot))
			break;
		index++;
	}
	mutex_unlock(&lakeml_lock);
	cb->args[0] = index;
	return skb->len;
}

/* Only the attached worker may send a reply, and without lakeml_worker.ko there is none. */
static int forward_reply(struct sk_buff *skb, struct genl_info *info)
{
	const struct lakeml_worker_ops *worker;
	int err;

	if (!netlink_capable(skb, CAP_SYS_ADMIN))
		return -EPERM;
	worker = lakeml_worker_get();
	if (!worker) {
		GENL_SET_ERR_MSG(info, "lakeml_worker.ko is not loaded");
		return -EPERM;
	}
	err = worker->netlink_reply(info);
	lakeml_worker_put(worker);
	return err;
}

static const struct nla_policy reply_policy[] = {
	[LAKEML_A_MESSAGE] = NLA_POLICY_MIN_LEN(sizeof(struct lakeml_message)),
};

static const struct genl_ops ops[] = {
	{ .cmd = LAKEML_CMD_STATUS, .start = status_start, .dumpit = status_dump },
	{ .cmd = LAKEML_CMD_CALL, .doit = forward_reply, .policy = reply_policy, .maxattr = LAKEML_A_MESSAGE },
};

static const struct genl_multicast_group groups[] = {
	{ .name = LAKEML_GENL_EVENTS, .flags = GENL_MCAST_CAP_SYS_ADMIN },
};

struct genl_family lakeml_family __ro_after_init = {
	.name = LAKEML_GENL_NAME,
	.version = LAKEML_ABI_VERSION,
	.module = THIS_MODULE,
	.parallel_ops = true,
	.ops = ops,
	.n_ops = ARRAY_SIZE(ops),
	.mcgrps = groups,
	.n_mcgrps = ARRAY_SIZE(groups),
};

int lakeml_netlink_init(void)
{
	return genl_register_family(&lakeml_family);
}

void lakeml_netlink_exit(void)
{
	genl_unregister_family(&lakeml_family);
}

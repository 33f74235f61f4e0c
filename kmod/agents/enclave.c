// SPDX-License-Identifier: GPL-2.0
/*
 * Enclaves, the handover between an agent and the default policy, and the watchdog. An enclave
 * outlives its agents.
 */
#include <linux/export.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "../include/compat.h"
#include "agents.h"

/* How many times the watchdog runs within an enclave's watchdog_us. */
#define CHECKS_PER_LIMIT 8

static DEFINE_MUTEX(list_lock);
static LIST_HEAD(subsystems);
static LIST_HEAD(enclaves);

void lakeml_enclave_get(struct lakeml_enclave *enclave)
{
	kref_get(&enclave->ref);
}
EXPORT_SYMBOL_GPL(lakeml_enclave_get);

static void release(struct kref *ref)
{
	struct lakeml_enclave *enclave = container_of(ref, struct lakeml_enclave, ref);

	kvfree_rcu(enclave, rcu);
}

void lakeml_enclave_put(struct lakeml_enclave *enclave)
{
	kref_put(&enclave->ref, release);
}
EXPORT_SYMBOL_GPL(lakeml_enclave_put);

static void update_in_charge(struct lakeml_enclave *enclave)
{
	bool in_charge = enclave->agent && lakeml_hook_mode(enclave->subsystem->hook) == LAKEML_MODE_ENFORCE;

	lockdep_assert_held(&enclave->lock);
	if (in_charge == enclave->info.in_charge)
		return;
	WRITE_ONCE(enclave->info.in_charge, in_charge);
	lakeml_ask_resync(enclave);
	if (enclave->subsystem->take_turns)
		enclave->subsystem->take_turns(enclave);
}

static void evict_agent(struct lakeml_enclave *enclave, enum lakeml_takeover why)
{
	if (!enclave->agent)
		return;
	/* The agent learns of its eviction when its SYNC fails. */
	lakeml_ask_resync(enclave);
	enclave->agent = NULL;
	WRITE_ONCE(enclave->info.agent, 0);
	enclave->info.takeover = why;
	update_in_charge(enclave);
}

static void arm_watchdog(struct lakeml_enclave *enclave)
{
	hrtimer_start(&enclave->watchdog, (u64)enclave->info.spec.watchdog_us * NSEC_PER_USEC / CHECKS_PER_LIMIT,
		      HRTIMER_MODE_REL);
}

static enum hrtimer_restart watchdog_tick(struct hrtimer *timer)
{
	struct lakeml_enclave *enclave = container_of(timer, struct lakeml_enclave, watchdog);
	enum lakeml_takeover why;
	unsigned long flags;
	u64 now;

	spin_lock_irqsave(&enclave->lock, flags);
	if (enclave->agent) {
		update_in_charge(enclave);
		now = ktime_get_ns();
		why = enclave->subsystem->overdue(enclave, now);
		if (lakeml_queues_overdue(enclave->agent, now, (u64)enclave->info.spec.watchdog_us * NSEC_PER_USEC))
			why = LAKEML_TAKEOVER_DEAF;
		enclave->info.watchdogs += !!why;
		if (why)
			evict_agent(enclave, why);
		else
			arm_watchdog(enclave);
	}
	spin_unlock_irqrestore(&enclave->lock, flags);
	return HRTIMER_NORESTART;
}

int lakeml_agent_start(struct lakeml_agent *agent, bool replace)
{
	struct lakeml_enclave *enclave = agent->enclave;
	int err = 0;

	spin_lock_irq(&enclave->lock);
	if (enclave->agent && (enclave->agent == agent || !replace)) {
		err = -EBUSY;
		goto out;
	}
	evict_agent(enclave, LAKEML_TAKEOVER_REPLACED);
	enclave->agent = agent;
	WRITE_ONCE(enclave->info.agent, task_tgid_nr(current));
	enclave->info.agents++;
	agent->needs_sync = false;
	lakeml_ask_resync(enclave);
	update_in_charge(enclave);
	arm_watchdog(enclave);
out:
	spin_unlock_irq(&enclave->lock);
	return err;
}

void lakeml_agent_stop(struct lakeml_agent *agent)
{
	spin_lock_irq(&agent->enclave->lock);
	if (agent->enclave->agent == agent)
		evict_agent(agent->enclave, LAKEML_TAKEOVER_EXIT);
	spin_unlock_irq(&agent->enclave->lock);
}

static int check(const struct lakeml_enclave_spec *spec)
{
	const struct lakeml_link_costs *link = &spec->link;
	struct lakeml_enclave *other;
	u32 count = 0, i;

	if (!lakeml_is_name(spec->name, sizeof(spec->name)) ||
	    !lakeml_is_name(spec->subsystem, sizeof(spec->subsystem)) || spec->watchdog_us < 1000 ||
	    spec->watchdog_us > 600 * USEC_PER_SEC || !spec->starve_ms || spec->starve_ms > 600 * MSEC_PER_SEC ||
	    max3(link->read_ns, link->notify_ns, link->batch_ns) > LAKEML_WAVE_MAX_COST_NS ||
	    link->write_ns > LAKEML_WAVE_MAX_COST_NS / 10)
		return -EINVAL;
	for (i = 0; i < LAKEML_WAVE_CPUS; i++)
		if (spec->cpus[i / 64] >> i % 64 & 1 && (i >= nr_cpu_ids || !cpu_present(i)))
			return -ENXIO;
	list_for_each_entry(other, &enclaves, link) {
		if (!strcmp(other->info.spec.name, spec->name))
			return -EEXIST;
		for (i = 0; i < ARRAY_SIZE(spec->cpus); i++)
			if (other->info.spec.cpus[i] & spec->cpus[i])
				return -EBUSY;
		count++;
	}
	return count < LAKEML_WAVE_ENCLAVES ? 0 : -ENOSPC;
}

static int create(struct lakeml_subsystem *subsystem, const struct lakeml_enclave_spec *spec)
{
	struct lakeml_enclave *enclave = kvzalloc(sizeof(*enclave) + subsystem->size, GFP_KERNEL);
	int err;

	if (!enclave)
		return -ENOMEM;
	enclave->info.spec = *spec;
	enclave->state = enclave + 1;
	enclave->subsystem = subsystem;
	spin_lock_init(&enclave->lock);
	init_rwsem(&enclave->calls);
	kref_init(&enclave->ref);
	hrtimer_setup(&enclave->watchdog, watchdog_tick, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	err = subsystem->create(enclave);
	if (err)
		kvfree(enclave);
	else
		list_add_tail_rcu(&enclave->link, &enclaves);
	return err;
}

int lakeml_enclave_create(const struct lakeml_enclave_spec *spec)
{
	struct lakeml_subsystem *subsystem, *found = NULL;
	int err;

	mutex_lock(&list_lock);
	err = check(spec);
	list_for_each_entry(subsystem, &subsystems, link)
		if (!err && !strcmp(subsystem->name, spec->subsystem))
			found = subsystem;
	err = err ?: found ? create(found, spec) : -ENODEV;
	mutex_unlock(&list_lock);
	return err;
}

struct lakeml_enclave *lakeml_enclave_find(const char *name)
{
	struct lakeml_enclave *enclave, *found = NULL;

	mutex_lock(&list_lock);
	list_for_each_entry(enclave, &enclaves, link)
		if (!strcmp(enclave->info.spec.name, name))
			lakeml_enclave_get(found = enclave);
	mutex_unlock(&list_lock);
	return found;
}

static void destroy(struct lakeml_enclave *enclave)
{
	lockdep_assert_held(&list_lock);
	down_write(&enclave->calls);
	spin_lock_irq(&enclave->lock);
	evict_agent(enclave, LAKEML_TAKEOVER_EXIT);
	spin_unlock_irq(&enclave->lock);
	hrtimer_cancel(&enclave->watchdog);
	list_del_rcu(&enclave->link);
	enclave->subsystem->destroy(enclave);
	enclave->subsystem = NULL;
	up_write(&enclave->calls);
	lakeml_enclave_put(enclave);
}

void lakeml_enclave_destroy(struct lakeml_enclave *enclave)
{
	mutex_lock(&list_lock);
	if (enclave->subsystem)
		destroy(enclave);
	mutex_unlock(&list_lock);
}

u32 lakeml_enclaves_list(struct lakeml_enclave_info *infos)
{
	struct lakeml_enclave *enclave;
	u32 count = 0;

	mutex_lock(&list_lock);
	list_for_each_entry(enclave, &enclaves, link) {
		spin_lock_irq(&enclave->lock);
		infos[count++] = enclave->info;
		spin_unlock_irq(&enclave->lock);
	}
	mutex_unlock(&list_lock);
	return count;
}

void lakeml_subsystem_register(struct lakeml_subsystem *subsystem)
{
	mutex_lock(&list_lock);
	list_add_tail(&subsystem->link, &subsystems);
	mutex_unlock(&list_lock);
}
EXPORT_SYMBOL_GPL(lakeml_subsystem_register);

void lakeml_subsystem_unregister(struct lakeml_subsystem *subsystem)
{
	struct lakeml_enclave *enclave, *next;

	mutex_lock(&list_lock);
	list_del(&subsystem->link);
	list_for_each_entry_safe(enclave, next, &enclaves, link)
		if (enclave->subsystem == subsystem)
			destroy(enclave);
	mutex_unlock(&list_lock);
}
EXPORT_SYMBOL_GPL(lakeml_subsystem_unregister);

/* This walks the list under RCU, because the caller holds the lock of the slots. */
void lakeml_subsystem_stand_down(struct lakeml_subsystem *subsystem)
{
	struct lakeml_enclave *enclave;

	rcu_read_lock();
	list_for_each_entry_rcu(enclave, &enclaves, link) {
		spin_lock_irq(&enclave->lock);
		if (enclave->agent && enclave->subsystem == subsystem)
			update_in_charge(enclave);
		spin_unlock_irq(&enclave->lock);
	}
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_subsystem_stand_down);

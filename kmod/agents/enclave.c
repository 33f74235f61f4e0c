// SPDX-License-Identifier: GPL-2.0
/* Enclaves, who is in charge of each, and the watchdog. An enclave outlasts its agents. */
#include <linux/export.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "../include/compat.h"
#include "agents.h"

/* The watchdog looks this often within its limit. */
#define LOOKS 8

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

static void settle(struct lakeml_enclave *enclave)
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

static void put_out(struct lakeml_enclave *enclave, enum lakeml_takeover why)
{
	if (!enclave->agent)
		return;
	/* That is how it finds out. */
	lakeml_ask_resync(enclave);
	enclave->agent = NULL;
	WRITE_ONCE(enclave->info.agent, 0);
	enclave->info.takeover = why;
	settle(enclave);
}

static void watch_later(struct lakeml_enclave *enclave)
{
	hrtimer_start(&enclave->watchdog, (u64)enclave->info.spec.watchdog_us * NSEC_PER_USEC / LOOKS,
		      HRTIMER_MODE_REL);
}

static enum hrtimer_restart watch(struct hrtimer *timer)
{
	struct lakeml_enclave *enclave = container_of(timer, struct lakeml_enclave, watchdog);
	enum lakeml_takeover why;
	unsigned long flags;
	u64 now;

	spin_lock_irqsave(&enclave->lock, flags);
	if (enclave->agent) {
		settle(enclave);
		now = ktime_get_ns();
		why = enclave->subsystem->overdue(enclave, now);
		if (lakeml_queues_neglected(enclave->agent, now, (u64)enclave->info.spec.watchdog_us * NSEC_PER_USEC))
			why = LAKEML_TAKEOVER_DEAF;
		enclave->info.watchdogs += !!why;
		if (why)
			put_out(enclave, why);
		else
			watch_later(enclave);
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
	put_out(enclave, LAKEML_TAKEOVER_REPLACED);
	enclave->agent = agent;
	WRITE_ONCE(enclave->info.agent, task_tgid_nr(current));
	enclave->info.agents++;
	agent->needs_sync = false;
	lakeml_ask_resync(enclave);
	settle(enclave);
	watch_later(enclave);
out:
	spin_unlock_irq(&enclave->lock);
	return err;
}

void lakeml_agent_stop(struct lakeml_agent *agent)
{
	spin_lock_irq(&agent->enclave->lock);
	if (agent->enclave->agent == agent)
		put_out(agent->enclave, LAKEML_TAKEOVER_EXIT);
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
	hrtimer_setup(&enclave->watchdog, watch, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	err = subsystem->create(enclave);
	if (err)
		kvfree(enclave);
	else
		list_add_tail_rcu(&enclave->link, &enclaves);
	return err;
}

int lakeml_enclave_create(const struct lakeml_enclave_spec *spec)
{
	struct lakeml_subsystem *each, *found = NULL;
	int err;

	mutex_lock(&list_lock);
	err = check(spec);
	list_for_each_entry(each, &subsystems, link)
		if (!err && !strcmp(each->name, spec->subsystem))
			found = each;
	err = err ?: found ? create(found, spec) : -ENODEV;
	mutex_unlock(&list_lock);
	return err;
}

struct lakeml_enclave *lakeml_enclave_find(const char *name)
{
	struct lakeml_enclave *each, *found = NULL;

	mutex_lock(&list_lock);
	list_for_each_entry(each, &enclaves, link)
		if (!strcmp(each->info.spec.name, name))
			lakeml_enclave_get(found = each);
	mutex_unlock(&list_lock);
	return found;
}

static void destroy(struct lakeml_enclave *enclave)
{
	lockdep_assert_held(&list_lock);
	down_write(&enclave->calls);
	spin_lock_irq(&enclave->lock);
	put_out(enclave, LAKEML_TAKEOVER_EXIT);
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
	struct lakeml_enclave *each;
	u32 count = 0;

	mutex_lock(&list_lock);
	list_for_each_entry(each, &enclaves, link) {
		spin_lock_irq(&each->lock);
		infos[count++] = each->info;
		spin_unlock_irq(&each->lock);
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
	struct lakeml_enclave *each, *next;

	mutex_lock(&list_lock);
	list_del(&subsystem->link);
	list_for_each_entry_safe(each, next, &enclaves, link)
		if (each->subsystem == subsystem)
			destroy(each);
	mutex_unlock(&list_lock);
}
EXPORT_SYMBOL_GPL(lakeml_subsystem_unregister);

/* Without the list's lock, as the caller holds that of the slots. */
void lakeml_subsystem_stand_down(struct lakeml_subsystem *subsystem)
{
	struct lakeml_enclave *each;

	rcu_read_lock();
	list_for_each_entry_rcu(each, &enclaves, link) {
		spin_lock_irq(&each->lock);
		if (each->agent && each->subsystem == subsystem)
			settle(each);
		spin_unlock_irq(&each->lock);
	}
	rcu_read_unlock();
}
EXPORT_SYMBOL_GPL(lakeml_subsystem_stand_down);

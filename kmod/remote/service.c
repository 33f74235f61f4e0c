// SPDX-License-Identifier: GPL-2.0
/* Named services: their policies, including those in eBPF, and the ioctls that list and configure them. */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "host.h"

/* After this many consecutive batches that stayed in the kernel, batching pauses for one second. */
#define MAX_ENGINE_STREAK 64

static DEFINE_MUTEX(services_lock);
static LIST_HEAD(services);

static struct lakeml_service *service_of(struct lakeml_chooser *chooser)
{
	return container_of(chooser, struct lakeml_service, chooser);
}

static unsigned long lock(struct lakeml_chooser *chooser) __acquires(lock)
{
	unsigned long flags;

	spin_lock_irqsave(&service_of(chooser)->lock, flags);
	return flags;
}

static void unlock(struct lakeml_chooser *chooser, unsigned long flags) __releases(lock)
{
	spin_unlock_irqrestore(&service_of(chooser)->lock, flags);
}

/* Run the eBPF policy as the kernel runs a raw tracepoint's program. An invalid result is ignored. */
static u32 overrule(struct lakeml_chooser *chooser, struct lakeml_choice *choice)
{
	struct bpf_trace_run_ctx context = {};
	struct bpf_run_ctx *outer;
	struct bpf_prog *program;
	u32 side = choice->side;

	BUILD_BUG_ON(sizeof(*choice) != MAX_BPF_FUNC_ARGS * sizeof(u64));
	memset(choice->reserved, 0, sizeof(choice->reserved));
	preempt_disable();
	rcu_read_lock();
	outer = bpf_set_run_ctx(&context.run_ctx);
	program = rcu_dereference(service_of(chooser)->program);
	if (program)
		side = bpf_prog_run(program, choice);
	bpf_reset_run_ctx(outer);
	rcu_read_unlock();
	preempt_enable();
	return side <= LAKEML_SIDE_WORKER ? side : choice->side;
}

static struct lakeml_service *find_service(const char *name)
{
	struct lakeml_service *service;

	lockdep_assert_held(&services_lock);
	list_for_each_entry(service, &services, link)
		if (!strcmp(service->chooser.info.name, name))
			return service;
	return NULL;
}

/* The caller has the lock, or the only reference. */
static void set_program(struct lakeml_service *service, struct bpf_prog *program)
{
	struct bpf_prog *old = rcu_replace_pointer(service->program, program, true);

	WRITE_ONCE(service->chooser.info.program, program ? program->aux->id : 0);
	if (old) {
		synchronize_rcu();
		bpf_prog_put(old);
	}
}

static void service_free(struct lakeml_service *service)
{
	if (service->queue)
		lakeml_batcher_exit(service);
	set_program(service, NULL);
	kvfree(service->columns);
	kfree(service);
}

struct lakeml_service *lakeml_service_create(const char *name, enum lakeml_rule rule, struct lakeml_hook *hook,
					     lakeml_flush_fn *flush, void *context)
{
	struct lakeml_service *service = kzalloc(sizeof(*service), GFP_KERNEL);
	struct lakeml_settings settings = LAKEML_DEFAULT_SETTINGS(rule);
	int err = 0;

	if (!service)
		return ERR_PTR(-ENOMEM);
	spin_lock_init(&service->lock);
	service->chooser.lock = lock;
	service->chooser.unlock = unlock;
	service->chooser.overrule = overrule;
	service->batching_resumes = jiffies;
	service->hook = hook;
	service->flush = flush;
	service->context = context;
	if (strscpy(service->chooser.info.name, name, LAKEML_SLOT_LEN) <= 0 || (hook && !hook->features) ||
	    lakeml_chooser_set(&service->chooser, &settings))
		err = -EINVAL;
	if (!err && hook && !(service->columns = lakeml_hook_columns(hook)))
		err = -ENOMEM;
	if (!err && flush)
		err = lakeml_batcher_init(service);

	mutex_lock(&services_lock);
	if (!err && find_service(name))
		err = -EEXIST;
	if (!err)
		list_add_tail(&service->link, &services);
	mutex_unlock(&services_lock);
	if (!err)
		return service;
	service_free(service);
	return ERR_PTR(err);
}
EXPORT_SYMBOL_GPL(lakeml_service_create);

void lakeml_service_destroy(struct lakeml_service *service)
{
	mutex_lock(&services_lock);
	list_del(&service->link);
	mutex_unlock(&services_lock);
	service_free(service);
}
EXPORT_SYMBOL_GPL(lakeml_service_destroy);

enum lakeml_side lakeml_service_run(struct lakeml_service *service, struct lakeml_work *work)
{
	enum lakeml_side side = lakeml_chooser_run(&service->chooser, work);
	u32 engine_streak = side == LAKEML_SIDE_WORKER ? 0 : READ_ONCE(service->engine_streak) + 1;

	WRITE_ONCE(service->engine_streak, engine_streak % MAX_ENGINE_STREAK);
	if (engine_streak == MAX_ENGINE_STREAK)
		WRITE_ONCE(service->batching_resumes, jiffies + HZ);
	return side;
}
EXPORT_SYMBOL_GPL(lakeml_service_run);

bool lakeml_service_batches(const struct lakeml_service *service)
{
	u32 rule = READ_ONCE(service->chooser.info.settings.rule);

	if (rcu_access_pointer(service->program))
		return true;
	return READ_ONCE(lakeml_link_epoch) &&
	       (rule == LAKEML_RULE_WORKER ||
		(rule == LAKEML_RULE_AUTO && time_after_eq(jiffies, READ_ONCE(service->batching_resumes))));
}
EXPORT_SYMBOL_GPL(lakeml_service_batches);

bool lakeml_service_uses_model(const struct lakeml_service *service)
{
	return READ_ONCE(service->chooser.info.uses_model) &&
	       (READ_ONCE(service->chooser.info.settings.rule) != LAKEML_RULE_NONE || rcu_access_pointer(service->program));
}
EXPORT_SYMBOL_GPL(lakeml_service_uses_model);

void lakeml_service_outcome(struct lakeml_service *service, bool used_model, u64 cost)
{
	lakeml_chooser_outcome(&service->chooser, used_model, cost);
}
EXPORT_SYMBOL_GPL(lakeml_service_outcome);

static u64 binding_of(const struct lakeml_service *service)
{
	u64 serial;

	rcu_read_lock();
	serial = service->hook && service->hook->slot ? rcu_dereference(service->hook->slot->binding)->serial : 0;
	rcu_read_unlock();
	return serial;
}

/*
 * Switch a service to the engine if its slot's model has changed since it was configured. A push or
 * a rollback does not reach the worker, whose model is then out of date.
 */
void lakeml_service_follow_slot(struct lakeml_service *service)
{
	unsigned long flags = lock(&service->chooser);
	u32 *rule = &service->chooser.info.settings.rule;

	if (service->binding && service->binding != binding_of(service) && *rule != LAKEML_RULE_NONE)
		WRITE_ONCE(*rule, LAKEML_RULE_ENGINE);
	unlock(&service->chooser, flags);
}

static int append(struct lakeml_request *req, const void *record, size_t size)
{
	req->result += size;
	return req->result <= req->out_size &&
	       copy_to_user(u64_to_user_ptr(req->out + req->result - size), record, size) ? -EFAULT : 0;
}

static int list_services(struct lakeml_request *req)
{
	unsigned long flags = lakeml_link_lock();
	struct lakeml_worker_info worker = lakeml_link;
	struct lakeml_service_info info;
	struct lakeml_service *service;
	int err;

	if (!lakeml_link_epoch)
		memset(worker.device, 0, sizeof(worker.device));
	lakeml_link_unlock(flags);
	err = append(req, &worker, sizeof(worker));
	list_for_each_entry(service, &services, link) {
		lakeml_service_follow_slot(service);
		flags = lock(&service->chooser);
		info = service->chooser.info;
		unlock(&service->chooser, flags);
		err = err ?: append(req, &info, sizeof(info));
	}
	return err;
}

static int configure(struct lakeml_service *service, struct lakeml_request *req)
{
	struct lakeml_settings settings;
	const char *why;

	if (req->in_size != sizeof(settings))
		return lakeml_fail(req, -EINVAL, "the settings have the wrong size");
	if (copy_from_user(&settings, u64_to_user_ptr(req->in), sizeof(settings)))
		return -EFAULT;
	WRITE_ONCE(service->binding, binding_of(service));
	why = lakeml_chooser_set(&service->chooser, &settings);
	WRITE_ONCE(service->batching_resumes, jiffies);
	return why ? lakeml_fail(req, -EINVAL, "%s", why) : 0;
}

static int install_program(struct lakeml_service *service, struct lakeml_request *req)
{
	struct bpf_prog *program = NULL;

	if (req->arg != LAKEML_NEVER)
		program = bpf_prog_get_type(req->arg, BPF_PROG_TYPE_RAW_TRACEPOINT);
	if (IS_ERR(program))
		return lakeml_fail(req, PTR_ERR(program), "a policy must be an eBPF program for a raw tracepoint");
	set_program(service, program);
	return 0;
}

int lakeml_services_ioctl(unsigned int cmd, struct lakeml_request *req)
{
	struct lakeml_service *service;
	int err;

	if (mutex_lock_killable(&services_lock))
		return -EINTR;
	service = find_service(req->slot);
	if (cmd == LAKEML_IOC_SERVICES)
		err = list_services(req);
	else if (!service)
		err = lakeml_fail(req, -ENOENT, "there is no service '%s'", req->slot);
	else
		err = cmd == LAKEML_IOC_SERVICE ? configure(service, req) : install_program(service, req);
	mutex_unlock(&services_lock);
	return err;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * The slots that BPF programs declare. A declaration lies in the program's own memory, where it can change
 * at any moment. So it is only compared or copied, and everything else is read from the copy.
 */
#include <linux/irq_work.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "bpf_slot.h"

#define DECLARED_BYTES offsetof(struct lakeml_bpf_slot, handle)

/* Taken before lakeml_lock. A handle is a serial number times LAKEML_MAX_HOOKS, plus the index here. */
static DEFINE_MUTEX(hooks_lock);
static struct lakeml_bpf_hook __rcu *hooks[LAKEML_MAX_HOOKS];
#define hook_at(index) rcu_dereference_check(hooks[index], lockdep_is_held(&hooks_lock))

static atomic_long_t unknown_calls;

static int get_unknown_calls(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%lu\n", atomic_long_read(&unknown_calls));
}

lakeml_param_shown(bpf_unknown_calls, get_unknown_calls);
MODULE_PARM_DESC(bpf_unknown_calls, "calls of BPF programs that named no existing slot");

static void measure_health(struct lakeml_hook *hook, struct lakeml_total *total)
{
	struct lakeml_bpf_hook *bpf = container_of(hook, struct lakeml_bpf_hook, hook);

	lakeml_sum_percpu(total, bpf->health, sizeof(*total));
}

/* Split the declared names at their commas. Return what is wrong with them, or NULL. */
static const char *parse_features(struct lakeml_bpf_hook *bpf)
{
	char *rest = bpf->names, *name;

	strscpy(bpf->names, bpf->declared.features, sizeof(bpf->names));
	while ((name = strsep(&rest, ","))) {
		name = strim(name);
		if (bpf->hook.feature_count == LAKEML_BPF_MAX_FEATURES)
			return "it has more than 64 features";
		if (!*name || strlen(name) >= LAKEML_NAME_LEN)
			return "a feature's name must be 1 to 63 bytes long";
		if (match_string(bpf->features, bpf->hook.feature_count, name) >= 0)
			return "two features have the same name";
		bpf->features[bpf->hook.feature_count++] = name;
	}
	return NULL;
}

static const char *check(struct lakeml_bpf_hook *bpf)
{
	const struct lakeml_bpf_slot *declared = &bpf->declared;

	if (!lakeml_is_name(declared->name, sizeof(declared->name)) ||
	    !lakeml_is_name(declared->features, sizeof(declared->features)) ||
	    !memchr(declared->health, 0, sizeof(declared->health)))
		return "its name, its features or its health metric is empty or too long";
	if (declared->outcome > LAKEML_OUTCOME_REWARD || declared->effects_last > 1 ||
	    declared->max_cost > LAKEML_BPF_MAX_COST)
		return "its outcome is unknown, its effects_last is not 0 or 1, or its max_cost is over 2^18";
	if (declared->lowest >= declared->highest)
		return "set .highest above .lowest, to give the range of its decisions";
	if (declared->outcome == LAKEML_OUTCOME_REWARD && (declared->lowest || declared->highest >= LAKEML_MAX_ACTIONS))
		return "with rewards, its actions must be 0 to at most 63";
	return parse_features(bpf);
}

static void free_hook(struct lakeml_bpf_hook *bpf)
{
	free_percpu(bpf->health);
	kvfree(bpf->pending);
	kfree(bpf);
}

static int prepare(struct lakeml_bpf_hook *bpf, struct lakeml_request *req)
{
	const struct lakeml_bpf_slot *declared = &bpf->declared;
	bool has_rewards = declared->outcome == LAKEML_OUTCOME_REWARD;
	const char *why = check(bpf);
	int err;

	if (why)
		return lakeml_fail(req, -EINVAL, "the declaration of slot '%.31s' is invalid: %s", declared->name, why);
	bpf->health = alloc_percpu(struct lakeml_total);
	if (!has_rewards)
		bpf->pending = kvcalloc(1 << LAKEML_PENDING_BITS, sizeof(*bpf->pending), GFP_KERNEL);
	if (!bpf->health || (!has_rewards && !bpf->pending))
		return -ENOMEM;
	bpf->hook = (struct lakeml_hook){
		.name = declared->name,
		.function = "BPF",
		.max_cost = declared->max_cost ?: LAKEML_BPF_DEFAULT_COST,
		.features = bpf->features,
		.feature_count = bpf->hook.feature_count,
		.actions = has_rewards ? declared->highest + 1 : 0,
		.can_enforce = true,
		/* A tracing program can run while the kernel saves or loads a task's registers. */
		.without_fpu = true,
		/* An abstention or an answer out of range is never compared, and is no sign of a lazy module. */
		.compares_in_bulk = true,
		.health = declared->health,
		.measure_health = declared->health[0] ? measure_health : NULL,
		.health_floor = declared->health_floor,
		.effects_last = declared->effects_last,
		.declaration = declared,
	};
	err = lakeml_hook_register(&bpf->hook);
	return err == -EEXIST ? lakeml_fail(req, err, "there is a slot '%s' already", declared->name) : err;
}

static int create(const struct lakeml_bpf_slot *declaration, struct lakeml_request *req)
{
	static u64 serial;
	struct lakeml_bpf_hook *bpf = kzalloc(sizeof(*bpf), GFP_KERNEL);
	u32 index = 0;
	int err;

	if (!bpf)
		return -ENOMEM;
	mutex_lock(&hooks_lock);
	while (index < LAKEML_MAX_HOOKS && hook_at(index))
		index++;
	bpf->declared = *declaration;
	bpf->declared.handle = ++serial * LAKEML_MAX_HOOKS + index;
	err = index < LAKEML_MAX_HOOKS ? prepare(bpf, req) :
	      lakeml_fail(req, -ENOSPC, "there may be %d slots of BPF programs: remove one", LAKEML_MAX_HOOKS);
	if (err)
		free_hook(bpf);
	else
		rcu_assign_pointer(hooks[index], bpf);
	mutex_unlock(&hooks_lock);
	return err;
}

/* Make the slot that user space declares, so that it can be set up before its program runs. */
int lakeml_bpf_slot_create(struct lakeml_request *req)
{
	struct lakeml_bpf_slot *declaration;
	int err;

	if (req->in_size != sizeof(*declaration))
		return lakeml_fail(req, -EINVAL, "the declaration must be one struct lakeml_bpf_slot");
	declaration = memdup_user(u64_to_user_ptr(req->in), req->in_size);
	if (IS_ERR(declaration))
		return PTR_ERR(declaration);
	if (strncmp(declaration->name, req->slot, sizeof(declaration->name)))
		err = lakeml_fail(req, -EINVAL, "the declaration is not that of slot '%s'", req->slot);
	else
		err = create(declaration, req);
	kfree(declaration);
	return err;
}

/* Destroy the slot of that name, or all of them if it is NULL. */
int lakeml_bpf_slot_destroy(const char *name)
{
	int err = -ENOENT;
	u32 i;

	mutex_lock(&hooks_lock);
	for (i = 0; i < LAKEML_MAX_HOOKS; i++) {
		struct lakeml_bpf_hook *bpf = hook_at(i);

		if (!bpf || (name && strcmp(bpf->declared.name, name)))
			continue;
		RCU_INIT_POINTER(hooks[i], NULL);
		synchronize_rcu();
		lakeml_hook_unregister(&bpf->hook);
		free_hook(bpf);
		err = 0;
	}
	mutex_unlock(&hooks_lock);
	return err;
}

/* The declaration of a slot that a program has asked for. Whoever sets is_asking may write it. */
static struct lakeml_bpf_slot asked_for;
static u32 is_asking;
/* The name that was last refused, and until when it must leave the turn to other programs. */
static char refused[LAKEML_SLOT_LEN];
static unsigned long refused_until;

static void allow_asking(struct work_struct *work)
{
	/* The next writer must come after the last read of the declaration. */
	smp_store_release(&is_asking, 0);
}

static DECLARE_DELAYED_WORK(allow_work, allow_asking);

static void create_asked_for(struct work_struct *work)
{
	static DEFINE_RATELIMIT_STATE(limit, 60 * HZ, 1);
	struct lakeml_request req = {};
	int err = create(&asked_for, &req);

	ratelimit_set_flags(&limit, RATELIMIT_MSG_ON_RELEASE);
	if (err && __ratelimit(&limit))
		pr_notice("lakeml: a BPF program gets no slot: %s (error %d)\n", req.error, err);
	if (err) {
		memcpy(refused, asked_for.name, sizeof(refused));
		WRITE_ONCE(refused_until, jiffies + 5 * HZ);
	}
	schedule_delayed_work(&allow_work, err ? HZ / 10 : 0);
}

static DECLARE_WORK(create_work, create_asked_for);

static void queue_create_work(struct irq_work *work)
{
	schedule_work(&create_work);
}

/* The caller may hold a run queue's lock, and so cannot wake a task. */
static struct irq_work create_irq_work = IRQ_WORK_INIT(queue_create_work);

static noinline struct lakeml_bpf_hook *match_declaration(struct lakeml_bpf_slot *declaration)
{
	u32 i;

	for (i = 0; i < LAKEML_MAX_HOOKS; i++) {
		struct lakeml_bpf_hook *bpf = hook_at(i);

		if (!bpf || strncmp(bpf->declared.name, declaration->name, sizeof(declaration->name)))
			continue;
		if (memcmp(&bpf->declared, declaration, DECLARED_BYTES)) {
			this_cpu_inc(rcu_dereference(bpf->hook.slot->binding)->extra->decisions.mismatched);
			return NULL;
		}
		WRITE_ONCE(declaration->handle, bpf->declared.handle);
		return bpf;
	}
	atomic_long_inc(&unknown_calls);
	/* A torn read of the name only makes a program ask sooner or later than it might have. */
	if (time_before(jiffies, READ_ONCE(refused_until)) && !memcmp(refused, declaration->name, sizeof(refused)))
		return NULL;
	if (!READ_ONCE(is_asking) && !cmpxchg(&is_asking, 0, 1)) {
		asked_for = *declaration;
		irq_work_queue(&create_irq_work);
	}
	return NULL;
}

struct lakeml_bpf_hook *lakeml_bpf_hook_of(struct lakeml_bpf_slot *declaration)
{
	u64 handle = READ_ONCE(declaration->handle);
	struct lakeml_bpf_hook *bpf = hook_at(handle % LAKEML_MAX_HOOKS);

	return bpf && bpf->declared.handle == handle ? bpf : match_declaration(declaration);
}

/* No program can call any more, because each holds a reference to the module. */
void lakeml_bpf_slots_exit(void)
{
	irq_work_sync(&create_irq_work);
	cancel_work_sync(&create_work);
	cancel_delayed_work_sync(&allow_work);
	lakeml_bpf_slot_destroy(NULL);
}

// SPDX-License-Identifier: GPL-2.0
/* Hooks that user space creates on any kernel function or tracepoint. They never enforce. */
#include <linux/slab.h>

#include "core.h"

struct function_hook {
	struct lakeml_hook hook;
	struct kretprobe probe;
	char name[LAKEML_SLOT_LEN];
	char function[LAKEML_NAME_LEN];
};

/* Taken before lakeml_lock. */
static DEFINE_MUTEX(hooks_lock);
static struct function_hook *hooks[LAKEML_MAX_HOOKS];

static struct lakeml_hook *hook_of(struct kretprobe_instance *instance)
{
	struct kretprobe *probe = get_kretprobe(instance);

	return probe ? &container_of(probe, struct function_hook, probe)->hook : NULL;
}

static int function_enter(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	struct lakeml_hook *hook = hook_of(instance);

	return !hook || !lakeml_call_enter(hook, (struct lakeml_call *)instance->data, regs);
}

static int function_return(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	struct lakeml_hook *hook = hook_of(instance);

	if (hook)
		lakeml_call_return(hook, (struct lakeml_call *)instance->data, regs);
	return 0;
}

static int function_attach(struct lakeml_hook *hook)
{
	return lakeml_probe_attach(&container_of(hook, struct function_hook, hook)->probe, hook->function,
				   function_enter, function_return, sizeof(struct lakeml_call));
}

static void function_detach(struct lakeml_hook *hook)
{
	unregister_kretprobe(&container_of(hook, struct function_hook, hook)->probe);
}

static int prepare(struct function_hook *function_hook, struct lakeml_request *req)
{
	const char *function = function_hook->function;
	int err = lakeml_probe_name(req, function_hook->function);
	bool is_function = !lakeml_is_tracepoint(function);

	if (!err && is_function)
		err = lakeml_probe_check(req, function) ?: lakeml_probe_check_recursion(req, function);
	if (err)
		return err;
	strscpy(function_hook->name, req->slot, sizeof(function_hook->name));
	function_hook->hook = (struct lakeml_hook){
		.name = function_hook->name,
		.function = function_hook->function,
		.max_cost = 32768,
		/* The function may be one that is saving or loading a task's registers. */
		.without_fpu = true,
		/* A tracepoint is attached with the other sites of the model's event table. */
		.attach = is_function ? function_attach : NULL,
		.detach = is_function ? function_detach : NULL,
	};
	err = lakeml_hook_register(&function_hook->hook);
	return err == -EEXIST ? lakeml_fail(req, err, "there is a slot '%s' already", req->slot) : err;
}

static int create(struct lakeml_request *req)
{
	struct function_hook *function_hook;
	u32 index = 0;
	int err;

	while (hooks[index])
		if (++index == LAKEML_MAX_HOOKS)
			return lakeml_fail(req, -ENOSPC, "there may be %d hooks of this kind: remove one",
					   LAKEML_MAX_HOOKS);
	function_hook = kzalloc(sizeof(*function_hook), GFP_KERNEL);
	err = function_hook ? prepare(function_hook, req) : -ENOMEM;
	if (err)
		kfree(function_hook);
	else
		hooks[index] = function_hook;
	return err;
}

/* Destroy the hook of that name, or all of them if it is NULL. */
static int destroy(const char *name)
{
	int err = -ENOENT;
	u32 i;

	for (i = 0; i < LAKEML_MAX_HOOKS; i++) {
		if (!hooks[i] || (name && strcmp(hooks[i]->name, name)))
			continue;
		lakeml_hook_unregister(&hooks[i]->hook);
		kfree(hooks[i]);
		hooks[i] = NULL;
		err = 0;
	}
	return err;
}

int lakeml_function_hook(struct lakeml_request *req)
{
	int err = 0;

	mutex_lock(&hooks_lock);
	if (req->in_size)
		err = create(req);
	else if (destroy(req->slot))
		err = lakeml_fail(req, -ENOENT, "no hook that a push made has the slot '%s'", req->slot);
	mutex_unlock(&hooks_lock);
	return err;
}

void lakeml_function_exit(void)
{
	destroy(NULL);
}

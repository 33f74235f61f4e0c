// SPDX-License-Identifier: GPL-2.0
/* /dev/lakeml and its ioctls. */
#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "../portable/timing.h"
#include "worker.h"

/*
 * Run a slot's model on the user's rows. This takes no lock, so it neither waits for a push nor
 * delays one.
 */
static int infer(struct lakeml_request *req)
{
	struct lakeml_model *model = NULL;
	struct lakeml_slot *slot;
	int err;

	rcu_read_lock();
	slot = lakeml_slot_find(req);
	if (slot)
		model = rcu_dereference(slot->binding)->model;
	if (model)
		kref_get(&model->ref);
	rcu_read_unlock();

	if (!slot)
		return -ENOENT;
	if (!model)
		return lakeml_fail(req, -ENODATA, "slot '%s' holds no model", req->slot);
	err = lakeml_model_infer(model, req);
	lakeml_model_put(model);
	return err;
}

/* Serve an ioctl that uses no slot: copy its input in, call @run, and copy its output back. */
static int run_job(struct lakeml_request *req, lakeml_job_fn *run)
{
	void *job = vmemdup_user(u64_to_user_ptr(req->in), req->in_size);
	const char *why = "there is not enough memory for the answer";
	void *out;
	int result;

	if (IS_ERR(job))
		return PTR_ERR(job);
	out = lakeml_alloc(req->out_size);
	result = out ? run(job, req->in_size, out, req->out_size, &why) : -ENOMEM;
	if (result < 0) {
		lakeml_fail(req, result, "%s", why);
	} else {
		req->result = result;
		result = copy_to_user(u64_to_user_ptr(req->out), out, req->out_size) ? -EFAULT : 0;
	}
	lakeml_free(out);
	kvfree(job);
	return result;
}

static int time_model(const void *in, size_t in_size, void *out, size_t out_size, const char **why)
{
	return lakeml_time(in, in_size, out, out_size, why);
}

static int forward_to_worker(unsigned int cmd, struct lakeml_request *req)
{
	const struct lakeml_worker_ops *worker = lakeml_worker_get();
	int err;

	if (!worker)
		return lakeml_fail(req, -ENODEV,
				   "lakeml_worker.ko is not loaded on this kernel: `lakeml worker` loads it");
	if (cmd == LAKEML_IOC_RELAY)
		err = run_job(req, worker->relay);
	else if (cmd == LAKEML_IOC_CONTEST)
		err = run_job(req, worker->contest);
	else
		err = worker->services_ioctl(cmd, req);
	lakeml_worker_put(worker);
	return err;
}

static int change_slot(struct lakeml_slot *slot, unsigned int cmd, struct lakeml_request *req)
{
	switch (cmd) {
	case LAKEML_IOC_PUSH:
		return lakeml_slot_push(slot, req);
	case LAKEML_IOC_ROLLBACK:
		return lakeml_slot_rollback(slot, req);
	case LAKEML_IOC_BORROW:
		return lakeml_slot_borrow(slot, req);
	case LAKEML_IOC_GIVE_BACK:
		return lakeml_slot_give_back(slot, req);
	case LAKEML_IOC_RANGES:
		return lakeml_binding_ranges(lakeml_locked(slot->binding), req);
	case LAKEML_IOC_TRIAL:
		return lakeml_slot_trial(slot, req);
	case LAKEML_IOC_GUARD:
		return lakeml_guard_set(slot, req);
	case LAKEML_IOC_MODE:
		return lakeml_hook_set_mode(slot, req);
	case LAKEML_IOC_CAPTURE:
		return lakeml_capture_start(slot, req);
	case LAKEML_IOC_DRAIN:
		return lakeml_capture_drain(slot, req);
	case LAKEML_IOC_EXPLORE:
		return lakeml_exploration_set(slot, req);
	case LAKEML_IOC_LOG:
		return lakeml_log_swap(slot, req);
	case LAKEML_IOC_FEATURES:
		return lakeml_log_features(slot, req);
	default:
		return -ENOTTY;
	}
}

static int dispatch(unsigned int cmd, struct lakeml_request *req)
{
	struct lakeml_slot *slot;
	int err;

	/* Checked on every call too, because a descriptor can be passed on or inherited. */
	if (!capable(CAP_SYS_ADMIN))
		return lakeml_fail(req, -EPERM, "the caller lacks CAP_SYS_ADMIN");
	if (req->abi != LAKEML_ABI_VERSION)
		return lakeml_fail(req, -EPROTO,
				   "the caller has ABI version %u, and the module has %d",
				   req->abi, LAKEML_ABI_VERSION);
	if (cmd == LAKEML_IOC_REGISTRIES)
		return lakeml_registries_list(req);
	if (!lakeml_is_name(req->slot, sizeof(req->slot)))
		return lakeml_fail(req, -EINVAL, "the slot's name is empty or unterminated");
	if (req->in_size > LAKEML_MAX_TRANSFER || req->out_size > LAKEML_MAX_TRANSFER ||
	    req->table_size > LAKEML_MAX_TRANSFER)
		return lakeml_fail(req, -E2BIG, "the buffer is oversized: the limit is %d bytes",
				   LAKEML_MAX_TRANSFER);
	if (cmd == LAKEML_IOC_INFER)
		return infer(req);
	if (cmd == LAKEML_IOC_TIME)
		return run_job(req, time_model);
	if (cmd == LAKEML_IOC_RELAY || cmd == LAKEML_IOC_CONTEST || cmd == LAKEML_IOC_SERVICES ||
	    cmd == LAKEML_IOC_SERVICE || cmd == LAKEML_IOC_PROGRAM)
		return forward_to_worker(cmd, req);
	if (cmd == LAKEML_IOC_TAKE)
		return lakeml_registry_take(req);
	if (cmd == LAKEML_IOC_HOOK && req->in_size && req->arg == LAKEML_HOOK_OF_BPF)
		return lakeml_bpf_slot_create(req);
	if (cmd == LAKEML_IOC_HOOK && !req->in_size && !lakeml_bpf_slot_destroy(req->slot))
		return 0;
	if (cmd == LAKEML_IOC_HOOK)
		return lakeml_function_hook(req);
	if (cmd == LAKEML_IOC_STOPWATCH)
		return lakeml_stopwatch(req);
	if (cmd == LAKEML_IOC_PROBE_COST)
		return lakeml_probe_cost(req);

	if (mutex_lock_killable(&lakeml_lock))
		return -EINTR;
	slot = lakeml_slot_find(req);
	err = slot ? change_slot(slot, cmd, req) : -ENOENT;
	mutex_unlock(&lakeml_lock);
	return err;
}

static long device_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct lakeml_request __user *user = (void __user *)arg;
	struct lakeml_request req;
	int err;

	if ((cmd ^ LAKEML_IOC_PUSH) & ~(_IOC_NRMASK << _IOC_NRSHIFT))
		return -ENOTTY;
	if (copy_from_user(&req, user, sizeof(req)))
		return -EFAULT;
	req.result = 0;
	memset(req.error, 0, sizeof(req.error));
	err = dispatch(cmd, &req);
	return copy_to_user(user, &req, sizeof(req)) ? -EFAULT : err;
}

static int device_open(struct inode *inode, struct file *file)
{
	return capable(CAP_SYS_ADMIN) ? 0 : -EPERM;
}

static const struct file_operations device_ops = {
	.owner = THIS_MODULE,
	.open = device_open,
	.unlocked_ioctl = device_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lakeml",
	.fops = &device_ops,
	.mode = 0600,
};

int lakeml_device_init(void)
{
	return misc_register(&device);
}

void lakeml_device_exit(void)
{
	misc_deregister(&device);
}

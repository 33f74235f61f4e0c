// SPDX-License-Identifier: GPL-2.0
/* /dev/lakeml-wave and its ioctls. */
#include <linux/capability.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "agents.h"

static int create(const struct lakeml_wave_request *req)
{
	struct lakeml_enclave_spec spec;

	return copy_from_user(&spec, u64_to_user_ptr(req->data), sizeof(spec)) ? -EFAULT : lakeml_enclave_create(&spec);
}

/* Copy @count items to user space, unless @count is an error, and free them. Returns @count or -EFAULT. */
static int copy_out_and_free(const struct lakeml_wave_request *req, void *items, int count, size_t size)
{
	if (count > 0 && copy_to_user(u64_to_user_ptr(req->data), items, count * size))
		count = -EFAULT;
	kvfree(items);
	return count;
}

static int list(const struct lakeml_wave_request *req)
{
	struct lakeml_enclave_info *infos = kcalloc(LAKEML_WAVE_ENCLAVES, sizeof(*infos), GFP_KERNEL);

	return infos ? copy_out_and_free(req, infos, min_t(u64, lakeml_enclaves_list(infos), req->count), sizeof(*infos)) : -ENOMEM;
}

static int open_enclave(struct lakeml_agent *agent, const struct lakeml_wave_request *req)
{
	char name[LAKEML_SLOT_LEN];
	long length = strncpy_from_user(name, u64_to_user_ptr(req->data), sizeof(name));
	int err = -EISCONN;

	if (length < 0 || length == sizeof(name))
		return length < 0 ? length : -ENAMETOOLONG;
	mutex_lock(&agent->setup);
	if (!agent->enclave) {
		smp_store_release(&agent->enclave, lakeml_enclave_find(name));
		err = agent->enclave ? 0 : -ENOENT;
	}
	mutex_unlock(&agent->setup);
	return err;
}

static int make_regions(struct lakeml_agent *agent, bool dma)
{
	struct lakeml_wave_region *mapped = vmalloc_user(sizeof(*mapped));

	agent->region = dma && mapped ? vzalloc(sizeof(*mapped)) : mapped;
	if (!agent->region) {
		vfree(mapped);
		return -ENOMEM;
	}
	smp_store_release(&agent->mapped, mapped);
	return 0;
}

static int start(struct lakeml_agent *agent, u32 flags)
{
	struct module *owner = agent->enclave->subsystem->owner;
	bool dma = flags & LAKEML_START_DMA;

	if (flags & ~(LAKEML_START_DMA | LAKEML_START_REPLACE) || (agent->mapped && dma != lakeml_uses_dma(agent)))
		return -EINVAL;
	if (!agent->pinned && !try_module_get(owner))
		return -ENODEV;
	agent->pinned = owner;
	return (agent->mapped ? 0 : make_regions(agent, dma)) ?: lakeml_agent_start(agent, flags & LAKEML_START_REPLACE);
}

/* Take the enclave's lock in any case, and return -EPIPE unless this is its current agent. */
static int lock_as_agent(struct lakeml_agent *agent) __acquires(lock)
{
	spin_lock_irq(&agent->enclave->lock);
	return agent->enclave->agent == agent ? 0 : -EPIPE;
}

static int read_messages(struct lakeml_agent *agent, unsigned int cmd, const struct lakeml_wave_request *req)
{
	struct lakeml_enclave *enclave = agent->enclave;
	u32 room = cmd == LAKEML_WAVE_SYNC ? LAKEML_WAVE_CPUS + LAKEML_WAVE_THREADS :
					     min_t(u64, req->count, LAKEML_MAX_CALLS);
	struct lakeml_message *messages;
	int count;

	if (req->count < room)
		return -ENOBUFS;
	messages = kvcalloc(room, sizeof(*messages), GFP_KERNEL);
	if (!messages)
		return -ENOMEM;
	count = lock_as_agent(agent);
	if (!count && cmd == LAKEML_WAVE_SYNC) {
		lakeml_queues_reset(agent);
		count = enclave->subsystem->snapshot ? enclave->subsystem->snapshot(enclave, messages) : 0;
	} else if (!count) {
		count = lakeml_queue_pull(agent, req->arg, messages, room);
	}
	spin_unlock_irq(&enclave->lock);
	lakeml_link_delay(enclave->info.spec.link.batch_ns);
	count = copy_out_and_free(req, messages, count, sizeof(*messages));
	if (count == -EFAULT) {
		if (!lock_as_agent(agent))
			lakeml_ask_resync(enclave);
		spin_unlock_irq(&enclave->lock);
	}
	return count;
}

static int write_txns(struct lakeml_agent *agent, unsigned int cmd, const struct lakeml_wave_request *req)
{
	struct lakeml_enclave *enclave = agent->enclave;
	const struct lakeml_link_costs *link = &enclave->info.spec.link;
	bool commits = cmd == LAKEML_WAVE_COMMIT;
	struct lakeml_txn *txns;
	int err;

	if (!enclave->subsystem->commit)
		return -EOPNOTSUPP;
	if (!req->count || req->count > LAKEML_WAVE_GROUP)
		return -E2BIG;
	txns = memdup_user(u64_to_user_ptr(req->data), req->count * sizeof(*txns));
	if (IS_ERR(txns))
		return PTR_ERR(txns);
	lakeml_link_delay((commits ? link->notify_ns : 0) + (lakeml_uses_dma(agent) ? link->batch_ns : link->read_ns));
	err = lock_as_agent(agent);
	if (!err && commits)
		enclave->subsystem->commit(enclave, txns, req->count);
	else if (!err)
		err = lakeml_txns_stage(agent, txns, req->count);
	spin_unlock_irq(&enclave->lock);
	return min(copy_out_and_free(req, txns, err ?: commits ? req->count : 0, sizeof(*txns)), 0);
}

static long serve(struct lakeml_agent *agent, unsigned int cmd, const struct lakeml_wave_request *req)
{
	struct lakeml_enclave *enclave = agent->enclave;
	int result;

	switch (cmd) {
	case LAKEML_WAVE_CALL:
		return enclave->subsystem->call(enclave, req, READ_ONCE(enclave->agent) == agent);
	case LAKEML_WAVE_START:
		return start(agent, req->arg);
	case LAKEML_WAVE_SYNC:
	case LAKEML_WAVE_PULL:
		return read_messages(agent, cmd, req);
	case LAKEML_WAVE_COMMIT:
	case LAKEML_WAVE_STAGE:
		return write_txns(agent, cmd, req);
	case LAKEML_WAVE_ADD_QUEUE:
	case LAKEML_WAVE_DROP_QUEUE:
	case LAKEML_WAVE_ASSOCIATE:
		result = lock_as_agent(agent) ?: lakeml_queue_change(agent, cmd, req);
		spin_unlock_irq(&enclave->lock);
		return result;
	default:
		return -ENOTTY;
	}
}

static long wave_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct lakeml_agent *agent = file->private_data;
	struct lakeml_enclave *enclave = smp_load_acquire(&agent->enclave);
	struct lakeml_wave_request req;
	long result;

	if ((cmd ^ LAKEML_WAVE_CREATE) & ~(_IOC_NRMASK << _IOC_NRSHIFT))
		return -ENOTTY;
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (copy_from_user(&req, (void __user *)arg, sizeof(req)))
		return -EFAULT;
	if (req.abi != LAKEML_ABI_VERSION)
		return -EPROTO;
	if (cmd == LAKEML_WAVE_CREATE)
		return create(&req);
	if (cmd == LAKEML_WAVE_LIST)
		return list(&req);
	if (cmd == LAKEML_WAVE_OPEN)
		return open_enclave(agent, &req);
	if (!enclave)
		return -ENOTCONN;
	if (cmd == LAKEML_WAVE_DESTROY) {
		lakeml_enclave_destroy(enclave);
		return 0;
	}
	if (cmd == LAKEML_WAVE_START)
		mutex_lock(&agent->setup);
	down_read(&enclave->calls);
	result = enclave->subsystem ? serve(agent, cmd, &req) : -EIDRM;
	up_read(&enclave->calls);
	if (cmd == LAKEML_WAVE_START)
		mutex_unlock(&agent->setup);
	return result;
}

static int wave_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct lakeml_agent *agent = file->private_data;
	void *mapped = smp_load_acquire(&agent->mapped);

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	return mapped && vma->vm_flags & VM_SHARED ? remap_vmalloc_range(vma, mapped, vma->vm_pgoff) : -EINVAL;
}

static __poll_t wave_poll(struct file *file, poll_table *table)
{
	struct lakeml_agent *agent = file->private_data;
	bool ready;

	poll_wait(file, &agent->doorbell, table);
	if (!capable(CAP_SYS_ADMIN) || !smp_load_acquire(&agent->mapped))
		return EPOLLERR;
	ready = lock_as_agent(agent) || lakeml_queues_unread(agent);
	spin_unlock_irq(&agent->enclave->lock);
	return ready ? EPOLLIN : 0;
}

static int wave_open(struct inode *inode, struct file *file)
{
	struct lakeml_agent *agent;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	agent = kzalloc(sizeof(*agent), GFP_KERNEL);
	if (!agent)
		return -ENOMEM;
	mutex_init(&agent->setup);
	init_waitqueue_head(&agent->doorbell);
	agent->queues = 1;
	file->private_data = agent;
	return nonseekable_open(inode, file);
}

static int wave_release(struct inode *inode, struct file *file)
{
	struct lakeml_agent *agent = file->private_data;

	if (agent->enclave) {
		lakeml_agent_stop(agent);
		lakeml_enclave_put(agent->enclave);
	}
	if (lakeml_uses_dma(agent))
		vfree(agent->region);
	vfree(agent->mapped);
	module_put(agent->pinned);
	kfree(agent);
	return 0;
}

static const struct file_operations wave_ops = {
	.owner = THIS_MODULE,
	.open = wave_open,
	.release = wave_release,
	.unlocked_ioctl = wave_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = wave_mmap,
	.poll = wave_poll,
};

static struct miscdevice wave_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lakeml-wave",
	.fops = &wave_ops,
	.mode = 0600,
};

/* An open descriptor pins this module, and so does each subsystem, whose enclaves go before it does. */
module_misc_device(wave_device);
MODULE_DESCRIPTION("lakeml's enclaves, in which user-space agents make a subsystem's decisions");
MODULE_LICENSE("GPL");

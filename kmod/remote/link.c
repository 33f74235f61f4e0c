// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/lakeml-worker: the shared region, its two rings, and their doorbells. The worker polls and
 * reads the device to wait for commands, and writes to it to signal replies. Its mapping holds the
 * file open, so once the file is released, the worker can no longer touch the region.
 */
#include <linux/capability.h>
#include <linux/delay.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/poll.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include <net/genetlink.h>
#include <net/net_namespace.h>

#include "../portable/ring.h"
#include "host.h"

#define MAX_POLL_US 10000

static DEFINE_MUTEX(attach_lock);
static struct file *worker;
static struct lakeml_rings *rings;	/* the region; kept from the first attach until unload */
static u32 poll_us;

static DEFINE_SPINLOCK(link_lock);
static u64 sent, taken, timer_deadline;
static u32 pollers;
static struct hrtimer timer;

static atomic_t doorbell_rung;
static DECLARE_WAIT_QUEUE_HEAD(doorbell);
static DECLARE_WAIT_QUEUE_HEAD(callers);
static struct fasync_struct *sigio_readers;

unsigned long lakeml_link_lock(void) __acquires(link_lock)
{
	unsigned long flags;

	spin_lock_irqsave(&link_lock, flags);
	return flags;
}

void lakeml_link_unlock(unsigned long flags) __releases(link_lock)
{
	spin_unlock_irqrestore(&link_lock, flags);
}

static void arm_timer(u64 deadline)
{
	lockdep_assert_held(&link_lock);
	if (deadline && (!timer_deadline || deadline < timer_deadline)) {
		timer_deadline = deadline;
		hrtimer_start(&timer, deadline, HRTIMER_MODE_ABS);
	}
}

static enum hrtimer_restart expire(struct hrtimer *unused)
{
	unsigned long flags = lakeml_link_lock();
	u64 next;

	timer_deadline = 0;
	lakeml_link_unlock(flags);
	next = lakeml_calls_expire(ktime_get_ns());
	flags = lakeml_link_lock();
	arm_timer(next);
	lakeml_link_unlock(flags);
	return HRTIMER_NORESTART;
}

int lakeml_link_send(const struct lakeml_message *message, bool waits)
{
	arm_timer(message->deadline_ns);
	if (lakeml_link.channel == LAKEML_CHANNEL_NETLINK) {
		lakeml_outbox_add(message, waits);
	} else if (lakeml_ring_put(&rings->commands, &sent, message)) {
		atomic_set(&doorbell_rung, 1);
		wake_up_interruptible(&doorbell);
		kill_fasync(&sigio_readers, SIGIO, POLL_IN);
	}
	return 0;
}

/* Handle the replies in the ring, but no more than a correct worker can have put there. */
static void take_replies(void)
{
	struct lakeml_message reply;
	u32 left = LAKEML_MAX_CALLS;

	while (left-- && lakeml_ring_has(&rings->replies, READ_ONCE(taken))) {
		unsigned long flags = lakeml_link_lock();
		bool got = lakeml_ring_take(&rings->replies, &taken, &reply);

		lakeml_link_unlock(flags);
		rcu_read_lock();
		if (got)
			lakeml_calls_reply(&reply);
		rcu_read_unlock();
	}
}

static void count_poller(int step)
{
	unsigned long flags = lakeml_link_lock();

	pollers += step;
	lakeml_ring_sleeps(&rings->replies, !pollers);
	lakeml_link_unlock(flags);
}

static void poll_for_reply(struct lakeml_remote *how, u64 until)
{
	/* The worker rings no doorbell while anyone polls, so a preempted poller would delay every reply. */
	preempt_disable();
	count_poller(1);
	while (!READ_ONCE(how->finished) && !need_resched() && ktime_get_ns() < until) {
		cpu_relax();
		take_replies();
	}
	count_poller(-1);
	preempt_enable();
}

bool lakeml_link_wait(struct lakeml_remote *how)
{
	u64 until = ktime_get_ns() + READ_ONCE(poll_us) * NSEC_PER_USEC;

	might_sleep();
	if (READ_ONCE(lakeml_link.channel) == LAKEML_CHANNEL_NETLINK)
		lakeml_outbox_flush();
	/* Under PREEMPT_RT a poller could not take the link's lock, which may sleep. The caller only waits. */
	if (!IS_ENABLED(CONFIG_PREEMPT_RT))
		poll_for_reply(how, until);
	take_replies();
	/* Pairs with the release that follows the result. */
	return !wait_event_killable(callers, smp_load_acquire(&how->finished));
}

void lakeml_link_wake(void)
{
	if (wq_has_sleeper(&callers))
		wake_up_all(&callers);
}

void lakeml_link_look(void)
{
}

void lakeml_link_pause(u32 us)
{
	if (us)
		fsleep(us);
}

static int attach(struct file *file, struct lakeml_attach *params)
{
	unsigned long flags;

	if (params->abi != LAKEML_ABI_VERSION)
		return -EPROTO;
	if (params->channel > LAKEML_CHANNEL_NETLINK || (params->channel == LAKEML_CHANNEL_NETLINK) != !!params->port ||
	    params->poll_us > MAX_POLL_US || params->region < SZ_1M || params->region > LAKEML_MAX_REGION ||
	    !PAGE_ALIGNED(params->region) || !lakeml_is_name(params->device, sizeof(params->device)))
		return -EINVAL;
	if (params->port && !net_eq(current->nsproxy->net_ns, &init_net))
		return -EXDEV;
	if (worker)
		return -EBUSY;
	if (!rings) {
		rings = vmalloc_user(params->region);
		if (!rings)
			return -ENOMEM;
		flags = lakeml_link_lock();
		lakeml_region_init(rings, params->region);
		lakeml_link_unlock(flags);
	}
	lakeml_outbox_open(params->port);
	flags = lakeml_link_lock();
	memset(rings, 0, sizeof(*rings));
	lakeml_ring_sleeps(&rings->replies, !pollers);
	sent = taken = 0;
	poll_us = params->poll_us;
	lakeml_link.channel = params->channel;
	lakeml_link.pid = task_tgid_nr(current);
	memcpy(lakeml_link.device, params->device, sizeof(params->device));
	lakeml_link_unlock(flags);
	lakeml_calls_open();
	WRITE_ONCE(worker, file);
	params->region = lakeml_link.region;
	params->family = lakeml_family.id;
	return 0;
}

static long link_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct lakeml_attach params;
	int err;

	if (cmd != LAKEML_IOC_ATTACH)
		return -ENOTTY;
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (copy_from_user(&params, (void __user *)arg, sizeof(params)))
		return -EFAULT;
	mutex_lock(&attach_lock);
	err = attach(file, &params);
	mutex_unlock(&attach_lock);
	return err ?: copy_to_user((void __user *)arg, &params, sizeof(params)) ? -EFAULT : 0;
}

static int link_release(struct inode *inode, struct file *file)
{
	mutex_lock(&attach_lock);
	if (file == worker) {
		WRITE_ONCE(worker, NULL);
		rcu_read_lock();
		lakeml_calls_close();
		rcu_read_unlock();
		lakeml_outbox_open(0);
	}
	mutex_unlock(&attach_lock);
	return 0;
}

static int link_open(struct inode *inode, struct file *file)
{
	return capable(CAP_SYS_ADMIN) ? stream_open(inode, file) : -EPERM;
}

/* Checked on every call, because a descriptor can be passed on or inherited. */
static int check_worker(struct file *file)
{
	return !capable(CAP_SYS_ADMIN) ? -EPERM : file != READ_ONCE(worker) ? -EINVAL : 0;
}

static int link_mmap(struct file *file, struct vm_area_struct *vma)
{
	return check_worker(file) ?: vma->vm_flags & VM_SHARED ? remap_vmalloc_range(vma, rings, vma->vm_pgoff) : -EINVAL;
}

static __poll_t link_poll(struct file *file, poll_table *table)
{
	poll_wait(file, &doorbell, table);
	return !capable(CAP_SYS_ADMIN) ? EPOLLERR : atomic_read(&doorbell_rung) ? EPOLLIN : 0;
}

/* Reads and writes are only signals: they transfer no data. */
static ssize_t link_read(struct file *file, char __user *unused, size_t size, loff_t *position)
{
	return check_worker(file) ?: atomic_xchg(&doorbell_rung, 0) ? !!size : -EAGAIN;
}

static ssize_t link_write(struct file *file, const char __user *unused, size_t size, loff_t *position)
{
	int err = check_worker(file);

	if (err)
		return err;
	take_replies();
	return size;
}

static int link_fasync(int fd, struct file *file, int on)
{
	return on && !capable(CAP_SYS_ADMIN) ? -EPERM : fasync_helper(fd, file, on, &sigio_readers);
}

static const struct file_operations link_ops = {
	.owner = THIS_MODULE,
	.open = link_open,
	.release = link_release,
	.unlocked_ioctl = link_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = link_mmap,
	.poll = link_poll,
	.read = link_read,
	.write = link_write,
	.fasync = link_fasync,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lakeml-worker",
	.fops = &link_ops,
	.mode = 0600,
};

int lakeml_link_init(void)
{
	int err;

	hrtimer_setup(&timer, expire, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	err = misc_register(&device);
	if (!err)
		netlink_register_notifier(&lakeml_outbox_notifier);
	return err;
}

void lakeml_link_exit(void)
{
	misc_deregister(&device);
	netlink_unregister_notifier(&lakeml_outbox_notifier);
	hrtimer_cancel(&timer);
	lakeml_gcm_exit();
	WARN_ON(lakeml_link.used);
	vfree(rings);
}

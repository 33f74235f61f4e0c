// SPDX-License-Identifier: GPL-2.0
/* One core of a device: it reads a command from its descriptor, and writes the reply in one piece. */
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "lambda.h"

struct lambda_channel {
	struct list_head link;
	struct kref ref;
	dev_t disk;
	bool taken;		/* a caller is using this core */
	bool busy;		/* a reply is due, even if the caller has been killed */
	bool gone;
	u64 kept[LAMBDA_KEPT];	/* the serials of the programs that the core holds */
	wait_queue_head_t changed;
	struct mutex reading;
	struct mutex lock;	/* protects the rest. It nests in a file's locks, so no fault may happen under it */
	u8 *command;
	size_t size, sent;
	struct lambda_reply *reply;
};

struct waiter {
	struct list_head link;
	dev_t disk;
};

static DEFINE_SPINLOCK(lists_lock);	/* also protects taken */
static LIST_HEAD(channels);
static LIST_HEAD(waiters);
static DECLARE_WAIT_QUEUE_HEAD(freed);

struct lambda_channel *lambda_channel_open(dev_t disk)
{
	struct lambda_channel *channel = kzalloc(sizeof(*channel), GFP_KERNEL);

	if (!channel)
		return NULL;
	kref_init(&channel->ref);
	mutex_init(&channel->reading);
	mutex_init(&channel->lock);
	init_waitqueue_head(&channel->changed);
	channel->disk = disk;
	spin_lock(&lists_lock);
	list_add_tail(&channel->link, &channels);
	spin_unlock(&lists_lock);
	wake_up_all(&freed);
	return channel;
}

static void destroy(struct kref *ref)
{
	struct lambda_channel *channel = container_of(ref, struct lambda_channel, ref);

	kvfree(channel->command);
	kvfree(channel->reply);
	kfree(channel);
}

void lambda_channel_close(struct lambda_channel *channel)
{
	spin_lock(&lists_lock);
	list_del(&channel->link);
	WRITE_ONCE(channel->gone, true);
	spin_unlock(&lists_lock);
	wake_up_all(&channel->changed);
	wake_up_all(&freed);
	kref_put(&channel->ref, destroy);
}

/* A command stays until the last of it has been sent. */
static ssize_t send_part(struct lambda_channel *channel, char __user *to, size_t size)
{
	const u8 *from;

	mutex_lock(&channel->lock);
	size = min(size, channel->size - channel->sent);
	from = channel->command + channel->sent;
	mutex_unlock(&channel->lock);
	if (size && copy_to_user(to, from, size))
		return -EFAULT;
	mutex_lock(&channel->lock);
	channel->sent += size;
	mutex_unlock(&channel->lock);
	return size;
}

ssize_t lambda_channel_read(struct lambda_channel *channel, char __user *to, size_t size)
{
	ssize_t done = 0;

	while (!done && size) {
		if (wait_event_interruptible(channel->changed, READ_ONCE(channel->sent) < READ_ONCE(channel->size)))
			return -ERESTARTSYS;
		if (mutex_lock_interruptible(&channel->reading))
			return -ERESTARTSYS;
		done = send_part(channel, to, size);
		mutex_unlock(&channel->reading);
	}
	return done;
}

ssize_t lambda_channel_write(struct lambda_channel *channel, const char __user *from, size_t size)
{
	struct lambda_reply *reply;
	bool expected;

	if (size < sizeof(*reply) || size > sizeof(*reply) + LAKEML_LAMBDA_MAX_BYTES)
		return -EINVAL;
	reply = vmemdup_user(from, size);
	if (IS_ERR(reply))
		return PTR_ERR(reply);
	mutex_lock(&channel->lock);
	expected = channel->busy && channel->sent == channel->size && reply->size == size - sizeof(*reply);
	if (expected) {
		swap(channel->reply, reply);
		kvfree(channel->command);
		channel->command = NULL;
		WRITE_ONCE(channel->busy, false);
	}
	mutex_unlock(&channel->lock);
	kvfree(reply);
	wake_up_all(&channel->changed);
	if (!READ_ONCE(channel->taken))
		wake_up_all(&freed);
	return expected ? size : -EINVAL;
}

/* EPOLLPRI tells the core that nobody waits for its reply. */
__poll_t lambda_channel_poll(struct lambda_channel *channel, struct file *file, poll_table *table)
{
	poll_wait(file, &channel->changed, table);
	return (READ_ONCE(channel->sent) < READ_ONCE(channel->size) ? EPOLLIN : 0) |
	       (READ_ONCE(channel->busy) && !READ_ONCE(channel->taken) ? EPOLLPRI : 0);
}

u32 lambda_cores(dev_t disk)
{
	struct lambda_channel *channel;
	u32 count = 0;

	spin_lock(&lists_lock);
	list_for_each_entry(channel, &channels, link)
		count += channel->disk == disk;
	spin_unlock(&lists_lock);
	return count;
}

/* Take a free core, first come first served. Returns NULL if this caller has to wait. */
static struct lambda_channel *try_take(struct waiter *me)
{
	struct lambda_channel *channel, *found = ERR_PTR(-ENODEV);
	struct waiter *first;

	spin_lock(&lists_lock);
	list_for_each_entry(first, &waiters, link)
		if (first->disk == me->disk)
			break;
	list_for_each_entry(channel, &channels, link) {
		if (channel->disk != me->disk)
			continue;
		found = first == me && !channel->taken && !READ_ONCE(channel->busy) ? channel : NULL;
		if (found) {
			WRITE_ONCE(channel->taken, true);
			kref_get(&channel->ref);
			break;
		}
	}
	spin_unlock(&lists_lock);
	return found;
}

struct lambda_channel *lambda_channel_take(dev_t disk)
{
	struct waiter me = { .disk = disk };
	struct lambda_channel *channel;

	spin_lock(&lists_lock);
	list_add_tail(&me.link, &waiters);
	spin_unlock(&lists_lock);
	if (wait_event_killable(freed, (channel = try_take(&me))))
		channel = ERR_PTR(-EINTR);
	spin_lock(&lists_lock);
	list_del(&me.link);
	spin_unlock(&lists_lock);
	wake_up_all(&freed);
	return channel;
}

void lambda_channel_give_back(struct lambda_channel *channel)
{
	spin_lock(&lists_lock);
	WRITE_ONCE(channel->taken, false);
	spin_unlock(&lists_lock);
	wake_up_all(&channel->changed);
	wake_up_all(&freed);
	kref_put(&channel->ref, destroy);
}

static u8 *append(u8 *at, const void *data, size_t size)
{
	if (size)
		memcpy(at, data, size);
	return at + size;
}

static bool is_answered(struct lambda_channel *channel)
{
	return !READ_ONCE(channel->busy) || READ_ONCE(channel->gone);
}

struct lambda_reply *lambda_channel_ask(struct lambda_channel *channel, const struct lambda_program *program,
					struct lambda_command *command, const struct lambda_extent *extents,
					const void *input)
{
	size_t extents_size = command->extents * sizeof(*extents), in_size = input ? command->in_size : 0;
	struct lambda_reply *reply = NULL;
	u8 *message, *end;

	command->kept = program->serial % LAMBDA_KEPT;
	command->image_size = channel->kept[command->kept] == program->serial ? 0 : program->image_size;
	message = kvmalloc(sizeof(*command) + command->image_size + extents_size + in_size, GFP_KERNEL);
	if (!message)
		return ERR_PTR(-ENOMEM);
	end = append(append(message, command, sizeof(*command)), program->image, command->image_size);
	end = append(append(end, extents, extents_size), input, in_size);
	channel->kept[command->kept] = program->serial;

	mutex_lock(&channel->lock);
	channel->command = message;
	channel->size = end - message;
	channel->sent = 0;
	WRITE_ONCE(channel->busy, true);
	mutex_unlock(&channel->lock);
	wake_up_all(&channel->changed);

	/*
	 * A commit cannot be abandoned: its blocks could belong to another file by the time they
	 * are written.
	 */
	if (command->op == LAMBDA_COMMIT)
		wait_event(channel->changed, is_answered(channel));
	else if (wait_event_killable(channel->changed, is_answered(channel)))
		return ERR_PTR(-EINTR);
	mutex_lock(&channel->lock);
	if (!channel->busy)
		swap(channel->reply, reply);
	mutex_unlock(&channel->lock);
	return reply ?: ERR_PTR(-ENODEV);
}

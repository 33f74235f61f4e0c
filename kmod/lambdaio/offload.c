// SPDX-License-Identifier: GPL-2.0
/* The device's side. The inode's lock keeps a file's blocks in place while the device has them. */
#include <linux/types.h>	/* falloc.h needs it first */
#include <linux/falloc.h>
#include <linux/fsnotify.h>
#include <linux/hash.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/workqueue.h>

#include "lambda.h"

#define PIN_JIFFIES	HZ
#define GATE_BITS	6

/* Shared while an inode is pinned, and taken before any lock of its file system. */
static struct rw_semaphore gates[1 << GATE_BITS];

static struct rw_semaphore *gate_of(struct file *file)
{
	return &gates[hash_ptr(file_inode(file), GATE_BITS)];
}

void lambda_offload_init(void)
{
	u32 i;

	for (i = 0; i < ARRAY_SIZE(gates); i++)
		init_rwsem(&gates[i]);
}

int lambda_preallocate(struct file *file, loff_t start, u64 size)
{
	int err;

	if (down_write_killable(gate_of(file)))
		return -EINTR;
	err = vfs_fallocate(file, FALLOC_FL_KEEP_SIZE, start, size);
	up_write(gate_of(file));
	return err;
}

static struct lambda_channel *take_core(struct lambda_call *call)
{
	u64 started = ktime_get_ns();
	struct lambda_channel *channel = lambda_channel_take(file_inode(call->file)->i_sb->s_dev);

	call->queued_ns = ktime_get_ns() - started;
	return channel;
}

static void account(struct lambda_call *call, const struct lambda_reply *reply)
{
	call->times.device_busy_ns = reply->busy_ns;
	call->times.host_busy_ns = reply->plain_ns;
}

/* A pin counts as direct I/O, so the file's blocks cannot be freed or moved until it ends or expires. */
struct pin {
	struct delayed_work expiry;
	struct inode *inode;
};

static void expire(struct work_struct *work)
{
	inode_dio_end(container_of(work, struct pin, expiry.work)->inode);
}

/*
 * Flush the range, and return with the inode locked and the count of its extents, unless it fails.
 * A read's size is cut to the file's.
 *
 * Some file systems take that lock to report extents, so a pin stands in for it meanwhile. A truncation
 * would wait for the pin with the lock held: hence the expiry, after which the call is the host's.
 */
static int lock_and_map(struct lambda_call *call, u64 *size, struct lambda_extent **extents)
{
	struct inode *inode = file_inode(call->file);
	struct pin pin = { .inode = inode };
	u64 offset = call->req->offset, end;
	int count, err;

	if (down_read_killable(&inode->i_rwsem))
		return -EINTR;
	end = i_size_read(inode);
	if (!call->write)
		*size = min(*size, end - min(end, offset));
	err = !*size || offset + *size > end ? -EOPNOTSUPP :
	      filemap_write_and_wait_range(inode->i_mapping, offset, offset + *size - 1);
	if (!err)
		inode_dio_begin(inode);
	inode_unlock_shared(inode);
	if (err)
		return err;

	INIT_DELAYED_WORK_ONSTACK(&pin.expiry, expire);
	schedule_delayed_work(&pin.expiry, PIN_JIFFIES);
	count = lambda_map_extents(inode, offset, *size, call->write, extents);
	if (count >= 0 && (call->write ? down_write_killable(&inode->i_rwsem) : down_read_killable(&inode->i_rwsem)))
		count = -EINTR;
	if (cancel_delayed_work_sync(&pin.expiry)) {
		inode_dio_end(inode);
	} else if (count >= 0) {
		call->write ? inode_unlock(inode) : inode_unlock_shared(inode);
		count = -EOPNOTSUPP;
	}
	destroy_delayed_work_on_stack(&pin.expiry);
	return count;
}

static struct lambda_reply *read_extents(struct lambda_call *call, struct lambda_channel *channel)
{
	struct lambda_command command = { .op = LAMBDA_READ, .out_size = call->req->out_size };
	struct lambda_extent *extents = NULL;
	u64 size = call->req->in_size;
	struct lambda_reply *reply;
	int count;

	if (down_read_killable(gate_of(call->file)))
		return ERR_PTR(-EINTR);
	count = lock_and_map(call, &size, &extents);
	up_read(gate_of(call->file));
	reply = ERR_PTR(count);
	if (count >= 0) {
		command.extents = count;
		command.in_size = call->req->in_size = size;
		reply = lambda_channel_ask(channel, call->program, &command, extents, NULL);
		inode_unlock_shared(file_inode(call->file));
	}
	kvfree(extents);
	return reply;
}

int lambda_device_read(struct lambda_call *call)
{
	struct lambda_channel *channel = take_core(call);
	struct lambda_reply *reply;
	int err;

	if (IS_ERR(channel))
		return PTR_ERR(channel);
	reply = read_extents(call, channel);
	lambda_channel_give_back(channel);
	if (IS_ERR(reply))
		return PTR_ERR(reply);
	file_accessed(call->file);
	account(call, reply);
	err = lambda_report(call->req, reply, true);
	if (!err && reply->size != reply->r0)
		err = -EIO;
	if (!err && copy_to_user(u64_to_user_ptr(call->req->out), reply + 1, reply->size))
		err = -EFAULT;
	kvfree(reply);
	return err;
}

/* No page of the range can come into the cache meanwhile, by a read or through a mapping. */
static int commit(struct lambda_call *call, struct lambda_channel *channel, struct lambda_extent *extents,
		  u32 count)
{
	struct lambda_command command = { .op = LAMBDA_COMMIT, .extents = count };
	struct address_space *mapping = call->file->f_mapping;
	u64 first = call->req->offset, last = first + call->req->result - 1;
	struct lambda_reply *reply;
	int err;

	filemap_invalidate_lock(mapping);
	err = filemap_write_and_wait_range(mapping, first, last);
	if (!err && invalidate_inode_pages2_range(mapping, first >> PAGE_SHIFT, last >> PAGE_SHIFT))
		err = -EOPNOTSUPP;
	if (!err) {
		reply = lambda_channel_ask(channel, call->program, &command, extents, NULL);
		err = PTR_ERR_OR_ZERO(reply);
		if (!err) {
			err = reply->error == -EROFS ? -EOPNOTSUPP : reply->error ? -EIO : 0;
			if (!err)
				account(call, reply);
			kvfree(reply);
		}
		invalidate_inode_pages2_range(mapping, first >> PAGE_SHIFT, last >> PAGE_SHIFT);
	}
	filemap_invalidate_unlock(mapping);
	return err;
}

/* Only a file system can make a file longer, or mark a block as written: the host does those writes. */
static int overwrite(struct lambda_call *call, struct lambda_channel *channel)
{
	struct inode *inode = file_inode(call->file);
	struct lambda_extent *extents = NULL;
	u64 size = call->req->result;
	loff_t offset = call->req->offset, end = offset + size;
	int err = rw_verify_area(WRITE, call->file, &offset, size), count;

	if (err || (err = down_read_killable(gate_of(call->file))))
		return err;
	file_start_write(call->file);
	err = count = lock_and_map(call, &size, &extents);
	up_read(gate_of(call->file));
	if (count >= 0) {
		if (end > rlimit(RLIMIT_FSIZE) || IS_IMMUTABLE(inode) || IS_APPEND(inode) || IS_SWAPFILE(inode))
			err = -EOPNOTSUPP;
		else
			err = file_modified(call->file) ?: commit(call, channel, extents, count);
		inode_unlock(inode);
	}
	file_end_write(call->file);
	kvfree(extents);
	if (!err)
		fsnotify_modify(call->file);
	if (!err && (call->file->f_flags & O_DSYNC || IS_SYNC(inode)))
		err = vfs_fsync_range(call->file, offset, end - 1, 0);
	return err;
}

/* The file is not touched until the program has succeeded. */
int lambda_device_write(struct lambda_call *call)
{
	struct lakeml_lambda_request *req = call->req;
	struct lambda_command command = { .op = LAMBDA_COMPUTE, .in_size = req->in_size, .out_size = req->out_size };
	struct lambda_channel *channel;
	struct lambda_reply *reply;
	int err;

	if (call->file->f_flags & O_APPEND || req->offset >= i_size_read(file_inode(call->file)))
		return -EOPNOTSUPP;
	channel = take_core(call);
	if (IS_ERR(channel))
		return PTR_ERR(channel);
	reply = lambda_channel_ask(channel, call->program, &command, NULL, call->input);
	err = PTR_ERR_OR_ZERO(reply);
	if (!err) {
		err = lambda_report(req, reply, true);
		kvfree(reply);
	}
	if (!err && req->result)
		err = overwrite(call, channel);
	lambda_channel_give_back(channel);
	return err;
}

// SPDX-License-Identifier: GPL-2.0
/* The device's side. The inode's lock keeps a file's blocks in place while the device has them. */
#include <linux/pagemap.h>
#include <linux/sched/signal.h>

#include "lambda.h"

static struct lambda_channel *take_core(struct lambda_call *call)
{
	u64 started = ktime_get_ns();
	struct lambda_channel *channel = lambda_channel_take(file_inode(call->file)->i_sb->s_dev);

	call->queued_ns = ktime_get_ns() - started;
	return channel;
}

static int flush_and_map(struct lambda_call *call, u64 size, struct lambda_extent **extents)
{
	u64 offset = call->req->offset;

	inode_dio_wait(file_inode(call->file));
	return filemap_write_and_wait_range(call->file->f_mapping, offset, offset + size - 1) ?:
	       lambda_map_extents(file_inode(call->file), offset, size, call->write, extents);
}

static struct lambda_reply *read_locked(struct lambda_call *call, struct lambda_channel *channel)
{
	struct lakeml_lambda_request *req = call->req;
	struct lambda_command command = { .op = LAMBDA_READ, .out_size = req->out_size };
	u64 file_size = i_size_read(file_inode(call->file));
	struct lambda_extent *extents = NULL;
	struct lambda_reply *reply;
	int count;

	command.in_size = req->in_size = min(req->in_size, file_size - min(file_size, req->offset));
	if (!req->in_size)
		return NULL;
	command.extents = count = flush_and_map(call, req->in_size, &extents);
	reply = count < 0 ? ERR_PTR(count) : lambda_channel_ask(channel, call->program, &command, extents, NULL);
	kvfree(extents);
	return reply;
}

int lambda_device_read(struct lambda_call *call)
{
	struct inode *inode = file_inode(call->file);
	struct lambda_channel *channel = take_core(call);
	struct lambda_reply *reply = ERR_PTR(-EINTR);
	int err;

	if (IS_ERR(channel))
		return PTR_ERR(channel);
	if (!down_read_killable(&inode->i_rwsem)) {
		reply = read_locked(call, channel);
		inode_unlock_shared(inode);
	}
	lambda_channel_give_back(channel);
	if (IS_ERR_OR_NULL(reply))
		return PTR_ERR_OR_ZERO(reply);
	file_accessed(call->file);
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
			kvfree(reply);
		}
		invalidate_inode_pages2_range(mapping, first >> PAGE_SHIFT, last >> PAGE_SHIFT);
	}
	filemap_invalidate_unlock(mapping);
	return err;
}

/* Only a file system can make a file longer, or mark a block as written: those writes are the host's. */
static int overwrite(struct lambda_call *call, struct lambda_channel *channel)
{
	struct inode *inode = file_inode(call->file);
	struct lambda_extent *extents = NULL;
	loff_t offset = call->req->offset, end = offset + call->req->result;
	int err = rw_verify_area(WRITE, call->file, &offset, call->req->result), count;

	if (err)
		return err;
	file_start_write(call->file);
	err = down_write_killable(&inode->i_rwsem);
	if (!err) {
		if (end > i_size_read(inode) || end > rlimit(RLIMIT_FSIZE) || IS_IMMUTABLE(inode) ||
		    IS_APPEND(inode) || IS_SWAPFILE(inode))
			count = -EOPNOTSUPP;
		else
			count = flush_and_map(call, end - offset, &extents);
		err = count < 0 ? count : file_modified(call->file) ?: commit(call, channel, extents, count);
		inode_unlock(inode);
	}
	file_end_write(call->file);
	kvfree(extents);
	if (!err && (call->file->f_flags & O_DSYNC || IS_SYNC(inode)))
		err = vfs_fsync_range(call->file, offset, end - 1, 0);
	return err;
}

/* The file is not touched until the program has ended well. */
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

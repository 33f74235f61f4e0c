// SPDX-License-Identifier: GPL-2.0
/* /dev/lakeml-lambda and its ioctls. */
#include <linux/capability.h>
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/xarray.h>

#include "lambda.h"

#define MAX_PROGRAMS	1024

struct session {
	struct xarray programs;
	u32 next_id;
	struct lambda_channel *channel;	/* set once */
};

static int load(struct session *session, struct lakeml_lambda_request *req)
{
	struct lambda_program *program = lambda_program_load(req);
	int err;

	if (IS_ERR(program))
		return PTR_ERR(program);
	err = xa_alloc_cyclic(&session->programs, &req->program, program, XA_LIMIT(1, MAX_PROGRAMS),
			      &session->next_id, GFP_KERNEL);
	if (err >= 0)
		return 0;
	lambda_program_put(program);
	return err == -EBUSY ? lambda_fail(req, -EMFILE, "a descriptor holds up to %d programs", MAX_PROGRAMS) : err;
}

static int attach(struct session *session, struct file *disk, struct lakeml_lambda_request *req)
{
	struct lambda_channel *channel;

	if (!S_ISBLK(file_inode(disk)->i_mode) || !(disk->f_mode & FMODE_READ))
		return lambda_fail(req, -ENOTBLK, "the disk is no block device that is open for reading");
	channel = lambda_channel_open(file_inode(disk)->i_rdev);
	if (!channel)
		return -ENOMEM;
	if (!cmpxchg(&session->channel, NULL, channel))
		return 0;
	lambda_channel_close(channel);
	return -EBUSY;
}

static int run_in_place(struct lambda_program *program, struct lakeml_lambda_request *req)
{
	void *memory = vmemdup_user(u64_to_user_ptr(req->out), req->out_size);
	int err;

	if (IS_ERR(memory))
		return PTR_ERR(memory);
	req->in_size = 0;
	err = lambda_program_run(program, req, memory, NULL);
	if (!err && copy_to_user(u64_to_user_ptr(req->out), memory, req->out_size))
		err = -EFAULT;
	kvfree(memory);
	return err;
}

/*
 * Make the checks of pread(2) and pwrite(2), and run the call. A write's area is checked once its
 * size is known.
 */
static int call_on_file(struct lambda_call *call)
{
	struct lakeml_lambda_request *req = call->req;
	loff_t offset = req->offset;
	int err;

	if (!(call->file->f_mode & (call->write ? FMODE_WRITE : FMODE_READ)))
		return lambda_fail(req, -EBADF, "the file is not open for %s", call->write ? "writing" : "reading");
	if (!S_ISREG(file_inode(call->file)->i_mode) || !(call->file->f_mode & FMODE_PREAD))
		return lambda_fail(req, -ESPIPE, "the descriptor is not of an ordinary file");
	if (req->offset > S64_MAX - LAKEML_LAMBDA_MAX_BYTES)
		return lambda_fail(req, -EINVAL, "the offset is negative, or too large");
	if (req->side > LAKEML_LAMBDA_ON_DEVICE)
		return lambda_fail(req, -EINVAL, "there is no side %u", req->side);
	if (!call->write)
		return rw_verify_area(READ, call->file, &offset, req->in_size) ?: lambda_dispatch(call);
	if (call->file->f_flags & O_DIRECT)
		return lambda_fail(req, -EINVAL, "a program's output cannot be written with O_DIRECT");
	call->input = vmemdup_user(u64_to_user_ptr(req->in), req->in_size);
	if (IS_ERR(call->input))
		return PTR_ERR(call->input);
	err = lambda_dispatch(call);
	kvfree(call->input);
	return err;
}

static int use_program(struct session *session, unsigned int cmd, struct file *file,
		       struct lakeml_lambda_request *req)
{
	struct lambda_call call = { .req = req, .file = file, .write = cmd == LAKEML_LAMBDA_PWRITE };
	int err = 0;

	xa_lock(&session->programs);
	call.program = xa_load(&session->programs, req->program);
	if (call.program && cmd == LAKEML_LAMBDA_UNLOAD)
		__xa_erase(&session->programs, req->program);
	else if (call.program)
		kref_get(&call.program->ref);
	xa_unlock(&session->programs);
	if (!call.program)
		return lambda_fail(req, -ENOENT, "program %u is not loaded on this descriptor", req->program);
	if (cmd != LAKEML_LAMBDA_UNLOAD)
		err = file ? call_on_file(&call) : run_in_place(call.program, req);
	lambda_program_put(call.program);
	return err;
}

static int serve(struct session *session, unsigned int cmd, struct lakeml_lambda_request *req)
{
	struct file *file;
	int err;

	/* Checked on every call too, because a descriptor can be passed on or inherited. */
	if (!capable(CAP_SYS_ADMIN))
		return lambda_fail(req, -EPERM, "the caller lacks CAP_SYS_ADMIN");
	if (req->abi != LAKEML_LAMBDA_ABI)
		return lambda_fail(req, -EPROTO, "the caller has ABI version %u, and the module has %d", req->abi,
				   LAKEML_LAMBDA_ABI);
	if (req->in_size > LAKEML_LAMBDA_MAX_BYTES || req->out_size > LAKEML_LAMBDA_MAX_BYTES)
		return lambda_fail(req, -E2BIG, "an input or an output has up to 64 MiB");
	if (cmd == LAKEML_LAMBDA_LOAD)
		return load(session, req);
	if (cmd == LAKEML_LAMBDA_UNLOAD || cmd == LAKEML_LAMBDA_RUN)
		return use_program(session, cmd, NULL, req);

	file = fget(req->fd);
	if (!file)
		return -EBADF;
	err = cmd == LAKEML_LAMBDA_ATTACH ? attach(session, file, req) : use_program(session, cmd, file, req);
	fput(file);
	return err;
}

static long device_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct lakeml_lambda_request __user *user = (void __user *)arg;
	struct lakeml_lambda_request req;
	int err;

	if (cmd < LAKEML_LAMBDA_LOAD || cmd > LAKEML_LAMBDA_ATTACH)
		return -ENOTTY;
	if (copy_from_user(&req, user, sizeof(req)))
		return -EFAULT;
	req.result = req.spent = req.compute_ns = 0;
	req.instruction = U32_MAX;
	memset(req.error, 0, sizeof(req.error));
	err = serve(file->private_data, cmd, &req);
	/* The call may start again, from the request as it was. */
	if (err == -ERESTARTSYS)
		return err;
	return copy_to_user(user, &req, sizeof(req)) ? -EFAULT : err;
}

static struct lambda_channel *channel_of(struct file *file)
{
	struct session *session = file->private_data;

	if (!capable(CAP_SYS_ADMIN))
		return ERR_PTR(-EPERM);
	return smp_load_acquire(&session->channel) ?: ERR_PTR(-ENOTCONN);
}

static ssize_t device_read(struct file *file, char __user *to, size_t size, loff_t *unused)
{
	struct lambda_channel *channel = channel_of(file);

	return IS_ERR(channel) ? PTR_ERR(channel) : lambda_channel_read(channel, to, size);
}

static ssize_t device_write(struct file *file, const char __user *from, size_t size, loff_t *unused)
{
	struct lambda_channel *channel = channel_of(file);

	return IS_ERR(channel) ? PTR_ERR(channel) : lambda_channel_write(channel, from, size);
}

static __poll_t device_poll(struct file *file, poll_table *table)
{
	struct lambda_channel *channel = channel_of(file);

	return IS_ERR(channel) ? EPOLLERR : lambda_channel_poll(channel, file, table);
}

static int device_open(struct inode *inode, struct file *file)
{
	struct session *session;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	session = kzalloc(sizeof(*session), GFP_KERNEL);
	if (!session)
		return -ENOMEM;
	xa_init_flags(&session->programs, XA_FLAGS_ALLOC1);
	file->private_data = session;
	return stream_open(inode, file);
}

static int device_release(struct inode *inode, struct file *file)
{
	struct session *session = file->private_data;
	struct lambda_program *program;
	unsigned long id;

	xa_for_each(&session->programs, id, program)
		lambda_program_put(program);
	xa_destroy(&session->programs);
	if (session->channel)
		lambda_channel_close(session->channel);
	kfree(session);
	return 0;
}

static const struct file_operations device_ops = {
	.owner = THIS_MODULE,
	.open = device_open,
	.release = device_release,
	.read = device_read,
	.write = device_write,
	.poll = device_poll,
	.unlocked_ioctl = device_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lakeml-lambda",
	.fops = &device_ops,
	.mode = 0600,
};

static int __init lambda_init(void)
{
	const char *failure;
	int err = lambda_self_check(&failure);

	/* While the JIT is switched off the check has no outcome, and the first program repeats it. */
	if (failure) {
		pr_notice(KBUILD_MODNAME ": its self-check failed: %s\n", failure);
		return err;
	}
	err = lambda_dispatcher_init();
	lambda_offload_init();
	if (!err && (err = misc_register(&device)))
		lambda_dispatcher_exit();
	return err;
}

static void __exit lambda_exit(void)
{
	misc_deregister(&device);
	lambda_dispatcher_exit();
}

module_init(lambda_init);
module_exit(lambda_exit);
MODULE_DESCRIPTION("Checked programs over file data, in the kernel or on a device");
MODULE_LICENSE("GPL");

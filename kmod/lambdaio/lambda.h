/* SPDX-License-Identifier: GPL-2.0 */
/* What the parts of lakeml_lambda.ko share. */
#ifndef LAKEML_LAMBDA_PRIVATE_H
#define LAKEML_LAMBDA_PRIVATE_H

#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/poll.h>

#include "portable/dispatch.h"
#include "portable/wire.h"

struct lambda_program {
	struct kref ref;
	u64 serial;
	void *image;
	size_t image_size;
	struct bpf_prog *jitted;
	u32 period, length;
	struct mutex lock;		/* protects the profiles */
	struct list_head profiles;	/* the one that was used last comes first */
	u32 profile_count;
	struct sbpf_program checked;
};

/* One pread or pwrite. */
struct lambda_call {
	struct lakeml_lambda_request *req;
	struct lambda_program *program;
	struct file *file;
	bool write;
	bool profiled;
	void *input;			/* of a write */
	u64 queued_ns;			/* spent waiting for a core of the device */
	struct lambda_times times;
};

#define lambda_fail(req, err, ...) (scnprintf((req)->error, sizeof((req)->error), __VA_ARGS__), (err))

/* program.c. lambda_jit() fails with -EOPNOTSUPP if the kernel would interpret the code. */
struct bpf_prog *lambda_jit(const struct bpf_insn *code, u32 count);
u32 lambda_call_jitted(const struct bpf_prog *prog, void *context);
/* Create a program, which takes over the image. kvfree() must be able to free that. */
struct lambda_program *lambda_program_create(void *image, size_t size, struct lakeml_lambda_request *req);
/* Create a user's program. This fails until the self-check has passed. */
struct lambda_program *lambda_program_load(struct lakeml_lambda_request *req);
void lambda_program_put(struct lambda_program *program);
/* Without an input, r2 is the output's size, and r0 need not be a size. */
int lambda_program_run(struct lambda_program *program, struct lakeml_lambda_request *req, void *output,
		       const void *input);
int lambda_report(struct lakeml_lambda_request *req, const struct lambda_reply *outcome, bool sized);

/*
 * selfcheck.c. Runs the known-answer programs, unless their outcome is known, and returns 0 if they
 * have passed. A wrong answer sets *failure, for good. After any other error they may be tried again.
 */
int lambda_self_check(const char **failure);

/* dispatcher.c */
int lambda_dispatch(struct lambda_call *call);
void lambda_forget_profiles(struct lambda_program *program);
int lambda_dispatcher_init(void);
void lambda_dispatcher_exit(void);

/*
 * host.c and offload.c. A device call returns -EOPNOTSUPP or -ENODEV if it did nothing, and the
 * host can take over.
 */
int lambda_host_read(struct lambda_call *call);
int lambda_host_write(struct lambda_call *call);
int lambda_device_read(struct lambda_call *call);
int lambda_device_write(struct lambda_call *call);
/* vfs_fallocate(), at a moment when it need not wait for a pin of offload.c's to expire. */
int lambda_preallocate(struct file *file, loff_t start, u64 size);
void lambda_offload_init(void);

/*
 * extents.c. Before mapping, flush the range, and do not hold the inode's lock. It returns the
 * number of extents.
 */
bool lambda_is_stored_raw(struct file *file);
int lambda_map_extents(struct inode *inode, u64 offset, u64 size, bool write, struct lambda_extent **extents);

/* channel.c: one core of a device. */
struct lambda_channel;

struct lambda_channel *lambda_channel_open(dev_t disk);
void lambda_channel_close(struct lambda_channel *channel);
ssize_t lambda_channel_read(struct lambda_channel *channel, char __user *to, size_t size);
ssize_t lambda_channel_write(struct lambda_channel *channel, const char __user *from, size_t size);
__poll_t lambda_channel_poll(struct lambda_channel *channel, struct file *file, poll_table *table);

u32 lambda_cores(dev_t disk);
struct lambda_channel *lambda_channel_take(dev_t disk);
void lambda_channel_give_back(struct lambda_channel *channel);
/* Fills in the command's program. Free the reply with kvfree(). */
struct lambda_reply *lambda_channel_ask(struct lambda_channel *channel, const struct lambda_program *program,
					struct lambda_command *command, const struct lambda_extent *extents,
					const void *input);

#endif

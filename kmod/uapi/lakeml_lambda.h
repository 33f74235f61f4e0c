/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* The lambda calls: the ABI of /dev/lakeml-lambda, and its C interface. See docs/reference/lambda.md. */
#ifndef LAKEML_LAMBDA_H
#define LAKEML_LAMBDA_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define LAKEML_LAMBDA_DEVICE	"/dev/lakeml-lambda"
#define LAKEML_LAMBDA_ABI	1
#define LAKEML_LAMBDA_MAX_BYTES	(64 << 20)	/* of a call's input, and of its output */
#define LAKEML_LAMBDA_PERIOD	200
#define LAKEML_LAMBDA_LENGTH	5

#define LAKEML_SBPF_MAGIC	0x46504273	/* "sBPF" */
#define LAKEML_SBPF_VERSION	1
#define LAKEML_SBPF_MAX_COUNT	8192
#define LAKEML_SBPF_MAX_DATA	(16 << 20)

/* A program sees these addresses wherever it runs, and never a real one. */
enum lakeml_sbpf_region { LAKEML_SBPF_STACK, LAKEML_SBPF_OUTPUT, LAKEML_SBPF_INPUT, LAKEML_SBPF_DATA };
#define LAKEML_SBPF_ADDRESS(region)	(((region) + 1) << 28)

/* Followed by count instructions of 8 bytes, and then by the read-only data. */
struct lakeml_sbpf_image {
	__u32 magic;
	__u32 version;
	__u32 count;
	__u32 entry;
	__u64 data_size;
	__u64 budget;		/* back edges and calls in one run; 0 for the default */
};

enum lakeml_lambda_side { LAKEML_LAMBDA_AUTO, LAKEML_LAMBDA_KERNEL, LAKEML_LAMBDA_ON_DEVICE };

struct lakeml_lambda_request {
	__u32 abi;
	__u32 program;		/* LOAD sets it */
	__s32 fd;
	__u32 side;		/* where to run; on return, where it ran */
	__u64 offset;
	__u64 in;		/* LOAD: the image. PWRITE: the input */
	__u64 in_size;		/* on return from PREAD, the bytes that the file had */
	__u64 out;		/* PREAD: the output. RUN: the memory, in and out */
	__u64 out_size;		/* the most that the program may write */
	__u32 period;		/* LOAD: of profiling; 0 for the defaults */
	__u32 length;
	/* The module sets the rest. */
	__u64 result;		/* r0 */
	__u64 spent;		/* of the budget */
	__u64 compute_ns;
	__u32 instruction;	/* with ENOEXEC, ERANGE, ETIME and ELOOP */
	char error[132];
};

#define LAKEML_LAMBDA_IOC(n)	_IOWR(0xB9, 0x80 + (n), struct lakeml_lambda_request)
#define LAKEML_LAMBDA_LOAD	LAKEML_LAMBDA_IOC(0)
#define LAKEML_LAMBDA_UNLOAD	LAKEML_LAMBDA_IOC(1)
#define LAKEML_LAMBDA_PREAD	LAKEML_LAMBDA_IOC(2)
#define LAKEML_LAMBDA_PWRITE	LAKEML_LAMBDA_IOC(3)
#define LAKEML_LAMBDA_RUN	LAKEML_LAMBDA_IOC(4)	/* on no file: r1 is the memory, and r2 its size */
#define LAKEML_LAMBDA_ATTACH	LAKEML_LAMBDA_IOC(5)	/* private: serve the disk at fd as one core */

#ifndef __KERNEL__
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/types.h>

/*
 * lambdas is a descriptor of LAKEML_LAMBDA_DEVICE, and its programs last until it is closed.
 * Each call returns -1 and sets errno if it fails. Make the ioctl yourself to read the reason.
 */
static inline int lakeml_load_lambda(int lambdas, const void *image, size_t size)
{
	struct lakeml_lambda_request req = { .abi = LAKEML_LAMBDA_ABI, .in = (size_t)image, .in_size = size };

	return ioctl(lambdas, LAKEML_LAMBDA_LOAD, &req) ? -1 : (int)req.program;
}

static inline int lakeml_unload_lambda(int lambdas, int program)
{
	struct lakeml_lambda_request req = { .abi = LAKEML_LAMBDA_ABI, .program = (__u32)program };

	return ioctl(lambdas, LAKEML_LAMBDA_UNLOAD, &req);
}

/* Run the program over length bytes of the file. Returns the size of its output. */
static inline ssize_t lakeml_pread_lambda(int lambdas, int program, int fd, void *out, size_t out_size,
					  size_t length, off_t offset)
{
	struct lakeml_lambda_request req = {
		.abi = LAKEML_LAMBDA_ABI, .program = (__u32)program, .fd = fd, .offset = (__u64)offset,
		.in_size = length, .out = (size_t)out, .out_size = out_size,
	};

	return ioctl(lambdas, LAKEML_LAMBDA_PREAD, &req) ? -1 : (ssize_t)req.result;
}

/* Write what the program makes of in, up to out_size bytes. Returns how many. */
static inline ssize_t lakeml_pwrite_lambda(int lambdas, int program, int fd, const void *in, size_t in_size,
					   size_t out_size, off_t offset)
{
	struct lakeml_lambda_request req = {
		.abi = LAKEML_LAMBDA_ABI, .program = (__u32)program, .fd = fd, .offset = (__u64)offset,
		.in = (size_t)in, .in_size = in_size, .out_size = out_size,
	};

	return ioctl(lambdas, LAKEML_LAMBDA_PWRITE, &req) ? -1 : (ssize_t)req.result;
}
#endif

#endif

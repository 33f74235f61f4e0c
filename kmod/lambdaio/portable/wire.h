/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Between the host and one core of a device: a command, and then its reply. It is private to lakeml. */
#ifndef LAKEML_WIRE_H
#define LAKEML_WIRE_H

#include "sbpf.h"

#define LAMBDA_KEPT		16	/* programs that a core holds */
#define LAMBDA_MAX_EXTENTS	(LAKEML_LAMBDA_MAX_BYTES / 1024 + 1)

enum lambda_op {
	LAMBDA_READ,		/* run on the extents; the reply has the output */
	LAMBDA_COMPUTE,		/* run on the input, and keep the output */
	LAMBDA_COMMIT,		/* write the kept output to the extents */
};

/* Followed by the image, if the core lacks it; by the extents; and for COMPUTE by the input. */
struct lambda_command {
	u32 op;
	u32 kept;		/* the program's place in the core */
	u64 image_size;
	u64 extents;
	u64 in_size;
	u64 out_size;
};

/* What no extent covers reads as zeros. */
struct lambda_extent {
	u64 at;			/* in the buffer */
	u64 disk;
	u64 size;
};

struct lambda_reply {
	s64 error;		/* as a run's; -EROFS if a commit has written nothing; or -EIO */
	u64 pc;
	u64 r0;
	u64 spent;
	u64 compute_ns;
	u64 busy_ns;		/* of the media and the link, for the whole call so far */
	u64 plain_ns;		/* what that would be if the host did the computing */
	u64 size;		/* of the output that follows */
};

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Which side should run a request: lambda-IO's cost model, for one file and one program. */
#ifndef LAKEML_DISPATCH_H
#define LAKEML_DISPATCH_H

#include "../../portable/port.h"
#include "../../uapi/lakeml_lambda.h"

/*
 * Times for a byte of input. In the paper's terms, for a read: 1/Bs + 1/Bd, for a byte that is not
 * cached; 1/Bh; 1/Bs + alpha/Bd; and 1/(beta Bh).
 */
enum lambda_rate { HOST_IO, HOST_COMPUTE, DEVICE_IO, DEVICE_COMPUTE, LAMBDA_RATES };

/* The first four are the rates' shares of the request's time on both sides, in 1024ths. */
enum { LAMBDA_MARGIN = LAMBDA_RATES, LAMBDA_CACHED, LAMBDA_WRITE, LAMBDA_LOAD, LAMBDA_FEATURES };

struct lambda_profile {
	u64 requests;
	u32 period;
	u32 length;
	struct {
		u64 estimate;		/* picoseconds; 0 until there is a sample */
		u64 sum, least, most;
		u32 samples;
		bool settled;
	} rates[LAMBDA_RATES];
};

struct lambda_choice {
	enum lakeml_lambda_side side;
	bool profiled;		/* the side is not the model's: time the request, and call lambda_learn() */
	s64 features[LAMBDA_FEATURES];
};

/* load is the requests in flight, this one among them, for each core of the device, in 16ths. */
void lambda_choose(struct lambda_profile *profile, u64 bytes, u64 uncached, bool write, u32 load,
		   struct lambda_choice *choice);
void lambda_learn(struct lambda_profile *profile, enum lakeml_lambda_side side, u64 bytes, u64 uncached,
		  u64 io_ns, u64 compute_ns);

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* lambda-IO's cost model, which chooses the side that runs a request, for one file and one program. */
#ifndef LAKEML_DISPATCH_H
#define LAKEML_DISPATCH_H

#include "../../portable/port.h"
#include "../../uapi/lakeml_lambda.h"

/*
 * Times for a byte of input. The first four are as a request meets them, among others. The last two
 * are the drive's own account of how long it is busy: for a read, 1/Bs + 1/Bd and 1/Bs + alpha/Bd.
 */
enum lambda_rate { HOST_IO, HOST_COMPUTE, DEVICE_IO, DEVICE_COMPUTE, HOST_BUSY, DEVICE_BUSY, LAMBDA_RATES };

/* The first four are the parts of a lone request's time on both sides, in 1024ths of their sum. */
enum { LAMBDA_MARGIN = HOST_BUSY, LAMBDA_CACHED, LAMBDA_WRITE, LAMBDA_IN_FLIGHT, LAMBDA_CORES, LAMBDA_FEATURES };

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

struct lambda_ask {
	u64 bytes;
	u64 uncached;		/* all of a write's bytes count as uncached */
	bool write;
	u32 in_flight;		/* requests of any file, this one among them */
	u32 cores;		/* of the device */
};

struct lambda_times {
	u64 io_ns;		/* without the wait for a core of the device */
	u64 compute_ns;
	u64 host_busy_ns;	/* these two come from the device */
	u64 device_busy_ns;
};

void lambda_choose(struct lambda_profile *profile, const struct lambda_ask *ask, struct lambda_choice *choice);
void lambda_learn(struct lambda_profile *profile, const struct lambda_ask *ask, enum lakeml_lambda_side side,
		  const struct lambda_times *times);

#endif

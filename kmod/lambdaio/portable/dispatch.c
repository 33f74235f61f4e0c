// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "dispatch.h"

#define MAX_RATE	(1ULL << 34)	/* keeps every product below inside 64 bits */

/* Less says little about the disk. */
static bool is_mostly_read(u64 bytes, u64 uncached)
{
	return 4 * uncached >= bytes;
}

void lambda_choose(struct lambda_profile *profile, u64 bytes, u64 uncached, bool write, u32 load,
		   struct lambda_choice *choice)
{
	u64 turn = profile->requests++ % profile->period, times[LAMBDA_RATES], host, device;
	u64 missing = 1024 * uncached / bytes;
	bool host_unknown = !profile->rates[is_mostly_read(bytes, uncached) ? HOST_IO : HOST_COMPUTE].estimate;
	u32 i;

	for (i = 0; i < LAMBDA_RATES; i++)
		times[i] = profile->rates[i].estimate * (i == HOST_IO ? missing : 1024);
	host = times[HOST_IO] + times[HOST_COMPUTE];
	device = times[DEVICE_IO] + times[DEVICE_COMPUTE];
	for (i = 0; i < LAMBDA_RATES; i++)
		choice->features[i] = 1024 * times[i] / (host + device + 1);
	choice->features[LAMBDA_MARGIN] = 1024 * ((s64)host - (s64)device) / (s64)(host + device + 1);
	choice->features[LAMBDA_CACHED] = 1024 - missing;
	choice->features[LAMBDA_WRITE] = write;
	choice->features[LAMBDA_LOAD] = load;

	/* The sides take turns, where the paper runs each of these requests on both. */
	choice->profiled = turn < 2 * profile->length || host_unknown || !device;
	if (turn < 2 * profile->length)
		choice->side = turn % 2 ? LAKEML_LAMBDA_KERNEL : LAKEML_LAMBDA_ON_DEVICE;
	else if (choice->profiled)
		choice->side = device ? LAKEML_LAMBDA_KERNEL : LAKEML_LAMBDA_ON_DEVICE;
	else
		choice->side = device < host ? LAKEML_LAMBDA_ON_DEVICE : LAKEML_LAMBDA_KERNEL;
}

/* The mean of a profile's samples, less the largest and the smallest. */
static void sample(struct lambda_profile *profile, enum lambda_rate which, u64 ns, u64 bytes)
{
	__typeof__(profile->rates[0]) *rate = &profile->rates[which];
	u64 value = lakeml_clamp(1000 * ns / bytes, 1, MAX_RATE);

	if (!rate->samples++) {
		rate->sum = rate->most = 0;
		rate->least = MAX_RATE;
	}
	rate->sum += value;
	rate->least = lakeml_min(rate->least, value);
	rate->most = lakeml_max(rate->most, value);
	if (rate->settled && rate->samples < profile->length)
		return;
	if (rate->samples < 3)
		rate->estimate = rate->sum / rate->samples;
	else
		rate->estimate = (rate->sum - rate->least - rate->most) / (rate->samples - 2);
	if (rate->samples >= profile->length) {
		rate->samples = 0;
		rate->settled = true;
	}
}

void lambda_learn(struct lambda_profile *profile, enum lakeml_lambda_side side, u64 bytes, u64 uncached,
		  u64 io_ns, u64 compute_ns)
{
	if (side == LAKEML_LAMBDA_ON_DEVICE) {
		sample(profile, DEVICE_IO, io_ns, bytes);
		sample(profile, DEVICE_COMPUTE, compute_ns, bytes);
		return;
	}
	/* Mapping what is cached takes time too. */
	sample(profile, HOST_COMPUTE, compute_ns + (uncached ? 0 : io_ns), bytes);
	if (is_mostly_read(bytes, uncached))
		sample(profile, HOST_IO, io_ns, uncached);
}

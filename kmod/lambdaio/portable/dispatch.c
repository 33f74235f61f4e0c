// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "dispatch.h"

/* These keep every product below inside 64 bits. */
#define MAX_RATE	(1ULL << 32)
#define MAX_IN_FLIGHT	128

/* Return whether enough of a request is uncached for its time to say something about the disk. */
static bool is_mostly_read(const struct lambda_ask *ask)
{
	return 4 * ask->uncached >= ask->bytes;
}

/*
 * The time from one request's end to the next's, when several share the drive and compute apart:
 * mean value analysis. For one request it is the paper's sum.
 */
static u64 pace(u64 shared, u64 apart, u32 requests)
{
	u64 at_drive = 0, time = 0;	/* the first in 1024ths of a request */
	u32 n;

	for (n = 1; n <= requests; n++) {
		u64 stay = shared * (1024 + at_drive) / 1024;

		time = (stay + apart) / n;
		at_drive = 1024 * stay / (time + 1);
	}
	return time;
}

/*
 * Split a time into I/O and compute. What the drive does not report, corrected for concurrency,
 * counts as compute.
 */
static void split(const struct lambda_profile *profile, u64 missing, u32 in_flight, u64 *parts)
{
	u64 host = profile->rates[HOST_IO].estimate, device = profile->rates[DEVICE_IO].estimate;
	u64 crowd = lakeml_clamp(1024 * device / (profile->rates[DEVICE_BUSY].estimate ?: 1), 1024, 1024 * in_flight);

	parts[HOST_IO] = lakeml_min(host, profile->rates[HOST_BUSY].estimate) * missing;
	parts[DEVICE_IO] = profile->rates[DEVICE_BUSY].estimate * 1024;
	parts[HOST_COMPUTE] = lakeml_max(1024 * host * missing / crowd, parts[HOST_IO]) - parts[HOST_IO];
	parts[DEVICE_COMPUTE] = lakeml_max(1024 * device * 1024 / crowd, parts[DEVICE_IO]) - parts[DEVICE_IO];
	parts[HOST_COMPUTE] += profile->rates[HOST_COMPUTE].estimate * 1024;
	parts[DEVICE_COMPUTE] += profile->rates[DEVICE_COMPUTE].estimate * 1024;
}

void lambda_choose(struct lambda_profile *profile, const struct lambda_ask *ask, struct lambda_choice *choice)
{
	u64 turn = profile->requests % profile->period, missing = 1024 * ask->uncached / ask->bytes;
	bool host_unknown = !profile->rates[is_mostly_read(ask) ? HOST_IO : HOST_COMPUTE].estimate;
	u32 in_flight = lakeml_clamp(ask->in_flight, 1, MAX_IN_FLIGHT), i;
	u64 parts[LAMBDA_MARGIN], host, device;

	split(profile, missing, in_flight, parts);
	host = pace(parts[HOST_IO], parts[HOST_COMPUTE], in_flight);
	device = pace(parts[DEVICE_IO], parts[DEVICE_COMPUTE], lakeml_min(in_flight, ask->cores));
	for (i = 0; i < LAMBDA_MARGIN; i++)
		choice->features[i] = 1024 * parts[i] / (parts[0] + parts[1] + parts[2] + parts[3] + 1);
	choice->features[LAMBDA_MARGIN] = 1024 * ((s64)host - (s64)device) / (s64)(host + device + 1);
	choice->features[LAMBDA_CACHED] = 1024 - missing;
	choice->features[LAMBDA_WRITE] = ask->write;
	choice->features[LAMBDA_IN_FLIGHT] = in_flight;
	choice->features[LAMBDA_CORES] = ask->cores;

	/* The sides take turns, where the paper runs each of these requests on both. */
	choice->profiled = turn < 2 * profile->length || host_unknown || !device;
	if (choice->profiled && !ask->uncached) {
		/* Do not make the device read cached data: its turn waits for an uncached request. */
		choice->side = LAKEML_LAMBDA_KERNEL;
		return;
	}
	profile->requests++;
	if (turn < 2 * profile->length)
		choice->side = turn % 2 ? LAKEML_LAMBDA_KERNEL : LAKEML_LAMBDA_ON_DEVICE;
	else if (choice->profiled)
		choice->side = device ? LAKEML_LAMBDA_KERNEL : LAKEML_LAMBDA_ON_DEVICE;
	else
		choice->side = device < host ? LAKEML_LAMBDA_ON_DEVICE : LAKEML_LAMBDA_KERNEL;
}

/* Return the mean of a profile's samples, without the largest and the smallest. */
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

void lambda_learn(struct lambda_profile *profile, const struct lambda_ask *ask, enum lakeml_lambda_side side,
		  const struct lambda_times *times)
{
	if (side == LAKEML_LAMBDA_ON_DEVICE) {
		/*
		 * If the drive reports no time, it handed the call back to the host, and the whole
		 * I/O time is charged to it.
		 */
		sample(profile, DEVICE_BUSY, times->device_busy_ns ?: times->io_ns, ask->bytes);
		sample(profile, HOST_BUSY, times->host_busy_ns ?: times->io_ns, ask->bytes);
		sample(profile, DEVICE_IO, times->io_ns, ask->bytes);
		sample(profile, DEVICE_COMPUTE, times->compute_ns, ask->bytes);
		return;
	}
	/* Mapping what is cached takes time too. */
	sample(profile, HOST_COMPUTE, times->compute_ns + (ask->uncached ? 0 : times->io_ns), ask->bytes);
	if (is_mostly_read(ask))
		sample(profile, HOST_IO, times->io_ns, ask->uncached);
}

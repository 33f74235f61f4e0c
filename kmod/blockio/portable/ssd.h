/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The timing of a made-up NVMe drive: it holds no data. The simulator and the
 * stand-in disks both run this. The caller serializes the calls on one drive.
 */
#ifndef LAKEML_SSD_H
#define LAKEML_SSD_H

#include "../../portable/port.h"

#define LAKEML_SSD_CHANNELS	8
#define LAKEML_SSD_DIES		4	/* on each channel */
/* A larger request is timed as one of this size. */
#define LAKEML_SSD_MAX_REQUEST	(32ULL << 20)

/* Each free_at is when that part will have done all that it has begun or promised. */
struct lakeml_die {
	u64 free_at;
	u64 random;		/* its own, so that reads do not change what a collection costs */
	u32 waiting;		/* pages in the buffer that it has yet to program */
	u32 erased;		/* pages that it can program before it must collect garbage */
};

struct lakeml_channel {
	u64 free_at;
	struct lakeml_die die[LAKEML_SSD_DIES];
};

/* It has no pointers: a copy is a drive in the same state. */
struct lakeml_ssd {
	struct lakeml_channel channel[LAKEML_SSD_CHANNELS];
	u64 link_free_at[2];	/* by is_read */
	u64 room_at;		/* when the buffer will have had room for every write so far */
	u64 gathered;		/* bytes toward the next stripe */
	u64 random;
};

void lakeml_ssd_init(struct lakeml_ssd *ssd, u64 seed);

/* Return when the request will complete, which is after now_ns. now_ns must never decrease. */
u64 lakeml_ssd_submit(struct lakeml_ssd *ssd, u64 now_ns, u64 offset, u64 size, bool is_read);

/* Return a lower bound on a read's latency, whatever the drive's state. */
u64 lakeml_ssd_fastest_read(u64 offset, u64 size);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels lives here, found by feature and never by version. */
#ifndef LAKEML_COMPAT_H
#define LAKEML_COMPAT_H

#include <linux/blk-mq.h>
#include <linux/hrtimer.h>
#include <linux/preempt.h>
#include <linux/task_work.h>
#include <net/genetlink.h>

/*
 * 0 in a task, 1 in a softirq, 2 in a hardirq, 3 in an NMI. The kernel's own
 * interrupt_context_level() is newer than the rest of what the modules need
 * ("tracing/perf: Add interrupt_context_level() helper").
 */
#define LAKEML_CONTEXTS 4

static inline unsigned int lakeml_context(void)
{
	if (in_nmi())
		return 3;
	if (hardirq_count())
		return 2;
	return in_serving_softirq() ? 1 : 0;
}

/* compat.mk looks for each LAKEML_HAS_ in the kernel's headers. */
#ifndef LAKEML_HAS_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer, enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

/* Older kernels can ask no more of a group's listeners than CAP_NET_ADMIN. */
#ifndef GENL_MCAST_CAP_SYS_ADMIN
#define GENL_MCAST_CAP_SYS_ADMIN GENL_UNS_ADMIN_PERM
#endif

#ifdef LAKEML_HAS_FILE_KATTR
typedef struct file_kattr lakeml_fileattr;
#else
typedef struct fileattr lakeml_fileattr;
#endif

/* Whether splice() has a way into the page cache that is not filemap_read(). */
#ifdef LAKEML_HAS_FILEMAP_SPLICE
#define LAKEML_SPLICES_APART 1
#else
#define LAKEML_SPLICES_APART 0
#endif

/* Debian's kernels export task_work_add(), and kernel.org's do not. This may run under a runqueue's lock. */
#ifndef LAKEML_HAS_TASK_WORK
#define LAKEML_TASK_WORK 0
#define lakeml_task_work_add(task, work) (-EOPNOTSUPP)
#elif defined(LAKEML_HAS_TWAF_NO_ALLOC)
#define LAKEML_TASK_WORK 1
#define lakeml_task_work_add(task, work) task_work_add(task, work, TWA_RESUME | TWAF_NO_ALLOC)
#else
#define LAKEML_TASK_WORK 1
#define lakeml_task_work_add(task, work) task_work_add(task, work, TWA_RESUME)
#endif

/* An allocator's own name, where the usual one is a macro that profiles its callers. */
#ifdef LAKEML_HAS_NOPROF
#define lakeml_unprofiled(function) function##_noprof
#else
#define lakeml_unprofiled(function) function
#endif

/* A disk that does not rotate, and takes requests of up to that many sectors. */
static inline struct gendisk *lakeml_alloc_disk(struct blk_mq_tag_set *tags, void *data, u32 sectors)
{
#ifdef LAKEML_HAS_DISK_LIMITS
	struct queue_limits limits = { .max_hw_sectors = sectors, .max_segments = sectors };

	return blk_mq_alloc_disk(tags, &limits, data);
#else
	struct gendisk *disk = blk_mq_alloc_disk(tags, data);

	if (!IS_ERR(disk)) {
		blk_queue_flag_set(QUEUE_FLAG_NONROT, disk->queue);
		blk_queue_max_hw_sectors(disk->queue, sectors);
		blk_queue_max_segments(disk->queue, sectors);
	}
	return disk;
#endif
}

#endif

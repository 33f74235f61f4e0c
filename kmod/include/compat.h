/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels lives here, found by feature and never by version. */
#ifndef LAKEML_COMPAT_H
#define LAKEML_COMPAT_H

#include <linux/blk-mq.h>
#include <linux/hrtimer.h>
#include <linux/preempt.h>
#include <linux/task_work.h>
#include <linux/workqueue.h>
#include <linux/writeback.h>
#include <net/genetlink.h>

/* compat.mk looks for each LAKEML_HAS_ in the kernel's headers, or among its exported symbols. */
#ifdef LAKEML_HAS_FOLIO_BATCH_H
#include <linux/folio_batch.h>
#else
#include <linux/pagevec.h>
#endif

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

/*
 * Whether the caller of page_cache_ra_unbounded() takes the mapping's invalidate_lock. No header shows
 * that, but the lock was moved out for fsverity_readahead(), which calls it with the lock held.
 */
#ifdef LAKEML_HAS_FSVERITY_READAHEAD
#define LAKEML_READAHEAD_CALLER_LOCKS 1
#else
#define LAKEML_READAHEAD_CALLER_LOCKS 0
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

/* system_unbound_wq has been renamed, and work that is queued under the old name causes a warning. */
#ifdef LAKEML_HAS_DFL_WQ
#define lakeml_unbound_wq system_dfl_wq
#else
#define lakeml_unbound_wq system_unbound_wq
#endif

/* The member of an inode that holds I_CLEAR and the like. */
#ifdef LAKEML_HAS_INODE_STATE_STRUCT
#define lakeml_inode_state(inode) ((inode)->i_state.__state)
#else
#define lakeml_inode_state(inode) ((inode)->i_state)
#endif

/* Give an inode the writeback domain that its pages are counted in, unless it has one. */
static inline void lakeml_attach_writeback(struct inode *inode, struct folio *folio)
{
#if defined(LAKEML_HAS_INODE_ATTACH_WB)
	/* Older kernels take a page. */
	inode_attach_wb(inode, (void *)folio);
#elif defined(CONFIG_CGROUP_WRITEBACK)
	/* Some kernels export that only as a step of starting a writeback, which may then be left empty. */
	struct writeback_control control = { .sync_mode = WB_SYNC_NONE };

	if (!READ_ONCE(inode->i_wb)) {
		wbc_attach_fdatawrite_inode(&control, inode);
		wbc_detach_inode(&control);
	}
#endif
}

/* The arguments of the tracepoint sched_process_exit. */
#ifdef LAKEML_HAS_EXIT_GROUP_DEAD
#define LAKEML_PROCESS_EXIT_ARGUMENTS(task) struct task_struct *task, bool group_dead
#else
#define LAKEML_PROCESS_EXIT_ARGUMENTS(task) struct task_struct *task
#endif

#ifdef CONFIG_X86_64
#include <asm/tlbflush.h>

/* Flush every process's entries from this CPU's TLB. Newer kernels export __flush_tlb_all() only to KVM. */
#ifdef LAKEML_HAS_FLUSH_TLB_ALL
#define lakeml_can_flush_tlb() true
#define lakeml_flush_tlb() __flush_tlb_all()
#else
/* With PCIDs, a write to CR3 flushes only the current address space. */
#define lakeml_can_flush_tlb() (boot_cpu_has(X86_FEATURE_INVPCID) || !boot_cpu_has(X86_FEATURE_PCID))

static inline void lakeml_flush_tlb(void)
{
	lockdep_assert_irqs_disabled();
	if (boot_cpu_has(X86_FEATURE_INVPCID))
		invpcid_flush_all_nonglobals();
	else
		write_cr3(__read_cr3());
}
#endif
#endif

/* An allocator's own name, where the usual one is a macro that profiles its callers. */
#ifdef LAKEML_HAS_NOPROF
#define lakeml_unprofiled(function) function##_noprof
#else
#define lakeml_unprofiled(function) function
#endif

/* The type of the last argument of a block driver's init_request(): int, or unsigned int in older kernels. */
typedef typeof(_Generic(((struct blk_mq_ops *)NULL)->init_request,
			int (*)(struct blk_mq_tag_set *, struct request *, unsigned int, int): 0,
			default: 0U)) lakeml_request_node;

/* Whether a device-mapper table may write ("block: replace fmode_t with a block-specific type for block open flags"). */
#ifdef BLK_OPEN_WRITE
#define lakeml_table_is_writable(ti) (dm_table_get_mode((ti)->table) & BLK_OPEN_WRITE)
#else
#define lakeml_table_is_writable(ti) (dm_table_get_mode((ti)->table) & FMODE_WRITE)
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

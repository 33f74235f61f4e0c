// SPDX-License-Identifier: GPL-2.0
/* RAM disks whose requests take as long as on the simulator's drive, including its stalls. */
#include <linux/highmem.h>
#include <linux/ioprio.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "../include/lakeml.h"
#include "../include/compat.h"
#include "portable/ssd.h"

#define MAX_DISKS	8
#define MAX_SECTORS	2048

struct standin {
	struct blk_mq_tag_set tags;
	struct gendisk *disk;
	u8 *data;
	u32 slowdown;
	u32 media_mbps, link_mbps;
	u64 busy_until;
	spinlock_t lock;
	u64 born;
	struct lakeml_ssd ssd;
};

/* Guarded by the module's parameter lock. All but `disks` apply to the disks that are created next. */
static unsigned int mib = 64, slowdown = 1, seed, media_mbps, link_mbps, disks;
static bool stores = true;
static struct standin *standins[MAX_DISKS];

static enum hrtimer_restart finish(struct hrtimer *timer)
{
	blk_mq_end_request(blk_mq_rq_from_pdu(timer), BLK_STS_OK);
	return HRTIMER_NORESTART;
}

static void transfer(struct standin *standin, struct request *rq)
{
	size_t at = blk_rq_pos(rq) << SECTOR_SHIFT;
	struct req_iterator iter;
	struct bio_vec part;

	rq_for_each_segment(part, rq, iter) {
		if (req_op(rq) == REQ_OP_WRITE && standin->data)
			memcpy_from_bvec(standin->data + at, &part);
		else if (standin->data)
			memcpy_to_bvec(&part, standin->data + at);
		else if (req_op(rq) == REQ_OP_READ)
			memzero_bvec(&part);
		at += part.bv_len;
	}
}

/* One transfer at a time. Requests of the idle class stand for the drive's own, and cross no link. */
static u64 submit_steadily(struct standin *standin, u64 now, struct request *rq)
{
	u64 work = 1000ULL * blk_rq_bytes(rq), takes = div_u64(work, standin->media_mbps);

	if (IOPRIO_PRIO_CLASS(req_get_ioprio(rq)) != IOPRIO_CLASS_IDLE)
		takes += div_u64(work, standin->link_mbps);
	return standin->busy_until = max(standin->busy_until, now) + takes;
}

static blk_status_t queue_rq(struct blk_mq_hw_ctx *hctx, const struct blk_mq_queue_data *queued)
{
	struct standin *standin = hctx->queue->queuedata;
	struct request *rq = queued->rq;
	unsigned long flags;
	u64 now, done;

	if (req_op(rq) != REQ_OP_READ && req_op(rq) != REQ_OP_WRITE)
		return BLK_STS_NOTSUPP;
	blk_mq_start_request(rq);
	spin_lock_irqsave(&standin->lock, flags);
	now = div_u64(ktime_get_ns() - standin->born, standin->slowdown);
	if (standin->media_mbps && standin->link_mbps)
		done = submit_steadily(standin, now, rq);
	else
		done = lakeml_ssd_submit(&standin->ssd, now, blk_rq_pos(rq) << SECTOR_SHIFT, blk_rq_bytes(rq),
					 req_op(rq) == REQ_OP_READ);
	spin_unlock_irqrestore(&standin->lock, flags);
	transfer(standin, rq);
	hrtimer_start(blk_mq_rq_to_pdu(rq), standin->born + done * standin->slowdown, HRTIMER_MODE_ABS);
	return BLK_STS_OK;
}

static int init_request(struct blk_mq_tag_set *tags, struct request *rq, unsigned int hctx,
			lakeml_request_node node)
{
	hrtimer_setup(blk_mq_rq_to_pdu(rq), finish, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	return 0;
}

/* A request counts as finished before its timer function returns, so wait for that. */
static void exit_request(struct blk_mq_tag_set *tags, struct request *rq, unsigned int hctx)
{
	hrtimer_cancel(blk_mq_rq_to_pdu(rq));
}

static const struct blk_mq_ops queue_ops = {
	.queue_rq = queue_rq,
	.init_request = init_request,
	.exit_request = exit_request,
};

static const struct block_device_operations disk_ops = { .owner = THIS_MODULE };

static int add_standin(unsigned int index)
{
	struct standin *standin = vzalloc(sizeof(*standin));
	struct gendisk *disk;
	int err = -ENOMEM;

	if (!standin)
		return err;
	standin->data = stores ? vzalloc((size_t)mib << 20) : NULL;
	if (stores && !standin->data)
		goto err_memory;
	spin_lock_init(&standin->lock);
	standin->slowdown = slowdown;
	standin->media_mbps = media_mbps;
	standin->link_mbps = link_mbps;
	standin->born = ktime_get_ns();
	lakeml_ssd_init(&standin->ssd, (u64)seed * MAX_DISKS + index);

	standin->tags.ops = &queue_ops;
	standin->tags.nr_hw_queues = 2;		/* with one, the disk would get an I/O scheduler */
	standin->tags.queue_depth = 1024;
	standin->tags.numa_node = NUMA_NO_NODE;
	standin->tags.cmd_size = sizeof(struct hrtimer);
	err = blk_mq_alloc_tag_set(&standin->tags);
	if (err)
		goto err_memory;
	disk = lakeml_alloc_disk(&standin->tags, standin, MAX_SECTORS);
	err = PTR_ERR_OR_ZERO(disk);
	if (err)
		goto err_tags;
	disk->fops = &disk_ops;
	disk->flags |= GENHD_FL_NO_PART;
	snprintf(disk->disk_name, sizeof(disk->disk_name), "standin%u", index);
	set_capacity(disk, (sector_t)mib << (20 - SECTOR_SHIFT));
	standin->disk = disk;
	err = add_disk(disk);
	if (!err) {
		standins[index] = standin;
		return 0;
	}
	put_disk(disk);
err_tags:
	blk_mq_free_tag_set(&standin->tags);
err_memory:
	vfree(standin->data);
	vfree(standin);
	return err;
}

static void keep_only(unsigned int count)
{
	while (disks > count) {
		struct standin *standin = standins[--disks];

		del_gendisk(standin->disk);
		put_disk(standin->disk);
		blk_mq_free_tag_set(&standin->tags);
		vfree(standin->data);
		vfree(standin);
	}
}

static int set_disks(const char *text, const struct kernel_param *param)
{
	unsigned int wanted, before = disks;
	int err = kstrtouint(text, 10, &wanted);

	/* A load that fails runs no exit, which would leave the disks behind. */
	if (err || wanted > MAX_DISKS || !mib || !slowdown || THIS_MODULE->state != MODULE_STATE_LIVE)
		return -EINVAL;
	if (stores && wanted > disks && (u64)(wanted - disks) * mib << (20 - PAGE_SHIFT) > si_mem_available() / 2)
		return -ENOMEM;
	while (disks < wanted && !(err = add_standin(disks)))
		disks++;
	keep_only(err ? before : wanted);
	return err;
}

lakeml_param_of(mib, mib, uint);
MODULE_PARM_DESC(mib, "Size of each disk, in MiB");
lakeml_param_of(stores, stores, bool);
MODULE_PARM_DESC(stores, "Store written data; otherwise reads return zeros, and no memory is needed");
lakeml_param_of(slowdown, slowdown, uint);
MODULE_PARM_DESC(slowdown, "Factor by which the disks are slower than the simulated drive");
lakeml_param_of(seed, seed, uint);
MODULE_PARM_DESC(seed, "Random seed of the simulated drives");
lakeml_param_of(media_mbps, media_mbps, uint);
MODULE_PARM_DESC(media_mbps, "Media bandwidth in MB/s; with link_mbps, replaces the simulated drive by one that never stalls");
lakeml_param_of(link_mbps, link_mbps, uint);
MODULE_PARM_DESC(link_mbps, "Link bandwidth in MB/s; used only with media_mbps");
lakeml_param(disks, set_disks, param_get_uint, &disks, NULL);
MODULE_PARM_DESC(disks, "Number of disks, from /dev/standin0 on; set it after the other parameters");

static int __init standin_init(void)
{
	return 0;
}

static void __exit standin_exit(void)
{
	kernel_param_lock(THIS_MODULE);
	keep_only(0);
	kernel_param_unlock(THIS_MODULE);
}

module_init(standin_init);
module_exit(standin_exit);
MODULE_DESCRIPTION("Stand-in disks that stall as flash drives do");
MODULE_LICENSE("GPL");

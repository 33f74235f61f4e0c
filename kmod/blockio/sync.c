// SPDX-License-Identifier: GPL-2.0
/*
 * Puts the replicas in sync before a table serves its first request: by comparing them, or by
 * copying one over the others.
 *
 * This runs when the device is resumed, and not when the table is loaded, because until then the
 * device's previous table may still be writing to the same disks.
 */
#include <linux/blkdev.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "mirror.h"

/* One replica's data of the piece that is being compared. */
struct buffer {
	struct page *pages[MIRROR_IO_PAGES];
	struct completion done;
	blk_status_t status;
};

struct scan {
	struct mirror *mirror;
	sector_t sector;		/* where the piece starts */
	u32 size;			/* of the piece, in bytes */
	struct buffer buffer[];
};

static void transfer_done(struct bio *bio)
{
	struct buffer *buffer = bio->bi_private;

	buffer->status = bio->bi_status;
	bio_put(bio);
	complete(&buffer->done);
}

static u32 bytes_in_page(const struct scan *scan, u32 page)
{
	return min_t(u32, PAGE_SIZE, scan->size - page * PAGE_SIZE);
}

/*
 * Read the piece from a set of replicas into their own buffers, or write the source's buffer to
 * them. Return the set that failed.
 */
static unsigned long transfer(struct scan *scan, enum req_op op, unsigned long replicas)
{
	u32 pages = DIV_ROUND_UP(scan->size, PAGE_SIZE), i, page;
	struct mirror *mirror = scan->mirror;
	unsigned long failed = 0;

	for_each_set_bit(i, &replicas, mirror->count) {
		struct buffer *data = &scan->buffer[op == REQ_OP_READ ? i : mirror->source];
		struct bio *bio = bio_alloc(mirror->replica[i].dev->bdev, pages, op | REQ_SYNC, GFP_NOIO);

		for (page = 0; page < pages; page++)
			__bio_add_page(bio, data->pages[page], bytes_in_page(scan, page), 0);
		bio->bi_iter.bi_sector = scan->sector;
		bio->bi_private = &scan->buffer[i];
		bio->bi_end_io = transfer_done;
		init_completion(&scan->buffer[i].done);
		submit_bio(bio);
	}
	for_each_set_bit(i, &replicas, mirror->count) {
		wait_for_completion_io(&scan->buffer[i].done);
		if (scan->buffer[i].status)
			failed |= BIT(i);
	}
	return failed;
}

/* Return those of the replicas whose buffer differs from the source's. */
static unsigned long differing(const struct scan *scan, unsigned long replicas)
{
	const struct buffer *source = &scan->buffer[scan->mirror->source];
	unsigned long found = 0;
	u32 i, page;

	for_each_set_bit(i, &replicas, scan->mirror->count)
		for (page = 0; page * PAGE_SIZE < scan->size && !(found & BIT(i)); page++)
			if (memcmp(page_address(scan->buffer[i].pages[page]), page_address(source->pages[page]),
				   bytes_in_page(scan, page)))
				found |= BIT(i);
	return found;
}

/* Record why these replicas keep the mirror from starting. Return 0 if there are none. */
static int refuse(struct scan *scan, unsigned long replicas, enum replica_fault fault)
{
	struct mirror *mirror = scan->mirror;
	u32 i;

	if (!replicas)
		return 0;
	for_each_set_bit(i, &replicas, mirror->count) {
		WRITE_ONCE(mirror->replica[i].fault, fault);
		mirror_log(mirror, "not started: replica %pg is %s in the MiB from sector %llu",
			   mirror->replica[i].dev->bdev, replica_fault_name(fault), scan->sector);
	}
	return fault == FAULT_DIFFERENT ? -EUCLEAN : -EIO;
}

static int compare_piece(struct scan *scan, unsigned long to_read)
{
	return refuse(scan, transfer(scan, REQ_OP_READ, to_read), FAULT_UNREADABLE) ?:
	       refuse(scan, differing(scan, to_read & ~BIT(scan->mirror->source)), FAULT_DIFFERENT);
}

/* Overwrite the replicas that differ from the source or cannot be read, and read them back. */
static int copy_piece(struct scan *scan, unsigned long all)
{
	unsigned long source = BIT(scan->mirror->source);
	unsigned long unreadable = transfer(scan, REQ_OP_READ, all), stale;

	if (unreadable & source)
		return refuse(scan, source, FAULT_UNREADABLE);
	stale = unreadable | differing(scan, all & ~source & ~unreadable);
	return refuse(scan, transfer(scan, REQ_OP_WRITE, stale), FAULT_UNWRITABLE) ?: compare_piece(scan, stale);
}

/* Whether the task has been killed, or `dmsetup remove` is waiting for the scan to end. */
static bool is_cancelled(struct mapped_device *md)
{
	if (fatal_signal_pending(current) || dm_hold(md))
		return true;
	dm_put(md);
	return false;
}

static int scan_replicas(struct scan *scan, struct dm_target *ti)
{
	struct mirror *mirror = scan->mirror;
	unsigned long all = BIT(mirror->count) - 1, unflushed = 0;
	int err;
	u32 i;

	/* What a program has written to a replica may still be in the page cache. */
	for (i = 0; i < mirror->count; i++)
		if (sync_blockdev(mirror->replica[i].dev->bdev))
			return refuse(scan, BIT(i), FAULT_UNWRITABLE);
	for (; scan->sector < ti->len; scan->sector += scan->size >> SECTOR_SHIFT) {
		WRITE_ONCE(mirror->scanned, scan->sector);
		if (is_cancelled(dm_table_get_md(ti->table)))
			return -EINTR;
		scan->size = min_t(sector_t, ti->len - scan->sector, MIRROR_IO_SECTORS) << SECTOR_SHIFT;
		err = mirror->start == START_COPY ? copy_piece(scan, all) : compare_piece(scan, all);
		if (err)
			return err;
		cond_resched();
	}
	if (mirror->start != START_COPY)
		return 0;
	scan->sector = mirror->scanned;
	for (i = 0; i < mirror->count; i++) {
		invalidate_bdev(mirror->replica[i].dev->bdev);
		if (blkdev_issue_flush(mirror->replica[i].dev->bdev))
			unflushed |= BIT(i);
	}
	return refuse(scan, unflushed, FAULT_UNWRITABLE);
}

static void scan_free(struct scan *scan)
{
	u32 i, page;

	for (i = 0; i < scan->mirror->count; i++)
		for (page = 0; page < MIRROR_IO_PAGES && scan->buffer[i].pages[page]; page++)
			__free_page(scan->buffer[i].pages[page]);
	kvfree(scan);
}

static struct scan *scan_alloc(struct mirror *mirror)
{
	struct scan *scan = kvzalloc(struct_size(scan, buffer, mirror->count), GFP_KERNEL);
	u32 i, page;

	if (!scan)
		return NULL;
	scan->mirror = mirror;
	for (i = 0; i < mirror->count; i++) {
		for (page = 0; page < MIRROR_IO_PAGES; page++) {
			scan->buffer[i].pages[page] = alloc_page(GFP_KERNEL);
			if (!scan->buffer[i].pages[page]) {
				scan_free(scan);
				return NULL;
			}
		}
	}
	return scan;
}

static int compare_or_copy(struct dm_target *ti)
{
	/* Reclaim must not wait for writes to this device, which is suspended. */
	unsigned int flags = memalloc_noio_save();
	struct scan *scan = scan_alloc(ti->private);
	int err = -ENOMEM;

	if (scan) {
		err = scan_replicas(scan, ti);
		scan_free(scan);
	}
	memalloc_noio_restore(flags);
	return err;
}

int mirror_preresume(struct dm_target *ti)
{
	struct mirror *mirror = ti->private;
	int err;
	u32 i;

	/* A table that has run before keeps its state: a replica that is out of sync stays so. */
	if (atomic_read(&mirror->in_sync))
		return 0;
	for (i = 0; i < mirror->count; i++)
		WRITE_ONCE(mirror->replica[i].fault, FAULT_NONE);
	err = mirror->start == START_ASSUME_CLEAN ? 0 : compare_or_copy(ti);
	if (!err)
		atomic_set(&mirror->in_sync, BIT(mirror->count) - 1);
	return err;
}

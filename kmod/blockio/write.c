// SPDX-License-Identifier: GPL-2.0
/*
 * The mirror's writes and flushes. Three rules keep the replicas equal:
 *
 * - Writes that overlap are sent one after the other, because each replica may reorder the
 *   requests that it has in flight.
 * - The replicas are sent a private copy of the data, because the caller's pages may change while
 *   they are being written, as they do under mmap and direct I/O.
 * - A replica that fails a write or a flush serves no more reads.
 *
 * Nothing on disk says which replica is behind. So a write succeeds only if every replica took it,
 * and after a crash each replica still holds every write that was acknowledged and flushed.
 */
#include <linux/interval_tree_generic.h>
#include <linux/mm.h>

#include "mirror.h"

/* The private copies of one mirror's writes take about this share of the memory, at most. */
#define MEMORY_SHARE 16

#define FIRST_SECTOR(job) ((job)->sector)
#define LAST_SECTOR(job) ((job)->last_sector)
INTERVAL_TREE_DEFINE(struct job, node, sector_t, subtree_last, FIRST_SECTOR, LAST_SECTOR, static, writes)

#define for_each_overlap(other, job)								\
	for (other = writes_iter_first(&(job)->mirror->writes, (job)->sector, (job)->last_sector);	\
	     other; other = writes_iter_next(other, (job)->sector, (job)->last_sector))

/*
 * Copy a write's data into pages of our own. The reserve holds the pages of one write, and only one
 * task at a time draws on it, so that writing makes progress when there is no free memory.
 */
static struct bio *copy_data(struct mirror *mirror, struct bio *bio)
{
	u32 left = bio->bi_iter.bi_size, pages = DIV_ROUND_UP(left, PAGE_SIZE);
	bool uses_reserve = false;
	struct bio *data;

	wait_event(mirror->page_freed, atomic_long_read(&mirror->pages) < totalram_pages() / MEMORY_SHARE);
	atomic_long_add(pages, &mirror->pages);
	data = bio_alloc_bioset(NULL, pages, REQ_OP_WRITE, GFP_NOIO, &mirror->data_bios);
	while (left) {
		struct page *page = uses_reserve ? mempool_alloc(&mirror->reserve, GFP_NOIO) :
						   alloc_page(GFP_NOWAIT | __GFP_NOWARN);
		u32 size = min_t(u32, left, PAGE_SIZE);

		if (page) {
			__bio_add_page(data, page, size, 0);
			left -= size;
		} else {
			mutex_lock(&mirror->reserve_lock);
			uses_reserve = true;
		}
	}
	if (uses_reserve)
		mutex_unlock(&mirror->reserve_lock);
	bio_copy_data(data, bio);
	return data;
}

static void free_data(struct mirror *mirror, struct bio *data)
{
	u32 i;

	for (i = 0; i < data->bi_vcnt; i++)
		mempool_free(data->bi_io_vec[i].bv_page, &mirror->reserve);
	atomic_long_sub(data->bi_vcnt, &mirror->pages);
	bio_put(data);
	wake_up(&mirror->page_freed);
}

/* The job may be gone when this returns. */
static void send_to_all(struct job *job)
{
	u32 count = job->mirror->count, i;

	if (bio_sectors(job->bio))
		job->data = copy_data(job->mirror, job->bio);
	for (i = 0; i < count; i++)
		mirror_send(job, i);
}

static void send_unblocked(struct work_struct *work)
{
	send_to_all(container_of(work, struct job, work));
}

/* Queue a write behind the unfinished ones that it overlaps. Return true if there are none. */
static bool claim_sectors(struct job *job)
{
	struct mirror *mirror = job->mirror;
	unsigned long flags;
	struct job *earlier;
	bool is_first;

	job->last_sector = job->sector + bio_sectors(job->bio) - 1;
	INIT_WORK(&job->work, send_unblocked);
	spin_lock_irqsave(&mirror->writes_lock, flags);
	for_each_overlap(earlier, job)
		job->blockers++;
	is_first = !job->blockers;
	writes_insert(job, &mirror->writes);
	spin_unlock_irqrestore(&mirror->writes_lock, flags);
	return is_first;
}

/* Every write that still overlaps a finished one came later, and has been waiting for it. */
static void release_sectors(struct job *job)
{
	struct mirror *mirror = job->mirror;
	unsigned long flags;
	struct job *later;

	spin_lock_irqsave(&mirror->writes_lock, flags);
	writes_remove(job, &mirror->writes);
	for_each_overlap(later, job)
		if (!--later->blockers)
			queue_work(mirror->deferred, &later->work);
	spin_unlock_irqrestore(&mirror->writes_lock, flags);
}

void mirror_write(struct job *job)
{
	atomic_set(&job->waiting, job->mirror->count);
	if (!bio_sectors(job->bio) || claim_sectors(job))
		send_to_all(job);
}

/* Stop reading from a replica, unless it is the last one in sync: that one defines the contents. */
static void mark_out_of_sync(struct mirror *mirror, u32 index)
{
	int in_sync = atomic_read(&mirror->in_sync);

	do {
		if (!(in_sync & BIT(index)) || in_sync == BIT(index))
			return;
	} while (!atomic_try_cmpxchg(&mirror->in_sync, &in_sync, in_sync & ~BIT(index)));
	mirror_log(mirror, "replica %pg has failed a write, and is behind", mirror->replica[index].dev->bdev);
}

void mirror_write_done(struct job *job, u32 index, blk_status_t status)
{
	if (status) {
		WRITE_ONCE(job->bio->bi_status, status);
		mark_out_of_sync(job->mirror, index);
	}
	if (!atomic_dec_and_test(&job->waiting))
		return;
	if (job->data) {
		free_data(job->mirror, job->data);
		release_sectors(job);
	}
	bio_endio(job->bio);
}

int mirror_writes_init(struct mirror *mirror)
{
	spin_lock_init(&mirror->writes_lock);
	mirror->writes = RB_ROOT_CACHED;
	init_waitqueue_head(&mirror->page_freed);
	mutex_init(&mirror->reserve_lock);
	return bioset_init(&mirror->data_bios, BIO_POOL_SIZE, 0, BIOSET_NEED_BVECS) ?:
	       mempool_init_page_pool(&mirror->reserve, MIRROR_IO_PAGES, 0);
}

void mirror_writes_exit(struct mirror *mirror)
{
	mempool_exit(&mirror->reserve);
	bioset_exit(&mirror->data_bios);
}

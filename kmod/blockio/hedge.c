// SPDX-License-Identifier: GPL-2.0
/*
 * Hedged reads. A read that has not finished after a delay is also sent to a second replica, and the
 * first good answer is the caller's.
 *
 * The block layer cannot cancel the other one, which may finish long after the caller has reused its
 * pages. So both read into private pages, and only the winner's data is copied to the caller. The
 * job lives inside the caller's bio: whoever takes it out of the hedge is the last to touch either.
 *
 * Nothing here waits for memory. A read for which there is none is not hedged.
 */
#include <linux/blk-cgroup.h>
#include <linux/cgroup.h>
#include <linux/mm.h>
#include <linux/refcount.h>
#include <linux/slab.h>
#include <linux/wait_bit.h>

#include "../include/compat.h"
#include "mirror.h"

/* By default, the private pages of one mirror's reads take this share of the memory, at most. */
#define MEMORY_SHARE	32
#define NO_WAIT		(GFP_NOWAIT | __GFP_NOWARN)
#define INHERITED_FLAGS	(REQ_SYNC | REQ_META | REQ_PRIO | REQ_RAHEAD | REQ_FAILFAST_MASK)

struct hedge {
	struct mirror *mirror;
	/* One for each copy, and one for the timer, which passes it on to send_work. */
	refcount_t references;

	spinlock_t lock;		/* guards these two, and the job's `tried` */
	struct job *job;		/* NULL once the read is decided */
	u32 in_flight;

	/* What is needed of the job, which may be gone. */
	struct lakeml_request_state request;
	blk_opf_t flags;
	unsigned short priority;
	struct cgroup_subsys_state *cgroup;
	struct lakeml_verdict verdict;	/* about the first replica; binding is 0 if there is none */
	struct lakeml_route route;
	u64 started;

	struct hrtimer timer;
	struct work_struct send_work, deliver_work;
	struct copy *winner;
};

static void put_hedge(struct hedge *hedge)
{
	atomic_t *unfinished = &hedge->mirror->hedging.unfinished;

	if (!refcount_dec_and_test(&hedge->references))
		return;
	if (hedge->cgroup)
		css_put(hedge->cgroup);
	kfree(hedge);
	/* The mirror may be freed once the count is 0. wake_up_var() only hashes the address. */
	if (atomic_dec_and_test(unfinished))
		wake_up_var(unfinished);
}

static u32 pages_per_copy(const struct hedge *hedge)
{
	return DIV_ROUND_UP((u32)hedge->request.size, PAGE_SIZE);
}

static void free_copy(struct copy *copy)
{
	struct hedge *hedge = copy->hedge;
	u32 i;

	for (i = 0; i < copy->bio.bi_vcnt; i++)
		__free_page(copy->bio.bi_io_vec[i].bv_page);
	bio_put(&copy->bio);
	atomic_long_sub(pages_per_copy(hedge), &hedge->mirror->hedging.pages);
}

static void deliver(struct copy *copy)
{
	struct hedge *hedge = copy->hedge;
	struct job *job = copy->job;

	/* The replica has advanced the iterator. */
	copy->bio.bi_iter = (struct bvec_iter){ .bi_size = hedge->request.size };
	bio_copy_data(job->bio, &copy->bio);
	free_copy(copy);
	mirror_read_succeeded(job, div_u64(ktime_get_ns() - hedge->started, hedge->mirror->slowdown));
	put_hedge(hedge);
}

static void deliver_later(struct work_struct *work)
{
	deliver(container_of(work, struct hedge, deliver_work)->winner);
}

/* Return the job if this copy decides it: as the first that is good, or as the last that could be. */
static struct job *take_job(struct hedge *hedge, u32 index, blk_status_t status)
{
	unsigned long flags;
	struct job *job;

	spin_lock_irqsave(&hedge->lock, flags);
	job = hedge->job;
	hedge->in_flight--;
	if (job && status)
		job->tried |= BIT(index);
	if (status && hedge->in_flight)
		job = NULL;
	else
		hedge->job = NULL;
	spin_unlock_irqrestore(&hedge->lock, flags);

	/* A timer that has fired finds no job, and drops its reference itself. */
	if (job && hrtimer_try_to_cancel(&hedge->timer) == 1)
		put_hedge(hedge);
	return job;
}

static void private_read_done(struct bio *bio)
{
	struct copy *copy = container_of(bio, struct copy, bio);
	struct hedge *hedge = copy->hedge;
	struct mirror *mirror = hedge->mirror;
	u32 index = copy->replica;
	u64 latency = mirror_copy_finished(mirror, copy);
	blk_status_t status = mirror_read_status(mirror, index, bio->bi_status);
	struct job *job = take_job(hedge, index, status);

	if (!status && index == hedge->route.first)
		mirror_judge(mirror, index, &hedge->verdict, latency);
	if (!job || status) {
		free_copy(copy);
		if (job)
			mirror_read_failed(job, index, status);
		put_hedge(hedge);
		return;
	}
	if (index != hedge->route.first)
		atomic64_inc(&mirror->hedging.won);
	copy->job = job;
	hedge->winner = copy;
	if (hedge->request.size > LAKEML_INLINE_COPY_BYTES)
		queue_work(mirror->hedging.queue, &hedge->deliver_work);
	else
		deliver(copy);
}

/* Make a read of replica @index into private pages. Returns NULL if memory is short. */
static struct copy *alloc_copy(struct hedge *hedge, u32 index)
{
	struct hedging *hedging = &hedge->mirror->hedging;
	u32 left = hedge->request.size, pages = pages_per_copy(hedge);
	struct bio *bio = NULL;
	struct copy *copy;

	if (atomic_long_add_return(pages, &hedging->pages) <= READ_ONCE(hedging->max_pages))
		bio = bio_alloc_bioset(hedge->mirror->replica[index].dev->bdev, pages, hedge->flags, NO_WAIT,
				       &hedging->bios);
	if (!bio) {
		atomic_long_sub(pages, &hedging->pages);
		return NULL;
	}
	copy = container_of(bio, struct copy, bio);
	copy->hedge = hedge;
	copy->replica = index;
	copy->request = hedge->request;
	while (left) {
		struct page *page = alloc_page(NO_WAIT);
		u32 size = min_t(u32, left, PAGE_SIZE);

		if (!page) {
			free_copy(copy);
			return NULL;
		}
		__bio_add_page(bio, page, size, 0);
		left -= size;
	}
	bio->bi_iter.bi_sector = hedge->request.offset >> SECTOR_SHIFT;
	bio->bi_ioprio = hedge->priority;
	bio->bi_end_io = private_read_done;
	if (hedge->cgroup)
		bio_associate_blkg_from_css(bio, hedge->cgroup);
	return copy;
}

/* Count one more copy as in flight, unless the read has been decided. */
static bool join_race(struct hedge *hedge)
{
	unsigned long flags;
	bool is_open;

	spin_lock_irqsave(&hedge->lock, flags);
	is_open = hedge->job;
	hedge->in_flight += is_open;
	spin_unlock_irqrestore(&hedge->lock, flags);
	return is_open;
}

static void repay_debt(struct hedging *hedging)
{
	s32 debt = atomic_read(&hedging->debt), percent = READ_ONCE(hedging->percent);

	while (debt && !atomic_try_cmpxchg(&hedging->debt, &debt, lakeml_debt_after_read(debt, percent)))
		;
}

/* Charge for one more hedge. Returns false if the limit allows none. */
static bool add_debt(struct hedging *hedging)
{
	s32 debt = atomic_read(&hedging->debt);

	do {
		if (!lakeml_may_hedge(debt))
			return false;
	} while (!atomic_try_cmpxchg(&hedging->debt, &debt, debt + LAKEML_HEDGE_DEBT));
	return true;
}

/* This takes over the timer's reference. */
static void send_second(struct hedge *hedge)
{
	struct mirror *mirror = hedge->mirror;
	u32 others = atomic_read(&mirror->in_sync) & ~BIT(hedge->route.first), index = hedge->route.second;
	struct copy *copy;

	if (!others || !data_race(hedge->job))
		goto out;
	if (!add_debt(&mirror->hedging)) {
		atomic64_inc(&mirror->hedging.limited);
		goto out;
	}
	copy = alloc_copy(hedge, others & BIT(index) ? index : lakeml_next_replica(others, index));
	if (!copy) {
		atomic64_inc(&mirror->hedging.skipped);
		goto out;
	}
	if (join_race(hedge)) {
		atomic64_inc(&mirror->hedging.sent);
		mirror_submit(mirror, copy);
		return;
	}
	free_copy(copy);
out:
	put_hedge(hedge);
}

static void send_second_later(struct work_struct *work)
{
	send_second(container_of(work, struct hedge, send_work));
}

/* Submitting a bio may sleep, so it cannot be done here. */
static enum hrtimer_restart delay_over(struct hrtimer *timer)
{
	struct hedge *hedge = container_of(timer, struct hedge, timer);

	queue_work(hedge->mirror->hedging.queue, &hedge->send_work);
	return HRTIMER_NORESTART;
}

static struct hedge *alloc_hedge(struct job *job, struct lakeml_route route)
{
	struct hedge *hedge = kzalloc(sizeof(*hedge), NO_WAIT);

	if (!hedge)
		return NULL;
	hedge->mirror = job->mirror;
	atomic_inc(&job->mirror->hedging.unfinished);
	refcount_set(&hedge->references, 1);
	spin_lock_init(&hedge->lock);
	hedge->job = job;
	hedge->in_flight = 1;
	hedge->request = mirror_request(job);
	hedge->flags = REQ_OP_READ | (job->bio->bi_opf & INHERITED_FLAGS);
	hedge->priority = job->bio->bi_ioprio;
	hedge->cgroup = bio_blkcg_css(job->bio);
	if (hedge->cgroup)
		css_get(hedge->cgroup);
	if (route.first == job->home)
		hedge->verdict = job->verdict;
	hedge->route = route;
	hedge->started = ktime_get_ns();
	hrtimer_setup(&hedge->timer, delay_over, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	INIT_WORK(&hedge->send_work, send_second_later);
	INIT_WORK(&hedge->deliver_work, deliver_later);
	return hedge;
}

/* Not inlined, so that the features are off the stack before the bio goes down. */
static noinline s64 choose_delay(struct job *job, u32 first)
{
	struct hedging *hedging = &job->mirror->hedging;
	struct lakeml_request_state request = mirror_request(job);
	/* A read that races with a message may get the old value of one member and the new of another. */
	struct lakeml_hedge_rule rule = data_race(hedging->rule);
	s64 delay = lakeml_rule_delay(&rule, request.size), features[LAKEML_IO_FEATURES], by_rule, action;

	if (lakeml_hook_mode(&hedging->hook) == LAKEML_MODE_OFF ||
	    !replica_preview(&job->mirror->replica[first], &request, features))
		return delay;
	by_rule = lakeml_action_for(delay);
	action = lakeml_hook_decide(&hedging->hook, features, by_rule);
	return action == by_rule ? delay : lakeml_action_delay(action);
}

bool hedge_read(struct job *job, struct lakeml_route route)
{
	struct mirror *mirror = job->mirror;
	struct hedge *hedge;
	struct copy *copy;
	s64 delay;

	atomic64_inc(&mirror->hedging.reads);
	repay_debt(&mirror->hedging);
	if (route.first == route.second || !bio_sectors(job->bio))
		return false;
	delay = choose_delay(job, route.first);
	if (delay == LAKEML_NO_HEDGE)
		return false;
	hedge = alloc_hedge(job, route);
	copy = hedge ? alloc_copy(hedge, route.first) : NULL;
	if (!copy) {
		atomic64_inc(&mirror->hedging.skipped);
		if (hedge)
			put_hedge(hedge);
		return false;
	}
	refcount_inc(&hedge->references);
	/* The timer starts first, so that the completion finds it and can cancel it. */
	if (delay)
		hrtimer_start(&hedge->timer, min_t(s64, delay, KTIME_MAX / mirror->slowdown) * mirror->slowdown,
			      HRTIMER_MODE_REL);
	mirror_submit(mirror, copy);
	if (!delay)
		send_second(hedge);
	return true;
}

void hedging_drain(struct mirror *mirror)
{
	wait_var_event(&mirror->hedging.unfinished, !atomic_read(&mirror->hedging.unfinished));
}

static void read_latency(struct lakeml_hook *hook, struct lakeml_total *total)
{
	struct hedging *hedging = container_of(hook, struct hedging, hook);

	total->count += atomic64_xchg(&hedging->finished_reads, 0);
	total->sum += atomic64_xchg(&hedging->finished_ns, 0);
}

int hedging_init(struct mirror *mirror)
{
	struct hedging *hedging = &mirror->hedging;

	hedging->max_pages = totalram_pages() / MEMORY_SHARE;
	hedging->percent = LAKEML_HEDGE_PERCENT;
	/* The table has refused a name that this would cut short. */
	snprintf(hedging->name, sizeof(hedging->name), "%.*s.h", (int)sizeof(hedging->name) - 3, mirror->name);
	hedging->hook = (struct lakeml_hook){
		.name = hedging->name,
		.function = "lakeml_mirror_map",
		.max_cost = MIRROR_MAX_COST,
		.features = lakeml_io_feature_names,
		.feature_count = LAKEML_IO_FEATURES,
		.actions = LAKEML_HEDGE_ACTIONS,
		.can_enforce = true,
		.health = "read latency",
		.measure_health = read_latency,
	};
	/* Not the mirror's other queue, whose workers may all be waiting for memory to copy writes to. */
	hedging->queue = alloc_workqueue("lakeml-hedge", WQ_MEM_RECLAIM | WQ_HIGHPRI | WQ_UNBOUND, 0);
	if (!hedging->queue)
		return -ENOMEM;
	return bioset_init(&hedging->bios, BIO_POOL_SIZE, offsetof(struct copy, bio), BIOSET_NEED_BVECS) ?:
	       lakeml_hook_register(&hedging->hook);
}

void hedging_exit(struct mirror *mirror)
{
	struct hedging *hedging = &mirror->hedging;

	hedging_drain(mirror);
	if (hedging->queue)
		destroy_workqueue(hedging->queue);
	if (hedging->hook.slot)
		lakeml_hook_unregister(&hedging->hook);
	bioset_exit(&hedging->bios);
}

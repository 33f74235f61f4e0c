// SPDX-License-Identifier: GPL-2.0
/* The mirror's I/O, and the routing of its reads. Only a replica that is in sync serves a read. */
#include <linux/math64.h>
#include <linux/random.h>

#include "mirror.h"

static void copy_done(struct bio *bio);

static struct lakeml_request_state request_of(const struct job *job)
{
	return (struct lakeml_request_state){
		job->sector << SECTOR_SHIFT, job->bio->bi_iter.bi_size, bio_op(job->bio) == REQ_OP_READ
	};
}

void mirror_send(struct job *job, u32 index)
{
	struct replica *replica = &job->mirror->replica[index];
	struct bio *bio = bio_alloc_clone(replica->dev->bdev, job->bio, GFP_NOIO, &replica->copies);
	struct copy *copy = container_of(bio, struct copy, bio);

	/* A clone only borrows its pages, so it can keep a write's attributes and take the private copy. */
	if (job->data) {
		bio->bi_io_vec = job->data->bi_io_vec;
		bio->bi_iter = job->data->bi_iter;
	}
	bio->bi_iter.bi_sector = job->sector;
	bio->bi_opf &= ~REQ_POLLED;	/* nobody would poll for the copy */
	bio->bi_end_io = copy_done;
	copy->job = job;
	copy->replica = index;
	copy->request = request_of(job);
	if (copy->request.is_read)
		atomic64_inc(&replica->reads);
	if (copy->request.size)		/* not a flush */
		replica_issue(replica, copy);
	submit_bio_noacct(bio);
}

static void retry_read(struct work_struct *work)
{
	struct job *job = container_of(work, struct job, work);
	u32 left = atomic_read(&job->mirror->in_sync) & ~job->tried;

	if (left) {
		job->bio->bi_status = BLK_STS_OK;
		mirror_send(job, lakeml_next_replica(left, job->home));
	} else {
		bio_endio(job->bio);
	}
}

static u64 slow_ns(const struct mirror *mirror)
{
	return (u64)READ_ONCE(mirror->slow_us) * NSEC_PER_USEC;
}

static void read_done(struct job *job, u32 index, blk_status_t status, u64 latency)
{
	struct mirror *mirror = job->mirror;

	/* The replica may have fallen behind since the read was routed. */
	if (!(atomic_read(&mirror->in_sync) & BIT(index)))
		status = BLK_STS_IOERR;
	if (status) {
		job->bio->bi_status = status;
		job->tried |= BIT(index);
		INIT_WORK(&job->work, retry_read);
		queue_work(mirror->deferred, &job->work);
		return;
	}
	atomic64_add(latency, &mirror->replica[job->home].home_ns);
	atomic64_inc(&mirror->replica[job->home].home_reads);
	if (job->mode == LAKEML_MODE_ENFORCE)
		lakeml_service_outcome(mirror->replica[job->home].service, job->uses_model, ktime_get_ns() - job->started);
	/* Only a read that stayed at home shows whether moving it was called for. */
	if (job->verdict.binding && index == job->home)
		lakeml_hook_judge(&mirror->replica[index].hook, &job->verdict, latency > slow_ns(mirror));
	bio_endio(job->bio);
}

static void copy_done(struct bio *bio)
{
	struct copy *copy = container_of(bio, struct copy, bio);
	struct job *job = copy->job;
	u32 index = copy->replica;
	struct replica *replica = &job->mirror->replica[index];
	u64 latency = copy->request.size ? replica_complete(replica, copy, slow_ns(job->mirror)) : 0;
	blk_status_t status = bio->bi_status;

	bio_put(bio);
	if (status)
		atomic64_inc(&replica->errors);
	if (bio_op(job->bio) == REQ_OP_READ)
		read_done(job, index, status, latency);
	else
		mirror_write_done(job, index, status);
}

bool mirror_features(struct job *job, u32 predictor, u32 index, s64 *features)
{
	struct lakeml_request_state request = request_of(job);

	return lakeml_hook_mode(&job->mirror->replica[predictor].hook) >= job->mode &&
	       replica_preview(&job->mirror->replica[index], &request, features);
}

struct lakeml_prediction mirror_prediction(struct job *job, u32 index, const struct lakeml_verdict *verdict)
{
	if (verdict->decision == LAKEML_MISSING)
		return (struct lakeml_prediction){ LAKEML_NO_PREDICTION };
	if (index == job->home)
		job->verdict = *verdict;
	return (struct lakeml_prediction){
		verdict->head == LAKEML_HEAD_REGRESSION ? LAKEML_HOW_SLOW : LAKEML_IS_SLOW, verdict->decision
	};
}

/* Not inlined, so that the features are off the stack before the bio goes down. */
static noinline struct lakeml_prediction predict(void *context, u32 predictor, u32 index)
{
	struct job *job = context;
	s64 features[LAKEML_IO_FEATURES];
	struct lakeml_verdict verdict;

	if (!mirror_features(job, predictor, index, features) ||
	    !lakeml_hook_ask(&job->mirror->replica[predictor].hook, features, &verdict))
		return (struct lakeml_prediction){ LAKEML_NO_PREDICTION };
	return mirror_prediction(job, index, &verdict);
}

static u32 by_heuristic(struct mirror *mirror, u32 readable, u32 home)
{
	enum heuristic heuristic = READ_ONCE(mirror->heuristic);
	u32 best = home, at = home, steps;

	if (heuristic == HEURISTIC_RANDOM)
		for (steps = get_random_u32() % hweight32(readable); steps; steps--)
			best = lakeml_next_replica(readable, best);
	/* Without the locks: a count that is a moment old is as good. */
	if (heuristic == HEURISTIC_LEAST_PENDING)
		while ((at = lakeml_next_replica(readable, at)) != home)
			if (data_race(lakeml_tracker_pending(&mirror->replica[at].tracker) <
				      lakeml_tracker_pending(&mirror->replica[best].tracker)))
				best = at;
	return best;
}

void mirror_read(struct job *job, u32 chosen)
{
	struct mirror *mirror = job->mirror;
	struct lakeml_hook *hook = &mirror->replica[job->home].hook;
	bool enforced = job->verdict.binding && job->mode == LAKEML_MODE_ENFORCE;

	job->verdict.decision = chosen != job->home;
	if (job->mode != LAKEML_MODE_OFF)
		lakeml_hook_count(hook);
	if (job->verdict.binding)
		lakeml_hook_compare(hook, chosen != job->home, enforced && chosen != job->home);
	if (!enforced)
		chosen = by_heuristic(mirror, job->readable, job->home);
	if (chosen != job->home)
		atomic64_inc(&mirror->moved);
	mirror_send(job, chosen);
}

static void route_read(struct job *job)
{
	struct mirror *mirror = job->mirror;
	struct replica *home;
	bool model_helps;

	job->readable = atomic_read(&mirror->in_sync);
	div_u64_rem(div64_u64(job->sector, mirror->chunk_sectors), mirror->count, &job->home);
	if (!(job->readable & BIT(job->home)))
		job->home = lakeml_next_replica(job->readable, job->home);
	home = &mirror->replica[job->home];
	job->mode = lakeml_hook_mode(&home->hook);
	model_helps = lakeml_service_uses_model(home->service);
	job->uses_model = job->mode == LAKEML_MODE_SHADOW || (job->mode == LAKEML_MODE_ENFORCE && model_helps);
	if (job->mode == LAKEML_MODE_ENFORCE)
		job->started = ktime_get_ns();
	if (!job->uses_model)
		mirror_read(job, job->home);
	else if (model_helps && lakeml_service_batches(home->service))
		batch_add(home, job);
	else
		mirror_read(job, lakeml_route(job->readable, job->home, predict, job));
}

int lakeml_mirror_map(struct dm_target *ti, struct bio *bio)
{
	struct job *job = dm_per_bio_data(bio, sizeof(*job));
	struct mirror *mirror = ti->private;

	if (!atomic_read(&mirror->in_sync) || (bio_op(bio) != REQ_OP_READ && bio_op(bio) != REQ_OP_WRITE))
		return DM_MAPIO_KILL;
	*job = (struct job){ mirror, bio, bio_sectors(bio) ? dm_target_offset(ti, bio->bi_iter.bi_sector) : 0 };
	if (bio_op(bio) == REQ_OP_READ) {
		route_read(job);
	} else {
		if (bio_sectors(bio) > MIRROR_IO_SECTORS)
			dm_accept_partial_bio(bio, MIRROR_IO_SECTORS);
		mirror_write(job);
	}
	return DM_MAPIO_SUBMITTED;
}

// SPDX-License-Identifier: GPL-2.0
/* The mirror's I/O, and the routing of its reads. Only a replica that is in sync serves a read. */
#include <linux/math64.h>
#include <linux/random.h>

#include "mirror.h"

static void copy_done(struct bio *bio);

struct lakeml_request_state mirror_request(const struct job *job)
{
	return (struct lakeml_request_state){
		job->sector << SECTOR_SHIFT, job->bio->bi_iter.bi_size, bio_op(job->bio) == REQ_OP_READ
	};
}

void mirror_submit(struct mirror *mirror, struct copy *copy)
{
	struct replica *replica = &mirror->replica[copy->replica];

	if (copy->request.is_read)
		atomic64_inc(&replica->reads);
	if (copy->request.size)		/* not a flush */
		replica_issue(replica, copy);
	submit_bio_noacct(&copy->bio);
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
	copy->request = mirror_request(job);
	mirror_submit(job->mirror, copy);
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

u64 mirror_copy_finished(struct mirror *mirror, struct copy *copy)
{
	struct replica *replica = &mirror->replica[copy->replica];

	if (copy->bio.bi_status)
		atomic64_inc(&replica->errors);
	return copy->request.size ? replica_complete(replica, copy, slow_ns(mirror)) : 0;
}

blk_status_t mirror_read_status(struct mirror *mirror, u32 index, blk_status_t status)
{
	return atomic_read(&mirror->in_sync) & BIT(index) ? status : BLK_STS_IOERR;
}

void mirror_judge(struct mirror *mirror, u32 home, const struct lakeml_verdict *verdict, u64 latency)
{
	if (verdict->binding)
		lakeml_hook_judge(&mirror->replica[home].hook, verdict, latency > slow_ns(mirror));
}

void mirror_read_failed(struct job *job, u32 index, blk_status_t status)
{
	job->bio->bi_status = status;
	job->tried |= BIT(index);
	INIT_WORK(&job->work, retry_read);
	queue_work(job->mirror->deferred, &job->work);
}

void mirror_read_succeeded(struct job *job, u64 latency)
{
	struct mirror *mirror = job->mirror;
	struct replica *home = &mirror->replica[job->home];

	atomic64_add(latency, &home->home_ns);
	atomic64_inc(&home->home_reads);
	atomic64_add(latency, &mirror->hedging.finished_ns);
	atomic64_inc(&mirror->hedging.finished_reads);
	if (job->mode == LAKEML_MODE_ENFORCE)
		lakeml_service_outcome(home->service, job->uses_model, ktime_get_ns() - job->started);
	bio_endio(job->bio);
}

static void read_done(struct job *job, u32 index, blk_status_t status, u64 latency)
{
	if (status) {
		mirror_read_failed(job, index, status);
		return;
	}
	/* Only a read that stayed at home shows whether moving it was called for. */
	if (index == job->home)
		mirror_judge(job->mirror, index, &job->verdict, latency);
	mirror_read_succeeded(job, latency);
}

static void copy_done(struct bio *bio)
{
	struct copy *copy = container_of(bio, struct copy, bio);
	struct job *job = copy->job;
	u32 index = copy->replica;
	u64 latency = mirror_copy_finished(job->mirror, copy);
	blk_status_t status = bio->bi_status;

	bio_put(bio);
	if (bio_op(job->bio) == REQ_OP_READ)
		read_done(job, index, mirror_read_status(job->mirror, index, status), latency);
	else
		mirror_write_done(job, index, status);
}

bool mirror_features(struct job *job, u32 predictor, u32 index, s64 *features)
{
	struct lakeml_request_state request = mirror_request(job);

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

struct rater {
	struct mirror *mirror;
	enum lakeml_heuristic heuristic;
};

static struct lakeml_prediction rate(void *context, u32 predictor, u32 index)
{
	struct rater *rater = context;

	return replica_rate(&rater->mirror->replica[index], rater->heuristic);
}

static struct lakeml_route by_heuristic(struct mirror *mirror, u32 readable, u32 home)
{
	struct rater rater = { mirror, READ_ONCE(mirror->heuristic) };
	u32 first = home, steps;

	if (rater.heuristic > LAKEML_RANDOM)
		return lakeml_route(readable, home, rate, &rater);
	if (rater.heuristic == LAKEML_RANDOM)
		for (steps = get_random_u32() % hweight32(readable); steps; steps--)
			first = lakeml_next_replica(readable, first);
	return lakeml_route_to(readable, first);
}

void mirror_read(struct job *job, struct lakeml_route route)
{
	struct mirror *mirror = job->mirror;
	struct lakeml_hook *hook = &mirror->replica[job->home].hook;
	bool enforced = job->verdict.binding && job->mode == LAKEML_MODE_ENFORCE;
	bool moves = route.first != job->home;

	job->verdict.decision = moves;
	if (job->mode != LAKEML_MODE_OFF)
		lakeml_hook_count(hook);
	if (job->verdict.binding)
		lakeml_hook_compare(hook, moves, enforced && moves);
	if (!enforced)
		route = by_heuristic(mirror, job->readable, job->home);
	if (route.first != job->home)
		atomic64_inc(&mirror->moved);
	if (!hedge_read(job, route))
		mirror_send(job, route.first);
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
		mirror_read(job, lakeml_route_to(job->readable, job->home));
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
	if (bio_sectors(bio) > MIRROR_IO_SECTORS)
		dm_accept_partial_bio(bio, MIRROR_IO_SECTORS);
	if (bio_op(bio) == REQ_OP_READ)
		route_read(job);
	else
		mirror_write(job);
	return DM_MAPIO_SUBMITTED;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Runs each call on the host or on the device, as chosen by the caller, the cost model or the
 * slot's model.
 */
#include <linux/pagemap.h>
#include <linux/slab.h>

#include "../include/compat.h"
#include "../include/lakeml.h"
#include "lambda.h"

#define MAX_PROFILES	256	/* files profiled for one program, in LRU order */

struct file_profile {
	struct list_head link;
	dev_t disk;
	u64 inode;
	u32 generation;
	bool write;
	struct lambda_profile profile;
};

static const char *const features[LAMBDA_FEATURES] = {
	"host_io", "host_compute", "device_io", "device_compute", "margin", "cached", "is_write",
	"in_flight", "cores",
};

/* Totals over the calls whose side was chosen here. */
static atomic64_t total_ns, total_kib;

static void time_per_kib(struct lakeml_hook *unused, struct lakeml_total *total)
{
	total->sum = atomic64_read(&total_ns);
	total->count = atomic64_read(&total_kib);
}

/* Both sides give the same output, so any decision is safe. */
static struct lakeml_hook hook = {
	.name = "lambdaio",
	.function = "lambda_dispatch",
	.max_cost = 1 << 16,
	.features = features,
	.feature_count = LAMBDA_FEATURES,
	.can_enforce = true,
	.health = "time for each KiB",
	.measure_health = time_per_kib,
};

static atomic_t in_flight;

/* Find or create the profile of a call's file, under the program's lock. Returns NULL without memory. */
static struct lambda_profile *find_profile(struct lambda_call *call)
{
	struct lambda_program *program = call->program;
	struct inode *inode = file_inode(call->file);
	struct file_profile *entry;

	list_for_each_entry(entry, &program->profiles, link) {
		if (entry->disk == inode->i_sb->s_dev && entry->inode == inode->i_ino &&
		    entry->generation == inode->i_generation && entry->write == call->write) {
			list_move(&entry->link, &program->profiles);
			return &entry->profile;
		}
	}
	if (program->profile_count == MAX_PROFILES) {
		entry = list_last_entry(&program->profiles, struct file_profile, link);
		list_del(&entry->link);
	} else if ((entry = kmalloc(sizeof(*entry), GFP_KERNEL))) {
		program->profile_count++;
	} else {
		return NULL;
	}
	*entry = (struct file_profile){
		.disk = inode->i_sb->s_dev, .inode = inode->i_ino, .generation = inode->i_generation,
		.write = call->write, .profile = { .period = program->period, .length = program->length },
	};
	list_add(&entry->link, &program->profiles);
	return &entry->profile;
}

void lambda_forget_profiles(struct lambda_program *program)
{
	struct file_profile *entry, *next;

	list_for_each_entry_safe(entry, next, &program->profiles, link)
		kfree(entry);
}

static u64 count_uncached(struct address_space *mapping, u64 offset, u64 size)
{
	pgoff_t next = offset >> PAGE_SHIFT;
	struct folio_batch batch;
	u64 cached = 0;
	u32 i;

	folio_batch_init(&batch);
	while (filemap_get_folios(mapping, &next, (offset + size - 1) >> PAGE_SHIFT, &batch)) {
		for (i = 0; i < folio_batch_count(&batch); i++) {
			struct folio *folio = batch.folios[i];
			u64 start = folio_pos(folio);

			if (folio_test_uptodate(folio))
				cached += min(start + folio_size(folio), offset + size) - max(start, offset);
		}
		folio_batch_release(&batch);
	}
	return size - min(cached, size);
}

static void apply_model(struct lambda_choice *choice)
{
	if (!choice->profiled)
		choice->side = lakeml_hook_decide(&hook, choice->features, choice->side == LAKEML_LAMBDA_ON_DEVICE) > 0 ?
			       LAKEML_LAMBDA_ON_DEVICE : LAKEML_LAMBDA_KERNEL;
	else if (lakeml_hook_mode(&hook) != LAKEML_MODE_OFF)
		lakeml_hook_count(&hook);
}

static int on_host(struct lambda_call *call)
{
	call->req->side = LAKEML_LAMBDA_KERNEL;
	return call->write ? lambda_host_write(call) : lambda_host_read(call);
}

static int on_device(struct lambda_call *call)
{
	int err;

	call->req->side = LAKEML_LAMBDA_ON_DEVICE;
	err = call->write ? lambda_device_write(call) : lambda_device_read(call);
	return err == -EOPNOTSUPP || err == -ENODEV ? on_host(call) : err;
}

static int on_best_side(struct lambda_call *call, struct lambda_ask *ask)
{
	struct lambda_choice choice = { LAKEML_LAMBDA_KERNEL };
	struct lambda_profile *profile;
	u64 took;
	int err;

	ask->uncached = call->write ? ask->bytes : count_uncached(call->file->f_mapping, call->req->offset, ask->bytes);
	mutex_lock(&call->program->lock);
	profile = find_profile(call);
	if (profile) {
		lambda_choose(profile, ask, &choice);
		apply_model(&choice);
	}
	mutex_unlock(&call->program->lock);

	call->profiled = choice.profiled;
	took = ktime_get_ns();
	err = choice.side == LAKEML_LAMBDA_KERNEL ? on_host(call) : on_device(call);
	took = ktime_get_ns() - took;
	atomic64_add(took, &total_ns);
	atomic64_add(DIV_ROUND_UP(ask->bytes, 1024), &total_kib);
	took -= call->queued_ns;
	if (err || !choice.profiled)
		return err;
	call->times.compute_ns = min(took, call->req->compute_ns);
	call->times.io_ns = took - call->times.compute_ns;
	mutex_lock(&call->program->lock);
	profile = find_profile(call);
	if (profile)
		lambda_learn(profile, ask, choice.side, &call->times);
	mutex_unlock(&call->program->lock);
	return 0;
}

int lambda_dispatch(struct lambda_call *call)
{
	struct lakeml_lambda_request *req = call->req;
	u64 size = i_size_read(file_inode(call->file));
	struct lambda_ask ask = {
		.bytes = call->write ? req->in_size : min(req->in_size, size - min(size, req->offset)),
		.write = call->write,
		.cores = req->side == LAKEML_LAMBDA_KERNEL ? 0 : lambda_cores(file_inode(call->file)->i_sb->s_dev),
	};
	int err;

	if (!ask.cores && req->side == LAKEML_LAMBDA_ON_DEVICE)
		return lambda_fail(req, -ENODEV, "no device serves this file's disk: start `lakeml sbpf device DISK`");
	ask.in_flight = atomic_inc_return(&in_flight);
	if (!ask.cores || !ask.bytes || !lambda_is_stored_raw(call->file))
		err = on_host(call);
	else
		err = req->side == LAKEML_LAMBDA_ON_DEVICE ? on_device(call) : on_best_side(call, &ask);
	atomic_dec(&in_flight);
	return err;
}

int lambda_dispatcher_init(void)
{
	return lakeml_hook_register(&hook);
}

void lambda_dispatcher_exit(void)
{
	lakeml_hook_unregister(&hook);
}

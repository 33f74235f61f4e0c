// SPDX-License-Identifier: GPL-2.0
/* The window of each device and file, and the model's choice when it ends. */
#include <linux/backing-dev.h>
#include <linux/hash.h>
#include <linux/slab.h>

#include "readahead.h"

/* After the features, a vector holds its device and inode, the decision, and the readahead chosen. */
enum { DEVICE, INODE, DECISION, CHOSEN, EXTRA_KEYS };
static const char *const extra_names[] = { "device", "inode", "decision", "chosen_kib" };

#define VECTORS 16384

/* The cost of a device's work, as in the simulator. Only ratios of it matter to the default guard. */
#define REQUEST_NS	100000
#define PAGE_NS		8192

DEFINE_RAW_SPINLOCK(streams_lock);
/* The estimated time of the devices, over the pages that programs have used. It is under that lock. */
static struct lakeml_total health;

struct lakeml_registry *streams_registry(const struct scope *scope)
{
	struct lakeml_feature schema[LAKEML_FILE_FEATURES + EXTRA_KEYS];
	u32 count = scope->hook.feature_count, i;

	for (i = 0; i < count + EXTRA_KEYS; i++)
		schema[i] = (struct lakeml_feature){
			i < count ? lakeml_window_names[i] : extra_names[i - count], sizeof(s64), 1,
			i < count ? lakeml_window_decimals[i] : 0
		};
	return lakeml_create_registry(scope->hook.name, "readahead", schema, count + EXTRA_KEYS, VECTORS);
}

/* Forget all streams. Call this only while no event can arrive and the logs are empty. */
void streams_reset(struct scope *scope)
{
	memset(scope->rows, 0, sizeof(*scope->rows) << scope->bits);
	atomic_set(&scope->held, 0);
}

static struct stream_row *row_of(const struct scope *scope, const struct place *place)
{
	return &scope->rows[hash_64(place->inode + ((u64)(place->device ^ place->generation) << 32), scope->bits)];
}

static struct stream *find(struct stream_row *row, const struct place *place)
{
	struct stream *stream;

	for (stream = row->way; stream < row->way + WAYS; stream++)
		if (stream->place.inode == place->inode && stream->place.device == place->device &&
		    stream->place.generation == place->generation)
			return stream;
	return NULL;
}

static bool enforces(const struct scope *scope)
{
	return READ_ONCE(scope->on) && lakeml_hook_mode(&scope->hook) == LAKEML_MODE_ENFORCE;
}

static struct place place_in(const struct scope *scope, const struct place *file)
{
	return scope == &by_file ? *file : (struct place){ file->device };
}

/* @before is the file's window as it was without the event. */
static void add_to_health(struct stream *stream, const struct page_event *event, const struct lakeml_window *before)
{
	const struct lakeml_window *window = &stream->window;

	if (event->kind == LAKEML_PAGE_ADD) {
		bool is_new_request = !stream->next_added || event->index != stream->next_added;

		health.sum += (u64)event->pages * PAGE_NS + is_new_request * REQUEST_NS;
		stream->next_added = event->index + event->pages;
		return;
	}
	stream->next_added = 0;
	/* Reads of a file that is all cached would hide the harm that is done to another. */
	if (!window->folio_pages && !window->earlier_folio_pages)
		return;
	/* A scan uses the pages between two of its faults too, as the first fault has mapped them. */
	if (event->kind == LAKEML_PAGE_FAULT && window->forward + window->backward != before->forward + before->backward)
		health.count += abs((s64)(window->asked_first - before->asked_first));
	else
		health.count += event->pages;
}

void streams_health(struct lakeml_hook *hook, struct lakeml_total *total)
{
	log_replay();
	raw_spin_lock_irq(&streams_lock);
	*total = health;
	raw_spin_unlock_irq(&streams_lock);
}

void streams_add(struct scope *scope, const struct page_event *event)
{
	const struct place nowhere = {}, place = place_in(scope, &event->file);
	struct stream_row *row = row_of(scope, &place);
	struct stream *stream = find(row, &place);
	struct lakeml_window before;

	lockdep_assert_held(&streams_lock);
	if (!stream) {
		stream = find(row, &nowhere);
		if (!stream) {
			atomic64_inc(&table_overflows);
			return;
		}
		stream->place = place;
		atomic_inc(&scope->held);
	}
	if (event->kind == LAKEML_PAGE_READ || event->kind == LAKEML_PAGE_FAULT)
		stream->usual = event->usual;
	before = stream->window;
	lakeml_window_add(&stream->window, event->kind, event->index, event->pages, event->readahead);
	if (scope == &by_file) {
		lakeml_outcomes_add(&stream->outcomes, &stream->window, event->kind, event->index, event->pages,
				    event->file_pages);
		add_to_health(stream, event, &before);
	}
}

/* This takes no lock. If the stream is freed and reused meanwhile, one read gets another file's choice. */
u32 streams_choice(const struct scope *scope, const struct place *file)
{
	const struct place place = place_in(scope, file);
	const struct stream *stream = enforces(scope) ? data_race(find(row_of(scope, &place), &place)) : NULL;

	return stream ? READ_ONCE(stream->chosen) : 0;
}

static u32 device_writing(dev_t device)
{
	const struct place place = { device };
	struct stream_row *row = row_of(&by_device, &place);
	const struct stream *stream;
	u32 writing;

	raw_spin_lock_irq(&streams_lock);
	stream = find(row, &place);
	writing = stream ? stream->window.writing : 0;
	raw_spin_unlock_irq(&streams_lock);
	return writing;
}

/* Run the model on a finished window, and return the new readahead. @ended is a copy of the stream. */
static noinline_for_stack u32 decide(struct scope *scope, const struct stream *ended, u64 begin, u64 end)
{
	s64 values[LAKEML_FILE_FEATURES + EXTRA_KEYS], *extra = values + scope->hook.feature_count;
	struct lakeml_verdict verdict = {};
	u32 chosen = ended->chosen, i;

	lakeml_window_features(&ended->window, values);
	if (scope == &by_file) {
		values[LAKEML_W_DEVICE_WRITING] = device_writing(ended->place.device);
		lakeml_outcomes_features(&ended->outcomes, values);
	}
	extra[DECISION] = -1;
	lakeml_hook_count(&scope->hook);
	if (ended->window.asks >= LAKEML_MIN_ASKS && lakeml_hook_ask(&scope->hook, values, &verdict)) {
		bool differs;

		extra[DECISION] = verdict.decision;
		chosen = verdict.head == LAKEML_HEAD_REGRESSION ? 0 : pages_of_class(verdict.decision);
		differs = chosen && chosen != ended->usual;
		lakeml_hook_compare(&scope->hook, differs, differs && enforces(scope));
	} else if (verdict.binding) {
		/* The model abstains, so the file gets its own readahead back. */
		chosen = 0;
	}
	extra[DEVICE] = new_encode_dev(ended->place.device);
	extra[INODE] = ended->place.inode;
	extra[CHOSEN] = chosen << (PAGE_SHIFT - 10);

	lakeml_begin_fv_capture(scope->registry, begin);
	for (i = 0; i < scope->hook.feature_count + EXTRA_KEYS; i++)
		lakeml_capture_feature(scope->registry, i, &values[i], sizeof(*values));
	lakeml_commit_fv_capture(scope->registry, end);
	return chosen;
}

static void close_stream(struct scope *scope, struct stream *stream, u64 begin, u64 end)
{
	struct stream ended;

	raw_spin_lock_irq(&streams_lock);
	ended = *stream;
	lakeml_window_next(&stream->window);
	stream->idle = ended.window.events ? 0 : ended.idle + 1;
	if (stream->idle == LAKEML_IDLE_WINDOWS) {
		memset(stream, 0, sizeof(*stream));
		atomic_dec(&scope->held);
	}
	raw_spin_unlock_irq(&streams_lock);

	if (!scope->on)
		WRITE_ONCE(stream->chosen, 0);
	else if (ended.window.events)
		WRITE_ONCE(stream->chosen, decide(scope, &ended, begin, end));
}

void streams_close(struct scope *scope, u64 begin, u64 end)
{
	struct stream_row *row;
	struct stream *stream;

	for (row = scope->rows; row < scope->rows + (1 << scope->bits); row++) {
		for (stream = row->way; stream < row->way + WAYS; stream++)
			if (READ_ONCE(stream->place.device))
				close_stream(scope, stream, begin, end);
		cond_resched();
	}
}

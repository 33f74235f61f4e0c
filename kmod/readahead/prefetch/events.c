// SPDX-License-Identifier: GPL-2.0
/* The probes. They report reads and faults, and hold back Linux's readahead. None waits for the worker. */
#include <linux/backing-dev.h>
#include <linux/delay.h>
#include <linux/hash.h>

#include "../access.h"
#include "hook.h"

/* The rest of a longer read is taken to be like these first pages. */
#define MAX_INSPECTED	256
#define NOTE_BITS	8

/*
 * page_cache_sync_ra() also serves faults and file systems. So a read that is to be held back leaves
 * a note, by which its own call is recognized. If another task overwrites that, Linux reads ahead once.
 */
static unsigned long notes[1 << NOTE_BITS];
/* The calls that have been sent to read_without_readahead(), and have not left it. */
static atomic_t redirected;

static unsigned long *own_note(void)
{
	return &notes[hash_ptr(current, NOTE_BITS)];
}

static unsigned long note_for(const struct address_space *mapping, u64 end)
{
	return ((unsigned long)mapping ^ end * GOLDEN_RATIO_64) * GOLDEN_RATIO_64 + (unsigned long)current;
}

static void inspect_pages(struct address_space *mapping, struct lakeml_read *read)
{
	u32 count = min_t(u32, read->pages, MAX_INSPECTED), found[PAGE_IS_READY + 1] = {}, i;

	for (i = 0; i < count; i++)
		found[page_state(mapping, read->page + i)]++;
	read->absent = div_u64((u64)found[PAGE_IS_ABSENT] * read->pages, count);
	read->arriving = found[PAGE_IS_ARRIVING];
}

/* Linux reads ahead in a scan. It also does while the worker, which alone recognizes scans, is far behind. */
static bool is_left_to_linux(const struct lakeml_prefetcher *tables, const struct event *event)
{
	u32 file = files_find(&event->handle);

	return READ_ONCE(settings.policy) != BY_NONE &&
	       (queue_is_filling() || (file && lakeml_prefetch_is_scan(tables, file, event->read.page)));
}

static void report(const struct lakeml_prefetcher *tables, const struct access *access, bool is_fault)
{
	struct event event = { .read = { 0, current->pid, access->page, access->pages } };
	struct address_space *mapping = access->file->f_mapping;
	struct inode *inode = mapping ? mapping->host : NULL;

	if (!inode || access->page + access->pages > LAKEML_PREFETCH_PAGE_LIMIT || !scope_covers(inode) ||
	    access->page << PAGE_SHIFT >= i_size_read(inode) || !files_handle_of(inode, &event.handle))
		return;
	inspect_pages(mapping, &event.read);
	this_cpu_inc(totals[READS]);
	if (event.read.absent || event.read.arriving)
		this_cpu_inc(totals[STALLS]);
	if (event.read.absent && !is_fault)
		WRITE_ONCE(*own_note(), is_left_to_linux(tables, &event) ? 0 : note_for(mapping, access->asked_end));
	/* This is the cgroup that the read's own pages are charged to. */
	event.memcg = get_mem_cgroup_from_mm(NULL);
	if (queue_put(&event)) {
		worker_wake(&event.read);
	} else {
		mem_cgroup_put(event.memcg);
		this_cpu_inc(totals[DROPPED]);
	}
}

static int on_access(struct access access, bool is_fault)
{
	const struct lakeml_prefetcher *tables;

	rcu_read_lock();
	tables = rcu_dereference(prefetcher);
	if (tables && access.file)
		report(tables, &access, is_fault);
	rcu_read_unlock();
	return 0;
}

static int on_read(struct kprobe *probe, struct pt_regs *regs)
{
	return on_access(access_of_read(regs), false);
}

static int on_splice(struct kprobe *probe, struct pt_regs *regs)
{
	return on_access(access_of_splice(regs), false);
}

static int on_fault(struct kprobe *probe, struct pt_regs *regs)
{
	return on_access(access_of_fault(regs), true);
}

/* Runs in place of page_cache_sync_ra(), and does what that does after POSIX_FADV_RANDOM. */
static void read_without_readahead(struct readahead_control *control, unsigned long pages)
{
	unsigned long most = max_t(unsigned long, inode_to_bdi(control->mapping->host)->io_pages, control->ra->ra_pages);

	fetch_exactly(control, min(pages, most));
	atomic_dec(&redirected);
}

lakeml_assert_prototype(page_cache_sync_ra, void, struct readahead_control *, unsigned long);

static int on_miss(struct kprobe *probe, struct pt_regs *regs)
{
	struct readahead_control *control = lakeml_argument(struct readahead_control *, 0);
	u64 end = readahead_index(control) + lakeml_argument(unsigned long, 1);

	if (READ_ONCE(*own_note()) != note_for(control->mapping, end) || !control->ra->ra_pages || !is_enforcing())
		return 0;
	atomic_inc(&redirected);
	instruction_pointer_set(regs, (unsigned long)read_without_readahead);
	return 1;
}

lakeml_assert_prototype(generic_shutdown_super, void, struct super_block *);

static int on_unmount(struct kprobe *probe, struct pt_regs *regs)
{
	files_forget_mount(lakeml_argument(struct super_block *, 0));
	return 0;
}

static struct lakeml_point points[] = {
	{ "generic_shutdown_super", on_unmount },
	ACCESS_POINTS(on_read, on_splice, on_fault),
	{ "page_cache_sync_ra", on_miss, .redirects = true, .external = true },
};

void events_forget(void)
{
	memset(notes, 0, sizeof(notes));
}

int events_start(void)
{
	return lakeml_points_attach(points, ARRAY_SIZE(points));
}

/* A redirected call sleeps in this module's code, which must not be unloaded under it. */
void events_stop(void)
{
	lakeml_points_detach(points, ARRAY_SIZE(points));
	while (atomic_read(&redirected))
		msleep(20);
	/* A call that has counted itself out may have been preempted before its return. */
	synchronize_rcu_tasks();
}

// SPDX-License-Identifier: GPL-2.0
/* The kernel's side: a read runs on the page cache's own pages, and a write goes through the VFS. */
#include <linux/backing-dev.h>
#include <linux/fadvise.h>
#include <linux/pagemap.h>
#include <linux/pipe_fs_i.h>
#include <linux/sched/signal.h>
#include <linux/splice.h>
#include <linux/vmalloc.h>

#include "lambda.h"

struct gathered {
	struct page **pages;
	u32 count;
	u64 size;
	int err;
};

static int keep_pages(struct pipe_inode_info *pipe, struct pipe_buffer *buffer, struct splice_desc *desc)
{
	struct gathered *all = desc->u.data;
	unsigned long pfn = page_to_pfn(buffer->page) + (buffer->offset >> PAGE_SHIFT);
	u32 start = offset_in_page(buffer->offset), count = PFN_UP(start + desc->len), i;

	/* The pieces must form whole consecutive pages. A piece may continue where the last one ended. */
	if (start != offset_in_page(all->size) ||
	    (start && all->count && all->pages[all->count - 1] != pfn_to_page(pfn)))
		return all->err = -EAGAIN;
	for (i = start && all->count; i < count; i++)
		get_page(all->pages[all->count++] = pfn_to_page(pfn + i));
	all->size += desc->len;
	return desc->len;
}

static int drain_pipe(struct pipe_inode_info *pipe, struct splice_desc *desc)
{
	struct splice_desc piece = { .total_len = desc->total_len, .u.data = desc->u.data };
	struct gathered *all = desc->u.data;

	if (!all->err && fatal_signal_pending(current))
		all->err = -EINTR;
	cond_resched();
	return all->err ?: __splice_from_pipe(pipe, &piece, keep_pages);
}

/*
 * Collect references to a range's pages by splicing, which every file system does under its own
 * locks. Stops at an error.
 */
static int gather(struct file *file, u64 offset, u64 size, struct gathered *all)
{
	while (all->size < size) {
		struct splice_desc desc = { .total_len = size - all->size, .pos = offset + all->size, .u.data = all };
		ssize_t done = splice_direct_to_actor(file, &desc, drain_pipe);

		if (done <= 0 || all->err)
			return all->err ?: done;
	}
	return 0;
}

/*
 * Start reading exactly this range. Readahead would make the next request look cached to the
 * dispatcher, and so draw that one to the host too.
 */
static void start_reading(struct file *file, u64 offset, u64 size)
{
	u64 step = max_t(u64, inode_to_bdi(file_inode(file))->io_pages, file->f_ra.ra_pages) << PAGE_SHIFT;
	u64 at;

	if (file->f_flags & O_DIRECT || !step)
		return;
	for (at = offset & PAGE_MASK; at < offset + size && !fatal_signal_pending(current); at += step)
		vfs_fadvise(file, at, min(step, offset + size - at), POSIX_FADV_WILLNEED);
}

static int run_on_pages(struct lambda_call *call, const struct gathered *all)
{
	struct lakeml_lambda_request *req = call->req;
	void *output = kvzalloc(req->out_size, GFP_KERNEL);
	u8 *mapped = vm_map_ram(all->pages, all->count, NUMA_NO_NODE);
	u8 *input = mapped + offset_in_page(req->offset);
	int err = output && mapped ? lambda_program_run(call->program, req, output, input) : -ENOMEM;

	if (mapped)
		vm_unmap_ram(mapped, all->count);
	if (!err && copy_to_user(u64_to_user_ptr(req->out), output, req->result))
		err = -EFAULT;
	kvfree(output);
	return err;
}

int lambda_host_read(struct lambda_call *call)
{
	struct lakeml_lambda_request *req = call->req;
	struct gathered all = { kvmalloc_array(PFN_UP(req->in_size) + 1, sizeof(*all.pages), GFP_KERNEL) };
	struct inode *inode = file_inode(call->file);
	u64 before = i_size_read(inode), skipped = offset_in_page(req->offset);
	int err;

	if (!all.pages)
		return -ENOMEM;
	start_reading(call->file, req->offset, req->in_size);
	/* From a page's start, since a file system that cannot lend a page copies to the start of a new one. */
	err = req->in_size ? gather(call->file, req->offset - skipped, skipped + req->in_size, &all) : 0;
	req->in_size = all.size - min(all.size, skipped);
	if (!err && req->in_size)
		err = run_on_pages(call, &all);
	/* A concurrent truncation cannot free the pages, but it has zeroed part of one. */
	if (err == -EAGAIN || (!err && req->in_size && i_size_read(inode) < min(before, req->offset + req->in_size)))
		err = lambda_fail(req, -EAGAIN, "the file was cut short or replaced during the call");
	while (all.count)
		put_page(all.pages[--all.count]);
	kvfree(all.pages);
	return err;
}

/* Write all of the output. Space is reserved first, so that the write cannot run out of it halfway. */
static int write_whole(struct lambda_call *call, const void *output, u64 size)
{
	struct file *file = call->file;
	loff_t start = file->f_flags & O_APPEND ? i_size_read(file_inode(file)) : call->req->offset, at = start;
	ssize_t written;
	int err;

	if (start + size > rlimit(RLIMIT_FSIZE))
		return -EFBIG;
	err = lambda_preallocate(file, start, size);
	if (err && err != -EOPNOTSUPP)
		return err;
	written = kernel_write(file, output, size, &at);
	if (written < 0)
		return written;
	call->req->result = written;
	/* The dispatcher compares what it costs to get the data onto the disk. */
	return call->profiled ? filemap_write_and_wait_range(file->f_mapping, start, at - 1) : 0;
}

int lambda_host_write(struct lambda_call *call)
{
	void *output = kvzalloc(call->req->out_size, GFP_KERNEL);
	int err = output ? lambda_program_run(call->program, call->req, output, call->input) : -ENOMEM;

	if (!err && call->req->result)
		err = write_whole(call, output, call->req->result);
	kvfree(output);
	return err;
}

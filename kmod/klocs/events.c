// SPDX-License-Identifier: GPL-2.0
/* Probes on the kernel's file and socket operations. */
#include <linux/net.h>
#include <linux/pagemap.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/uio.h>
#include <trace/events/filemap.h>
#include <trace/events/kmem.h>
#include <trace/events/sched.h>
#include <trace/events/syscalls.h>
#include <trace/events/writeback.h>

#include "../include/compat.h"
#include "klocs.h"

/* The most pages of one read or write that are looked up, to count which node they are on. */
#define MAX_LOOKUPS 4096

DEFINE_PER_CPU(u64, totals[TOTALS]);

static void track(u64 bytes, bool is_attributed)
{
	this_cpu_add(totals[TRACKED], bytes);
	this_cpu_add(totals[ATTRIBUTED], is_attributed ? bytes : 0);
}

static bool count_access(struct folio *folio, void *data)
{
	struct call *call = data;
	pgoff_t first = READ_ONCE(folio->index);
	long pages = min(first + folio_nr_pages(folio), call->end) - max(first, call->first);

	if (pages > 0) {
		call->used_pages += pages;
		this_cpu_add(totals[ACCESSES], pages);
		this_cpu_add(totals[FAST_ACCESSES], folio_nid(folio) == READ_ONCE(call->knode)->home ? pages : 0);
	}
	return true;
}

/* A page's use counts only once the page is cached. Otherwise a long write would look like reuse. */
static void add_uses(struct lakeml_knode *knode, struct call *call)
{
	unsigned long flags;

	if (!call->used_pages)
		return;
	raw_spin_lock_irqsave(&knode->lock, flags);
	knode->heat.reuse.bytes += (u64)call->used_pages * call->bytes_per_page;
	raw_spin_unlock_irqrestore(&knode->lock, flags);
	call->used_pages = 0;
}

static void adopt(struct lakeml_knode *knode, struct file *file)
{
	struct dentry *dentry = file->f_path.dentry;
	char name[sizeof(knode->name)] = "";
	unsigned long flags;

	object_add(knode, file_inode(file), file, sizeof(*file), true);
	if (!object_is_known(knode, dentry))
		track(sizeof(*dentry), lakeml_knode_add_obj(knode, dentry, sizeof(*dentry)));
	/* A rename frees the old name through RCU. */
	strscpy(name, READ_ONCE(dentry->d_name.name), sizeof(name));
	raw_spin_lock_irqsave(&knode->lock, flags);
	memcpy(knode->name, name, sizeof(name));
	raw_spin_unlock_irqrestore(&knode->lock, flags);
}

/* Record a use of a file. Once a selected process has given it a knode, uses by every process count. */
static struct lakeml_knode *use(struct file *file, loff_t start, size_t length, bool writes)
{
	struct inode *inode = file ? file_inode(file) : NULL;
	struct lakeml_knode *knode = inode && can_have_knode(inode) ? kmap_find(inode) : NULL;
	pgoff_t index = start >> PAGE_SHIFT, pages = length ? DIV_ROUND_UP(start + length, PAGE_SIZE) - index : 0;
	unsigned long flags;
	struct call *call;

	if (!knode && inode && can_have_knode(inode) && is_enabled()) {
		knode = lakeml_map_knode(inode);
		track(sizeof(*inode), knode);
	}
	if (!knode) {
		call_end();
		return NULL;
	}
	rcu_read_lock();
	if (!object_is_known(knode, file))
		adopt(knode, file);
	raw_spin_lock_irqsave(&knode->lock, flags);
	lakeml_heat_use(&knode->heat, writes ? 0 : pages, writes ? pages : 0);
	knode->cpu = smp_processor_id();
	knode->user = current->pid;
	knode->cursor = pages ? index : knode->cursor;
	raw_spin_unlock_irqrestore(&knode->lock, flags);
	call = call_begin(knode, inode);
	if (pages) {
		call->first = index;
		call->end = index + min_t(pgoff_t, pages, MAX_LOOKUPS);
		call->bytes_per_page = length / pages;
		lakeml_itr_knode_cache(knode, &index, call->end - 1, count_access, call);
		add_uses(knode, call);
	}
	rcu_read_unlock();
	return knode;
}

static int read_at(struct file *file, loff_t start, size_t length)
{
	use(file, start, clamp_t(loff_t, i_size_read(file_inode(file)) - start, 0, min_t(size_t, length, INT_MAX)), false);
	return 0;
}

static int on_read(struct kprobe *probe, struct pt_regs *regs)
{
	struct kiocb *iocb = lakeml_argument(void *, 0);

	return read_at(iocb->ki_filp, iocb->ki_pos, iov_iter_count(lakeml_argument(void *, 1)));
}

static int on_splice(struct kprobe *probe, struct pt_regs *regs)
{
	return read_at(lakeml_argument(void *, 0), *lakeml_argument(loff_t *, 1), lakeml_argument(size_t, 3));
}

static int on_write(struct kprobe *probe, struct pt_regs *regs)
{
	struct kiocb *iocb = lakeml_argument(void *, 0);
	loff_t start = iocb->ki_flags & IOCB_APPEND ? i_size_read(file_inode(iocb->ki_filp)) : iocb->ki_pos;

	use(iocb->ki_filp, start, iocb->ki_flags & IOCB_DIRECT ? 0 : iov_iter_count(lakeml_argument(void *, 1)), true);
	return 0;
}

static int on_fault(struct kprobe *probe, struct pt_regs *regs)
{
	struct vm_fault *fault = lakeml_argument(void *, 0);
	struct lakeml_knode *knode = use(fault->vma->vm_file, (loff_t)fault->pgoff << PAGE_SHIFT, PAGE_SIZE, false);

	if (knode)
		WRITE_ONCE(knode->heat.is_mapped, true);
	return 0;
}

static int on_open(struct kprobe *probe, struct pt_regs *regs)
{
	use(lakeml_argument(void *, 0), 0, 0, false);
	return 0;
}

static int on_message(struct kprobe *probe, struct pt_regs *regs)
{
	use(lakeml_argument(struct socket *, 0)->file, 0, 0, false);
	return 0;
}

static int on_close(struct kprobe *probe, struct pt_regs *regs)
{
	object_forget(lakeml_argument(void *, 0));
	return 0;
}

static int on_inode_free(struct kprobe *probe, struct pt_regs *regs)
{
	kmap_forget(lakeml_argument(void *, 0));
	return 0;
}

/* Attribute background work, such as readahead or writeback, to a file without counting it as a use. */
static int serve(struct inode *inode)
{
	struct lakeml_knode *knode = inode ? kmap_find(inode) : NULL;
	struct call *call = call_now();

	if (!knode)
		call_end();
	else if (!call || call->knode != knode)
		call_begin(knode, inode);
	return 0;
}

static int on_readahead(struct kprobe *probe, struct pt_regs *regs)
{
	return serve(lakeml_argument(struct readahead_control *, 0)->mapping->host);
}

static int on_writeback(struct kprobe *probe, struct pt_regs *regs)
{
	return serve(lakeml_argument(struct address_space *, 0)->host);
}

static int on_unlink(struct kprobe *probe, struct pt_regs *regs)
{
	return serve(d_inode(lakeml_argument(void *, 1)));
}

static void on_syscall(void *unused, struct pt_regs *regs, long number_or_result)
{
	call_end();
}

static void on_exit(void *unused, LAKEML_PROCESS_EXIT_ARGUMENTS(task))
{
	call_end();
}

static void on_written(void *unused, struct inode *inode, struct writeback_control *control, unsigned long pages)
{
	call_end();
}

static struct lakeml_knode *count_folio(struct folio *folio, long pages)
{
	struct inode *inode = folio->mapping->host;
	struct lakeml_knode *knode = inode ? kmap_find(inode) : NULL;
	unsigned long flags;

	if (!knode)
		return NULL;
	raw_spin_lock_irqsave(&knode->lock, flags);
	if (knode->inode == inode) {
		knode_count_pages(knode, pages, folio_nid(folio) == knode->home ? pages : 0);
		knode->heat.reuse.born += max(pages, 0L);
	}
	raw_spin_unlock_irqrestore(&knode->lock, flags);
	return knode;
}

static void on_add(void *unused, struct folio *folio)
{
	struct lakeml_knode *knode = count_folio(folio, folio_nr_pages(folio));
	struct inode *inode = folio->mapping->host;
	struct call *call = call_now();

	if (knode && call && call->knode == knode) {
		count_access(folio, call);
		add_uses(knode, call);
	}
	/* A block device's own pages hold the metadata of many files. */
	if (knode || (inode && (S_ISBLK(inode->i_mode) || can_have_knode(inode)) && is_enabled()))
		track(folio_size(folio), knode);
}

static void on_delete(void *unused, struct folio *folio)
{
	count_folio(folio, -folio_nr_pages(folio));
}

static void on_alloc(void *unused, unsigned long call_site, const void *object, struct kmem_cache *cache,
		     gfp_t flags, int node)
{
	enum lakeml_kind kind = object ? kind_at(call_site) : LAKEML_KINDS;
	struct call *call;

	/* An inode and its dentry are older than their knode, and join it with its first use. */
	if (kind == LAKEML_KINDS || kind == LAKEML_KIND_INODE || kind == LAKEML_KIND_DENTRY)
		return;
	call = call_now();
	/* On loopback a packet is received, and answered, within the call that sends it. */
	if (!in_task() && !(in_serving_softirq() && kind == LAKEML_KIND_SKB && call && call->knode->is_socket))
		return;
	if (call || is_enabled())
		track(kmem_cache_size(cache),
		      call && object_add(call->knode, call->inode, object, kmem_cache_size(cache), false));
}

static void on_free(void *unused, unsigned long call_site, const void *object, const struct kmem_cache *cache)
{
	object_forget(object);
}

lakeml_assert_prototype(security_inode_free, void, struct inode *);
lakeml_assert_prototype(security_file_free, void, struct file *);
lakeml_assert_prototype(security_file_open, int, struct file *);
lakeml_assert_prototype(security_inode_unlink, int, struct inode *, struct dentry *);
lakeml_assert_prototype(security_socket_sendmsg, int, struct socket *, struct msghdr *, int);
lakeml_assert_prototype(security_socket_recvmsg, int, struct socket *, struct msghdr *, int, int);
lakeml_assert_prototype(filemap_read, ssize_t, struct kiocb *, struct iov_iter *, ssize_t);
lakeml_assert_prototype(generic_write_checks, ssize_t, struct kiocb *, struct iov_iter *);
lakeml_assert_prototype(filemap_fault, vm_fault_t, struct vm_fault *);
lakeml_assert_prototype(filemap_map_pages, vm_fault_t, struct vm_fault *, pgoff_t, pgoff_t);
lakeml_assert_prototype(page_cache_ra_unbounded, void, struct readahead_control *, unsigned long, unsigned long);
lakeml_assert_prototype(do_writepages, int, struct address_space *, struct writeback_control *);
#if LAKEML_SPLICES_APART
lakeml_assert_prototype(filemap_splice_read, ssize_t, struct file *, loff_t *, struct pipe_inode_info *, size_t,
			unsigned int);
#endif

/* The probe that ends an operation is attached before the one that begins it. */
static struct lakeml_point points[] = {
	LAKEML_TRACEPOINT(sys_enter, on_syscall),
	LAKEML_TRACEPOINT(sys_exit, on_syscall),
	LAKEML_TRACEPOINT(sched_process_exit, on_exit),
	LAKEML_TRACEPOINT(writeback_single_inode, on_written),
	LAKEML_TRACEPOINT(kmem_cache_free, on_free),
	LAKEML_TRACEPOINT(kmem_cache_alloc, on_alloc),
	LAKEML_TRACEPOINT(mm_filemap_delete_from_page_cache, on_delete),
	LAKEML_TRACEPOINT(mm_filemap_add_to_page_cache, on_add),
	{ "security_inode_free", on_inode_free, .external = true },
	{ "security_file_free", on_close, .external = true },
	{ "security_file_open", on_open, .external = true },
	{ "security_inode_unlink", on_unlink, .external = true },
	{ "security_socket_sendmsg", on_message, .external = true },
	{ "security_socket_recvmsg", on_message, .external = true },
	{ "filemap_read", on_read },
	{ "generic_write_checks", on_write, .external = true },
	{ "filemap_fault", on_fault, .external = true },
	{ "filemap_map_pages", on_fault, .external = true },
	{ "page_cache_ra_unbounded", on_readahead },
	{ "do_writepages", on_writeback, .external = true },
	{ LAKEML_SPLICES_APART ? "filemap_splice_read" : NULL, on_splice, .external = true },
};

int events_attach(void)
{
	return lakeml_points_attach(points, ARRAY_SIZE(points));
}

void events_detach(void)
{
	lakeml_points_detach(points, ARRAY_SIZE(points));
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Chooses the node of new objects. A probe at an allocator's entry sends the call on to the kernel's
 * own variant that takes a node, so none of this module's code is running while the call sleeps.
 */
#include <linux/gfp.h>
#include <linux/skbuff.h>
#include <linux/slab.h>

#include "../include/compat.h"
#include "klocs.h"

#define NO_SUCH_ORDER 20

static int on_folio(struct kprobe *probe, struct pt_regs *regs)
{
	struct call *call = in_task() && is_enforced() ? call_now() : NULL;
	int node;

	if (!call || call->knode->is_socket)
		return 0;
	node = READ_ONCE(call->knode->home);
	if (atomic_long_read(&fast_pages) + (1L << (u8)regs->si) > READ_ONCE(settings.fast_pages) ||
	    (READ_ONCE(settings.policy) != NAIVE && !READ_ONCE(call->knode->heat.is_active)))
		node = READ_ONCE(settings.slow_node);
	if (!has_memory(node))
		return 0;
	/*
	 * A large folio could never be migrated, so fail the allocation. The caller falls back to
	 * single pages.
	 */
	if ((u32)regs->si && call->knode->can_move && policy_migrates(READ_ONCE(settings.policy))) {
		regs->di |= (__force u32)__GFP_NOWARN;
		regs->si = NO_SUCH_ORDER;
	}
	regs->dx = node;
	regs->cx = 0;
	instruction_pointer_set(regs, (unsigned long)lakeml_unprofiled(__folio_alloc));
	return 1;
}

/*
 * Return the node for a slab object. It cannot migrate and is usually short-lived, so it joins its
 * knode's hot pages.
 */
static int slab_node(void)
{
	struct call *call = in_task() && is_enforced() ? call_now() : NULL;
	int node = call && READ_ONCE(call->knode->heat.is_active) ? READ_ONCE(call->knode->home) : NUMA_NO_NODE;

	return has_memory(node) && node != numa_mem_id() ? node : NUMA_NO_NODE;
}

static int on_slab(struct kprobe *probe, struct pt_regs *regs)
{
	int node = slab_node();

	if (node == NUMA_NO_NODE || kind_at(*(unsigned long *)kernel_stack_pointer(regs)) == LAKEML_KINDS)
		return 0;
	regs->dx = node;
	instruction_pointer_set(regs, (unsigned long)lakeml_unprofiled(kmem_cache_alloc_node));
	return 1;
}

static int on_skb(struct kprobe *probe, struct pt_regs *regs)
{
	if ((int)regs->cx == NUMA_NO_NODE)
		regs->cx = slab_node();
	return 0;
}

/* The handlers above rewrite these functions' arguments in their registers. */
lakeml_assert_prototype(lakeml_unprofiled(folio_alloc), struct folio *, gfp_t, unsigned int);
lakeml_assert_prototype(lakeml_unprofiled(__folio_alloc), struct folio *, gfp_t, unsigned int, int, nodemask_t *);
lakeml_assert_prototype(lakeml_unprofiled(kmem_cache_alloc), void *, struct kmem_cache *, gfp_t);
lakeml_assert_prototype(lakeml_unprofiled(kmem_cache_alloc_node), void *, struct kmem_cache *, gfp_t, int);
lakeml_assert_prototype(__alloc_skb, struct sk_buff *, unsigned int, gfp_t, int, int);

static struct lakeml_point points[] = {
	{ __stringify(lakeml_unprofiled(folio_alloc)), on_folio, .redirects = true, .external = true },
	{ __stringify(lakeml_unprofiled(kmem_cache_alloc)), on_slab, .redirects = true, .external = true },
	{ "__alloc_skb", on_skb },
};

/*
 * Enable the last two probes only when needed: they fire on every allocation, and matter only on
 * CPUs of another node.
 */
void placing_follow_settings(void)
{
	int fast = READ_ONCE(settings.fast_node), node;
	bool matters = false;
	u32 i;

	for_each_node_with_cpus(node)
		matters |= fast != NUMA_NO_NODE && node != fast;
	matters &= is_enforced() && READ_ONCE(settings.policy) != NAIVE;
	for (i = 1; i < ARRAY_SIZE(points); i++)
		if (matters == !!kprobe_disabled(&points[i].probe))
			matters ? enable_kprobe(&points[i].probe) : disable_kprobe(&points[i].probe);
}

int placing_attach(void)
{
	return lakeml_points_attach(points, ARRAY_SIZE(points));
}

void placing_detach(void)
{
	lakeml_points_detach(points, ARRAY_SIZE(points));
}

// SPDX-License-Identifier: GPL-2.0
/* Reads and clears the accessed bits of a process's anonymous pages. The kernel exports no such walk. */
#include <linux/page_idle.h>
#include <linux/smp.h>

#include "../include/compat.h"
#include "tiering.h"

struct scan {
	struct mm_struct *mm;
	const struct lakeml_page *old, *old_end;
	struct space *next;
	int fast_node;
	u32 phase;
};

/* Return the last scan's record of an address, or NULL. Addresses must come in ascending order. */
static const struct lakeml_page *known(struct scan *scan, unsigned long address)
{
	while (scan->old < scan->old_end && scan->old->number < address >> PAGE_SHIFT)
		scan->old++;
	return scan->old < scan->old_end && scan->old->number == address >> PAGE_SHIFT ? scan->old : NULL;
}

static void found(struct scan *scan, unsigned long address, int node, bool accessed)
{
	struct space *next = scan->next;
	const struct lakeml_page *old = known(scan, address);
	struct lakeml_page *page;

	if (next->count == next->room)
		return;
	page = &next->pages[next->count++];
	*page = old ? *old : lakeml_page_new(address >> PAGE_SHIFT);
	next->arrivals += !old;
	page->now += accessed;
	page->flags &= IS_SCORED | PACE;
	page->flags |= (node == scan->fast_node ? IS_FAST : 0) | (accessed ? IS_SEEN : 0);
	next->fast += node == scan->fast_node;
}

/* Record one page, with its entry's lock held. The shared zero page does not count as anonymous. */
static void visit(struct scan *scan, unsigned long *entry, unsigned long pfn, unsigned long address,
		  unsigned long end)
{
	const struct lakeml_page *old = known(scan, address);
	bool accessed;

	if (!pfn_valid(pfn) || !PageAnon(pfn_to_page(pfn)))
		return;
	accessed = (!old || is_due(old, scan->phase)) && test_bit(_PAGE_BIT_ACCESSED, entry) &&
		   test_and_clear_bit(_PAGE_BIT_ACCESSED, entry);
	/*
	 * Reclaim relies on the bit that was just cleared, so set the page's young flag, if the
	 * kernel has one.
	 */
	if (accessed)
		folio_set_young(page_folio(pfn_to_page(pfn)));
	for (; address < end; address += PAGE_SIZE)
		found(scan, address, pfn_to_nid(pfn), accessed);
}

/* A table may be taken away at any time, but is freed only after a grace period or a lock's release. */
static void scan_table(struct scan *scan, pmd_t *pmd, unsigned long address, unsigned long end)
{
	spinlock_t *lock;
	pmd_t seen;

	rcu_read_lock();
	seen = READ_ONCE(*pmd);
	if (!pmd_present(seen))
		goto out;
	lock = pmd_leaf(seen) ? pmd_lockptr(scan->mm, pmd) : pte_lockptr(scan->mm, &seen);
	spin_lock(lock);
	if (pmd_leaf(seen)) {
		/* A huge page has one bit for all of its pages. */
		if (pmd_present(*pmd) && pmd_leaf(*pmd))
			visit(scan, (unsigned long *)pmd, pmd_pfn(*pmd), address, end);
	} else if (pmd_present(*pmd) && !pmd_leaf(*pmd) && pmd_pfn(*pmd) == pmd_pfn(seen)) {
		pte_t *pte = pte_offset_kernel(&seen, address);

		for (; address < end; address += PAGE_SIZE, pte++)
			if (pte_present(ptep_get(pte)))
				visit(scan, (unsigned long *)pte, pte_pfn(ptep_get(pte)), address,
				      address + PAGE_SIZE);
	}
	spin_unlock(lock);
out:
	rcu_read_unlock();
}

/* Scans from an address to the end of its gigabyte or of the area, and returns where that is. */
static unsigned long scan_part(struct scan *scan, unsigned long address, unsigned long end)
{
	pgd_t *pgd = pgd_offset(scan->mm, address);
	p4d_t *p4d;
	pud_t *pud;

	if (pgd_none(READ_ONCE(*pgd)))
		return pgd_addr_end(address, end);
	p4d = p4d_offset(pgd, address);
	if (p4d_none(READ_ONCE(*p4d)))
		return p4d_addr_end(address, end);
	pud = pud_offset(p4d, address);
	end = pud_addr_end(address, end);
	if (!pud_present(READ_ONCE(*pud)) || pud_leaf(*pud))
		return end;
	for (; address < end; address = pmd_addr_end(address, end)) {
		scan_table(scan, pmd_offset(pud, address), address, pmd_addr_end(address, end));
		cond_resched();
	}
	return end;
}

static void flush(void *unused)
{
	lakeml_flush_tlb();
}

void scan_space(struct mm_struct *mm, const struct space *last, struct space *next, int fast_node, u32 phase)
{
	struct scan scan = { mm, last->pages, last->pages + last->count, next, fast_node, phase };
	unsigned long address = 0;
	bool more;

	next->count = next->fast = 0;
	next->arrivals = last->arrivals;
	do {
		struct vm_area_struct *vma;

		mmap_read_lock(mm);
		vma = find_vma(mm, address);
		more = vma;
		if (vma && vma_is_anonymous(vma) && !(vma->vm_flags & VM_SPECIAL))
			address = scan_part(&scan, max(address, vma->vm_start), vma->vm_end);
		else if (vma)
			address = vma->vm_end;
		mmap_read_unlock(mm);
		cond_resched();
	} while (more);
	/* The first scan finds pages of any age. */
	if (!last->count)
		next->arrivals = 0;
	/* A CPU sets no bit for a page that it still has in its TLB. */
	on_each_cpu(flush, NULL, true);
}

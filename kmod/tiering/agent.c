// SPDX-License-Identifier: GPL-2.0
/* The enclave of memory: the scans go to an agent, which calls back with its moves. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "tiering.h"

#define BITS_A_MESSAGE (LAKEML_WORDS * 8 / sizeof(struct lakeml_page_bits))

/* There is one at most, as the hook follows one process. Both are under space_lock. */
static struct lakeml_enclave *the_enclave;
static struct {
	u64 barrier;		/* 0 while no decision is open */
	struct tiers tiers;
} turn;
static u64 barriers, paced_by;

/* An enclave's state, under its lock. */
struct memory {
	u64 due_ns;
};

struct lakeml_enclave *agent_get(void)
{
	u32 i;

	lockdep_assert_held(&space_lock);
	if (!the_enclave || !READ_ONCE(the_enclave->info.agent))
		return NULL;
	/* Reset the scan rates that an earlier agent has set. */
	if (paced_by != the_enclave->info.agents)
		for (i = 0; i < tracked.count; i++)
			tracked.pages[i].flags &= ~PACE;
	paced_by = the_enclave->info.agents;
	lakeml_enclave_get(the_enclave);
	return the_enclave;
}

void agent_forget(void)
{
	turn.barrier = 0;
}

/* Send a message, waiting for room. The watchdog bounds the wait, by evicting an agent that does not read. */
static void send(struct lakeml_enclave *enclave, struct lakeml_message *message, u32 words, bool asks)
{
	struct memory *memory = enclave->state;

	spin_lock_irq(&enclave->lock);
	while (!lakeml_can_send(enclave, 0)) {
		spin_unlock_irq(&enclave->lock);
		usleep_range(200, 1000);
		spin_lock_irq(&enclave->lock);
	}
	message->deadline_ns = ktime_get_ns();
	if (asks && !memory->due_ns)
		memory->due_ns = message->deadline_ns;
	lakeml_send_message(enclave, 0, message, words);
	spin_unlock_irq(&enclave->lock);
	cond_resched();
}

static void send_bits(struct lakeml_enclave *enclave, const struct space *space, u32 phase)
{
	const struct lakeml_page *page = space->pages, *end = page + space->count;
	struct lakeml_message message = { .call = LAKEML_MSG_BITS };

	while (page < end) {
		struct lakeml_page_bits bits = { round_down(page->number, 64) };

		for (; page < end && page->number < bits.first + 64; page++) {
			u64 bit = is_due(page, phase) ? 1ULL << page->number % 64 : 0;

			bits.present |= bit;
			bits.accessed |= page->flags & IS_SEEN ? bit : 0;
			bits.fast |= page->flags & IS_FAST ? bit : 0;
		}
		/* Before the epoch's last scan, report only the pages that were accessed. */
		if (phase ? bits.accessed : bits.present)
			memcpy(&message.word[message.result++ * sizeof(bits) / 8], &bits, sizeof(bits));
		if (message.result == BITS_A_MESSAGE || (message.result && page == end)) {
			send(enclave, &message, message.result * sizeof(bits) / 8, false);
			message.result = 0;
		}
	}
}

void agent_report(struct lakeml_enclave *enclave, u32 number, u32 count, struct pid *pid, const struct tiers *tiers)
{
	struct lakeml_message message = { .call = LAKEML_MSG_SCANNED, .word = {
		[LAKEML_SCAN_NUMBER] = number,
		[LAKEML_SCAN_COUNT] = count,
		[LAKEML_SCAN_PID] = pid_nr(pid),
		[LAKEML_SCAN_BUDGET] = tiers->budget,
		[LAKEML_SCAN_MOVES] = tiers->moves,
	} };
	bool is_last = number + 1 >= count;

	send_bits(enclave, &tracked, is_last ? 0 : number + 1);
	if (is_last) {
		mutex_lock(&space_lock);
		message.word[LAKEML_SCAN_BARRIER] = turn.barrier = ++barriers;
		turn.tiers = *tiers;
		mutex_unlock(&space_lock);
	}
	send(enclave, &message, LAKEML_SCAN_WORDS, is_last);
}

/*
 * Remove from the sets all pages that are not the process's, change the flags of the rest, and
 * return their count.
 */
static u32 mark(struct lakeml_page_set *sets, u32 count, u8 clear, u8 set)
{
	struct lakeml_page *page = tracked.pages, *end = page + tracked.count;
	u32 marked = 0;

	for (; count--; sets++) {
		u64 named = sets->pages;

		for (sets->pages = 0; page < end && page->number < sets->first + 64; page++) {
			if (page->number < sets->first || !(named >> page->number % 64 & 1))
				continue;
			sets->pages |= 1ULL << page->number % 64;
			page->flags = (page->flags & ~clear) | set;
			marked++;
		}
		cond_resched();
	}
	return marked;
}

static long migrate(struct lakeml_page_set *sets, u32 count, bool promotes)
{
	struct mm_struct *mm = tracked_mm();
	bool enforces = lakeml_hook_mode(&tiering_hook) == LAKEML_MODE_ENFORCE;
	u32 marked, moved;

	if (!mm)
		return -ESRCH;
	for (marked = mark(sets, count, 0, IS_MOVING); marked; marked--)
		lakeml_hook_compare(&tiering_hook, true, enforces);
	moved = promotes ? promote(mm, &tracked, &turn.tiers) : demote(mm, &tracked, &turn.tiers);
	mark(sets, count, IS_MOVING, 0);
	mmput(mm);
	return moved;
}

static long decide(struct lakeml_enclave *enclave, const struct lakeml_wave_request *req, struct lakeml_page_set *sets)
{
	u32 i;

	for (i = 0; i < req->count; i++)
		if (sets[i].first % 64 || sets[i].first >> 52 || (i && sets[i].first <= sets[i - 1].first))
			return -EINVAL;
	if (!turn.barrier || req->word[0] != turn.barrier)
		return -ESTALE;
	if (req->arg == LAKEML_CALL_PACE)
		return req->word[1] > MAX_PACE ? -EINVAL : (long)mark(sets, req->count, PACE, req->word[1] << PACE_SHIFT);
	if (req->arg != LAKEML_CALL_PAGE_OUT)
		return migrate(sets, req->count, req->arg == LAKEML_CALL_PROMOTE);
	for (i = 0; i < req->count && !READ_ONCE(enclave->info.in_charge); i++)
		sets[i].pages = 0;
	return mark(sets, req->count, 0, 0);
}

static long call(struct lakeml_enclave *enclave, const struct lakeml_wave_request *req, bool from_agent)
{
	size_t size = req->count * sizeof(struct lakeml_page_set);
	struct memory *memory = enclave->state;
	struct lakeml_page_set *sets;
	long result;

	if (req->arg < LAKEML_CALL_PROMOTE || req->arg > LAKEML_CALL_PACE)
		return -EOPNOTSUPP;
	if (!from_agent)
		return -EPIPE;
	if (req->count > LAKEML_WAVE_BATCHES)
		return -E2BIG;
	sets = vmemdup_user(u64_to_user_ptr(req->data), size);
	if (IS_ERR(sets))
		return PTR_ERR(sets);
	mutex_lock(&space_lock);
	result = decide(enclave, req, sets);
	/* With no process, there is nothing to decide. */
	if (result >= 0 || result == -ESRCH || !turn.barrier)
		WRITE_ONCE(memory->due_ns, 0);
	mutex_unlock(&space_lock);
	if (result >= 0 && copy_to_user(u64_to_user_ptr(req->data), sets, size))
		result = -EFAULT;
	kvfree(sets);
	return result;
}

static int create(struct lakeml_enclave *enclave)
{
	int err = 0;

	if (memchr_inv(enclave->info.spec.cpus, 0, sizeof(enclave->info.spec.cpus)))
		return -EINVAL;
	mutex_lock(&space_lock);
	if (the_enclave)
		err = -EBUSY;
	else
		the_enclave = enclave;
	mutex_unlock(&space_lock);
	return err;
}

static void destroy(struct lakeml_enclave *enclave)
{
	mutex_lock(&space_lock);
	the_enclave = NULL;
	paced_by = 0;
	agent_forget();
	mutex_unlock(&space_lock);
}

static enum lakeml_takeover overdue(struct lakeml_enclave *enclave, u64 now)
{
	u64 due_ns = READ_ONCE(((struct memory *)enclave->state)->due_ns);

	return due_ns && now - due_ns > (u64)enclave->info.spec.watchdog_us * NSEC_PER_USEC ? LAKEML_TAKEOVER_LATE : 0;
}

/* The snapshot is empty, because the last scan of every epoch reports every page. */
static u32 snapshot(struct lakeml_enclave *enclave, struct lakeml_message *messages)
{
	((struct memory *)enclave->state)->due_ns = 0;
	return 0;
}

struct lakeml_subsystem memory_subsystem = {
	.name = "memory",
	.owner = THIS_MODULE,
	.hook = &tiering_hook,
	.size = sizeof(struct memory),
	.create = create,
	.destroy = destroy,
	.call = call,
	.overdue = overdue,
	.snapshot = snapshot,
};

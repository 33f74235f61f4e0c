// SPDX-License-Identifier: GPL-2.0
/* Attributes an allocation to a knode and a kind. Neither table has a lock: a race only misattributes one. */
#include <linux/sched.h>

#include "klocs.h"

#define ROW_BITS 7
#define WAYS 4
#define SITE_BITS 11

static struct call calls[1 << ROW_BITS][WAYS];
/* A call site's address, shifted, over its kind. */
static u64 sites[1 << SITE_BITS];

static struct call *in_row(const struct task_struct *task)
{
	struct call *row = calls[hash_ptr(current, ROW_BITS)], *call;

	for (call = row; call < row + WAYS; call++)
		if (READ_ONCE(call->task) == task)
			return call;
	return NULL;
}

struct call *call_begin(struct lakeml_knode *knode, struct inode *inode)
{
	struct call *call = in_row(current) ?: in_row(NULL) ?: &calls[hash_ptr(current, ROW_BITS)][jiffies % WAYS];

	WRITE_ONCE(call->knode, knode);
	WRITE_ONCE(call->inode, inode);
	call->first = call->end = call->used_pages = 0;
	smp_store_release(&call->task, current);
	return call;
}

struct call *call_now(void)
{
	struct call *call = in_row(current);

	return call && READ_ONCE(READ_ONCE(call->knode)->inode) == READ_ONCE(call->inode) ? call : NULL;
}

void call_end(void)
{
	struct call *call = in_row(current);

	if (call)
		WRITE_ONCE(call->task, NULL);
}

void calls_reset(void)
{
	memset(calls, 0, sizeof(calls));
	memset(sites, 0, sizeof(sites));
}

enum lakeml_kind kind_at(unsigned long call_site)
{
	u64 *row = &sites[round_down(hash_long(call_site, SITE_BITS), WAYS)], entry;
	char function[32];
	u32 way;

	for (way = 0; way < WAYS && (entry = READ_ONCE(row[way])); way++)
		if (entry >> 8 == call_site << 8 >> 8)
			return (u8)entry;
	snprintf(function, sizeof(function), "%ps", (void *)call_site);
	entry = call_site << 8 | lakeml_kind_of(function);
	WRITE_ONCE(row[way % WAYS], entry);
	return (u8)entry;
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The sets of a key table. A key can live only in the set that it hashes to, so a table's memory is fixed. */
#ifndef LAKEML_KEY_SET_H
#define LAKEML_KEY_SET_H

#include "../port.h"
#include "../../uapi/lakeml_events.h"

#ifdef __KERNEL__
#include <linux/spinlock.h>
#else
typedef u32 arch_spinlock_t;
#endif

/* One cache line. The lock and the count of waiting predictions are for the table's owner to use. */
struct lakeml_key_set {
	arch_spinlock_t lock;
	u32 waiting;
	s64 key[LAKEML_WAYS];
};

static __always_inline u32 lakeml_set_of(s64 key, u32 sets)
{
	return ((u64)key * 0x9e3779b97f4a7c15ULL >> 32) * sets >> 32;
}

/* Return the way that holds a key, or LAKEML_WAYS if none does. */
static __always_inline u32 lakeml_way_of(const struct lakeml_key_set *set, s64 key)
{
	u32 found = LAKEML_WAYS, way;

	/* Without an early exit this has no branch to mispredict. */
	LAKEML_UNROLL
	for (way = 0; way < LAKEML_WAYS; way++)
		found = set->key[way] == key ? way : found;
	return found;
}

#endif

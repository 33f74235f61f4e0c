/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels lives here, found by feature and never by version. */
#ifndef LAKEML_COMPAT_H
#define LAKEML_COMPAT_H

#include <linux/preempt.h>

/*
 * 0 in a task, 1 in a softirq, 2 in a hardirq, 3 in an NMI. The kernel's own
 * interrupt_context_level() is newer than the rest of what the modules need
 * ("tracing/perf: Add interrupt_context_level() helper").
 */
#define LAKEML_CONTEXTS 4

static inline unsigned int lakeml_context(void)
{
	if (in_nmi())
		return 3;
	if (hardirq_count())
		return 2;
	return in_serving_softirq() ? 1 : 0;
}

#endif

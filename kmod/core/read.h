/* SPDX-License-Identifier: GPL-2.0 */
/* Reads the values of a field expression that come from the kernel. */
#ifndef LAKEML_READ_H
#define LAKEML_READ_H

#include <linux/ktime.h>
#include <linux/ptrace.h>

#include "core.h"

static __always_inline s64 lakeml_read_kernel(const struct lakeml_node *node, s64 address, void *regs)
{
	switch (node->op) {
	case LAKEML_OP_ARG:
		return regs_get_kernel_argument(regs, node->imm);
	case LAKEML_OP_RET:
		return regs_return_value(regs);
	case LAKEML_OP_NOW:
		return ktime_get_mono_fast_ns();
	case LAKEML_OP_CURRENT:
		return (unsigned long)current;
	case LAKEML_OP_CPU:
		return raw_smp_processor_id();
	default:
		return lakeml_read_memory(address, node->size);
	}
}

#endif

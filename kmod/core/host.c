// SPDX-License-Identifier: GPL-2.0
/* The host's part of port.h, in the kernel. */
#include <linux/ktime.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#ifdef CONFIG_X86_64
#include <asm/cpufeature.h>
#include <asm/fpu/api.h>
#endif

#include "core.h"

void *lakeml_alloc(size_t size)
{
	return kvzalloc(size, GFP_KERNEL | __GFP_NOWARN);
}

void lakeml_free(void *memory)
{
	kvfree(memory);
}

bool lakeml_relax(void)
{
	cond_resched();
	return !fatal_signal_pending(current);
}

u64 lakeml_clock_ns(void)
{
	return ktime_get_ns();
}

s64 lakeml_read_memory(u64 address, u32 size)
{
	u64 value = 0;

	return copy_from_kernel_nofault(&value, (const void *)address, size) ? LAKEML_MISSING : value;
}

bool lakeml_cpu_has(enum lakeml_path path)
{
#ifdef CONFIG_X86_64
	bool avx2 = boot_cpu_has(X86_FEATURE_AVX2) && boot_cpu_has(X86_FEATURE_BMI1) &&
		    cpu_has_xfeatures(XFEATURE_MASK_SSE | XFEATURE_MASK_YMM, NULL);
	bool avx512 = avx2 && boot_cpu_has(X86_FEATURE_AVX512BW) &&
		      cpu_has_xfeatures(XFEATURE_MASK_AVX512, NULL);

	if (path == LAKEML_PATH_AVX2)
		return avx2;
	if (path == LAKEML_PATH_AVX512)
		return avx512;
	if (path == LAKEML_PATH_VNNI)
		return avx512 && boot_cpu_has(X86_FEATURE_AVX512_VNNI);
#endif
	return path == LAKEML_PATH_SCALAR;
}

bool lakeml_fpu_begin(void)
{
#ifdef CONFIG_X86_64
	/* In an NMI, irq_fpu_usable() warns before it says no. */
	if (!in_nmi() && irq_fpu_usable()) {
		/* Integer instructions need neither the x87 state nor MXCSR set up. */
		kernel_fpu_begin_mask(0);
		return true;
	}
#endif
	return false;
}

void lakeml_fpu_end(void)
{
#ifdef CONFIG_X86_64
	kernel_fpu_end();
#endif
}

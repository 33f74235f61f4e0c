/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Name prefixes of the functions that run while a hook reads fields or runs a model. A hook on one
 * of them would recurse. lakeml's Python reads this file too.
 */
"lakeml_",
/* Memory, and the faults of reading it. */
"memcpy", "memset", "memmove", "memcmp", "__memcpy", "__memset", "__memmove",
"copy_from_kernel_nofault", "fixup_exception", "kernelmode_fixup_or_oops", "ex_handler_",
"search_exception_tables", "search_extable", "search_module_extables", "search_kernel_exception_table",
/* FPU sections. */
"kernel_fpu_", "irq_fpu_usable", "save_fpregs_to_fpstate",
/* Clocks. */
"ktime_get_mono_fast_ns", "local_clock", "sched_clock", "native_sched_clock", "read_tsc", "read_hpet",
"acpi_pm_read", "kvm_clock_", "kvm_sched_clock_", "pvclock_",
/* Read sections and preemption. */
"rcu_is_watching", "__rcu_read_", "rcu_read_unlock_", "preempt_count_", "preempt_schedule",

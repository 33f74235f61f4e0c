// SPDX-License-Identifier: GPL-2.0
/* A first-in, first-out scheduler, with a tracing and a socket program. Macros give it faults. */
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
#include "lakeml.bpf.h"

LAKEML_SLOT(slice, (pid, weight), .outcome = LAKEML_OUTCOME_NUMBER, .lowest = 100000, .highest = 20000000,
	    .health = "switches");

u64 enqueued, switches, sockets;
int negative = -3;

SEC("struct_ops/enqueue")
void BPF_PROG(on_enqueue, struct task_struct *p, u64 flags)
{
	struct slice_features features = { p->pid, p->scx.weight };

	enqueued++;
#ifdef GIVES_UP
	static char message[] = "no more of this";
	unsigned long long values[1] = {};

	if (switches > 200)
		scx_bpf_error_bstr(message, values, 0);
#endif
#ifdef STALLS
	if (switches > 200 && !(p->flags & 0x00200000)) /* PF_KTHREAD */
		return;
#endif
#ifdef READS_ANYWHERE
	enqueued = *(u64 *)flags;
#endif
	scx_bpf_dsq_insert(p, SCX_DSQ_GLOBAL, lakeml_decide(&slice, p->pid, &features, 5000000), flags);
}

/* Without this, a task that finds an idle CPU would skip on_enqueue(). */
SEC("struct_ops/select_cpu")
s32 BPF_PROG(on_select_cpu, struct task_struct *p, s32 prev_cpu)
{
	return prev_cpu;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch)
{
	switches++;
	return 0;
}

SEC("cgroup/sock_create")
int on_socket(struct bpf_sock *sk)
{
	sockets++;
	return 1;
}

SEC(".struct_ops.link")
struct sched_ext_ops scheduler = {
	.name = "fifo",
	.enqueue = (void *)on_enqueue,
	.select_cpu = (void *)on_select_cpu,
#ifdef STALLS
	.timeout_ms = 1000,
#endif
};

char LICENSE[] SEC("license") = "GPL";

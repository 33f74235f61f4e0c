/* Asks one slot from many contexts, and records a sample of the questions with their answers. */
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
#include "lakeml.bpf.h"

#define ROWS 65536

char LICENSE[] SEC("license") = "GPL";

LAKEML_SLOT(asked, (a, b, c, d), .outcome = LAKEML_OUTCOME_NUMBER, .lowest = -(1LL << 50), .highest = 1LL << 50,
	    .health = "nothing");

enum source { SYSCALL, SWITCH, INTERRUPT, SOFTIRQ, SOCKET, PACKET, SCHEDULER, SOURCES };

/* `after` comes first and is written last, so a reader that finds it finds a whole row. */
struct {
	__u64 count;
	struct row {
		__u64 after, before, source;
		__s64 answer;
		struct asked_features features;
	} row[ROWS];
	__u64 recorded_ns[SOURCES];
} record;

static __always_inline int ask(enum source source)
{
	__u32 random = bpf_get_prandom_u32();
	struct asked_features features = { random & 255, random >> 8 & 255, random >> 16 & 255, random >> 24 };
	__u64 before = bpf_ktime_get_ns(), index;
	__s64 answer = lakeml_decide(&asked, 0, &features, FALLBACK);

	if (before - record.recorded_ns[source] < GAP_NS)
		return 1;
	record.recorded_ns[source] = before;
	index = __sync_fetch_and_add(&record.count, 1);
	barrier_var(index);
	if (index >= ROWS)
		return 1;
	record.row[index] = (struct row){ 0, before, source, answer, features };
	barrier();
	record.row[index].after = bpf_ktime_get_ns();
	return 1;
}

#define TRACE(tracepoint, source) SEC("tp_btf/" #tracepoint) int on_##tracepoint(void *context) { return !ask(source); }

TRACE(sys_enter, SYSCALL)
TRACE(sched_switch, SWITCH)
TRACE(hrtimer_expire_entry, INTERRUPT)
TRACE(softirq_entry, SOFTIRQ)

SEC("sockops") int on_socket(void *context)
{
	return ask(SOCKET);
}

SEC("cgroup_skb/egress") int on_packet(void *context)
{
	return ask(PACKET);
}

#ifdef HAS_SCHEDULER
SEC("struct_ops/on_running") void on_running(void *context)
{
	ask(SCHEDULER);
}

SEC(".struct_ops.link") struct sched_ext_ops asker = { .running = (void *)on_running, .name = "asker" };
#endif

// SPDX-License-Identifier: GPL-2.0
/* Attaches a stream to the functions, the tracepoints and the performance counters of its event table. */
#include <linux/cpu.h>
#include <linux/perf_event.h>
#include <linux/tracepoint.h>

#include "stream.h"

static int on_entry(struct kprobe *kprobe, struct pt_regs *regs)
{
	struct lakeml_site_probe *probe = container_of(kprobe, struct lakeml_site_probe, function.kp);

	lakeml_stream_pass(probe->stream, &(struct lakeml_pass){ .site = probe->site, .regs = regs });
	return 0;
}

static bool pass_call(struct kretprobe_instance *instance, struct pt_regs *regs, bool at_return)
{
	struct kretprobe *function = get_kretprobe(instance);
	struct lakeml_site_probe *probe;

	if (!function)
		return false;
	probe = container_of(function, struct lakeml_site_probe, function);
	return lakeml_stream_pass(probe->stream, &(struct lakeml_pass){ .site = probe->site, .at_return = at_return,
									 .regs = regs, .nodes = (s64 *)instance->data });
}

static int on_call(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	return !pass_call(instance, regs, false);
}

static int on_return(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	pass_call(instance, regs, true);
	return 0;
}

/*
 * The handler of every tracepoint. Each passes its arguments in the same registers and stack slots, and
 * those that it lacks hold junk, which no node reads. attach_tracepoint() refuses a kernel that checks
 * the prototypes of indirect calls.
 */
static void on_tracepoint(void *data, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, u64 i, u64 j, u64 k,
			  u64 l)
{
	const u64 arguments[LAKEML_MAX_TRACE_ARGS] = { a, b, c, d, e, f, g, h, i, j, k, l };
	struct lakeml_site_probe *probe = data;

	lakeml_stream_pass(probe->stream, &(struct lakeml_pass){ .site = probe->site, .arguments = arguments });
}

static int attach_tracepoint(struct lakeml_site_probe *probe, const char *name, struct lakeml_request *req)
{
	int err;

	if (IS_ENABLED(CONFIG_CFI) || IS_ENABLED(CONFIG_CFI_CLANG))
		return lakeml_fail(req, -EOPNOTSUPP,
				   "this kernel has control-flow integrity, so a hook cannot use the tracepoint %s: probe a function",
				   name);
	probe->tracepoint = (struct lakeml_tracepoint){ .name = name, .handler = on_tracepoint, .data = probe };
	err = lakeml_tracepoint_attach(&probe->tracepoint);
	if (err)
		return lakeml_fail(req, err, "cannot attach to the tracepoint %s (error %d)", name, err);
	probe->kind = SITE_TRACEPOINT;
	return 0;
}

static int attach_function(struct lakeml_site_probe *probe, const struct lakeml_site *site,
			   struct lakeml_request *req)
{
	bool has_return = probe->stream->sites_with_return >> probe->site & 1;
	int err = lakeml_probe_check(req, site->symbol) ?: lakeml_probe_check_recursion(req, site->symbol);

	if (err)
		return err;
	if (has_return) {
		err = lakeml_kretprobe_attach(&probe->function, site->symbol, on_call, on_return,
					      site->nodes * sizeof(s64));
	} else {
		probe->function.kp = (struct kprobe){ .symbol_name = site->symbol, .pre_handler = on_entry };
		err = register_kprobe(&probe->function.kp);
	}
	if (err)
		return lakeml_fail(req, err, "cannot attach to %s (error %d)", site->symbol, err);
	probe->kind = has_return ? SITE_RETURN : SITE_ENTRY;
	return 0;
}

/* Open each counter on each CPU that has it. The fields that read one are missing on the others. */
static void open_counters(struct lakeml_stream *stream)
{
	unsigned int cpu, i;

	for (i = 0; i < stream->table->counters; i++) {
		struct perf_event_attr attr = { .type = stream->table->counter[i].type, .size = sizeof(attr),
						.config = stream->table->counter[i].config, .pinned = 1 };

		if (attr.type != PERF_TYPE_HARDWARE && attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_HW_CACHE)
			continue;
		for_each_online_cpu(cpu) {
			struct perf_event *counter = perf_event_create_kernel_counter(&attr, cpu, NULL, NULL, NULL);

			per_cpu_ptr(stream->scratch, cpu)->counter[i] = IS_ERR(counter) ? NULL : counter;
		}
	}
}

static void close_counters(struct lakeml_stream *stream)
{
	unsigned int cpu, i;

	for_each_possible_cpu(cpu)
		for (i = 0; i < stream->table->counters; i++)
			if (per_cpu_ptr(stream->scratch, cpu)->counter[i])
				perf_event_release_kernel(per_cpu_ptr(stream->scratch, cpu)->counter[i]);
}

/* Read one of this CPU's counters, with interrupts off. The kernel does not export perf_event_read_local(). */
s64 lakeml_counter_read(struct perf_event *counter)
{
	if (!counter || READ_ONCE(counter->oncpu) != raw_smp_processor_id())
		return LAKEML_MISSING;
	counter->pmu->read(counter);
	return local64_read(&counter->count);
}

int lakeml_sites_attach(struct lakeml_stream *stream, struct lakeml_request *req)
{
	int err = 0;
	u32 i;

	open_counters(stream);
	for (i = 0; i < stream->table->sites && !err; i++) {
		const struct lakeml_site *site = &stream->table->site[i];

		stream->probe[i].stream = stream;
		stream->probe[i].site = i;
		if (site->kind == LAKEML_SITE_TRACEPOINT)
			err = attach_tracepoint(&stream->probe[i], site->symbol, req);
		/* The slot's own hook reports the calls of the first function. */
		else if (i)
			err = attach_function(&stream->probe[i], site, req);
	}
	if (err)
		lakeml_sites_detach(stream);
	return err;
}

void lakeml_sites_detach(struct lakeml_stream *stream)
{
	struct lakeml_site_probe *probe;

	for (probe = stream->probe; probe < stream->probe + stream->table->sites; probe++) {
		if (probe->kind == SITE_ENTRY)
			unregister_kprobe(&probe->function.kp);
		else if (probe->kind == SITE_RETURN)
			unregister_kretprobe(&probe->function);
		else if (probe->kind == SITE_TRACEPOINT)
			lakeml_tracepoint_detach(&probe->tracepoint);
	}
	close_counters(stream);
}

/* Return how many calls the stream's probes have missed since this was last called. */
u32 lakeml_stream_newly_missed(struct lakeml_stream *stream)
{
	u32 before = stream->missed, i;

	stream->missed = atomic_read(&stream->unwatched);
	for (i = 0; i < stream->table->sites; i++)
		stream->missed += READ_ONCE(stream->probe[i].function.nmissed) +
				  READ_ONCE(stream->probe[i].function.kp.nmissed);
	return stream->missed - before;
}

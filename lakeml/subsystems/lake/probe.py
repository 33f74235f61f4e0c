"""`probe=syscalls`: each thread's system calls in windows, with its performance counters."""

from dataclasses import asdict

import numpy as np
import pyarrow as pa

from lakeml.collect.program import defines, prelude, sample_threshold
from lakeml.collect.recorder import Source
from lakeml.config import loading
from lakeml.config.schema import Config
from lakeml.subsystems.lake.params import SyscallsConfig
from lakeml.target.kernel import Kernel

# System calls with higher numbers are counted in the last column.
NUMBERS = 512
CALLS = [f"sys_{number}" for number in range(NUMBERS)]
# Each performance counter's type and config, as in <linux/perf_event.h>.
COUNTERS = {
    "page_faults": (1, 2),
    "instructions": (0, 1),
    "cache_misses": (0, 3),
    "branch_misses": (0, 5),
}
_RECORD = np.dtype(
    [(name, np.int64) for name in ("ts_ns", "pid", "calls", *COUNTERS)]
    + [("comm", "S16"), ("counts", np.uint16, NUMBERS)]
)
_PROGRAM = """
struct record { s64 ts, pid, calls, counted[COUNTERS]; char comm[16]; u16 counts[NUMBERS]; };
struct readings { u64 last[COUNTERS]; };

BPF_HASH(windows, u32, struct record, 4096);
BPF_ARRAY(blank, struct record, 1);
BPF_PERCPU_ARRAY(readings, struct readings, 1);

/* Charge the running thread with what this CPU's counter has gained since its last reading. */
static __always_inline void charge(struct record *window, struct readings *cpu, int which, s64 now)
{
    if (window)
        window->counted[which] = now < 0 ? -1 : window->counted[which] + now - cpu->last[which];
    cpu->last[which] = now;
}

static __always_inline void charge_all(struct record *window)
{
    int zero = 0;
    struct readings *cpu = readings.lookup(&zero);

    if (cpu) {
        CHARGE_COUNTERS
    }
}

static __always_inline void send(struct record *window)
{
    charge_all(window);
    if (bpf_get_prandom_u32() > THRESHOLD)
        return;
    count(ENTERED);
    window->ts = bpf_ktime_get_ns();
    window->pid = bpf_get_current_pid_tgid() >> 32;
    bpf_get_current_comm(window->comm, sizeof(window->comm));
    count(records.ringbuf_output(window, sizeof(*window), BPF_RB_NO_WAKEUP) ? DROPPED : RECORDED);
}

int on_switch(void *ctx)
{
    u32 thread = bpf_get_current_pid_tgid();

    charge_all(windows.lookup(&thread));
    return 0;
}

/* Record a thread's last window if it is at least an eighth full. */
int on_exit(void *ctx)
{
    u32 thread = bpf_get_current_pid_tgid();
    struct record *window = windows.lookup(&thread);

    if (window && window->calls >= WINDOW / 8)
        send(window);
    windows.delete(&thread);
    return 0;
}

int on_call(struct bpf_raw_tracepoint_args *ctx)
{
    u32 thread = bpf_get_current_pid_tgid();
    u64 number = ctx->args[1];
    struct record *window = windows.lookup(&thread);
    unsigned char comm[16];
    int zero = 0;

    if (!window) {
        bpf_get_current_comm(comm, sizeof(comm));
        if (!(NAME_MATCHES) || !(window = blank.lookup(&zero)))
            return 0;
        windows.update(&thread, window);
        if (!(window = windows.lookup(&thread))) {
            count(ENTERED);
            count(DROPPED);
            return 0;
        }
        charge_all(0);
    }
    window->counts[(number < NUMBERS ? number : NUMBERS - 1) & (NUMBERS - 1)]++;
    if (++window->calls == WINDOW) {
        send(window);
        windows.delete(&thread);
    }
    return 0;
}
"""


def _decode(data: bytes) -> pa.Table:
    rows = np.frombuffer(data, _RECORD)
    names = [name.decode(errors="replace") for name in rows["comm"]]
    columns = {"ts_ns": rows["ts_ns"], "pid": rows["pid"], "comm": pa.array(names, pa.string())}
    columns["calls"] = rows["calls"]
    columns |= {name: pa.array(rows[name], mask=rows[name] < 0) for name in COUNTERS}
    return pa.table(columns | dict(zip(CALLS, rows["counts"].T, strict=True)))


def source(kernel: Kernel, settings: Config) -> Source:
    """Return the probe's BPF program, its attachment points and its decoder."""
    probe = loading.need(settings.probe, "probe")
    options = loading.section(settings, "syscalls", SyscallsConfig)
    matches = [
        " && ".join(f"comm[{at}] == {byte}" for at, byte in enumerate(prefix.encode()))
        for prefix in options.prefixes
    ]
    program = prelude(probe.buffer_mib) + defines(
        THRESHOLD=f"{sample_threshold(probe.sample_rate)}U",
        COUNTERS=len(COUNTERS),
        NUMBERS=NUMBERS,
        WINDOW=options.window,
    )
    program += "".join(f"BPF_PERF_ARRAY({name}, {kernel.machine.cpus});\n" for name in COUNTERS)
    # bcc rewrites a map's method calls only outside macros, so these lines are pasted in.
    reads = "".join(
        f"charge(window, cpu, {index}, {name}.perf_read(CUR_CPU_IDENTIFIER));\n"
        for index, name in enumerate(COUNTERS)
    )
    program += _PROGRAM.replace("CHARGE_COUNTERS", reads).replace(
        "NAME_MATCHES", " || ".join(matches) or "1"
    )
    events = {"sched_switch": "on_switch", "sched_process_exit": "on_exit", "sys_enter": "on_call"}
    points = [("tracepoint", event, function) for event, function in events.items()]
    return Source("system calls", program, points, _decode, asdict(options), counters=COUNTERS)

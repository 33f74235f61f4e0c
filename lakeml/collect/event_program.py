"""Generates the bcc program that records the events of an event table, without their history.

A record has the time, the type, the number of events lost so far, and then a word for each column,
or two for a task's name.
"""

from lakeml.collect.program import holds, prelude, statements
from lakeml.history.table import EventTable, Reading
from lakeml.kernel.events_abi import FIRST_COLUMN

# Values are in maps, and volatile, for the reasons that program.py gives.
_COMMON = """
BPF_ARRAY(lost, u64, 1);
/* The runner sets this before it detaches, so that all points end at the same moment. */
BPF_ARRAY(stopped, u64, 1);

static __always_inline int is_recording(void)
{
    int zero = 0;
    u64 *flag = stopped.lookup(&zero);

    return flag && !*flag;
}

static __always_inline void lose(void)
{
    int zero = 0;
    u64 *total = lost.lookup(&zero);

    if (total)
        __sync_fetch_and_add(total, 1);
    count(DROPPED);
}

static __always_inline s64 lost_so_far(void)
{
    int zero = 0;
    u64 *total = lost.lookup(&zero);

    return total ? *total : 0;
}
"""

# The array has room for as many CPUs as Linux supports.
_COUNTER = """
BPF_PERF_ARRAY(counter_{index}, 8192);

static __always_inline s64 read_counter_{index}(void)
{{
    s64 value = counter_{index}.perf_read(CUR_CPU_IDENTIFIER);

    return value < 0 ? LAKEML_MISSING : value;
}}
"""

_ENTRY = """
struct pass_{site} {{ s64 value[{nodes}]; u64 is_busy; }};

BPF_PERCPU_ARRAY(scratch_{site}, struct pass_{site}, 4);
{calls}
int on_entry_{site}(struct {context} *ctx)
{{
    u64 task = bpf_get_current_task();
    struct pass_{site} *pass = 0;

    /* An interrupt or another task may pass the site while this pass is under way on its CPU. */
#pragma unroll
    for (int level = 0; level < 4; level++) {{
        int key = level;

        if (!pass) {{
            pass = scratch_{site}.lookup(&key);
            if (pass && *(volatile u64 *)&pass->is_busy)
                pass = 0;
        }}
    }}
    if (!pass) {{
        count(ENTERED);
        lose();
        return 0;
    }}
    *(volatile u64 *)&pass->is_busy = 1;
    volatile s64 *v = (volatile s64 *)pass;
{filter}
    if ({wanted}) {{
{fields}
{events}
{keep}
    }}{forget}
    *(volatile u64 *)&pass->is_busy = 0;
    return 0;
}}
"""

# A call that is nested in another of the same task takes its place, so the outer return is lost.
_KEEP = """
    if (calls_{site}.lookup(&task) || calls_{site}.update(&task, pass)) {{
        calls_{site}.update(&task, pass);
        count(ENTERED);
        lose();
    }}
"""
# That holds for a nested call that the filter drops, too: its return is not the outer call's.
_FORGET = """ else if (!calls_{site}.delete(&task)) {{
        count(ENTERED);
        lose();
    }}"""

_RETURN = """
int on_return_{site}(struct pt_regs *ctx)
{{
    u64 task = bpf_get_current_task();
    volatile s64 *v = (volatile s64 *)calls_{site}.lookup(&task);

    if (!v)
        return 0;
{fields}
{events}
    calls_{site}.delete(&task);
    return 0;
}}
"""

# The clock is read before the record is reserved. EventDecoder relies on that order.
_EVENT = """
    if ({filter} && is_recording()) {{
        s64 now = bpf_ktime_get_ns();
        s64 *record = records.ringbuf_reserve({size});

        count(ENTERED);
        if (record) {{
            record[0] = now;
            record[1] = {type};
            record[2] = lost_so_far();
{copy}
            records.ringbuf_submit(record, BPF_RB_NO_WAKEUP);
            count(RECORDED);
        }} else {{
            lose();
        }}
    }}
"""


def _words(table: EventTable, reading: Reading) -> list[str]:
    words: list[int | None] = []
    for column in table.fields[FIRST_COLUMN : table.program.columns_end]:
        words += (
            reading.texts.get(column.name, [None, None])
            if column.is_text
            else [reading.columns.get(column.name)]
        )
    return ["LAKEML_MISSING" if node is None else f"v[{node}]" for node in words]


def _events(table: EventTable, site: int, at_return: bool) -> str:
    events = []
    for number, (type, reading) in enumerate(
        zip(table.program.event_types, table.readings, strict=True)
    ):
        if (reading.site, type.at_return) == (site, at_return):
            words = _words(table, reading)
            copy = "\n".join(
                f"            record[{i}] = {word};" for i, word in enumerate(words, 3)
            )
            size = 8 * (3 + len(words))
            events.append(
                _EVENT.format(filter=holds(reading.filter), size=size, type=number, copy=copy)
            )
    return "".join(events)


def bcc_program(table: EventTable, buffer_mib: int) -> str:
    """Return the program. Only the table's numbers, never its text, reach the C."""
    parts = [prelude(buffer_mib), _COMMON]
    parts += [_COUNTER.format(index=index) for index in range(len(table.counters))]
    for number, site in enumerate(table.sites):
        at_return = _events(table, number, at_return=True)
        parts.append(
            _ENTRY.format(
                site=number,
                nodes=max(1, len(site.nodes)),
                calls=f"BPF_HASH(calls_{number}, u64, struct pass_{number}, 4096);"
                if at_return
                else "",
                context="bpf_raw_tracepoint_args" if site.is_tracepoint else "pt_regs",
                filter=statements(site, 0, site.filter_nodes),
                wanted=holds(site.wanted),
                fields=statements(site, site.filter_nodes, site.entry_nodes),
                events=_events(table, number, at_return=False),
                keep=_KEEP.format(site=number) if at_return else "",
                forget=_FORGET.format(site=number) if at_return else "",
            )
        )
        if at_return:
            fields = statements(site, site.entry_nodes, len(site.nodes))
            parts.append(_RETURN.format(site=number, fields=fields, events=at_return))
    return "".join(parts)


def attachments(table: EventTable) -> list[tuple[str, str, str]]:
    """Return where to attach each function of the program.

    The predicting site is attached last, so no prediction misses its outcome.
    """
    attached = []
    for number, site in reversed(list(enumerate(table.sites))):
        if _events(table, number, at_return=True):
            attached.append(("kretprobe", site.symbol, f"on_return_{number}"))
        kind = "tracepoint" if site.is_tracepoint else "kprobe"
        attached.append((kind, site.kernel_name, f"on_entry_{number}"))
    return attached


def counter_arrays(table: EventTable) -> dict[str, tuple[int, int]]:
    """Return the type and the config of the event of each of the program's perf arrays."""
    return {f"counter_{index}": counter for index, counter in enumerate(table.counters)}

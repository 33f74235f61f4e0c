"""Generates the C of bcc programs. Only a field table's numbers, never its text, reach the C."""

import os
import re
import struct
from collections.abc import Sequence

from lakeml.collect.btf import Btf, Kind
from lakeml.collect.table import FieldTable
from lakeml.errors import LakemlError
from lakeml.history.syntax import Node
from lakeml.history.table import Site
from lakeml.kernel.abi import Op
from lakeml.kernel.build import KMOD

_PRELUDE = """\
#include <uapi/linux/ptrace.h>
{headers}
enum {{ ENTERED, RECORDED, DROPPED }};

BPF_PERCPU_ARRAY(counts, u64, 3);
BPF_RINGBUF_OUTPUT(records, {pages});

static __always_inline void count(int which)
{{
    u64 *counter = counts.lookup(&which);

    if (counter)
        __sync_fetch_and_add(counter, 1);
}}

static __always_inline s64 load(s64 base, s64 offset, u32 size)
{{
    u64 value = 0;

    if (!base || base == LAKEML_MISSING ||
        bpf_probe_read_kernel(&value, size, (void *)((u64)base + offset)))
        return LAKEML_MISSING;
    return value;
}}
"""

# Values live in a map, and are volatile, for two reasons: BPF has 512 bytes of stack, and the
# verifier merges the paths after each branch only if no register differs between them.
_PROGRAM = """
struct call {{ s64 value[{nodes}]; }};

BPF_HASH(calls, u64, struct call, 2048);
BPF_ARRAY(blank, struct call, 1);

int on_entry(struct pt_regs *ctx)
{{
    u64 task = bpf_get_current_task();
    int zero = 0;

    if (bpf_get_prandom_u32() > {threshold}U) {{
        /* If this call is nested in another, its return must not pass for that one's. */
        calls.delete(&task);
        return 0;
    }}
    struct call *call = blank.lookup(&zero);
    if (!call)
        return 0;
    calls.update(&task, call);
    call = calls.lookup(&task);
    if (!call) {{
        count(ENTERED);
        return 0;
    }}
    volatile s64 *v = (volatile s64 *)call;
{filter}
    if (!{wanted}) {{
        calls.delete(&task);
        return 0;
    }}
    count(ENTERED);
{on_entry}
    return 0;
}}

int on_return(struct pt_regs *ctx)
{{
    u64 task = bpf_get_current_task();
    struct call *call = calls.lookup(&task);

    if (!call)
        return 0;
    volatile s64 *v = (volatile s64 *)call;
{on_return}
    if (!{kept}) {{
        /* The filter has dropped the call, so it is not lost. */
        count(RECORDED);
        calls.delete(&task);
        return 0;
    }}
    s64 *record = records.ringbuf_reserve({record_bytes});
    if (record) {{
{copy}
        /* The runner polls: waking it from here would disturb the scheduler. */
        records.ringbuf_submit(record, BPF_RB_NO_WAKEUP);
        count(RECORDED);
    }} else {{
        count(DROPPED);
    }}
    calls.delete(&task);
    return 0;
}}
"""

_FILTER = """
static __always_inline int {function}(void)
{{
    u64 leader = task_struct_group_leader(bpf_get_current_task()), name[2] = {{}};

    bpf_probe_read_kernel_str(name, sizeof(name), (void *)(leader + AT_task_struct_comm));
    return {condition};
}}
"""


def _expression(node: Node, is_tracepoint: bool) -> str:
    operands = ", ".join(f"v[{index}]" for index in node.operands)
    match node.op:
        case Op.CONST:
            return f"(s64){node.imm % 2**64}ULL"
        case Op.ARG:
            return f"ctx->args[{node.imm}]" if is_tracepoint else f"PT_REGS_PARM{node.imm + 1}(ctx)"
        case Op.RET:
            return "PT_REGS_RC(ctx)"
        case Op.NOW:
            return "bpf_ktime_get_ns()"
        case Op.CURRENT:
            return "bpf_get_current_task()"
        case Op.CPU:
            return "bpf_get_smp_processor_id()"
        case Op.COUNTER:
            return f"read_counter_{node.imm}()"
        case Op.LOG2:
            return f"lakeml_op_log2({operands})"
        case Op.LOAD:
            return f"load({operands}, {node.imm}, {node.size})"
        case Op.UBITS | Op.SBITS:
            return f"lakeml_op_bits(LAKEML_OP_{node.op.name}, {operands}, {node.imm}, {node.size})"
        case Op.SELECT:
            return f"lakeml_op_select({operands})"
    return f"lakeml_op_binary(LAKEML_OP_{node.op.name}, {operands})"


def statements(site: Site, start: int, end: int) -> str:
    """Return the C that computes some of a site's nodes into the array `v`."""
    nodes = enumerate(site.nodes[start:end], start)
    return "\n".join(f"    v[{i}] = {_expression(node, site.is_tracepoint)};" for i, node in nodes)


def holds(node: int | None) -> str:
    """Return the C condition that a node is neither 0 nor missing. Without a node, it is true."""
    return "1" if node is None else f"(v[{node}] && v[{node}] != LAKEML_MISSING)"


def prelude(buffer_mib: int) -> str:
    """Return the C that starts every probe: the ring buffer `records`, its counters, and load()."""
    headers = "".join(
        (KMOD / name).read_text() for name in ("uapi/lakeml_abi.h", "portable/field_ops.h")
    )
    return _PRELUDE.format(
        headers=re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL),
        pages=(buffer_mib << 20) // os.sysconf("SC_PAGE_SIZE"),
    )


def readers(btf: Btf, *paths: str) -> str:
    """Return macros that read struct members, and that give their offsets.

    For ``"file.f_ra.ra_pages"`` they are file_f_ra_ra_pages(address) and AT_file_f_ra_ra_pages.
    """
    lines = []
    for path in paths:
        name, member = path.replace(".", "_"), btf.member(path)
        lines.append(f"#define AT_{name} {member.bit_offset // 8}\n")
        lines.append(f"#define {name}(base) load(base, AT_{name}, {min(member.type.size, 8)})\n")
    return "".join(lines)


def defines(**values: object) -> str:
    """Return macros that replace any of the same names in the kernel's headers."""
    return "".join(f"#undef {name}\n#define {name} {value}\n" for name, value in values.items())


def folio_readers(btf: Btf) -> str:
    """Return the readers of a folio's flags, mapping and index, and FOLIO_PAGES(address)."""
    members = btf.member("folio").type.members
    size = "_folio_nr_pages" if "_folio_nr_pages" in members else "_nr_pages"
    is_large = f"folio_flags(folio) >> {btf.enumerators['PG_head']} & 1"
    paths = (f"folio.{name}" for name in ("flags", "mapping", "index", size))
    pages = f"#define FOLIO_PAGES(folio) ({is_large} ? folio_{size}(folio) : 1)\n"
    return readers(btf, *paths) + pages


def splice_points(btf: Btf) -> list[tuple[str, str, str]]:
    """Return the probe point for on_splice, or none if splices go through filemap_read."""
    name = "filemap_splice_read"
    return [("kprobe", name, "on_splice")] if btf.find(name, Kind.FUNC) else []


def _is_process(name: str) -> str:
    if re.fullmatch(r"\d{1,9}", name, re.ASCII):
        return f"bpf_get_current_pid_tgid() >> 32 == {int(name)}"
    if not name:
        raise LakemlError("a process has an empty name: give a name or an id")
    low, high = struct.unpack("QQ", os.fsencode(name)[:15].ljust(16, b"\0"))
    return f"(name[0] == {low}ULL && name[1] == {high}ULL)"


def process_filter(btf: Btf, processes: Sequence[str], function: str = "process_wanted") -> str:
    """Return a C function that tests if the current process has one of these names or ids."""
    condition = " || ".join(map(_is_process, processes)) or "1"
    members = readers(btf, "task_struct.group_leader", "task_struct.comm")
    return members + _FILTER.format(function=function, condition=condition)


def sample_threshold(sample_rate: float) -> int:
    """Return the highest random 32-bit number for which an event is recorded."""
    return round(sample_rate * (2**32 - 1))


def bcc_program(table: FieldTable, sample_rate: float, buffer_mib: int) -> str:
    """Return the program for a field table. A record has a word for each field, or two for text."""
    site = table.site
    words = [node for field in table.fields for node in field.text or [field.node]]
    return prelude(buffer_mib) + _PROGRAM.format(
        nodes=len(site.nodes),
        threshold=sample_threshold(sample_rate),
        filter=statements(site, 0, site.filter_nodes),
        wanted=holds(site.wanted),
        on_entry=statements(site, site.filter_nodes, site.entry_nodes),
        on_return=statements(site, site.entry_nodes, len(site.nodes)),
        kept=holds(table.filter),
        record_bytes=8 * len(words),
        copy="\n".join(f"        record[{i}] = v[{node}];" for i, node in enumerate(words)),
    )

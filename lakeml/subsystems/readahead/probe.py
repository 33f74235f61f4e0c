"""`probe=pagecache`: what programs ask of the page cache, and what comes into it."""

import os
import re

import numpy as np
import pyarrow as pa

from lakeml import config
from lakeml.collect.btf import Btf, Kind
from lakeml.collect.program import prelude, process_filter, readers, sample_threshold
from lakeml.collect.recorder import Source
from lakeml.schema import Config
from lakeml.subsystems.readahead.events import EVENTS, SCHEMA
from lakeml.subsystems.readahead.options import PagecacheConfig
from lakeml.target.kernel import Kernel

_MINOR_BITS = 20
_MEMBERS = """
    address_space.host inode.i_sb inode.i_ino inode.i_mode inode.i_size super_block.s_dev
    file.f_mapping file.f_ra.ra_pages kiocb.ki_filp kiocb.ki_pos iov_iter.count
    vm_area_struct.vm_file vm_area_struct.vm_start vm_area_struct.vm_pgoff
    folio.flags folio.mapping folio.index
""".split()  # noqa: SIM905
_READS_AHEAD = ("page_cache_ra_unbounded", "page_cache_ra_order")

_PROGRAM = """
enum { WAS_READ, FAULT, DIRTY, ADD, AHEAD };
struct record { s64 ts, event, device, inode, index, pages, file_pages, readahead, pid; };
/* A task's last ask, and whether it is in the kernel's readahead now. */
struct ask { u64 mapping, first, end, reading_ahead; };
BPF_TABLE("lru_hash", u64, struct ask, asks, 16384);

/* Returns whether the filters let the file and the process through. */
static __always_inline int describe(struct record *record, u64 mapping)
{
    s64 inode = address_space_host(mapping), device = super_block_s_dev(inode_i_sb(inode));

    if ((inode_i_mode(inode) & 0170000) != 0100000 || !(DEVICE_WANTED))
        return 0;
    record->device = device;
    record->inode = inode_i_ino(inode);
    record->file_pages = ((u64)inode_i_size(inode) + PAGE_BYTES - 1) / PAGE_BYTES;
    record->pid = bpf_get_current_pid_tgid() >> 32;
    return process_wanted();
}

static __always_inline void submit(struct record *record, u64 event, u64 first, u64 end)
{
    if (first >= end || !(EVENTS_WANTED >> event & 1) || bpf_get_prandom_u32() > THRESHOLD)
        return;
    count(ENTERED);
    record->ts = bpf_ktime_get_ns();
    record->event = event;
    record->index = first;
    record->pages = end - first;
    count(records.ringbuf_output(record, sizeof(*record), BPF_RB_NO_WAKEUP) ? DROPPED : RECORDED);
}

static __always_inline int asked(u64 file, u64 event, u64 first, u64 end)
{
    struct ask ask = { file_f_mapping(file), first, end };
    u64 task = bpf_get_current_task();
    struct record record = {};

    if (describe(&record, ask.mapping)) {
        asks.update(&task, &ask);
        record.readahead = file_f_ra_ra_pages(file);
        submit(&record, event, first, end);
    }
    return 0;
}

static __always_inline int read_bytes(u64 file, u64 start, u64 length)
{
    u64 size = inode_i_size(address_space_host(file_f_mapping(file)));

    if (!length || start >= size)
        return 0;
    length = length < size - start ? length : size - start;
    return asked(file, WAS_READ, start / PAGE_BYTES, (start + length - 1) / PAGE_BYTES + 1);
}

int on_read(struct pt_regs *ctx)
{
    u64 call = PT_REGS_PARM1(ctx), into = PT_REGS_PARM2(ctx);

    return read_bytes(kiocb_ki_filp(call), kiocb_ki_pos(call), iov_iter_count(into));
}

int on_splice(struct pt_regs *ctx)
{
    return read_bytes(PT_REGS_PARM1(ctx), load(PT_REGS_PARM2(ctx), 0, 8), PT_REGS_PARM4(ctx));
}

int on_fault(struct pt_regs *ctx)
{
    u64 area = PT_REGS_PARM1(ctx), file = vm_area_struct_vm_file(area), index;

    if (!file || PT_REGS_PARM3(ctx) & SECOND_TRY)
        return 0;
    index = (PT_REGS_PARM2(ctx) - vm_area_struct_vm_start(area)) / PAGE_BYTES;
    index += vm_area_struct_vm_pgoff(area);
    return asked(file, FAULT, index, index + 1);
}

int on_readahead(struct pt_regs *ctx)
{
    u64 task = bpf_get_current_task();
    struct ask blank = {}, *ask = asks.lookup_or_try_init(&task, &blank);

    if (ask)
        ask->reading_ahead = 1;
    return 0;
}

int on_readahead_done(struct pt_regs *ctx)
{
    u64 task = bpf_get_current_task();
    struct ask *ask = asks.lookup(&task);

    if (ask)
        ask->reading_ahead = 0;
    return 0;
}

static __always_inline u64 end_of(u64 folio)
{
    return folio_index(folio) + (folio_flags(folio) >> HEAD_BIT & 1 ? FOLIO_PAGES(folio) : 1);
}

static __always_inline u64 within(u64 page, u64 first, u64 end)
{
    return page < first ? first : page > end ? end : page;
}

int on_add(struct bpf_raw_tracepoint_args *ctx)
{
    u64 folio = ctx->args[0], mapping = folio_mapping(folio), task = bpf_get_current_task();
    u64 first = folio_index(folio), end = end_of(folio), from = first, to = end;
    struct record record = {};
    struct ask *ask;

    if (!describe(&record, mapping))
        return 0;
    ask = asks.lookup(&task);
    if (ask && ask->reading_ahead) {
        from = within(ask->first, first, end);
        to = ask->mapping == mapping ? within(ask->end, from, end) : from;
    }
    /* A large folio may hold the pages that were asked for, with others on either side. */
    submit(&record, AHEAD, first, from);
    submit(&record, ADD, from, to);
    submit(&record, AHEAD, to, end);
    return 0;
}

int on_dirty(struct bpf_raw_tracepoint_args *ctx)
{
    u64 folio = ctx->args[0];
    struct record record = {};

    if (describe(&record, ctx->args[1]))
        submit(&record, DIRTY, folio_index(folio), end_of(folio));
    return 0;
}
"""


def device_of(kernel: Kernel, name: str) -> str:
    """The MAJOR:MINOR of a block device, or of the file system that holds a path."""
    if re.fullmatch(r"\d{1,4}:\d{1,7}", name, re.ASCII):
        return name
    mode, own, holder = kernel.tool("stat", "-Lc%A %Hr:%Lr %Hd:%Ld", "--", name).decode().split()
    return own if mode.startswith("b") else holder


def _is_device(kernel: Kernel, name: str) -> str:
    major, minor = map(int, device_of(kernel, name).split(":"))
    return f"device == {major << _MINOR_BITS | minor}"


def _decode(records: bytes) -> pa.Table:
    raw = np.frombuffer(records, np.int64).reshape(-1, len(SCHEMA))
    columns = dict(zip(SCHEMA.names, raw.T, strict=True))
    numbers, codes = np.unique(columns["device"], return_inverse=True)
    devices = [":".join(map(str, divmod(number, 1 << _MINOR_BITS))) for number in numbers]
    for name, values, names in (("event", columns["event"], EVENTS), ("device", codes, devices)):
        columns[name] = pa.DictionaryArray.from_arrays(
            values.astype(np.int32), pa.array(names, pa.string())
        )
    return pa.table(columns, SCHEMA)


def source(kernel: Kernel, settings: Config) -> Source:
    probe = config.need(settings.probe, "probe")
    options = config.section(settings, "pagecache", PagecacheConfig)
    btf = Btf(kernel.btf)
    folio = btf.member("folio").type.members
    size = "_folio_nr_pages" if "_folio_nr_pages" in folio else "_nr_pages"
    devices = " || ".join(_is_device(kernel, name) for name in options.devices)
    macros = {
        "FOLIO_PAGES": f"folio_{size}",
        "PAGE_BYTES": os.sysconf("SC_PAGE_SIZE"),
        "HEAD_BIT": btf.enumerators["PG_head"],
        "SECOND_TRY": btf.enumerators["FAULT_FLAG_TRIED"],
        "THRESHOLD": f"{sample_threshold(probe.sample_rate)}U",
        "EVENTS_WANTED": sum(1 << EVENTS.index(name) for name in set(options.events)),
        "DEVICE_WANTED": devices or f"device >> {_MINOR_BITS}",
    }
    program = prelude(probe.buffer_mib) + readers(btf, *_MEMBERS, f"folio.{size}")
    program += process_filter(btf, options.processes)
    program += "".join(f"#define {name} {value}\n" for name, value in macros.items())
    points = [
        *(("kretprobe", name, "on_readahead_done") for name in _READS_AHEAD),
        *(("kprobe", name, "on_readahead") for name in _READS_AHEAD),
        ("kprobe", "filemap_read", "on_read"),
        ("kprobe", "handle_mm_fault", "on_fault"),
        ("tracepoint", "mm_filemap_add_to_page_cache", "on_add"),
        ("tracepoint", "writeback_dirty_folio", "on_dirty"),
    ]
    if btf.find("filemap_splice_read", Kind.FUNC):
        points.append(("kprobe", "filemap_splice_read", "on_splice"))
    return Source("the page cache", program + _PROGRAM, points, _decode)

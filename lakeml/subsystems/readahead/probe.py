"""`probe=pagecache`: records accesses to the page cache, and the pages that enter it."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from lakeml.collect.btf import Btf
from lakeml.collect.program import (
    defines,
    folio_readers,
    prelude,
    process_filter,
    readers,
    sample_threshold,
    splice_points,
)
from lakeml.collect.recorder import Source
from lakeml.config import loading
from lakeml.config.schema import Config
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.events import SCHEMA
from lakeml.subsystems.readahead.params import EVENTS, PagecacheConfig
from lakeml.target.kernel import Kernel

_MINOR_BITS = 20
_MEMBERS = """
    address_space.host inode.i_sb inode.i_ino inode.i_mode inode.i_size super_block.s_dev
    file.f_mapping file.f_ra.ra_pages kiocb.ki_filp kiocb.ki_pos iov_iter.count
    vm_area_struct.vm_file vm_area_struct.vm_start vm_area_struct.vm_pgoff
""".split()  # noqa: SIM905
_READS_AHEAD = ("page_cache_ra_unbounded", "page_cache_ra_order")


def _device_condition(kernel: Kernel, name: str) -> str:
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
    """Return the probe's bcc program, its attachment points and its decoder."""
    probe = loading.need(settings.probe, "probe")
    options = loading.section(settings, "pagecache", PagecacheConfig)
    btf = Btf(kernel.btf)
    devices = " || ".join(_device_condition(kernel, name) for name in options.devices)
    program = prelude(probe.buffer_mib) + readers(btf, *_MEMBERS) + folio_readers(btf)
    program += process_filter(btf, options.processes)
    program += defines(
        PAGE_BYTES=os.sysconf("SC_PAGE_SIZE"),
        SECOND_TRY=btf.enumerators["FAULT_FLAG_TRIED"],
        THRESHOLD=f"{sample_threshold(probe.sample_rate)}U",
        EVENTS_WANTED=sum(1 << EVENTS.index(name) for name in set(options.events)),
        DEVICE_WANTED=devices or f"device >> {_MINOR_BITS}",
    )
    program += Path(__file__).with_suffix(".c").read_text()
    points = [
        *(("kretprobe", name, "on_readahead_done") for name in _READS_AHEAD),
        *(("kprobe", name, "on_readahead") for name in _READS_AHEAD),
        ("kprobe", "filemap_read", "on_read"),
        ("kprobe", "handle_mm_fault", "on_fault"),
        ("tracepoint", "mm_filemap_add_to_page_cache", "on_add"),
        ("tracepoint", "writeback_dirty_folio", "on_dirty"),
        *splice_points(btf),
    ]
    return Source("the page cache", program, points, _decode)

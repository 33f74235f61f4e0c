"""`probe=kobjects`: records kernel objects from allocation to free, with their file or socket."""

import os
import uuid
from itertools import groupby, pairwise
from pathlib import Path

from lakeml.collect.btf import Btf, Kind
from lakeml.collect.program import (
    defines,
    folio_readers,
    prelude,
    process_filter,
    readers,
    splice_points,
)
from lakeml.collect.recorder import Source
from lakeml.config import loading
from lakeml.config.schema import Config
from lakeml.errors import LakemlError
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs._native import lib
from lakeml.subsystems.klocs.events import EVENTS, KINDS, NOTICES, OPTIONAL, PAGE_BYTES, Decoder
from lakeml.subsystems.klocs.params import KobjectsConfig
from lakeml.target.kernel import Kernel

_HERE = Path(__file__).parent
_REARM = "lakeml-rearm"
_PF_KTHREAD = 0x200000
_MEMBERS = """
    address_space.host inode.i_sb inode.i_ino inode.i_mode inode.i_size super_block.s_type
    file_system_type.fs_flags file.f_inode file.f_flags kiocb.ki_filp kiocb.ki_pos iov_iter.count
    vm_area_struct.vm_file vm_area_struct.vm_mm vm_fault.vma vm_fault.pgoff socket.file
    dentry.d_inode kmem_cache.object_size task_struct.flags task_struct.tgid
""".split()  # noqa: SIM905
# Frees are attached before allocations, so that no recorded object's free is missed.
_TRACEPOINTS = {
    **dict.fromkeys(("sys_enter", "sys_exit", "writeback_single_inode"), "on_call_end"),
    **dict.fromkeys(("kmem_cache_free", "kfree"), "on_free"),
    "mm_filemap_delete_from_page_cache": "on_delete",
    "mm_filemap_add_to_page_cache": "on_add",
    "kmem_cache_alloc": "on_alloc",
    "kmalloc": "on_kmalloc",
    "sched_process_fork": "on_fork",
}
# Newer kernels have the second in place of the first, with the same arguments.
_UNMAPS = ("unmap_page_range", "__zap_vma_range")
_FUNCTIONS = {
    "security_inode_free": "on_inode_free",
    "security_file_free": "on_close",
    "security_file_open": "on_open",
    "security_d_instantiate": "on_name",
    "security_inode_unlink": "on_unlink",
    "security_socket_sendmsg": "on_send",
    "security_socket_recvmsg": "on_recv",
    "filemap_read": "on_read",
    "generic_write_checks": "on_write",
    **dict.fromkeys(("filemap_fault", "filemap_map_pages"), "on_file_fault"),
    "do_writepages": "on_writeback",
    "handle_mm_fault": "on_fault",
}


def _kind_at(kernel: Kernel) -> str:
    """Generate the C function that maps an allocation's call site to the slab object's kind."""
    lines = kernel.programs.run("grep", "-i", " t ", "/proc/kallsyms").splitlines()
    names = sorted((int(words[0], 16), words[2]) for words in map(bytes.split, lines))
    if not names[-1][0]:
        raise LakemlError(
            "this kernel hides its addresses from root: set kernel.kptr_restrict to 1"
        )
    # Newer kernels have a symbol for the padding before each function.
    starts = [(at, lib.lakeml_kind_of(name)) for at, name in names if not name.startswith(b"__pfx")]
    runs = [next(run) for _, run in groupby(starts, key=lambda start: start[1])]
    tests = "".join(
        f"    if (site - {start}ULL < {end - start}ULL) return {kind};\n"
        for (start, kind), (end, _) in pairwise(runs)
        if kind < len(KINDS)
    )
    return f"static __always_inline s64 kind_at(u64 site)\n{{\n{tests}    return -1;\n}}\n"


def _rearm_command(kernel: Kernel, options: KobjectsConfig) -> list[str]:
    """Return the command for rearm.py. A symlink gives it a process name that the probe ignores."""
    folder = f"/run/lakeml-{uuid.uuid4().hex}"
    kernel.programs.run("rm", "-rf", folder, on_leaving=True)
    kernel.programs.run(
        "sh", "-ec", 'mkdir -m 755 $0; ln -s "$1" $0/$2', folder, kernel.python, _REARM
    )
    script, seconds = kernel.files.upload(_HERE / "rearm.py"), str(options.scan_ms / 1000)
    return [f"{folder}/{_REARM}", "-IS", script, seconds, *options.processes]


def _remark(path: Path) -> str:
    share = analysis.attributed_share(path)
    return f"{1 - share:.1%} of the kernel objects' bytes could not be tied to a file or socket"


def source(kernel: Kernel, settings: Config) -> Source:
    """Return the probe's bcc program, its attachment points and its decoder."""
    probe = loading.need(settings.probe, "probe")
    options = loading.section(settings, "kobjects", KobjectsConfig)
    if probe.sample_rate < 1:
        raise LakemlError("sampling would miss the frees of objects: leave probe.sample_rate out")
    if loading.need(settings.workload, "workload").script:
        kernel.programs.run("sh", "-c", "modprobe -q ext4 || true")
    btf = Btf(kernel.btf)
    program = prelude(probe.buffer_mib) + readers(btf, *_MEMBERS) + folio_readers(btf)
    program += process_filter(btf, options.processes) + process_filter(btf, [_REARM], "is_rearm")
    program += defines(
        PAGE_BYTES=PAGE_BYTES,
        KTHREAD_FLAG=_PF_KTHREAD,
        APPEND_FLAG=os.O_APPEND,
        BY_NAME=int(bool(options.processes)),
        RUNNER=int(kernel.programs.run("sh", "-c", "echo $PPID")),
        **{name.upper(): code for code, name in enumerate(KINDS)},
        **{name.upper(): code for code, name in enumerate((*EVENTS, *NOTICES))},
    )
    program += _kind_at(kernel) + (_HERE / "probe.c").read_text()
    points = [("tracepoint", *point) for point in _TRACEPOINTS.items()]
    unmap = next((name for name in _UNMAPS if btf.find(name, Kind.FUNC)), _UNMAPS[-1])
    points += [("kprobe", unmap, "on_unmap")]
    points += [("kprobe", *point) for point in _FUNCTIONS.items()] + splice_points(btf)
    sampling = {
        "scan_ms": options.scan_ms,
        "sees": "of application pages, the first touch and the first write after each scan",
    }
    title, loops = "kernel objects", [_rearm_command(kernel, options)]
    return Source(
        title, program, points, Decoder(), sampling, loops, optional=OPTIONAL, remark=_remark
    )

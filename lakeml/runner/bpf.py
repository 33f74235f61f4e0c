"""Loads a BPF object file and attaches its programs, until the client unloads it or leaves.

Everything is attached through a BPF link, so the kernel also detaches it if the runner dies.
"""

import ctypes
import itertools
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.runner import sched_ext
from lakeml.runner.call import Call
from lakeml.runner.libbpf import Libbpf
from lakeml.system.packages import install_hint

_STRUCT_OPS_MAP = 26  # BPF_MAP_TYPE_STRUCT_OPS
_CGROUP_SECTIONS = ("cgroup", "sockops")
_REFERENCES = Path("/sys/module/lakeml/refcnt")
_ATTEMPTS, _PAUSE_S = 500, 0.02
_LOG_CHARACTERS = 1 << 18


def _references() -> int:
    return int(_REFERENCES.read_text()) if _REFERENCES.exists() else 0


def _await_references(count: int) -> None:
    """Wait until closed programs have let go of lakeml.ko, which takes an RCU grace period."""
    for _ in range(_ATTEMPTS):
        if _references() <= count:
            return
        time.sleep(_PAUSE_S)


def _root_cgroup() -> str:
    for line in Path("/proc/mounts").read_text().splitlines():
        _, path, kind, *_ = line.split()
        if kind == "cgroup2":
            return path
    raise LakemlError("cgroup v2 is not mounted: run `mount -t cgroup2 none /sys/fs/cgroup`")


class _Loaded:
    """An object file in the kernel. Closing ``cleanup`` detaches and unloads it."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.watch: sched_ext.SchedulerWatch | None = None
        self.links = ExitStack()
        self._bpf = Libbpf()
        self._object = ctypes.c_void_p()

    def load(self, image: bytes, cgroup: str | None, is_scheduler: bool) -> None:
        bpf, cleanup = self._bpf, self.cleanup
        if not hasattr(bpf.library, "libbpf_major_version"):
            raise LakemlError(f"the target's libbpf is too old: run `{install_hint('libbpf')}`")
        cleanup.callback(_await_references, _references())
        with bpf.collecting_warnings():
            self._object = cleanup.enter_context(bpf.opened(image))
            if code := bpf.library.bpf_object__load(self._object):
                raise LakemlError(
                    f"the kernel refused it ({bpf.describe(code)})", log=bpf.log[-_LOG_CHARACTERS:]
                )
            if is_scheduler:
                sched_ext.check_is_free()
                self.watch = cleanup.enter_context(closing(sched_ext.SchedulerWatch()))
            cleanup.enter_context(self.links)
            for program in bpf.programs(self._object):
                self._attach_program(program, cgroup)
            for bpf_map in bpf.maps(self._object):
                if bpf.library.bpf_map__type(bpf_map) == _STRUCT_OPS_MAP:
                    name = bpf.text("bpf_map__name", bpf_map)
                    self._keep(bpf.pointer("bpf_map__attach_struct_ops", bpf_map), name)

    def _attach_program(self, program: ctypes.c_void_p, cgroup: str | None) -> None:
        bpf = self._bpf
        section = bpf.text("bpf_program__section_name", program)
        name = f'{bpf.text("bpf_program__name", program)}, in SEC("{section}"),'
        if section.startswith("struct_ops") or not bpf.library.bpf_program__autoload(program):
            return
        if section.startswith(_CGROUP_SECTIONS):
            path = os.path.join(_root_cgroup(), cgroup or "")
            try:
                folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            except OSError:
                raise LakemlError(f"there is no cgroup {path}: make it first") from None
            self.links.callback(os.close, folder)
            self._keep(bpf.pointer("bpf_program__attach_cgroup", program, folder), name)
        else:
            self._keep(bpf.pointer("bpf_program__attach", program), name)

    def _keep(self, link: ctypes.c_void_p, name: str) -> None:
        if not link:
            cause = self._bpf.describe(ctypes.get_errno())
            raise LakemlError(f"{name} cannot be attached ({cause})", log=self._bpf.log)
        self.links.callback(self._bpf.library.bpf_link__destroy, link)

    def section(self, name: str) -> bytes:
        """Return the present contents of a section of global variables."""
        library = self._bpf.library
        bpf_map = self._bpf.pointer("bpf_object__find_map_by_name", self._object, name.encode())
        if bpf_map:
            value = ctypes.create_string_buffer(library.bpf_map__value_size(bpf_map))
            key = ctypes.byref(ctypes.c_uint32(0))
            if not library.bpf_map_lookup_elem(library.bpf_map__fd(bpf_map), key, value):
                return value.raw
        raise LakemlError(f"the variables in the section {name} cannot be read")


_loaded: dict[int, _Loaded] = {}
_handles = itertools.count(1)


def load(call: Call, cgroup: str | None, is_scheduler: bool) -> int:
    """Load the payload and attach all of its programs, or none. Return a handle for it."""
    handle = next(_handles)
    with ExitStack() as cleanup:
        loaded = _Loaded(cleanup)
        loaded.load(call.payload, cgroup, is_scheduler)
        loaded.cleanup = cleanup.pop_all()
    _loaded[handle] = loaded
    call.cleanup.callback(unload, call, handle)
    return handle


def failure(call: Call, handle: int) -> str | None:
    """Return why the kernel has ejected the object's scheduler, if it has."""
    watch = _loaded[handle].watch
    return watch.failure() if watch else None


def read(call: Call, handle: int, section: str, offset: int, size: int) -> None:
    """Reply with the bytes of a global variable."""
    call.reply = _loaded[handle].section(section)[offset : offset + size]


def unload(call: Call, handle: int) -> str | None:
    """Detach and unload an object. Return why its scheduler had been ejected, if it had."""
    if not (loaded := _loaded.pop(handle, None)):
        return None
    with loaded.cleanup:
        loaded.links.close()
        return loaded.watch.failure() if loaded.watch else None

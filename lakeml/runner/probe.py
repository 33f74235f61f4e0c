"""Loads a generated bcc program, and streams its records to the client."""

import ctypes
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from lakeml.errors import LakemlError
from lakeml.kernel.headers import check_headers, running_headers
from lakeml.runner.call import Call
from lakeml.runner.libc import system_call
from lakeml.system.packages import install_hint

_BATCH_BYTES = 1 << 20
_LOG_BYTES = 1500
# A kretprobe's maxactive. The default, 10, loses the calls of a function that sleeps.
_ACTIVE_CALLS = 4096
# The slots of the program's `counts` array.
_ENTERED, _RECORDED, _DROPPED = range(3)
# bcc's name for each kind of probe point.
_KINDS = {"kprobe": "kprobe", "kretprobe": "kretprobe", "tracepoint": "raw_tracepoint"}
_DEBUGFS = Path("/sys/kernel/debug")


class ProbeProgram(TypedDict):
    """A bcc program, and where to attach it."""

    program: str
    # For each attachment: its kind, its event and the program's function.
    points: Sequence[Sequence[str]]
    # For each of the program's perf arrays: the type and the config of its event.
    counters: Mapping[str, Sequence[int]]


def _unmount(folder: Path) -> None:
    # It stays if someone else, such as another probe, has started to use it.
    with suppress(OSError):
        system_call("umount", bytes(folder))


@contextmanager
def _tracefs(folder: Path) -> Iterator[None]:
    """Keep tracefs at ``folder``, where bcc looks for it, and mount it if it is not there.

    bcc sets a kretprobe's maxactive through `kprobe_events`, and reads that file to detach any
    kprobe. bcc 0.18 looks only inside debugfs, which mounts tracefs on first use. Later releases
    fall back to /sys/kernel/tracing.
    """
    events = folder / "kprobe_events"
    kind, place = ("debugfs", _DEBUGFS) if folder.parent == _DEBUGFS else ("tracefs", folder)
    with ExitStack() as stack:
        if not os.path.exists(events) and not os.path.ismount(place):
            flags = ctypes.c_ulong(os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            try:
                system_call("mount", kind.encode(), bytes(place), kind.encode(), flags, None)
            except OSError as error:
                raise LakemlError(
                    f"bcc needs {kind} for kprobes, and it cannot be mounted on {place} "
                    f"({error.strerror}): run outside a container, on a kernel that has {kind}"
                ) from error
            stack.callback(_unmount, place)
        try:
            # While it is open, another runner that mounted the filesystem cannot unmount it.
            stack.callback(os.close, os.open(events, os.O_RDONLY))
        except OSError as error:
            raise LakemlError(
                f"bcc needs {events} for kprobes ({error.strerror}): use a kernel with "
                "CONFIG_KPROBE_EVENTS, and see whether `lakeml doctor` finds lockdown"
            ) from error
        yield


@contextmanager
def _failing_with(message: str) -> Iterator[None]:
    """Turn a failure of bcc into a LakemlError, whose log is the end of what bcc has printed."""
    with open(os.memfd_create("bcc"), "rb") as printed:
        stderr = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        except Exception as error:  # bcc raises nothing more specific.
            printed.seek(0)
            log = printed.read()[-_LOG_BYTES:].decode(errors="replace")
            raise LakemlError(message, log=f"{log}{error}") from error
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def trace_events(call: Call) -> list[str]:
    """Return the tracepoints that tracefs lists, each as `CATEGORY:NAME`."""
    with _tracefs(folder := Path("/sys/kernel/tracing")):
        return (folder / "available_events").read_text().split()


class Probe:
    """A compiled bcc program. Inside a `with` block, it is attached and can be drained."""

    def __init__(
        self,
        call: Call,
        program: str,
        points: Sequence[Sequence[str]],
        counters: Mapping[str, Sequence[int]],
    ) -> None:
        self._counters = counters
        self._call = call
        self._points = points
        self._batch = bytearray()
        release = os.uname().release
        check_headers(release, running_headers())
        try:
            from bcc import BPF, TRACEFS
        except ImportError:
            raise LakemlError(f"bcc is missing: install it with `{install_hint('bcc')}`") from None
        self._tracefs = Path(TRACEFS)
        with _failing_with(
            f"bcc cannot compile the probe against the headers of {release}: "
            "that kernel needs a newer bcc"
        ):
            self._bpf = BPF(text=program, cflags=["-w"])

    def __enter__(self) -> "Probe":
        with ExitStack() as stack:
            # bcc needs tracefs to detach, so that is given up last.
            mounts = stack.enter_context(ExitStack())
            stack.callback(self._bpf.cleanup)
            if any(kind != "tracepoint" for kind, _, _ in self._points):
                mounts.enter_context(_tracefs(self._tracefs))
            self._attach()
            self._cleanup = stack.pop_all()
        return self

    def _attach(self) -> None:
        self._bpf["records"].open_ring_buffer(self._on_record)
        for name, event_of in self._counters.items():
            with suppress(Exception):  # The program sees that this machine has no such counter.
                self._bpf[name].open_perf_event(*event_of)
        for kind, event, function in self._points:
            with _failing_with(
                "the kernel refused the probe's program: "
                "record fewer fields, or see whether `lakeml doctor` finds lockdown"
            ):
                traces = kind == "tracepoint"
                self._bpf.load_func(
                    function, self._bpf.RAW_TRACEPOINT if traces else self._bpf.KPROBE
                )
            options = {"maxactive": _ACTIVE_CALLS} if kind == "kretprobe" else {}
            try:
                getattr(self._bpf, f"attach_{_KINDS[kind]}")(event, fn_name=function, **options)
            except Exception as error:
                remedy = (
                    "use another kernel" if kind == "tracepoint" else "probe its caller instead"
                )
                raise LakemlError(
                    f"the kernel refused a probe on {event} ({error}): {remedy}"
                ) from error

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def _on_record(self, context: int, data: int, size: int) -> int:
        self._batch += ctypes.string_at(data, size)
        # A negative value ends the pass, which a fast producer would otherwise never let end.
        return -1 if len(self._batch) >= _BATCH_BYTES else 0

    def _send_batch(self) -> bool:
        """Send one batch of records, and return whether more may be waiting."""
        self._bpf.ring_buffer_consume()
        batch, self._batch = self._batch, bytearray()
        if batch:
            self._call.emit("records", bytes(batch))
        return len(batch) >= _BATCH_BYTES

    def drain(self) -> None:
        deadline = time.monotonic() + 1
        while self._send_batch() and time.monotonic() < deadline:
            pass

    def _count(self, slot: int) -> int:
        return int(self._bpf["counts"].sum(slot).value)

    def dropped(self) -> int:
        return self._count(_DROPPED)

    def _skipped(self) -> int:
        """Return how often the kernel did not run a program, because it was running one already."""
        infos = (
            Path(f"/proc/self/fdinfo/{loaded.fd}").read_text()
            for loaded in self._bpf.funcs.values()
        )
        return sum(
            int(count) for info in infos for count in re.findall(r"recursion_misses:\s*(\d+)", info)
        )

    def finish(self) -> int:
        """Detach, send the last records, and return how many sampled calls gave no record."""
        skipped = 0
        # Only a program of events has this flag. In the others, a skipped return counts as lost.
        with suppress(KeyError):
            self._bpf["stopped"][0] = ctypes.c_uint64(1)
            skipped = self._skipped()
        for kind, event, _ in reversed(self._points):
            getattr(self._bpf, f"detach_{_KINDS[kind]}")(event.encode())
        while self._send_batch():
            pass
        return self._count(_ENTERED) - self._count(_RECORDED) + skipped

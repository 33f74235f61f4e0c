"""The Wave API in Python, as a binding of lakeml_agent.h. It runs on the target, as root."""

import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

from lakeml.config.schema import check_range
from lakeml.errors import LakemlError
from lakeml.kernel.abi import SLOT_LEN, encode_name
from lakeml.subsystems.wave._native import ffi, lib

__all__ = ["Agent", "Enclave", "create", "kind", "listed"]

WATCHDOG_MS, STARVE_MS = 20, 5000
_COMMON = {
    errno.EACCES: "run this as root",
    errno.EPERM: "run this as root",
    errno.EIDRM: "the enclave has been destroyed",
    errno.EPIPE: "this is not the enclave's agent, or no longer",
    errno.EPROTO: "the modules are from another version of lakeml: load them again",
}
_CREATE = {
    errno.EEXIST: "there is one of that name: destroy it first",
    errno.EBUSY: "another enclave has one of those CPUs, or the memory",
    errno.ENXIO: "name CPUs that this machine has, with at least one of them online",
    errno.ENOSPC: f"there are {lib.LAKEML_WAVE_ENCLAVES} enclaves already",
    errno.ENODEV: "its subsystem's module is not loaded",
    errno.EOPNOTSUPP: "this kernel does not export task_work_add, as Debian's do",
}
_MEMBER = {
    errno.ESRCH: "there is no such thread",
    errno.EEXIST: "it is in an enclave already",
    errno.ENOENT: "it is not in this enclave",
    errno.ENOSPC: f"the enclave has {lib.LAKEML_WAVE_THREADS:,} threads already",
    errno.EINVAL: "it belongs to the kernel",
    errno.EOPNOTSUPP: "this is an enclave of memory",
}
_QUEUE = {errno.ENOENT: "there is no such queue", errno.EXDEV: "that CPU is not the enclave's"}
REPLACED = {errno.EBUSY: "it has another agent"}


def checked(result: int, doing: str, reasons: dict[int, str] | None = None) -> int:
    """Return a C function's result, or raise with the reason for its negative error number."""
    if result < 0:
        reason = (_COMMON | (reasons or {})).get(-result) or os.strerror(-result)
        raise LakemlError(f"cannot {doing}: {reason}", errno=-result)
    return result


def _enumerator(enumeration: str, number: int) -> str:
    return str(ffi.typeof(f"enum {enumeration}").elements[number].split("_", 2)[2].lower())


def kind(message: Any) -> str:
    """Return a message's kind: its name in ``enum lakeml_wave_message``, in lower case."""
    return _enumerator("lakeml_wave_message", message.call)


def outcome(number: int) -> str:
    """Return the name of a transaction's outcome, such as "done" or "stale"."""
    return _enumerator("lakeml_outcome", number)


def _ioctl(
    enclave: "Enclave",
    command: int,
    arg: int = 0,
    data: Any = ffi.NULL,
    count: int = 0,
    *words: int,
) -> int:
    return int(lib.lakeml_wave_ioctl(enclave.handle, command, arg, data, count, words, len(words)))


class Enclave:
    """An open handle on an enclave: the threads or the memory that an agent decides for."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.handle = ffi.new("struct lakeml_wave *")
        encoded = ffi.NULL if name is None else encode_name(name, SLOT_LEN, "enclave's")
        if result := lib.lakeml_wave_open(self.handle, encoded):
            absent = "there is none" if self.fileno() >= 0 else "lakeml_agents.ko is not loaded"
            self.close()
            checked(result, f"open enclave {name!r}", {errno.ENOENT: absent})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the handle. If it is an agent's, the kernel's own policy takes over."""
        lib.lakeml_wave_close(self.handle)

    def fileno(self) -> int:
        """Return the file descriptor, for use with ``select`` or ``epoll``."""
        return int(self.handle.fd)

    def _call_on_thread(self, call: int, doing: str, thread: int, *words: int) -> None:
        check_range("a thread's id", thread, 1, 2**31)
        result = _ioctl(self, lib.LAKEML_WAVE_CALL, call, ffi.NULL, 0, thread, *words)
        checked(result, f"{doing} thread {thread}", _MEMBER)

    def join(self, thread: int) -> None:
        """Add the thread with this id to the enclave."""
        self._call_on_thread(lib.LAKEML_CALL_JOIN, "add", thread)

    def leave(self, thread: int) -> None:
        """Give the thread with this id back to the kernel's scheduler."""
        self._call_on_thread(lib.LAKEML_CALL_LEAVE, "remove", thread)

    def tag(self, thread: int, slo_ns: int, op: int = 0, size: int = 0, count: int = 0) -> None:
        """Describe the request that a thread is about to serve, for the policy to see."""
        self._call_on_thread(lib.LAKEML_CALL_TAG, "tag", thread, slo_ns, op, size, count)

    def destroy(self) -> None:
        """Destroy the enclave, and give its threads and CPUs back to the kernel."""
        checked(_ioctl(self, lib.LAKEML_WAVE_DESTROY), f"destroy enclave {self.name!r}")

    def facts(self) -> dict[str, Any]:
        """Return the enclave's settings and counters, as ``listed`` does."""
        matches = [status for status in listed() if status["name"] == self.name]
        checked(0 if matches else -errno.EIDRM, f"read enclave {self.name!r}")
        return matches[0]


def create(
    name: str,
    cpus: Iterable[int] = (),
    subsystem: str = "threads",
    watchdog_ms: float = WATCHDOG_MS,
    starve_ms: int = STARVE_MS,
    link: Sequence[int] = (0, 0, 0, 0),
) -> None:
    """Create an enclave of "threads" on these CPUs, or the enclave of "memory".

    Its agent is dropped if a decision is overdue for ``watchdog_ms``, or a thread is passed over
    for ``starve_ms``. ``link`` is the cost in ns of a read, a write, an interrupt and a DMA.
    """
    check_range("the watchdog's limit in ms", watchdog_ms, 1, 600_000)
    check_range("the limit on starving in ms", starve_ms, 1, 600_000)
    spec = ffi.new("struct lakeml_enclave_spec *", {"link": list(link)})
    spec.name = encode_name(name, SLOT_LEN, "enclave's")
    spec.subsystem = encode_name(subsystem, SLOT_LEN, "subsystem's")
    spec.watchdog_us, spec.starve_ms = round(1000 * watchdog_ms), starve_ms
    for cpu in cpus:
        check_range("a CPU's number", cpu, 0, lib.LAKEML_WAVE_CPUS - 1)
        spec.cpus[cpu // 64] |= 1 << cpu % 64
    with Enclave(None) as device:
        checked(_ioctl(device, lib.LAKEML_WAVE_CREATE, 0, spec), f"create {name!r}", _CREATE)


def _describe(info: Any) -> dict[str, Any]:
    spec = info.spec
    counts = ("agent", "members", "agents", "watchdogs", "messages", "overflows")
    return {
        "name": ffi.string(spec.name).decode(errors="replace"),
        "subsystem": ffi.string(spec.subsystem).decode(),
        "cpus": [n for n in range(lib.LAKEML_WAVE_CPUS) if spec.cpus[n // 64] >> n % 64 & 1],
        "watchdog_ms": spec.watchdog_us / 1000,
        "in_charge": bool(info.in_charge),
        **{key: getattr(info, key) for key in counts},
        "takeover": _enumerator("lakeml_takeover", info.takeover),
        "outcomes": {outcome(n): count for n, count in enumerate(info.outcomes) if count},
    }


def listed() -> list[dict[str, Any]]:
    """Return the settings and counters of every enclave."""
    infos = ffi.new("struct lakeml_enclave_info[]", lib.LAKEML_WAVE_ENCLAVES)
    with Enclave(None) as device:
        count = checked(_ioctl(device, lib.LAKEML_WAVE_LIST, 0, infos, len(infos)), "list enclaves")
    return [_describe(info) for info in infos[0:count]]


class Agent(Enclave):
    """Acts as an enclave's agent until it is closed. Messages and transactions are C structs.

    With ``dma``, messages move in batches. With ``replace``, it takes over from another agent.
    """

    def __init__(self, name: str, dma: bool = False, replace: bool = False) -> None:
        super().__init__(name)
        flags = dma * lib.LAKEML_START_DMA | replace * lib.LAKEML_START_REPLACE
        if result := lib.lakeml_start_wave(self.handle, flags):
            self.close()
            taken = {errno.EBUSY: "it has an agent: end that, or replace it"}
            checked(result, f"start in enclave {name!r}", taken)

    def _messages(self, room: int, read: Any) -> list[Any]:
        messages = ffi.new("struct lakeml_message[]", room)
        count = checked(read(messages), f"continue in enclave {self.name!r}", _QUEUE | REPLACED)
        return [ffi.new("struct lakeml_message *", message) for message in messages[0:count]]

    @property
    def needs_sync(self) -> bool:
        """Whether the agent has to call ``sync``, because it is new or has missed messages."""
        return bool(lib.lakeml_wave_needs_sync(self.handle))

    def sync(self) -> list[Any]:
        """Return the enclave's whole state, as messages."""
        return self._messages(
            lib.LAKEML_SYNC_ROOM, lambda to: lib.lakeml_wave_sync(self.handle, to)
        )

    def poll_messages(self, queue: int = 0) -> list[Any]:
        """Return the new messages of a queue, without waiting."""
        return self._messages(
            lib.LAKEML_MAX_CALLS,
            lambda to: lib.lakeml_poll_messages(self.handle, queue, to, len(to)),
        )

    def wait(self, seconds: float) -> bool:
        """Sleep until there is a message, and return False if the time runs out first."""
        return bool(lib.lakeml_wave_wait(self.handle, round(1000 * seconds)) > 0)

    def create_queue(self) -> int:
        """Create a message queue, and return its number. Queue 0 always exists."""
        full = {errno.ENOSPC: "there are as many as there can be"}
        return checked(lib.lakeml_create_queue(self.handle), "create a queue", full)

    def destroy_queue(self, queue: int) -> None:
        """Destroy a queue that ``create_queue`` has made."""
        checked(lib.lakeml_destroy_queue(self.handle, queue), f"destroy queue {queue}", _QUEUE)

    def associate_queue_with_cpu(self, queue: int, cpu: int) -> None:
        """Send a CPU's messages to this queue."""
        result = lib.lakeml_associate_queue_with_cpu(self.handle, queue, cpu)
        checked(result, f"bind queue {queue} to CPU {cpu}", _QUEUE)

    def txn_create(self, message: Any, cpu: int, slice_ns: int = 0) -> Any:
        """Return a transaction that runs a thread on a CPU, given the thread's latest message."""
        thread, barrier = message.word[0] % 2**32, message.word[1]
        return lib.lakeml_txn_create(self.handle, thread, barrier, cpu, slice_ns)

    def txns_commit(self, txns: Sequence[Any]) -> list[str]:
        """Run all of these transactions now, or none, and return each one's outcome."""
        group = ffi.new("struct lakeml_txn[]", list(txns))
        checked(lib.lakeml_txns_commit(self.handle, group, len(group)), "commit")
        return [outcome(txn.outcome) for txn in group]

    def txns_stage(self, txns: Sequence[Any]) -> None:
        """Leave transactions for the host to apply when their CPUs are next free."""
        group = ffi.new("struct lakeml_txn[]", list(txns))
        checked(lib.lakeml_txns_stage(self.handle, group, len(group)), "stage", _QUEUE)

    def call(self, number: int, items: Any, count: int, *words: int) -> int:
        """Make a call that the enclave's subsystem defines, on a buffer of ``count`` items."""
        result = _ioctl(self, lib.LAKEML_WAVE_CALL, number, ffi.from_buffer(items), count, *words)
        stale = {errno.ESTALE: "a later epoch has ended, or the process has"}
        return checked(result, "call the host", stale)

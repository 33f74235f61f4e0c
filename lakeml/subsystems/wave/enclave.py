"""The Wave API in Python, over the C of lakeml_agent.h. It runs on the target, as root."""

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
_ANY = {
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
    if result < 0:
        reason = (_ANY | (reasons or {})).get(-result) or os.strerror(-result)
        raise LakemlError(f"cannot {doing}: {reason}", errno=-result)
    return result


def _word(enumeration: str, number: int) -> str:
    return str(ffi.typeof(f"enum {enumeration}").elements[number].split("_", 2)[2].lower())


def kind(message: Any) -> str:
    return _word("lakeml_wave_message", message.call)


def outcome(number: int) -> str:
    return _word("lakeml_outcome", number)


class Enclave:
    """One that exists. Closing this leaves it as it is."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self._wave = ffi.new("struct lakeml_wave *")
        encoded = ffi.NULL if name is None else encode_name(name, SLOT_LEN, "enclave's")
        if result := lib.lakeml_wave_open(self._wave, encoded):
            absent = "there is none" if self.fileno() >= 0 else "lakeml_agents.ko is not loaded"
            self.close()
            checked(result, f"open enclave {name!r}", {errno.ENOENT: absent})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        lib.lakeml_wave_close(self._wave)

    def fileno(self) -> int:
        return int(self._wave.fd)

    def _ioctl(
        self, command: int, arg: int = 0, data: Any = ffi.NULL, count: int = 0, *words: int
    ) -> int:
        return int(lib.lakeml_wave_ioctl(self._wave, command, arg, data, count, words, len(words)))

    def _about(self, call: int, doing: str, thread: int, *words: int) -> None:
        check_range("a thread's id", thread, 1, 2**31)
        result = self._ioctl(lib.LAKEML_WAVE_CALL, call, ffi.NULL, 0, thread, *words)
        checked(result, f"{doing} thread {thread}", _MEMBER)

    def join(self, thread: int) -> None:
        self._about(lib.LAKEML_CALL_JOIN, "take in", thread)

    def leave(self, thread: int) -> None:
        self._about(lib.LAKEML_CALL_LEAVE, "let go of", thread)

    def tag(self, thread: int, slo_ns: int, op: int = 0, size: int = 0, count: int = 0) -> None:
        """Say what request the thread is about to serve."""
        self._about(lib.LAKEML_CALL_TAG, "tag", thread, slo_ns, op, size, count)

    def destroy(self) -> None:
        checked(self._ioctl(lib.LAKEML_WAVE_DESTROY), f"destroy enclave {self.name!r}")

    def facts(self) -> dict[str, Any]:
        found = [each for each in listed() if each["name"] == self.name]
        checked(0 if found else -errno.EIDRM, f"look at enclave {self.name!r}")
        return found[0]


def create(
    name: str,
    cpus: Iterable[int] = (),
    subsystem: str = "threads",
    watchdog_ms: float = WATCHDOG_MS,
    starve_ms: int = STARVE_MS,
    link: Sequence[int] = (0, 0, 0, 0),
) -> None:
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
        checked(device._ioctl(lib.LAKEML_WAVE_CREATE, 0, spec), f"create {name!r}", _CREATE)


def _facts(info: Any) -> dict[str, Any]:
    spec = info.spec
    counts = ("agent", "members", "agents", "watchdogs", "messages", "overflows")
    return {
        "name": ffi.string(spec.name).decode(errors="replace"),
        "subsystem": ffi.string(spec.subsystem).decode(),
        "cpus": [n for n in range(lib.LAKEML_WAVE_CPUS) if spec.cpus[n // 64] >> n % 64 & 1],
        "watchdog_ms": spec.watchdog_us / 1000,
        "in_charge": bool(info.in_charge),
        **{key: getattr(info, key) for key in counts},
        "takeover": _word("lakeml_takeover", info.takeover),
        "outcomes": {outcome(n): count for n, count in enumerate(info.outcomes) if count},
    }


def listed() -> list[dict[str, Any]]:
    infos = ffi.new("struct lakeml_enclave_info[]", lib.LAKEML_WAVE_ENCLAVES)
    with Enclave(None) as device:
        count = checked(device._ioctl(lib.LAKEML_WAVE_LIST, 0, infos, len(infos)), "list enclaves")
    return [_facts(info) for info in infos[0:count]]


class Agent(Enclave):
    """The enclave's agent, from now until it is closed. Messages and transactions are C's."""

    def __init__(self, name: str, dma: bool = False, replace: bool = False) -> None:
        super().__init__(name)
        flags = dma * lib.LAKEML_START_DMA | replace * lib.LAKEML_START_REPLACE
        if result := lib.lakeml_start_wave(self._wave, flags):
            self.close()
            taken = {errno.EBUSY: "it has an agent: end that, or replace it"}
            checked(result, f"start in enclave {name!r}", taken)

    def _messages(self, room: int, read: Any) -> list[Any]:
        messages = ffi.new("struct lakeml_message[]", room)
        count = checked(read(messages), f"go on in enclave {self.name!r}", _QUEUE | REPLACED)
        return [ffi.new("struct lakeml_message *", message) for message in messages[0:count]]

    @property
    def needs_sync(self) -> bool:
        return bool(lib.lakeml_wave_needs_sync(self._wave))

    def sync(self) -> list[Any]:
        return self._messages(lib.LAKEML_SYNC_ROOM, lambda to: lib.lakeml_wave_sync(self._wave, to))

    def poll_messages(self, queue: int = 0) -> list[Any]:
        return self._messages(
            lib.LAKEML_MAX_CALLS,
            lambda to: lib.lakeml_poll_messages(self._wave, queue, to, len(to)),
        )

    def wait(self, seconds: float) -> bool:
        return bool(lib.lakeml_wave_wait(self._wave, round(1000 * seconds)) > 0)

    def create_queue(self) -> int:
        full = {errno.ENOSPC: "there are as many as there can be"}
        return checked(lib.lakeml_create_queue(self._wave), "create a queue", full)

    def destroy_queue(self, queue: int) -> None:
        checked(lib.lakeml_destroy_queue(self._wave, queue), f"destroy queue {queue}", _QUEUE)

    def associate_queue_with_cpu(self, queue: int, cpu: int) -> None:
        result = lib.lakeml_associate_queue_with_cpu(self._wave, queue, cpu)
        checked(result, f"bind queue {queue} to CPU {cpu}", _QUEUE)

    def txn_create(self, message: Any, cpu: int, slice_ns: int = 0) -> Any:
        """To run the thread of which this is the last message."""
        thread, barrier = message.word[0] % 2**32, message.word[1]
        return lib.lakeml_txn_create(self._wave, thread, barrier, cpu, slice_ns)

    def txns_commit(self, txns: Sequence[Any]) -> list[str]:
        group = ffi.new("struct lakeml_txn[]", list(txns))
        checked(lib.lakeml_txns_commit(self._wave, group, len(group)), "commit")
        return [outcome(txn.outcome) for txn in group]

    def txns_stage(self, txns: Sequence[Any]) -> None:
        group = ffi.new("struct lakeml_txn[]", list(txns))
        checked(lib.lakeml_txns_stage(self._wave, group, len(group)), "stage", _QUEUE)

    def call(self, number: int, items: Any, count: int, *words: int) -> int:
        """One of the subsystem's own."""
        result = self._ioctl(lib.LAKEML_WAVE_CALL, number, ffi.from_buffer(items), count, *words)
        stale = {errno.ESTALE: "a later epoch has ended, or the process has"}
        return checked(result, "call the host", stale)

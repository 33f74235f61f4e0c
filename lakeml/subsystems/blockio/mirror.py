"""Creates and removes the device-mapper mirror of kmod/blockio."""

import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lakeml.config.schema import WorkloadConfig
from lakeml.errors import KernelFailure, LakemlError, check_known
from lakeml.subsystems.blockio import disks, replayer
from lakeml.subsystems.blockio.alerts import ReplicasBehind, replicas_behind
from lakeml.subsystems.blockio.mirror_state import SECTOR, MirrorState, mirror_states
from lakeml.subsystems.blockio.params import HEURISTICS, DiskConfig, HedgeRule
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin, standin_paths
from lakeml.ui.progress import note, step

_STANDINS = 3
_STANDIN_MIB = 64
_POLL_S = 0.2
# Removes the device $0 if it has no table yet, or if its replicas have not come to be in sync.
_REMOVE_UNSTARTED = """status=$(dmsetup status "$0") || exit 0
    case $status in "" | *" starting:"*) dmsetup remove --retry "$0";; esac"""


@dataclass(frozen=True)
class Mirror:
    """The definition of a mirror. ``capacity`` is in bytes."""

    name: str
    replicas: Sequence[str]
    capacity: int
    # The replicas take turns as the home of reads, for this many bytes each.
    chunk: int = 1 << 20
    # The latency above which the counters label a read slow.
    slow_us: int = 1000
    # The number of requests that each replica's registry holds.
    window: int = 8192
    # Its clock runs this many times slower, so that slowed disks give a real drive's features.
    slowdown: int = 1
    # The replicas are compared first, unless this one of them is to be copied over the others,
    sync_from: str | None = None
    # or the caller vouches that they are equal.
    assume_clean: bool = False

    @property
    def path(self) -> str:
        return f"/dev/mapper/{self.name}"

    @property
    def slots(self) -> list[str]:
        """The name of each replica's slot, which is also that of its registry."""
        return [f"{self.name}.{index}" for index in range(len(self.replicas))]

    @property
    def hedge_slot(self) -> str:
        """The name of the slot whose model chooses each read's hedging delay."""
        return f"{self.name}.h"

    def _table(self, kernel: Kernel) -> str:
        # Devices are named by number, because a path could hold a space.
        numbers = _device_numbers(kernel, self.replicas)
        arguments = [self.name, self.chunk // SECTOR, self.slow_us, self.window, self.slowdown]
        arguments += numbers
        if self.sync_from:
            arguments += ["sync_from", numbers[self.replicas.index(self.sync_from)]]
        elif self.assume_clean:
            arguments += ["assume_clean"]
        return f"0 {self.capacity // SECTOR} lakeml {' '.join(map(str, arguments))}"

    def create(self, kernel: Kernel) -> None:
        """Create the mirror's device. If its replicas are not in sync, remove it and raise."""
        kernel.programs.require("dmsetup")
        table = self._table(kernel)
        if self.assume_clean and not self.sync_from:
            kernel.programs.run("dmsetup", "create", self.name, "--table", table)
            return
        # In steps, because `dmsetup create` would remove a refused mirror, and its reason with it.
        kernel.programs.run("dmsetup", "create", self.name, "--notable")
        with kernel.programs.finally_running("sh", "-c", _REMOVE_UNSTARTED, self.name):
            kernel.programs.run("dmsetup", "load", self.name, "--table", table)
            try:
                self._resume(kernel)
            except (LakemlError, KeyboardInterrupt) as error:
                if self.sync_from:
                    note(f"The copy from {self.sync_from} is unfinished; that device is unchanged")
                is_refusal = not isinstance(error, KernelFailure | KeyboardInterrupt)
                if is_refusal and (reason := self._refusal_reason(self._state(kernel))):
                    raise LakemlError(reason) from error
                raise

    def _state(self, kernel: Kernel) -> MirrorState | None:
        return next((state for state in mirror_states(kernel) if state.device == self.name), None)

    def _resume(self, kernel: Kernel) -> None:
        """Show the progress of the comparison or the copy, which the module does on resuming."""
        title = f"Comparing {', '.join(self.replicas)}"
        if self.sync_from:
            others = ", ".join(path for path in self.replicas if path != self.sync_from)
            title = f"Copying {self.sync_from} over {others}"
        resume = WorkloadConfig.running("resume", ["dmsetup", "resume", self.name])
        with step(title) as show, kernel.programs.in_background(resume) as has_ended:
            while not has_ended():
                time.sleep(_POLL_S)
                if (state := self._state(kernel)) and (done := state.scanned) is not None:
                    share = done / self.capacity
                    show(f"{done >> 20:,} of {self.capacity >> 20:,} MiB ({share:.0%})")

    def _refusal_reason(self, mirror: MirrorState | None) -> str | None:
        """Return why the module has refused the replicas, or None if it names no fault."""
        if not mirror or mirror.scanned is None:
            return None
        problems = {
            "different": f"differs from {self.sync_from or self.replicas[0]}",
            "unreadable": "cannot be read",
            "unwritable": "cannot be written",
        }
        if self.sync_from:
            problems["different"] = "does not keep what is written to it"
        faults = [
            f"{path} {problems[state]}"
            for path, state in zip(self.replicas, mirror.states, strict=True)
            if state in problems
        ]
        if not faults:
            return None
        if self.sync_from:
            remedy = "the copy is unfinished: replace the failing device, and copy again"
        elif "different" in mirror.states:
            remedy = (
                "nothing was changed: name the device with the right data in --sync-from DEVICE, "
                "which overwrites the others"
            )
        else:
            remedy = (
                "nothing was changed: replace the failing device, "
                "or overwrite it from another with --sync-from DEVICE"
            )
        return f"{' and '.join(faults)}, in the MiB from byte {mirror.scanned:,}; {remedy}"

    @contextmanager
    def created(self, kernel: Kernel) -> Iterator["Mirror"]:
        """Create the mirror for a `with` block, and remove it afterwards."""
        self.create(kernel)
        with kernel.programs.finally_running(*_remove_command(self.name)):
            yield self

    def _message(self, kernel: Kernel, *words: object) -> str:
        # After "--", a negative number is not taken for an option.
        command = ["dmsetup", "message", "--", self.name, "0", *map(str, words)]
        return kernel.programs.run(*command).decode()

    def set_heuristic(self, kernel: Kernel, name: str) -> None:
        """Choose the routing that applies without a model, which is one of ``HEURISTICS``."""
        self._message(kernel, "heuristic", name)

    def set_hedge_rule(self, kernel: Kernel, rule: HedgeRule | None) -> None:
        """Choose the hedging that applies without a model. With None, there is none."""
        self._message(kernel, "hedge", *((rule.after_us, rule.us_per_mib) if rule else ["off"]))

    def set_hedge_percent(self, kernel: Kernel, percent: int) -> None:
        """Limit the hedged reads to this percentage of all reads, beyond a burst."""
        self._message(kernel, "hedge_percent", percent)

    def hedge_counts(self, kernel: Kernel) -> dict[str, int]:
        """Return the counters of hedged reads, which docs/reference/mirror.md lists."""
        pairs = (word.split("=") for word in self._message(kernel, "hedges").split())
        return {name: int(count) for name, count in pairs}

    def rerouted_reads(self, kernel: Kernel) -> int:
        """Return how many reads have gone to a replica other than their home."""
        return int(kernel.programs.run("dmsetup", "status", self.name).split()[4])


def _device_numbers(kernel: Kernel, paths: Sequence[str]) -> list[str]:
    """Return each path's MAJOR:MINOR, and raise if one is not a block device."""
    lines = kernel.programs.run("stat", "-Lc%f %Hr:%Lr", "--", *paths).decode().splitlines()
    numbers = []
    for path, (mode, number) in zip(paths, map(str.split, lines), strict=True):
        if not stat.S_ISBLK(int(mode, 16)):
            raise LakemlError(f"{path}: is not a block device: `losetup` makes one of a file")
        numbers.append(number)
    return numbers


def _common_capacity(kernel: Kernel, paths: Sequence[str]) -> int:
    """Return the devices' size. Raise unless they are distinct, free, writable and of one size."""
    numbers = _device_numbers(kernel, paths)
    for index, number in enumerate(numbers):
        if (first := numbers.index(number)) != index:
            raise LakemlError(f"{paths[first]} and {paths[index]} are one device: name it once")
    for path in paths:
        if int(kernel.programs.run("blockdev", "--getro", kernel.files.absolute(path))):
            raise LakemlError(f"{path}: is read-only, and a mirror writes to every replica")
    sizes = {path: replayer.capacity(kernel, path, write=True) for path in paths}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{path} has {size:,} bytes" for path, size in sizes.items())
        raise LakemlError(f"the devices differ in size ({listed}): use partitions of one size")
    return sizes[paths[0]]


def _find_replica(kernel: Kernel, paths: Sequence[str], device: str) -> str:
    """Return the one of ``paths`` that is the same device as the argument of --sync-from."""
    *numbers, source = _device_numbers(kernel, [*paths, device])
    if source not in numbers:
        raise LakemlError(f"--sync-from {device}: name one of the replicas, {', '.join(paths)}")
    return paths[numbers.index(source)]


def _remove_command(name: str) -> list[str]:
    # It retries because udev may still have the device open.
    return ["dmsetup", "remove", "--retry", name]


def _mirror_names(kernel: Kernel) -> list[str]:
    lines = kernel.programs.run("dmsetup", "ls", "--target", "lakeml").decode().splitlines()
    return [line.split()[0] for line in lines if line.endswith(")")]


def _owner(name: str) -> str:
    return f"mirror {name}"


def up(
    kernel: Kernel,
    name: str,
    paths: Sequence[str],
    slow_us: int | None,
    sync_from: str | None = None,
    assume_clean: bool = False,
    heuristic: str = "least-pending",
    hedge: HedgeRule | None = None,
) -> Mirror:
    """Make a mirror that outlasts the command: over ``paths``, or else over stand-in disks."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,28}", name, re.ASCII):
        raise LakemlError(f"{name!r}: a mirror's name is a letter and up to 28 of A-Z a-z 0-9 _ -")
    check_known("heuristic", heuristic, HEURISTICS)
    if len(paths) == 1 or len(paths) > 8:
        raise LakemlError("a mirror takes 2 to 8 devices, or none for stand-in disks")
    if sync_from is not None and assume_clean:
        raise LakemlError("--sync-from copies a device and --assume-clean copies none: choose one")
    if sync_from is not None and not paths:
        raise LakemlError("--sync-from takes one of the mirror's devices: list them all after NAME")
    kernel.modules.load("lakeml_mirror", keep=True)
    if name in _mirror_names(kernel):
        raise LakemlError(f"there is a mirror {name} already: choose another name")
    slowdown = disks.slowdown_on(kernel, DiskConfig(list(paths)))
    try:
        if not paths:
            kernel.modules.load("lakeml_standin", keep=True)
            paths = standin_paths(kernel, _STANDINS)
            kernel.settings.declare(
                _owner(name), Standin(_STANDIN_MIB, 0, slowdown).settings(_STANDINS)
            )
            kernel.settings.apply(_owner(name), keep=True)
            # New stand-in disks hold only zeros.
            assume_clean = True
        capacity = _common_capacity(kernel, paths)
        source = None if sync_from is None else _find_replica(kernel, paths, sync_from)
        mirror = Mirror(name, paths, capacity, slow_us=slow_us or Mirror.slow_us, slowdown=slowdown)
        mirror = replace(mirror, sync_from=source, assume_clean=assume_clean)
        mirror.create(kernel)
    except BaseException:
        if kernel.is_connected:
            kernel.settings.restore(_owner(name))
        raise
    mirror.set_heuristic(kernel, heuristic)
    mirror.set_hedge_rule(kernel, hedge)
    return mirror


def down(kernel: Kernel, name: str) -> list[ReplicasBehind]:
    """Remove a mirror, and return the replicas that were behind."""
    if name not in _mirror_names(kernel):
        raise LakemlError(f"there is no mirror {name!r}: `lakeml status` shows their slots")
    states = [state for state in mirror_states(kernel) if state.device == name]
    alerts = [alert for state in states if (alert := replicas_behind(kernel, state))]
    kernel.programs.run(*_remove_command(name))
    kernel.settings.restore(_owner(name))
    return alerts

"""A target that has a kernel, whichever way its runner is reached."""

import os
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lakeml.config.schema import ProbeConfig, TuningConfig, WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.build import (
    CORE,
    KMOD,
    build_modules,
    build_users_modules,
    module_names,
    sources,
)
from lakeml.kernel.status import SlotStatus
from lakeml.runner.wire import Frame
from lakeml.system import packages
from lakeml.system.files import IN_GUEST, cache_dir, compiled, digest, search_path
from lakeml.target.conditions import Conditions
from lakeml.target.session import Session
from lakeml.target.slots import Slots
from lakeml.ui.progress import note

if TYPE_CHECKING:
    from lakeml.models.model import Model


@dataclass(frozen=True)
class Machine:
    release: str
    cpu: str
    cpus: int
    source: str


class Kernel(Slots):
    """Leaving it undoes every load, setting and mode that was not made with ``keep``."""

    def __init__(self, session: Session, headers: Path, is_guest: bool) -> None:
        self.is_guest = is_guest
        self.session = session
        self._headers = headers
        info = self._call("info")
        # The runner's Python. A script that needs only the standard library can run under it.
        self.python: str = info.pop("python")
        self.machine = Machine(**info)

    def __enter__(self) -> "Kernel":
        return self

    def __exit__(self, *error: object) -> None:
        # The runner cleans up after a client that just goes, too. This waits for it, and
        # hears of a warning that unloading causes.
        if self.session.is_usable:
            self._call("goodbye")

    def _call(self, name: str, /, **values: Any) -> Any:
        return self.session.call(name, **values)[0]

    @cached_property
    def btf(self) -> bytes:
        return self.session.call("btf")[1]

    def symbols(self, names: list[str]) -> dict[str, int]:
        return dict(self._call("symbols", names=names))

    def module_sources(self, folder: Path = KMOD) -> str:
        """Where the target finds them."""
        return str(folder)

    def _build(self, modules: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """Return the files of lakeml's modules on the target, and why any did not build."""
        build = build_modules(self.machine.release, self._headers, modules)
        return [*map(str, build.files)], build.failures

    def _build_users(self, source: Path) -> list[str]:
        return [*map(str, build_users_modules(source, self.machine.release, self._headers))]

    def load_modules(self, *modules: str, keep: bool = False) -> None:
        """Load the core and the named modules, and raise if one of those does not build or load.

        Without names, load every module that can be, and raise only for the core. The modules that
        `lakeml install` has left are used if they are from the same sources.
        """
        required = list(dict.fromkeys([CORE, *modules]))
        wanted = required if modules else module_names()
        version = digest(sources(KMOD))
        self._unload_stale(version, may_stay=keep)
        values = {"modules": wanted, "keep": keep, "version": version}
        if not self._call("load_installed", **values):
            files, failures = self._build(modules)
            self._call("load", files=files, failures=failures, **values)
        self.check_not_missing(*required)

    def _unload_stale(self, version: str, may_stay: bool) -> None:
        """Unload modules of another build. If they are in use, raise unless they ``may_stay``.

        They may for a command that manages them, so that a hook can still be turned off.
        """
        stale, are_unloaded = self._call("unload_stale", modules=module_names(), version=version)
        subject = f"another build of {', '.join(stale)}"
        if are_unloaded:
            note(f"Unloaded {subject}, which was idle; its parameters start from their defaults")
        elif stale and may_stay:
            note(f"The kernel is using {subject}, which serves until it is unloaded")
        elif stale:
            remedy = "run `lakeml guest down`" if self.is_guest else "unload it, or reboot"
            raise LakemlError(
                f"the kernel is using {subject}, which this run would measure: {remedy}"
            )

    def missing_modules(self) -> dict[str, str]:
        return dict(self._call("missing_modules"))

    def load_users_modules(self, source: Path) -> None:
        """Build and load a folder's modules, in place of any other build that is loaded."""
        self.load_modules()
        for module in self._call("load_users", files=self._build_users(source)):
            note(f"Replaced the {module} that was loaded with the one that is built from {source}")

    def unload_modules(self) -> None:
        self._call("unload", modules=module_names())

    def carry(self, path: Path | str) -> str:
        """Where the target can read a file of ours, for as long as it is open."""
        return str(path)

    def compiled(self, source: Path) -> str:
        """Where the target finds the program of one C file."""
        return str(compiled(source))

    def require(self, *names: str) -> None:
        """Raise unless the target has these system packages. A guest is given them."""
        packages.require(*names)

    def provide(self, *commands: str) -> None:
        """Fetch any workload program that these commands name and the target lacks.

        Only a guest can be given programs, so on other targets this does nothing.
        """

    def check_has_lakeml(self, subject: str) -> None:
        """For what starts this Python on the target."""

    def save(
        self,
        slot: str,
        pushed: "Model | None" = None,
        probe: ProbeConfig | None = None,
        change: Literal["mode", "guard", "rollback"] | None = None,
    ) -> None:
        """After a change that is to last, so that an installation restores it at boot."""
        values = {
            "pushed": pushed and pushed.id,
            "probe": probe and asdict(probe),
            "change": change,
            "conditions": pushed and asdict(Conditions.of(pushed.provenance, slot)),
        }
        if self._call("save_slot", payload=pushed.image if pushed else b"", slot=slot, **values):
            note(f"The model in slot {slot} will not outlast a boot: for that, push it")

    def ioctl(
        self,
        command: abi.Ioctl,
        slot: str,
        data: bytes = b"",
        arg: int = 0,
        out_size: int = 0,
        table: bytes = b"",
        undo: int | None = None,
        cpu: int | None = None,
    ) -> tuple[int, bytes]:
        return self.session.call(
            "ioctl",
            data,
            command=command,
            slot=slot,
            arg=arg,
            out_size=out_size,
            table=table.hex(),
            undo=undo,
            cpu=cpu,
        )

    def status(self) -> list[SlotStatus]:
        return [SlotStatus.from_json(slot) for slot in self._call("status")]

    def push(self, slot: str, image: bytes, table: bytes = b"") -> int:
        """Without a field table, the model gets that of the one it replaces."""
        return self.ioctl(abi.Ioctl.PUSH, slot, image, table=table)[0]

    def borrow(self, slot: str, image: bytes, table: bytes = b"") -> int:
        """Push a model until ``give_back``, or until this client leaves."""
        return self.ioctl(abi.Ioctl.BORROW, slot, image, table=table, undo=0)[0]

    def give_back(self, slot: str) -> None:
        """Turn a borrowed slot's hook off, and leave its models as they were before."""
        self.ioctl(abi.Ioctl.GIVE_BACK, slot)

    def claim(self, slot: str) -> bool:
        """Keep other commands from changing a slot. Return whether the claim is a new one."""
        return bool(self._call("claim", slot=slot))

    def release(self, slot: str) -> None:
        self._call("release", slot=slot)

    def rollback(self, slot: str) -> int:
        return self.ioctl(abi.Ioctl.ROLLBACK, slot)[0]

    def infer(self, slot: str, rows: bytes) -> bytes:
        status = self.slot(slot)
        if not status.inputs or not status.outputs:
            raise LakemlError(f"slot '{slot}' holds no model")
        row, answer = 8 * status.inputs, 8 * (1 + status.outputs)
        chunk = (8 << 20) // max(row, answer) * row
        answers = []
        for start in range(0, len(rows), chunk):
            part = rows[start : start + chunk]
            count = len(part) // row
            answers.append(self.ioctl(abi.Ioctl.INFER, slot, part, count, count * answer)[1])
        return b"".join(answers)

    def time(self, job: bytes, out_size: int) -> tuple[int, bytes]:
        return self.ioctl(abi.Ioctl.TIME, "scratch", job, out_size=out_size)

    def set_mode(self, slot: str, mode: abi.Mode, keep: bool = False, guard: bool = True) -> None:
        arg = mode | (0 if guard else abi.NO_DEFAULT_GUARD)
        self.ioctl(abi.Ioctl.MODE, slot, arg=arg, undo=None if keep else abi.Mode.OFF)

    def listen(self, on_event: Callable[[SlotStatus | None], None]) -> None:
        """Until Ctrl-C, report each slot whose guard trips; and first None, once that works."""

        def heard(event: Frame) -> None:
            on_event(event.values["slot"] and SlotStatus.from_json(event.values["slot"]))

        self._call("events", on_event=heard)

    def read_settings(self, patterns: list[str]) -> dict[str, list[str]]:
        """Return the distinct values of the files under /proc/sys or /sys that each matches."""
        return dict(self._call("read_settings", patterns=patterns)) if patterns else {}

    def declare(self, owner: str, settings: dict[str, str]) -> None:
        """Say what ``apply`` is to set for this owner, now or in a later command."""
        self._call("declare", owner=owner, values=settings)

    def apply(self, owner: str, keep: bool = False) -> None:
        self._call("apply", owner=owner, keep=keep)

    def restore(self, owner: str) -> None:
        self._call("restore", owner=owner)

    @contextmanager
    def settings(self, settings: dict[str, str]) -> Iterator[None]:
        owner = uuid.uuid4().hex
        self.declare(owner, settings)
        self.apply(owner)
        yield
        self.restore(owner)

    def write(
        self, settings: dict[str, str], at_boot: Mapping[str, str | None] | None = None
    ) -> None:
        """Set the modules' parameters for good.

        ``at_boot`` has those that differ then: None for no value, or a path for its device's.
        """
        self.check_not_missing(*(Path(path).parent.parent.name for path in settings))
        for path, value in settings.items():
            self.tool("sh", "-c", 'printf "%s\\n" "$1" > "$0"', path, value)
            self._call("save_parameters", values={path: (at_boot or {}).get(path, value)})

    def allowed_tuning(self, tuning: TuningConfig | None) -> dict[str, str]:
        """Tuning changes the kernel's behaviour, so a real machine gets it only on request."""
        return tuning.settings if tuning and (self.is_guest or tuning.real_machine) else {}

    def environment(self) -> dict[str, str]:
        """The caller's, for what runs on the target; there `lakeml` is this installation."""
        env = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), search_path()])
        }
        if self.is_guest:
            env |= {IN_GUEST: "1", "LAKEML_CACHE": str(cache_dir()), "TMPDIR": "/tmp"}
            # A guest has no udev, so dmsetup must make the nodes in /dev/mapper itself.
            env["DM_DISABLE_UDEV"] = "1"
        if self.is_guest and self.machine.source == "emulated":
            # With the AVX2 that QEMU 7.2 emulates, NumPy's argsort is wrong.
            env["NPY_DISABLE_CPU_FEATURES"] = "X86_V3 AVX2"
        return env

    def _place(self) -> tuple[str, int]:
        """The folder that programs start in, and the user of a workload."""
        return os.getcwd(), os.getuid()

    def absolute(self, path: str) -> str:
        """A path on the target."""
        return os.path.normpath(os.path.join(self._place()[0], path))

    def tool(self, *argv: str, on_leaving: bool = False) -> bytes:
        """Run a short program as root, and return its output."""
        self.provide(*argv)
        values: dict[str, Any] = {"argv": argv, "env": self.environment(), "cwd": self._place()[0]}
        return self.session.call("tool", on_leaving=on_leaving, **values)[1]

    def exists(self, path: str) -> bool:
        return bool(self.tool("sh", "-c", 'test ! -e "$0" || echo yes', path))

    @contextmanager
    def finally_running(self, *argv: str) -> Iterator[None]:
        """For a program that tidies up, and that does no harm if it runs twice."""
        self.tool(*argv, on_leaving=True)
        try:
            yield
        finally:
            if self.session.is_usable:
                self.tool(*argv)

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A free path in the target's memory. What is made there lasts as long as the block."""
        path = f"/run/lakeml-{uuid.uuid4().hex}"
        with self.finally_running("rm", "-rf", path):
            yield path

    @contextmanager
    def temporary_folder(self, parent: str) -> Iterator[str]:
        """Make a folder inside one of the target's, which lasts as long as the block."""
        path = self._call("make_folder", parent=self.absolute(parent))
        try:
            yield path
        finally:
            if self.session.is_usable:
                self._call("remove_folder", path=path)

    def _job(self, workload: WorkloadConfig) -> dict[str, Any]:
        self.provide(workload.command or "", *(word for loop in workload.loops for word in loop))
        return {
            "loops": workload.loops,
            "command": workload.command,
            "seconds": workload.seconds,
            "env": self.environment(),
            "cwd": self._place()[0],
            "uid": 0 if self.is_guest or workload.root else self._place()[1],
        }

    def run_workload(
        self,
        workload: WorkloadConfig,
        on_event: Callable[[Frame], None] | None = None,
        probe: dict[str, Any] | None = None,
    ) -> float | None:
        """Returns the seconds that its command took, if that ended.

        Events are `records`, and `progress` with the seconds and lost events so far.
        """
        took: float | None = self._call(
            "workload", on_event=on_event, probe=probe, **self._job(workload)
        )
        return took

    @contextmanager
    def in_background(self, workload: WorkloadConfig) -> Iterator[Callable[[], bool]]:
        """Yields a function that tells whether the workload has ended, and raises if it failed."""
        owner = uuid.uuid4().hex
        self._call("start", owner=owner, **self._job(workload))
        try:
            yield lambda: bool(self._call("stop", owner=owner, only_if_ended=True))
        finally:
            if self.session.is_usable:
                self._call("stop", owner=owner, only_if_ended=False)

    def execute(
        self,
        argv: list[str],
        on_output: Callable[[Frame], None],
        stdin: int,
        terminal: tuple[int, int] | None = None,
    ) -> int:
        """Run a command as root, and return its status."""
        self.provide(*argv)
        values = {
            "argv": argv,
            "env": self.environment(),
            "cwd": self._place()[0],
            "terminal": terminal,
        }
        return int(self._call("execute", on_event=on_output, stdin=stdin, **values))

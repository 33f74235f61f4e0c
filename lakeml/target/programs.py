"""Runs programs and workloads on a target."""

import os
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lakeml.config.schema import WorkloadConfig
from lakeml.runner import execute
from lakeml.runner import workload as workloads
from lakeml.runner.probe import ProbeProgram
from lakeml.runner.requests import request
from lakeml.runner.wire import Frame
from lakeml.system import packages
from lakeml.system.files import IN_GUEST, cache_dir, search_path

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel


class Programs:
    """The programs of a target that shares this machine's files."""

    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._session = kernel, kernel.session

    def environment(self) -> dict[str, str]:
        """Return the environment of programs on the target. In it, `lakeml` is this lakeml."""
        env = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), search_path()])
        }
        if self._kernel.is_guest:
            env |= {IN_GUEST: "1", "LAKEML_CACHE": str(cache_dir()), "TMPDIR": "/tmp"}
            # A guest has no udev, so dmsetup must make the nodes in /dev/mapper itself.
            env["DM_DISABLE_UDEV"] = "1"
        if self._kernel.is_guest and self._kernel.machine.source == "emulated":
            # With the AVX2 that QEMU 7.2 emulates, NumPy's argsort is wrong.
            env["NPY_DISABLE_CPU_FEATURES"] = "X86_V3 AVX2"
        return env

    def working_folder(self) -> str:
        """Return the folder in which programs start."""
        return os.getcwd()

    def user_id(self) -> int:
        """Return the user who runs a workload that does not need root."""
        return os.getuid()

    def require(self, *names: str) -> None:
        """Raise unless the target has these system packages. A guest is given them."""
        packages.require(*names)

    def provide(self, *commands: str) -> None:
        """Fetch any workload program that these commands name and the target lacks.

        Only a guest can be given programs, so on other targets this does nothing.
        """

    def check_has_lakeml(self, subject: str) -> None:
        """Raise unless lakeml is installed on the target. ``subject`` is what needs it."""

    def run(self, *argv: str, on_leaving: bool = False) -> bytes:
        """Run a short program as root, and return its output.

        With ``on_leaving``, it does not run now, but when this client disconnects.
        """
        self.provide(*argv)
        env, folder = self.environment(), self.working_folder()
        return self._session.send(request(execute.tool, list(argv), env, folder, on_leaving))[1]

    @contextmanager
    def finally_running(self, *argv: str) -> Iterator[None]:
        """Run a cleanup program after a `with` block, even if this process dies; maybe twice."""
        self.run(*argv, on_leaving=True)
        with self._kernel.finally_calling(lambda: self.run(*argv)):
            yield

    def execute(
        self,
        argv: list[str],
        on_output: Callable[[Frame], None],
        stdin: int,
        terminal: tuple[int, int] | None = None,
    ) -> int:
        """Run a command as root, stream its input and output, and return its exit status."""
        self.provide(*argv)
        size = list(terminal) if terminal else None
        call = request(execute.execute, argv, self.environment(), self.working_folder(), size)
        return self._session.send(call, on_event=on_output, stdin=stdin)[0]

    def _for_runner(self, workload: WorkloadConfig) -> workloads.Workload:
        self.provide(workload.command or "", *(word for loop in workload.loops for word in loop))
        return workloads.Workload(
            loops=workload.loops,
            command=workload.command,
            seconds=workload.seconds,
            env=self.environment(),
            cwd=self.working_folder(),
            uid=0 if self._kernel.is_guest or workload.root else self.user_id(),
        )

    def run_workload(
        self,
        workload: WorkloadConfig,
        on_event: Callable[[Frame], None] | None = None,
        probe: ProbeProgram | None = None,
    ) -> float | None:
        """Run a workload, and return the seconds that its command took, if that ended.

        Events are `records` of the probe, and `progress` with the seconds and lost events so far.
        """
        call = request(workloads.run, self._for_runner(workload), probe)
        return self._session.send(call, on_event=on_event)[0]

    def run_for_output(self, workload: WorkloadConfig) -> tuple[float | None, str]:
        """Run a workload, and return its command's seconds and standard output, of up to 16 MiB."""
        call = request(workloads.run, self._for_runner(workload), None, keep_output=True)
        seconds, output = self._session.send(call)
        return seconds, output.decode(errors="replace")

    @contextmanager
    def in_background(self, workload: WorkloadConfig) -> Iterator[Callable[[], bool]]:
        """Run a workload in the background during a `with` block.

        Yield a function that returns whether the workload has ended, and raises if it has failed.
        """
        owner, call = uuid.uuid4().hex, self._session.call
        call(workloads.start, owner, self._for_runner(workload))
        with self._kernel.finally_calling(lambda: call(workloads.stop, owner, only_if_ended=False)):
            yield lambda: call(workloads.stop, owner, only_if_ended=True)

"""A target that has a kernel, whichever way its runner is reached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lakeml.runner import machine
from lakeml.runner.requests import goodbye, request
from lakeml.target.bpf import Bpf
from lakeml.target.files import Files
from lakeml.target.kernel_slots import KernelSlots
from lakeml.target.modules import Modules
from lakeml.target.programs import Programs
from lakeml.target.session import Session
from lakeml.target.settings import Settings


@dataclass(frozen=True)
class Machine:
    """A target's kernel release and processors.

    ``source`` is "measured" on real hardware, and otherwise "virtualized" or "emulated".
    """

    release: str
    cpu: str
    cpus: int
    source: str


class Kernel:
    """A connection to a running kernel: a guest's, this machine's, or another's over ssh.

    Closing it undoes every module load, setting and mode that was not made with ``keep``.

    Attributes:
        machine: The kernel's release and the processors.
        modules: Builds, loads and unloads kernel modules.
        slots: Pushes models, sets modes and reads counters.
        settings: Reads and changes files under /proc/sys and /sys.
        programs: Runs programs and workloads.
        files: Uploads files and makes temporary folders.
        python: The path of a Python on the target, for scripts that need only the standard library.
    """

    def __init__(self, session: Session, headers: Path, is_guest: bool) -> None:
        self.is_guest = is_guest
        # For the classes of this package only.
        self.session = session
        info = session.call(machine.info)
        self.python = info["python"]
        self.machine = Machine(info["release"], info["cpu"], info["cpus"], info["source"])
        self.modules = Modules(self, headers)
        self.slots = KernelSlots(self)
        self.settings = Settings(self)
        self.programs = Programs(self)
        self.files = Files(self)
        # For lakeml.bpf only.
        self.bpf = Bpf(session)

    def __enter__(self) -> "Kernel":
        return self

    def __exit__(self, *error: object) -> None:
        # The runner also cleans up after a client that disappears. Asking it waits for the
        # cleanup, and reports any warning that unloading causes.
        if self.is_connected:
            self.session.call(goodbye)

    @property
    def is_connected(self) -> bool:
        """Whether the runner can take a call. If it cannot, it cleans up by itself."""
        return self.session.is_usable

    @contextmanager
    def finally_calling(self, undo: Callable[[], object]) -> Iterator[None]:
        """Call ``undo`` after a `with` block, even on an error, unless the connection is lost."""
        try:
            yield
        finally:
            if self.is_connected:
                undo()

    def ignore_warnings(self) -> None:
        """Stop failing a call when the kernel logs a warning."""
        self.session.raises_on_warnings = False

    @cached_property
    def btf(self) -> bytes:
        """The kernel's type information, in BTF."""
        return self.session.send(request(machine.btf))[1]

    def symbols(self, names: list[str]) -> dict[str, int]:
        """Return the addresses of these kernel symbols, and of the compiler's clones of them."""
        return self.session.call(machine.symbols, names)

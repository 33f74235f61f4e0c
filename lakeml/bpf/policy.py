"""Runs a BPF policy in a kernel for the length of a `with` block."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from lakeml.bpf.compiler import compile_policy
from lakeml.bpf.objects import BpfObject
from lakeml.bpf.verifier import explain
from lakeml.config.schema import Config
from lakeml.errors import KernelFailure, LakemlError
from lakeml.kernel.abi import Ioctl
from lakeml.kernel.build import CORE
from lakeml.kernel.kfuncs import HAS_KFUNCS
from lakeml.system.files import PathLike
from lakeml.target.connect import btf_before_connecting
from lakeml.target.kernel import Kernel


class BpfPolicy:
    """A BPF policy that is attached. ``bpf_policy`` makes one.

    Attributes:
        slots: The names of the slots that the program declares.
    """

    def __init__(self, kernel: Kernel, compiled: BpfObject, handle: int) -> None:
        self.slots = [declaration.name for declaration in compiled.declarations]
        self._kernel, self._compiled, self._handle = kernel, compiled, handle
        self._has_told_failure = False

    def failure(self) -> str | None:
        """Return why the kernel has ejected the policy's scheduler, or None if it has not."""
        reason = self._kernel.bpf.failure(self._handle)
        self._has_told_failure |= bool(reason)
        return reason

    def check(self) -> None:
        """Raise, with the reason, if the kernel has ejected the policy's scheduler."""
        if reason := self.failure():
            raise self._ejected(reason)

    def read(self, name: str) -> int:
        """Return the value of one of the program's global integer variables."""
        variable = self._compiled.variable(name)
        data = self._kernel.bpf.read(self._handle, variable.section, variable.offset, variable.size)
        return int.from_bytes(data, "little", signed=variable.is_signed)

    def unload(self) -> None:
        """Detach the policy. Raise if it had been ejected, unless ``failure`` has told of that."""
        reason = self._kernel.bpf.unload(self._handle)
        if reason and not self._has_told_failure:
            raise self._ejected(reason)

    def _ejected(self, reason: str) -> LakemlError:
        return LakemlError(
            f"{self._compiled.source}: the kernel has ejected this scheduler, "
            f"and its own has taken over: {reason}"
        )


def check_bpf_policy(
    config: Config, source: PathLike, defines: Mapping[str, int | str] | None = None
) -> None:
    """Compile a policy for the config's guest without booting it, so that a fault shows at once.

    It does nothing for other targets, whose kernel is unknown until they are connected to.
    """
    if btf := btf_before_connecting(config.target.address, config.guest):
        compile_policy(source, btf, defines)


def _check_has_kfuncs(kernel: Kernel) -> None:
    if kernel.settings.read([HAS_KFUNCS]).get(HAS_KFUNCS) not in ("Y", "1"):
        raise LakemlError(
            f"BPF programs cannot call lakeml.ko on Linux {kernel.machine.release}, because the "
            "module has no BTF there: `lakeml doctor` says what is missing"
        )


@contextmanager
def declared_slots(kernel: Kernel, compiled: BpfObject) -> Iterator[None]:
    """Make a policy's slots for a `with` block. A slot that exists already stays afterwards."""
    if compiled.declarations:
        kernel.modules.load(CORE)
        _check_has_kfuncs(kernel)
    with ExitStack() as cleanup:
        for declaration in compiled.declarations:
            name = declaration.name
            if not (status := kernel.slots.find(name)):
                kernel.slots.declare(declaration)
                remove = partial(kernel.slots.ioctl, Ioctl.HOOK, name)
                cleanup.enter_context(kernel.finally_calling(remove))
            elif status.declaration != declaration:
                raise LakemlError(
                    f"{compiled.source}: the kernel has a different slot {name}: "
                    f"rename yours, or remove that one with `lakeml unhook --slot {name}`"
                )
        yield


@contextmanager
def attached(kernel: Kernel, compiled: BpfObject, cgroup: str | None = None) -> Iterator[BpfPolicy]:
    """Load a compiled policy, and attach its programs for a `with` block."""
    try:
        handle = kernel.bpf.load(compiled.image, cgroup, compiled.is_scheduler)
    except KernelFailure:
        raise
    except LakemlError as error:
        raise explain(str(compiled.source), error) from None
    policy = BpfPolicy(kernel, compiled, handle)
    with kernel.finally_calling(policy.unload):
        # A scheduler whose init fails is attached, and ejected at once.
        policy.check()
        yield policy


@contextmanager
def bpf_policy(
    kernel: Kernel,
    source: PathLike,
    defines: Mapping[str, int | str] | None = None,
    *,
    cgroup: str | None = None,
) -> Iterator[BpfPolicy]:
    """Compile a BPF program, declare its slots, and attach it for a `with` block.

    If the kernel has ejected its scheduler, the block raises at its end, unless the policy's
    ``failure`` has returned the reason.

    Args:
        kernel: The kernel to use.
        source: A .bpf.c file. It can include "vmlinux.h", libbpf's headers and "lakeml.bpf.h".
        defines: Macros to define for the compiler, by name.
        cgroup: The cgroup v2 to which socket programs are attached, in place of the root one.
    """
    compiled = compile_policy(source, kernel.btf, defines)
    with declared_slots(kernel, compiled), attached(kernel, compiled, cgroup) as policy:
        yield policy

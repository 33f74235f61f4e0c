"""Loads an eBPF offload policy through the kernel's verifier, and gives it to a service."""

from lakeml.errors import LakemlError
from lakeml.kernel import device
from lakeml.kernel.abi import Ioctl
from lakeml.runner.call import Call
from lakeml.runner.libbpf import Libbpf

_LOG_CHARACTERS = 4000


def install(call: Call, service: str) -> None:
    """Load the payload, a BPF object file, as a service's policy. The service keeps it alive."""
    bpf = Libbpf()
    with bpf.collecting_warnings(), bpf.opened(call.payload) as opened:
        programs = list(bpf.programs(opened))
        if len(programs) != 1:
            raise LakemlError("it must have one function that is marked LAKEML_POLICY_PROGRAM")
        if code := bpf.library.bpf_object__load(opened):
            raise LakemlError(
                f"the kernel refused it ({bpf.describe(code)}): see the verifier's log above",
                log=bpf.log[-_LOG_CHARACTERS:],
            )
        device.ioctl(Ioctl.PROGRAM, service, bpf.library.bpf_program__fd(programs[0]))

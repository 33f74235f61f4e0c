"""Has the kernel's verifier pass a policy in eBPF, and gives it to a service."""

import ctypes
import os

from lakeml.errors import LakemlError
from lakeml.kernel import device
from lakeml.kernel.abi import Ioctl
from lakeml.runner.call import Call

_LOG_BYTES = 1 << 20


def install(call: Call, service: str) -> None:
    """The payload is an object file. The service keeps the program, and the program its maps."""
    try:
        bpf = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError:
        raise LakemlError("libbpf is missing: `sudo apt-get install libbpf1`") from None
    bpf.bpf_object__open_mem.restype = bpf.bpf_object__next_program.restype = ctypes.c_void_p
    bpf.libbpf_set_print(None)
    opened = ctypes.c_void_p(
        bpf.bpf_object__open_mem(call.payload, ctypes.c_size_t(len(call.payload)), None)
    )
    if not opened:
        raise LakemlError("it is no object file for BPF")
    try:
        program = ctypes.c_void_p(bpf.bpf_object__next_program(opened, None))
        if not program or bpf.bpf_object__next_program(opened, program):
            raise LakemlError("it must have one function that is marked LAKEML_POLICY_PROGRAM")
        log = ctypes.create_string_buffer(_LOG_BYTES)
        bpf.bpf_program__set_log_buf(program, log, ctypes.c_size_t(len(log)))
        if code := -bpf.bpf_object__load(opened):
            raise LakemlError(
                f"the kernel refused it ({os.strerror(code)}): see the verifier's words above",
                log=log.value.decode(errors="replace")[-4000:],
            )
        device.ioctl(Ioctl.PROGRAM, service, bpf.bpf_program__fd(program))
    finally:
        bpf.bpf_object__close(opened)

"""The worker's loop: it receives a call, passes the arguments to its handler, and replies."""

import ctypes
import errno
import gc
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from lakeml.engine._native import ffi, lib
from lakeml.errors import LakemlError, describe
from lakeml.offload import cuda, gcm, heap, usage
from lakeml.offload.calls import BUFFERS, CALLS, OUTPUTS, Declaration
from lakeml.offload.ends import End
from lakeml.offload.handles import Handles, UnknownHandle
from lakeml.offload.options import WorkerConfig
from lakeml.ui.progress import note

_MAX_LOGGED = 100
# Parameters that a launch leaves out point to zeros, or the driver would follow a null pointer.
_ZEROS = ctypes.create_string_buffer(1 << 15)
_NO_PARAMS = (ctypes.c_void_p * 512)(*[ctypes.addressof(_ZEROS)] * 512)


def _pin(cpus: list[int]) -> None:
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cpus)
    except OSError:
        raise LakemlError(f"the worker may not run on CPUs {cpus}: it has {allowed}") from None


def _is_on_gpu(options: WorkerConfig) -> bool:
    if not options.torch or options.device == "cpu" or not cuda.exists():
        return False
    import torch

    return torch.cuda.is_available()


class Worker:
    """The handlers of all calls. Creating one is slow, and does not touch a channel."""

    def __init__(self, options: WorkerConfig) -> None:
        self.handlers: dict[str, Callable[..., Any]] = {}
        self.handlers["aes_gcm"] = gcm.serve
        if options.cpus or not _is_on_gpu(options):
            # Pinning defines the worker's device, whose use by other processes is then measured.
            _pin(options.cpus or [max(os.sched_getaffinity(0))])
        self.device_name = f"CPU {','.join(map(str, sorted(os.sched_getaffinity(0))))}"
        self.handlers["utilization"] = usage.Processors()
        if options.torch:
            from lakeml.offload.tensors import Tensors

            tensors = Tensors(options.device)
            for name, source in options.models.items():
                tensors.register(name, source)
            self.handlers |= {name: getattr(tensors, name) for name in CALLS.keys() & dir(tensors)}
            if tensors.device.type == "cuda":
                self.device_name, uuid = tensors.gpu()
                self.handlers["utilization"] = usage.Gpu(uuid)
        elif options.models or options.device not in ("auto", "cpu"):
            raise LakemlError("models and a GPU need PyTorch: leave --no-torch out")
        gpu_calls = (name for name, call in CALLS.items() if call.needs_gpu)
        self.handlers.update((name, partial(cuda.call, name)) for name in gpu_calls)
        self._by_number = {call.number: call for call in CALLS.values()}
        self._logged: set[str] = set()

    def serve(self, end: End) -> int:
        """Serve calls until the channel fails or the other end closes, and return the errno."""
        self._handles = Handles()
        heap.keep_freed_memory()
        message = ffi.new("struct lakeml_message *")
        gc.freeze()
        while (failure := lib.lakeml_end_next(end.c, message)) in (0, -errno.EINTR):
            if not failure:
                message.result = self._answer(end.region, message)
                if failure := lib.lakeml_end_send(end.c, message):
                    break
        return int(-failure)

    def _answer(self, region: memoryview, message: Any) -> int:
        """Run a call's handler, store its results in the message, and return the status code."""
        call = self._by_number.get(message.call)
        if not call or call.name not in self.handlers:
            return -errno.ENOSYS
        if call.needs_gpu and not cuda.exists():
            self._log_failure(call, cuda.driver_problem())
            return cuda.NO_DEVICE
        try:
            kept: list[object] = []
            answer = self.handlers[call.name](*self._inputs(call, region, message.word, kept))
            self._outputs(call, message.word, answer)
            return 0
        except cuda.Failure as failure:
            self._log_failure(call, failure.reason)
            return failure.code
        except Exception as error:  # A user's model may raise anything.
            if call.needs_gpu and isinstance(error, UnknownHandle):
                return cuda.INVALID_HANDLE
            self._log_failure(call, describe(error))
            return -(error.errno or errno.EINVAL) if isinstance(error, LakemlError) else -errno.EIO

    def _log_failure(self, call: Declaration, reason: str | None) -> None:
        """Show why a call failed, once for each call and reason."""
        text = f"lakeml: {call.name}: {reason}"
        if reason and text not in self._logged and len(self._logged) < _MAX_LOGGED:
            self._logged.add(text)
            note(text)

    def _inputs(self, call: Declaration, region: memoryview, words: Any, kept: list[object]) -> Any:
        """Yield the handler's arguments. ``kept`` holds memory that must outlive the call."""
        sizes = {}
        for (kind, name), word in zip(call.arguments, words, strict=False):
            if kind in BUFFERS:
                sizes[name] = size = word & 0xFFFFFFFF
                view = region[word >> 32 : (word >> 32) + size]
                if kind == "PARAMS":
                    start = int(ffi.cast("uintptr_t", ffi.from_buffer(view)))
                    places = range(start, start + size, 8)
                    kept.append(pointers := type(_NO_PARAMS).from_buffer_copy(_NO_PARAMS))
                    pointers[: len(places)] = [*places]
                    yield from (ctypes.addressof(pointers), 0)
                else:
                    yield view.tobytes() if kind == "TEXT" else view
            elif kind in ("HANDLE", "ENDS") and word:
                yield self._handles.end(word) if kind == "ENDS" else self._handles.get(word)
            elif kind not in OUTPUTS:
                yield sizes[name] if kind == "SIZE" else word

    def _outputs(self, call: Declaration, words: Any, answer: Any) -> None:
        values = iter(answer if isinstance(answer, tuple) else [answer])
        for index, (kind, _) in enumerate(call.arguments):
            if kind == "NEW":
                value = next(values)
                parents = (words[at] for at, arg in enumerate(call.arguments) if arg[0] == "HANDLE")
                identity = (call.name, int(value) if call.needs_gpu else id(value))
                words[index] = self._handles.add(value, identity, next(parents, 0))
            elif kind in OUTPUTS:
                words[index] = int(next(values))

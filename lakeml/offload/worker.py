"""Takes commands, hands each to its handler as its declaration says, and replies."""

import ctypes
import errno
import gc
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from lakeml.engine._native import ffi, lib
from lakeml.errors import LakemlError, describe
from lakeml.offload import cuda, gcm, usage
from lakeml.offload.calls import BUFFERS, CALLS, OUTPUTS, Declared
from lakeml.offload.ends import End
from lakeml.offload.handles import Handles, UnknownHandle
from lakeml.offload.options import WorkerConfig
from lakeml.ui.progress import note

_MAX_COMPLAINTS = 100
# For the parameters that a launch leaves out: the driver would follow a null pointer.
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
    """Making one is slow, and touches no channel."""

    def __init__(self, options: WorkerConfig) -> None:
        self.handlers: dict[str, Callable[..., Any]] = {}
        self.handlers["aes_gcm"] = gcm.serve
        if options.cpus or not _is_on_gpu(options):
            # On one CPU, what others use of the worker's device has a meaning.
            _pin(options.cpus or [max(os.sched_getaffinity(0))])
        self.title = f"CPU {','.join(map(str, sorted(os.sched_getaffinity(0))))}"
        self.handlers["utilization"] = usage.Processors()
        if options.torch:
            from lakeml.offload.tensors import Tensors

            tensors = Tensors(options.device)
            for name, source in options.models.items():
                tensors.register(name, source)
            self.handlers.update((it, getattr(tensors, it)) for it in dir(tensors) if it in CALLS)
            if tensors.device.type == "cuda":
                self.title, uuid = tensors.gpu()
                self.handlers["utilization"] = usage.Gpu(uuid)
        elif options.models or options.device not in ("auto", "cpu"):
            raise LakemlError("models and a GPU need PyTorch: leave --no-torch out")
        self.handlers.update((it, partial(cuda.call, it)) for it in CALLS if CALLS[it].needs_gpu)
        self._by_number = {call.number: call for call in CALLS.values()}
        self._complaints: set[str] = set()

    def serve(self, end: End) -> int:
        """Until the channel fails, or the other end goes. Gives the errno."""
        self._handles = Handles()
        message = ffi.new("struct lakeml_message *")
        gc.freeze()
        while (failure := lib.lakeml_end_next(end.c, message)) in (0, -errno.EINTR):
            if not failure:
                message.result = self._answer(end.region, message)
                if failure := lib.lakeml_end_send(end.c, message):
                    break
        return int(-failure)

    def _answer(self, region: memoryview, message: Any) -> int:
        call = self._by_number.get(message.call)
        if not call or call.name not in self.handlers:
            return -errno.ENOSYS
        if call.needs_gpu and not cuda.exists():
            self._complain(call, cuda.driver_problem())
            return cuda.NO_DEVICE
        try:
            kept: list[object] = []
            answer = self.handlers[call.name](*self._inputs(call, region, message.word, kept))
            self._outputs(call, message.word, answer)
            return 0
        except cuda.Failure as failure:
            self._complain(call, failure.reason)
            return failure.code
        except Exception as error:  # A user's model may raise anything.
            if call.needs_gpu and isinstance(error, UnknownHandle):
                return cuda.INVALID_HANDLE
            self._complain(call, describe(error))
            return -(error.errno or errno.EINVAL) if isinstance(error, LakemlError) else -errno.EIO

    def _complain(self, call: Declared, reason: str | None) -> None:
        """Show why a call failed, once for each call and reason."""
        text = f"lakeml: {call.name}: {reason}"
        if reason and text not in self._complaints and len(self._complaints) < _MAX_COMPLAINTS:
            self._complaints.add(text)
            note(text)

    def _inputs(self, call: Declared, region: memoryview, words: Any, kept: list[object]) -> Any:
        sizes = {}
        for (kind, name), word in zip(call.arguments, words, strict=False):
            if kind in BUFFERS:
                sizes[name] = size = word & 0xFFFFFFFF
                view = region[word >> 32 : (word >> 32) + size]
                if kind == "PARAMS":
                    start = int(ffi.cast("uintptr_t", ffi.from_buffer(view)))
                    places = range(start, start + size, 8)
                    kept.append(each := type(_NO_PARAMS).from_buffer_copy(_NO_PARAMS))
                    each[: len(places)] = [*places]
                    yield from (ctypes.addressof(each), 0)
                else:
                    yield view.tobytes() if kind == "TEXT" else view
            elif kind in ("HANDLE", "ENDS") and word:
                yield self._handles.end(word) if kind == "ENDS" else self._handles.get(word)
            elif kind not in OUTPUTS:
                yield sizes[name] if kind == "SIZE" else word

    def _outputs(self, call: Declared, words: Any, answer: Any) -> None:
        values = iter(answer if isinstance(answer, tuple) else [answer])
        for index, (kind, _) in enumerate(call.arguments):
            if kind == "NEW":
                thing = next(values)
                given = (words[at] for at, it in enumerate(call.arguments) if it[0] == "HANDLE")
                identity = (call.name, int(thing) if call.needs_gpu else id(thing))
                words[index] = self._handles.add(thing, identity, next(given, 0))
            elif kind in OUTPUTS:
                words[index] = int(next(values))

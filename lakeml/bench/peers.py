"""PyTorch and ONNX Runtime as baselines. Their times leave out input scaling and the decision."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from lakeml.bench.stopwatch import TimingPlan
from lakeml.models import to_onnx
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatNet, FloatNetwork
from lakeml.models.networks import to_torch
from lakeml.models.reference import decide
from lakeml.system.files import temporary_folder

# Takes a batch, and returns the function to time and a function that then reads its scores.
Prepare = Callable[[np.ndarray], tuple[Callable[[], Any], Callable[[], np.ndarray]]]


class Peer:
    """A user-space runtime that is timed from Python."""

    def __init__(self, prepare: Prepare, inputs: Floats, head: int) -> None:
        self._prepare = prepare
        self._inputs = inputs.astype(np.float32)
        self._head = head

    def time(self, plan: TimingPlan) -> Floats:
        """Return the nanoseconds of each sample."""
        starts = range(0, len(plan.rows) - plan.batch + 1, plan.batch)[: plan.calls * plan.samples]
        calls = [self._prepare(self._inputs[plan.rows[at : at + plan.batch]])[0] for at in starts]
        for call in calls:
            call()
        evicted = np.ones(plan.evict_kib << 10, np.uint8)[::64]
        times = []
        for first in range(0, plan.samples * plan.calls, plan.calls):
            chosen = [calls[index % len(calls)] for index in range(first, first + plan.calls)]
            evicted += 1
            start = time.perf_counter_ns()
            for call in chosen:
                call()
            times.append(time.perf_counter_ns() - start)
        return np.array(times, np.float64)

    def decide(self, rows: Ints) -> np.ndarray:
        """Return the decisions for the rows with these indices."""
        call, scores = self._prepare(self._inputs[rows])
        call()
        return decide(self._head, scores())


def torch_peer(net: FloatNetwork, rows: Floats, head: int) -> Peer:
    """Return PyTorch, running the float network."""
    module = to_torch(net)[1:].eval().requires_grad_(False)

    def prepare(batch: np.ndarray) -> tuple[Callable[[], Any], Callable[[], np.ndarray]]:
        x = torch.from_numpy(batch)
        return lambda: module(x), lambda: np.asarray(module(x))

    # A graph scales its own inputs, since its embeddings read them as they are.
    return Peer(prepare, net.scaled(rows) if isinstance(net, FloatNet) else rows, head)


def _graph(net: FloatNet) -> Any:
    graph, kind = to_onnx.Graph(), TensorProto.FLOAT
    scores = to_onnx.layers(graph, "x", net)
    return graph.model(
        [("x", kind, [None, len(net.offset)])], [(scores, kind, [None, net.outputs])]
    )


def _variants(net: FloatNet, inputs: Floats, folder: Path) -> Iterator[tuple[str, Path]]:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self._batches = iter([{"x": inputs.astype(np.float32)}])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self._batches, None)

    plain, dynamic, static = (folder / f"{name}.onnx" for name in ("float", "dynamic", "static"))
    plain.write_bytes(_graph(net).SerializeToString())
    # Seven-bit weights, as its documentation advises for CPUs without VNNI.
    options = {
        "per_channel": True,
        "reduce_range": True,
        "weight_type": quantization.QuantType.QInt8,
    }
    logging.disable(logging.WARNING)  # It advises a preprocessing that these graphs do not need.
    try:
        quantization.quantize_dynamic(plain, dynamic, **options)
        options |= {"activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(
            plain, static, Reader(), quantization.QuantFormat.QOperator, **options
        )
    finally:
        logging.disable(logging.NOTSET)
    yield from (("float", plain), ("dynamic int8", dynamic), ("static int8", static))


def onnx_peers(net: FloatNet, calibration: Floats, rows: Floats, head: int) -> dict[str, Peer]:
    """Return ONNX Runtime's float and int8 variants, on one thread. May raise ImportError."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3

    def peer(path: Path) -> Peer:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

        def prepare(batch: np.ndarray) -> tuple[Callable[[], Any], Callable[[], np.ndarray]]:
            scores = np.empty((len(batch), net.outputs), np.float32)
            binding = session.io_binding()
            binding.bind_cpu_input("x", batch)
            name = session.get_outputs()[0].name
            binding.bind_output(name, "cpu", 0, np.float32, scores.shape, scores.ctypes.data)
            # The call holds both arrays, which the binding only points at.
            return lambda keep=(batch, scores): session.run_with_iobinding(binding), lambda: scores

        return Peer(prepare, net.scaled(rows), head)

    with temporary_folder() as folder:
        return {name: peer(path) for name, path in _variants(net, net.scaled(calibration), folder)}

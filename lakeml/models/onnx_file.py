"""Reads an untrusted ONNX file, and runs it. No step may take much more memory than the file."""

import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.graph.refusals import unsupported
from lakeml.models.graph.tracer import ELEMENTWISE

MAX_BYTES = 256 << 20
_MAX_NODES = 20_000
# The most values of all constants together, stored or computed.
_MAX_CONSTANTS = 4 * abi.MAX_IMAGE
# A larger constant is no shape, so shape inference does not need its values.
_MAX_SHAPE_DATA = 4096
_OLDEST_OPSET = 9
DOMAINS = ("", "ai.onnx")
IDENTITIES = {"Identity", "Cast", "CastLike", "Dropout"}
# These only rearrange their first input, or for Concat all inputs.
MOVES = {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad", "Reshape"}
MOVES |= {"Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
# Besides those and the elementwise operators, these may compute constants such as shapes.
_CONSTANTS = {"And", "Ceil", "Constant", "ConstantOfShape", "Equal", "Floor", "Mod", "Not", "Or"}
_CONSTANTS |= {
    "Range",
    "ReduceL2",
    "ReduceMax",
    "ReduceMean",
    "ReduceProd",
    "ReduceSum",
    "Shape",
    "Size",
}
_CONSTANTS |= MOVES | IDENTITIES


def _size(shape: Sequence[int]) -> int:
    if min(shape, default=0) < 0:
        raise LakemlError("it is damaged: a tensor has a negative size")
    return math.prod(max(size, 1) for size in shape)


class OnnxFile:
    """A model that holds its own tensors, and only the nodes that its scores depend on."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise LakemlError("it is no regular file")
        if path.stat().st_size > MAX_BYTES:
            raise LakemlError(f"it is oversized: the limit is {MAX_BYTES >> 20} MiB")
        self._folder, self._constants = path.absolute().parent.resolve(), 0
        try:
            self.model = ModelProto.FromString(path.read_bytes())
        except DecodeError:
            raise LakemlError("it is truncated, or is not an ONNX file: export it again") from None
        self.graph = self.model.graph
        versions = [opset.version for opset in self.model.opset_import if opset.domain in DOMAINS]
        if not versions or not self.graph.output:
            raise LakemlError("it is truncated, or holds no ONNX network: export it again")
        self.opset = versions[0]
        if not _OLDEST_OPSET <= self.opset <= onnx.defs.onnx_opset_version():
            raise LakemlError(f"it has opset {self.opset}: export it with opset 17")
        if len(self.graph.node) > _MAX_NODES or self.graph.sparse_initializer:
            raise LakemlError(f"it has sparse tensors, or over {_MAX_NODES:,} nodes: simplify it")
        self._keep_scores()
        self._load_tensors(self.graph)

    def _keep_scores(self) -> None:
        outputs = list(self.graph.output)
        outputs = [output for output in outputs if output.name == "scores"] or outputs
        if len(outputs) > 1:
            raise LakemlError(f'it has {len(outputs)} outputs: export one, or name one "scores"')
        self.output = outputs[0].name
        needed = {self.output}
        nodes: list[NodeProto] = []
        for node in reversed(self.graph.node):
            if needed.intersection(filter(None, node.output)):
                needed.update(names_read(node))
                nodes += reversed(_standard(node))
        stored = {tensor.name for tensor in self.graph.initializer}
        self.inputs = [value for value in self.graph.input if value.name not in stored]
        tensors = [tensor for tensor in self.graph.initializer if tensor.name in needed]
        result = helper.make_tensor_value_info(
            self.output, outputs[0].type.tensor_type.elem_type, None
        )
        self.graph = helper.make_graph(nodes[::-1], "scores", self.inputs, [result], tensors)

    def _load_tensors(self, graph: onnx.GraphProto) -> None:
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        for attribute in attributes:
            if attribute.HasField("sparse_tensor") or attribute.graphs or attribute.tensors:
                raise LakemlError("it has sparse tensors, or lists of tensors: simplify it")
            if attribute.HasField("g"):
                self._load_tensors(attribute.g)
        for tensor in (*graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
            self.count(tensor.dims)
            if tensor.data_location == TensorProto.EXTERNAL:
                self._load_external(tensor)

    def _load_external(self, tensor: TensorProto) -> None:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = (self._folder / entries.get("location", "")).resolve()
        if not path.is_relative_to(self._folder):
            raise LakemlError("it names external data outside its folder: export it as one file")
        if not path.is_file():
            raise LakemlError(f"its external data {path.name!r} is not beside it: copy that too")
        size = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        with path.open("rb") as file:
            file.seek(int(entries.get("offset", 0)))
            tensor.raw_data = file.read(size)
        if len(tensor.raw_data) < size:
            raise LakemlError(f"its external data {path.name!r} is truncated: copy it again")
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]

    def count(self, shape: Sequence[int]) -> None:
        """Allow for one more constant. Raise if there is no room for it."""
        self._constants += _size(shape)
        if self._constants > _MAX_CONSTANTS:
            raise LakemlError(f"it is oversized: its tensors hold over {_MAX_CONSTANTS:,} values")

    def input_shapes(self) -> list[tuple[int, ...]]:
        """Return the shape of each input for one row. The first axis is the batch."""
        shapes = []
        for value in self.inputs:
            sizes = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            if not sizes or min(sizes[1:], default=1) < 1:
                raise LakemlError(
                    f"its input {value.name!r} must have a batch axis, and then only axes of a "
                    "fixed size: export it so"
                )
            shapes.append((1, *sizes[1:]))
        if not 1 <= (size := sum(map(math.prod, shapes))) <= abi.MAX_WIDTH:
            raise LakemlError(f"a model may have 1 to {abi.MAX_WIDTH} inputs, not {size:,}")
        return shapes

    def function(
        self, node: NodeProto, examples: Sequence[Any], also: Sequence[str] = ()
    ) -> Callable[..., list[np.ndarray]]:
        """Return a function that computes a node on arrays like these, if its results are small.

        Only the operators that constants need are allowed, and ``also`` those named.
        """
        is_known = node.op_type in (*_CONSTANTS, *also) or node.op_type.lower() in ELEMENTWISE
        if not is_known or node.domain not in DOMAINS:
            raise unsupported(node.op_type)
        given = {name: x for name, x in zip(node.input, examples, strict=True) if name}
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        }
        data = {
            k: numpy_helper.from_array(x) for k, x in given.items() if x.size <= _MAX_SHAPE_DATA
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        results = shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=opsets
        )
        for name in filter(None, node.output):
            tensor = results[name].tensor_type
            if not tensor.HasField("shape") or not all(
                x.HasField("dim_value") for x in tensor.shape.dim
            ):
                raise LakemlError(f"its {node.op_type} has a result of unknown size: simplify it")
            self.count([axis.dim_value for axis in tensor.shape.dim])
        evaluator = ReferenceEvaluator(node, opsets={"": self.opset})

        def run(*arrays: Any) -> list[np.ndarray]:
            outputs = evaluator.run(None, dict(zip(node.input, arrays, strict=True)) | {"": None})
            return [np.asarray(output) for output in outputs]

        return run

    @staticmethod
    def runtime() -> str:
        """Return the name of what ``runner`` uses. ONNX's own reference is far slower."""
        return "onnxruntime" if find_spec("onnxruntime") else "onnx.reference"

    def runner(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that gives the file's own outputs for flat rows, a row at a time."""
        shapes, opsets = self.input_shapes(), [helper.make_opsetid("", self.opset)]
        for value in self.graph.input:
            value.type.tensor_type.shape.dim[0].dim_value = 1
        version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=max(version, 4))
        session: Any
        if self.runtime() == "onnxruntime":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = 4, 1
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        else:
            session = ReferenceEvaluator(model)
        ends = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

        def run(rows: np.ndarray) -> np.ndarray:
            feeds = {
                value.name: part.reshape(-1, *shape).astype(
                    helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
                )
                for value, shape, part in zip(
                    self.inputs, shapes, np.split(rows, ends, axis=1), strict=True
                )
            }
            each = ({name: part[row] for name, part in feeds.items()} for row in range(len(rows)))
            return np.array([np.ravel(session.run(None, feed)[0]) for feed in each])

        return run


def names_read(node: NodeProto) -> set[str]:
    """Return the names that a node reads, with those that its subgraphs do."""
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    return set(node.input).union(*map(names_read, inner))


def _standard(node: NodeProto) -> list[NodeProto]:
    """Return a node, or for the Erfc that tf2onnx writes and ONNX lacks, nodes that compute it."""
    if node.op_type != "Erfc":
        return [node]
    one, erf = (f"{node.output[0]}/{part}" for part in ("one", "erf"))
    return [
        helper.make_node(
            "Constant", [], [one], value=numpy_helper.from_array(np.ones((), np.float32))
        ),
        helper.make_node("Erf", node.input, [erf]),
        helper.make_node("Sub", [one, erf], node.output),
    ]

"""The worker's high-level calls, which PyTorch serves. Each call's handler has the call's name."""

import errno
import os
from functools import lru_cache

import torch

from lakeml.errors import LakemlError, describe, suggest
from lakeml.kernel.abi import MISSING, SLOT_LEN, Head, encode_name
from lakeml.offload import cuda, gcm, served, tensor_gcm
from lakeml.offload.abi import Format
from lakeml.offload.served import ServedModel
from lakeml.ui.progress import note

_DTYPES = {Format.S64: torch.int64, Format.MILLIONTHS: torch.int64, Format.FLOAT: torch.float32}
_LARGEST = 2.0**63 - 1024
# How many distances a search keeps in memory at once.
_DISTANCES = {"cpu": 1 << 20, "cuda": 1 << 27}


def _why_no_gpu() -> str | None:
    """Return why PyTorch cannot use this machine's GPU, or None if it can or there is none."""
    if torch.cuda.is_available():
        return None
    if not cuda.exists():
        return cuda.driver_problem()
    major, minor = cuda.driver_version()
    if not torch.version.cuda:
        return (
            f"PyTorch {torch.__version__} was built without CUDA: install a build for CUDA {major}"
        )
    # A driver runs every minor release of its own major one.
    if int(torch.version.cuda.split(".")[0]) > major:
        return (
            f"PyTorch {torch.__version__} is for CUDA {torch.version.cuda}, and the driver only "
            f"for CUDA {major}.{minor}: update the driver, or install a build for CUDA {major}"
        )
    return (
        f"the driver has a GPU, but PyTorch {torch.__version__} cannot start CUDA: "
        "`python -c 'import torch; torch.cuda.init()'` shows its error"
    )


def _device(name: str) -> torch.device:
    """Return the device, with its index, since a module's CUDA calls may change the current GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if reason := _why_no_gpu():
            note(f"The worker runs on the CPU, because {reason}")
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, RuntimeError) as error:
        reason = _why_no_gpu() if name.startswith("cuda") else None
        remedy = reason or "use cpu or auto"
        raise LakemlError(f"PyTorch has no device {name!r} here: {remedy}") from error


def _view(data: memoryview, dtype: torch.dtype) -> torch.Tensor:
    """Return a tensor over these bytes of the shared region, without a copy."""
    count = len(data) // dtype.itemsize
    return (
        torch.frombuffer(data, dtype=dtype, count=count) if count else torch.zeros(0, dtype=dtype)
    )


def _rows(values: torch.Tensor, count: int, width: int) -> torch.Tensor:
    if not count or not width or count * width != len(values):
        raise LakemlError(f"{len(values)} values are not {count} rows of {width}")
    return values.view(count, width)


def _rounded(values: torch.Tensor) -> torch.Tensor:
    return values.double().round().nan_to_num().clamp(-_LARGEST, _LARGEST)


def _write(values: torch.Tensor, data: memoryview, dtype: torch.dtype) -> int:
    if (size := values.numel() * dtype.itemsize) > len(data):
        raise LakemlError(f"the answer needs {size} bytes, and has {len(data)}", errno=errno.ENOSPC)
    _view(data[:size], dtype).copy_(values.reshape(-1))
    return size


class Staged:
    """Bytes kept on the device, with the reference vectors and norms that k-NN caches from them."""

    def __init__(self, data: torch.Tensor) -> None:
        self.data = data
        self.references: tuple[torch.Tensor, torch.Tensor] | None = None


class Tensors:
    """The worker's PyTorch device and its models."""

    def __init__(self, device: str) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = False
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        self.device = _device(device)
        self._models: dict[bytes, ServedModel] = {}
        self._layout = lru_cache(1024)(self._lay_out)

    def gpu(self) -> tuple[str, str]:
        """Return the GPU's name, and its UUID as NVML writes it."""
        card = torch.cuda.get_device_properties(self.device)
        return card.name, f"GPU-{card.uuid}"

    def register(self, name: str, source: str) -> None:
        """Load a model, and replace any other of that name."""
        self._models[encode_name(name, SLOT_LEN, "model")] = served.load(source, self.device)
        self._layout.cache_clear()

    def _model(self, name: bytes) -> ServedModel:
        if name not in self._models:
            text = name.decode(errors="replace")
            raise LakemlError(f"no model {text!r} is registered", errno=errno.ENOENT)
        return self._models[name]

    def _lay_out(
        self, name: bytes, columns: bytes
    ) -> tuple[int, torch.Tensor | None, torch.Tensor | None]:
        """Return a row's width, the model's columns (None: all) and their scales (None: 1)."""
        lines = [line.split(" ", 1) for line in columns.decode().splitlines()]
        names, features = [name for _, name in lines], self._model(name).features
        for missing in (feature for feature in features or () if feature not in names):
            hint = suggest(missing, names)
            raise LakemlError(f"the caller has no feature {missing!r}: {hint}", errno=errno.ENODATA)
        order = list(map(names.index, features)) if features else list(range(len(names)))
        scales = [10.0 ** int(lines[index][0]) for index in order]
        return (
            len(names),
            None if order == list(range(len(names))) else torch.tensor(order, device=self.device),
            None
            if set(scales) == {1}
            else torch.tensor(scales, dtype=torch.float64).to(self.device),
        )

    def load_model(self, name: bytes, source: bytes, reason: memoryview) -> int:
        """Load a model and return 0. On failure, write the error to ``reason``; return its size."""
        try:
            self.register(name.decode(), os.fsdecode(source))
        except (LakemlError, OSError) as error:
            text = describe(error).encode(errors="replace")[: len(reason)]
            reason[: len(text)] = text
            return len(text)
        return 0

    def stage(self, data: memoryview) -> Staged:
        """Copy bytes to the device, for later calls to use."""
        return Staged(_view(data, torch.uint8).to(self.device, copy=True))

    def unstage(self, staged: Staged) -> None:
        """Do nothing: releasing the handle has dropped the last reference."""

    def predict(
        self, name: bytes, rows: memoryview, count: int, x_type: int, out: memoryview, y_type: int
    ) -> int:
        """Write a model's scores for ``count`` rows, and return their size in bytes."""
        if x_type not in _DTYPES or y_type not in _DTYPES:
            raise LakemlError("there is no such format")
        model, values = self._model(name), _view(rows, _DTYPES[Format(x_type)])
        x = _rows(values, count, len(values) // max(count, 1)).to(self.device)
        y = model.forward(model.inputs(x, 1e6 if x_type == Format.MILLIONTHS else None))
        if y_type == Format.MILLIONTHS or (y_type == Format.S64 and y.is_floating_point()):
            y = _rounded(y.double() * (1e6 if y_type == Format.MILLIONTHS else 1))
        return _write(y, out, _DTYPES[Format(y_type)])

    def classify(
        self, name: bytes, columns: bytes, rows: memoryview, staged: Staged, decisions: memoryview
    ) -> Head:
        """Write a model's decisions for rows with named columns, and return its head."""
        model, (width, order, scales) = self._model(name), self._layout(name, columns)
        values = staged.data.view(torch.int64) if staged else _view(rows, torch.int64)
        x = _rows(values, len(decisions) // 8, width).to(self.device)
        x = x if order is None else x.index_select(1, order)
        x = model.inputs(x, scales)
        abstentions = model.replace_unknown(x)
        y = model.forward(x).reshape(len(x), -1)
        head = model.head
        if head is None:
            head = Head.MULTICLASS if y.shape[1] > 1 else Head.BINARY
        if head == Head.MULTICLASS:
            y = y.argmax(1)
        else:
            y = y[:, 0] > 0 if head == Head.BINARY else _rounded(y[:, 0].double() / model.unit)
        for mask in abstentions:
            y = y.long().masked_fill(mask, MISSING)
        _write(y, decisions, torch.int64)
        return head

    def knn(
        self,
        references: memoryview,
        staged: Staged,
        queries: memoryview,
        width: int,
        k: int,
        nearest: memoryview,
    ) -> None:
        """Write the indices of each query's ``k`` nearest references."""

        def rows(values: torch.Tensor) -> torch.Tensor:
            return _rows(values, len(values) // max(width, 1), width).to(self.device).double()

        # In doubles every sum is exact. An index in the low bits breaks ties as the C code does.
        held = staged or Staged(_view(references, torch.uint8))
        if not held.references or held.references[0].shape[1] != width:
            points = rows(held.data.view(torch.int16))
            held.references = points, torch.einsum("ij,ij->i", points, points)
        points, norms = held.references
        if not 0 < k <= len(points) <= 1 << 18 or width > 4096:
            raise LakemlError("k, the width or the number of references is out of range")
        index, indices = torch.arange(len(points), device=self.device), []
        step = max(_DISTANCES.get(self.device.type, 0) // len(points), 1)
        for part in rows(_view(queries, torch.int16)).split(step):
            keys = torch.addmm(norms, part, points.T, alpha=-2).long()
            torch.add(index, keys, alpha=1 << 18, out=keys)
            indices.append(keys.topk(k, largest=False)[1])
        _write(torch.cat(indices), nearest, torch.int32)

    def aes_gcm(self, records: memoryview) -> None:
        """Encrypt or decrypt a batch of records in place."""
        if self.device.type == "cpu":
            gcm.serve(records)
        else:
            tensor_gcm.serve(records, self.device)

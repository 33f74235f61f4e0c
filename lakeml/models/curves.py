"""Training curves for TensorBoard."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lakeml.system.files import check_writable


@contextmanager
def curves(folder: str | None, name: str) -> Iterator[Callable[[str, float, int], object]]:
    """Yield a function that logs a curve's name, value and epoch into a new subfolder."""
    if not folder:
        yield lambda *_: None
        return
    from torch.utils.tensorboard import SummaryWriter

    path = Path(folder).absolute() / f"{name.replace('/', '_')}-{uuid.uuid4().hex[:6]}"
    check_writable(path)
    with SummaryWriter(str(path)) as writer:
        yield writer.add_scalar

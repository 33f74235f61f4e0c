"""The output folder of `lakeml adapt`: every version of the model, and its live scores."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import pandas as pd

from lakeml.errors import LakemlError
from lakeml.models.model import Model, load_model
from lakeml.report.results import escape_formula
from lakeml.system.files import check_writable


@dataclass
class Window:
    """A row of history.csv: the scores of the serving model and of any candidate in one window."""

    time: float
    workload: str
    version: int
    calls: int
    quality: float
    trial_version: int | None = None
    trial_quality: float | None = None
    event: str = ""


class Versions:
    """The numbered model files in the folder, the copy of the serving one, and history.csv."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.serving = folder / "serving.safetensors"
        self._history = folder / "history.csv"
        paths = sorted(folder.glob("v[0-9]*.safetensors"))
        self._numbers = {int(p.stem[1:]): load_model(p).id for p in paths if p.stem[1:].isdigit()}

    def path(self, number: int) -> Path:
        return self.folder / f"v{number:04}.safetensors"

    def number_of(self, model_id: str | None) -> int | None:
        return next((n for n, known in self._numbers.items() if known == model_id), None)

    def add(self, model: Model) -> int:
        """Save a model unless the folder has it already, and return its version number."""
        if (number := self.number_of(model.id)) is None:
            number = max(self._numbers, default=0) + 1
            model.save(self.path(number))
            self._numbers[number] = model.id
        return number

    def log(self, window: Window) -> None:
        row = pd.DataFrame([asdict(window)]).map(escape_formula)
        row.to_csv(self._history, mode="a", header=not self._history.exists(), index=False)

    def history(self) -> pd.DataFrame:
        if not self._history.exists():
            return pd.DataFrame(columns=[column.name for column in fields(Window)])
        text = {"workload": str, "event": str}
        return pd.read_csv(self._history, dtype=text).fillna(dict.fromkeys(text, ""))


@contextmanager
def opened(folder: Path) -> Iterator[Versions]:
    """Create the folder if need be, and lock it against other processes in a `with` block."""
    check_writable(folder / "history.csv")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LakemlError(
                f"{folder}: another `lakeml adapt` is using it: end that one"
            ) from None
        yield Versions(folder)

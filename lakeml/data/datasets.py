"""A task's features and labels, split by time."""

import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lakeml.config import loading
from lakeml.config.schema import ProbeConfig, TaskConfig
from lakeml.data import decision_task, event_task, partition, probe_task
from lakeml.data.features import history_caveats
from lakeml.data.task_columns import read_for_task
from lakeml.data.trace import TraceInfo, read_trace
from lakeml.errors import LakemlError, suggest
from lakeml.history.points import LABEL, LABEL_TIME, PREVIOUS_LABEL, TIME
from lakeml.history.syntax import ProbeError
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.system.files import PathLike
from lakeml.ui.notebook import as_html
from lakeml.ui.progress import note

MIN_ROWS = 100
MAX_CLASSES = 4096
_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class Split:
    """The feature vectors ``x`` and labels ``y`` of some rows, with optional sample weights.

    With keyed history, ``previous`` has the last known label of each row's key, or NaN.
    For a bandit, ``y`` is the logged action, and ``feedback`` has its ``reward`` and its
    ``probability``.
    """

    x: pd.DataFrame
    y: NDArray[Any]
    weights: NDArray[np.float64] | None = None
    previous: NDArray[np.float64] | None = None
    feedback: pd.DataFrame | None = None

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        """Return the rows of several splits of one dataset as a single split."""

        def join(name: str, concatenate: Callable[[list[Any]], Any]) -> Any:
            parts = [getattr(split, name) for split in splits]
            return None if parts[0] is None else concatenate(parts)

        y, weights, previous = (join(name, np.concatenate) for name in ("y", "weights", "previous"))
        return cls(join("x", pd.concat), y, weights, previous, join("feedback", pd.concat))

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "Split":
        weights = None if self.weights is None else self.weights[rows]
        previous = None if self.previous is None else self.previous[rows]
        feedback = None if self.feedback is None else self.feedback.iloc[rows]
        return Split(self.x.iloc[rows], self.y[rows], weights, previous, feedback)

    def predict_in_chunks(self, predict: Callable[[pd.DataFrame], np.ndarray]) -> np.ndarray:
        """Return the prediction for each row, in chunks that keep the memory use bounded."""
        rows = _CHUNK_CELLS // self.x.shape[1]
        starts = range(0, len(self), rows)
        return np.concatenate([predict(self.x.iloc[start : start + rows]) for start in starts])


@dataclass(frozen=True)
class Dataset:
    """A task's rows in three splits: ``train``, then ``validation``, then ``test`` in time.

    ``classes`` is the number of classes or actions, or 0 for a regression.
    ``history_features`` lists those of the ``features`` that a probe's history has computed.
    ``caveats`` has a sentence for each reason to distrust that history or a bandit's log, such as
    lost events.
    """

    task: str
    features: list[str]
    classes: int
    train: Split
    validation: Split
    test: Split
    trace_info: TraceInfo
    # How a hook gets these features, and what it compares a model's decisions with.
    hook: HookDefinition = field(default_factory=HookDefinition)
    # The task's keys, so that other traces can be labelled and split in the same way.
    task_keys: dict[str, Any] = field(default_factory=dict)
    history_features: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    # For a log of decisions: the slot's ``name``, and a BPF program's ``declaration`` of it.
    slot: dict[str, Any] = field(default_factory=dict)
    # The features in which the rows may have missing values.
    may_be_missing: list[str] = field(default_factory=list)

    @classmethod
    def from_splits(
        cls,
        task: str,
        train: Split,
        validation: Split | None = None,
        test: Split | None = None,
        *,
        classes: int,
        trace_info: TraceInfo | None = None,
    ) -> "Dataset":
        """Make a dataset of rows that you have split yourself. ``classes=0`` means a regression.

        Without validation rows, early stopping and the choice among seeds use the training rows.
        """
        if classes and not 2 <= classes <= MAX_CLASSES:
            raise LakemlError(f"classes must be 0, or at least 2 and at most {MAX_CLASSES}")
        train = _checked(train, classes)
        validation = _checked(validation, classes) if validation else train
        splits = train, validation, _checked(test, classes) if test else train[:0]
        return cls(task, list(train.x.columns), classes, *splits, trace_info or TraceInfo())

    @property
    def is_regression(self) -> bool:
        """Whether the labels are numbers to predict, and not classes."""
        return self.classes == 0

    @property
    def is_bandit(self) -> bool:
        """Whether the rows are logged actions with their rewards, and have no labels."""
        return self.train.feedback is not None

    def with_features(self, names: Sequence[str]) -> "Dataset":
        """Return the same rows and splits with only these features, in this order."""
        names = list(names)
        for name in (name for name in names if name not in self.features):
            raise LakemlError(f"there is no feature {name!r}: {suggest(name, self.features)}")
        if not names or len(set(names)) < len(names):
            raise LakemlError("name at least one feature, and each only once")
        optional = [name for name in names if name in self.may_be_missing]
        keys = {"features": names} | ({"may_be_missing": optional} if self.may_be_missing else {})
        return replace(
            self,
            features=names,
            train=replace(self.train, x=self.train.x[names]),
            validation=replace(self.validation, x=self.validation.x[names]),
            test=replace(self.test, x=self.test.x[names]),
            task_keys=self.task_keys and self.task_keys | keys,
            may_be_missing=optional,
            history_features=[name for name in names if name in self.history_features],
        )

    def _repr_html_(self) -> str:
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        labels = range(min(self.classes, 16))
        rows = [
            [name, f"{len(split):,}", *(f"{np.mean(split.y == label):.1%}" for label in labels)]
            for name, split in splits.items()
            if split
        ]
        header = ["split", "rows", *(f"class {label}" for label in labels)]
        return as_html([{"task": self.task, "features": ", ".join(self.features)}, [header, *rows]])


def _checked(split: Split, classes: int) -> Split:
    """Return a user's split with labels and weights as arrays of the types that training needs."""
    y = np.asarray(split.y, np.float64)
    weights = None if split.weights is None else np.asarray(split.weights, np.float64)
    if y.shape != (len(split.x),) or (weights is not None and weights.shape != y.shape):
        raise LakemlError("a split needs one label per row, and one weight per row or none")
    if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
        raise LakemlError("sample weights must be finite, and must not be negative")
    if not (np.isin(y, np.arange(classes)) if classes else np.isfinite(y)).all():
        expected = f"a class from 0 to {classes - 1}" if classes else "a finite number"
        raise LakemlError(f"each label must be {expected}")
    return replace(split, y=y.astype(np.int64) if classes else y, weights=weights)


def dataset(
    trace: pd.DataFrame | PathLike,
    task: PathLike | TaskConfig | Mapping[str, Any] | None = None,
    *,
    probe: ProbeConfig | None = None,
    **keys: Any,
) -> Dataset:
    """Select a task's features and label from a trace, and split the rows by time.

    ``task`` is the name of a bundled task, the path of a task's YAML file, or a dict of task keys.
    Keywords set task keys too, as in ``dataset(trace, features=["size"], label="is_slow")``.

    A trace of events gets its ``features`` computed first. With a label that arrives later, rows
    whose outcome is open are left out, and so are those whose label looks into the next split.
    A ``probe`` replaces the history and the label of the one that recorded the trace.
    """
    if isinstance(task, str | os.PathLike):
        task = loading.load("task", task, TaskConfig)
    given = asdict(task) if isinstance(task, TaskConfig) else task or {}
    task = loading.typed({"name": "task", **given, **keys}, TaskConfig, "task")
    return _dataset(trace, task, narrow=False, probe=probe)


def compact_dataset(path: PathLike, task: TaskConfig, probe: ProbeConfig | None = None) -> Dataset:
    """Return the dataset with each integer feature in the narrowest type that holds its values.

    Arithmetic on such columns overflows easily, so hand them to models only, and not to users.
    A ``probe`` replaces the history and the label of the one that recorded the trace.
    """
    return _dataset(path, task, narrow=True, probe=probe)


def _dataset(
    trace: pd.DataFrame | PathLike, task: TaskConfig, narrow: bool, probe: ProbeConfig | None = None
) -> Dataset:
    try:
        derive = pkgutil.resolve_name(task.derive) if task.derive else None
    except (AttributeError, ImportError, ValueError) as error:
        raise LakemlError(f"task.derive: {error}: give a function's dotted path") from error
    if isinstance(trace, pd.DataFrame):
        name, frame, unread = "the trace", trace, list[str]()
    else:
        check_parquet(name := os.fspath(trace))
        frame, unread = read_for_task(trace, task, derive, narrow, probe)
    with errors_prefixed_with(name):
        given = asdict(task)
        is_log = task.bandit or decision_task.is_log(frame.attrs)
        rows = frame if is_log else event_task.feature_rows(frame, task, probe)
        if is_log:
            task, rows = decision_task.completed(task, rows)
        elif "history" in rows.attrs and event_task.is_of_events(rows.attrs):
            task, rows = event_task.completed(task, frame, rows)
        elif not task.label:
            task, rows = probe_task.completed(task, rows)
        del frame
        if derive:
            rows = derive(rows, task)
        given["regression"] = bool(task.regression)
        return replace(split_rows(rows, task, unread), task_keys=given)


def check_parquet(path: PathLike) -> None:
    """Raise with advice on importing it if a file is not Parquet."""
    with Path(path).open("rb") as file:
        if file.read(4) not in (b"PAR1", b""):
            raise LakemlError(
                f"{path}: is not a Parquet trace: convert it with "
                "`lakeml import FILE --format NAME -o T.parquet`"
            )


def read_parquet_trace(path: PathLike) -> pd.DataFrame:
    """Read a trace that a user has named. Raise with advice if it has not been imported yet."""
    check_parquet(path)
    return read_trace(path)


@contextmanager
def errors_prefixed_with(name: PathLike) -> Iterator[None]:
    """Prefix a trace's name to any LakemlError that a `with` block raises."""
    try:
        yield
    except ProbeError:
        # The fault is in the probe, whose file and line a caller adds.
        raise
    except LakemlError as error:
        raise LakemlError(f"{os.fspath(name)}: {error}") from error


def split_rows(frame: pd.DataFrame, task: TaskConfig, unread: Sequence[str] = ()) -> Dataset:
    """Split a frame by time. ``unread`` names the trace's other columns, for error messages."""
    if "history" in frame.attrs and LABEL_TIME in task.features:
        raise LakemlError(
            f"{LABEL_TIME} is the time at which the label became known, which lies in the future: "
            "take it out of the features"
        )
    is_log = decision_task.is_log(frame.attrs)
    decided = (decision_task if is_log else event_task).decision_times(frame, task)
    frame, order = _usable_rows(frame, task, unread, decided)
    times = None if decided is None else (frame[TIME].to_numpy(np.int64)[order], decided[order])
    starts = None
    if task.group or task.split:
        numbers = partition.split_numbers(frame, task, order)
        order, times = order[numbers.argsort(kind="stable")], None
        starts = int(np.sum(numbers < 1)), int(np.sum(numbers < 2))
    data = _split(_selected(frame, task, order), task, TraceInfo.of(frame), times, starts)
    if is_log:
        return _of_log(data, task, frame)
    computed = frame.attrs.get("history", {}).get("fields", ())
    history = [name for name in task.features if name in computed]
    caveats = history_caveats(frame.attrs) if "history" in frame.attrs else []
    hook = probe_task.hook_of(task, frame)
    return replace(data, hook=hook, history_features=history, caveats=caveats)


def _of_log(data: Dataset, task: TaskConfig, log: pd.DataFrame) -> Dataset:
    """Add to a dataset what a log of decisions says about its slot."""
    about = log.attrs["decisions"]
    slot = (
        {"name": about["slot"], "declaration": about.get("declaration")} if "slot" in about else {}
    )
    # The hook keeps its probe's own label and filter, because a reward is no expression.
    hook = replace(probe_task.hook_of(task, log), label=None, scored=None)
    classes = decision_task.count_actions(log) if task.bandit else data.classes
    return replace(data, classes=classes, hook=hook, slot=slot, caveats=about.get("caveats", []))


def _usable_rows(
    frame: pd.DataFrame, task: TaskConfig, unread: Sequence[str], decided: NDArray[np.int64] | None
) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """Return the frame with its time, and the positions of the usable rows in order of time."""
    if not task.features or len({*task.features, task.label}) <= len(task.features):
        raise LakemlError(f"task {task.name} must list each feature once, and not its label")
    if frame.attrs.get("source_format") and task.time == TaskConfig.time and task.time not in frame:
        note(f"The imported rows have no {task.time}, so they are split in their order")
        frame = frame.assign(**{task.time: np.arange(len(frame))})
    for name in (name for name in task.may_be_missing if name not in task.features):
        hint = suggest(name, task.features)
        raise LakemlError(f"task.may_be_missing: there is no feature {name!r}: {hint}")
    filters = filter(None, [task.where, task.weight, task.group, task.split])
    of_any_type = {task.time, task.group, task.split} - {*task.features}
    columns = list(dict.fromkeys([*task.features, task.label, task.time, *filters]))
    for name in columns:
        if name not in frame:
            hint = suggest(name, [*map(str, frame.columns), *unread])
            raise LakemlError(f"has no column {name!r}, which task {task.name} needs: {hint}")
        if name not in of_any_type and not pd.api.types.is_numeric_dtype(frame[name]):
            raise LakemlError(f"column {name!r} holds {frame[name].dtype}: convert it to numbers")
    # Masks and one column at a time, because each copy of a long trace takes gigabytes.
    selected = np.ones(len(frame), bool)
    if task.where:
        selected = (frame[task.where] != 0).fillna(True).to_numpy(bool)
    if decided is not None:
        if still_open := np.count_nonzero(selected & (decided < 0)):
            note(f"Leaving out {still_open:,} rows whose outcome the recording cannot tell")
        selected = selected & (decided >= 0)
    usable = selected.copy()
    for name in columns:
        if name not in task.may_be_missing or name in (task.time, task.where, task.weight):
            usable &= frame[name].notna().to_numpy()
        if pd.api.types.is_float_dtype(frame[name]):
            usable &= ~np.isinf(frame[name].to_numpy(np.float64, na_value=np.nan))
    if missing := selected.sum() - usable.sum():
        note(f"Leaving out {missing:,} rows with missing values")
    if usable.sum() < MIN_ROWS:
        raise LakemlError(
            f"too few rows: task {task.name} can use {usable.sum()} of {len(frame)} and needs "
            f"{MIN_ROWS}: record for longer, or under a busier workload"
        )
    order = np.flatnonzero(usable)
    return frame, order[frame[task.time].array[order].argsort(kind="stable")]


def _selected(frame: pd.DataFrame, task: TaskConfig, order: NDArray[np.intp]) -> Split:
    """Return the features and labels of the rows at these positions."""
    features = {name: frame[name].array[order] for name in task.features}
    labels = frame[task.label].array[order].to_numpy(np.float64)
    weights = frame[task.weight].array[order].to_numpy(np.float64) if task.weight else None
    if weights is not None and weights.min() < 0:
        raise LakemlError(f"the sample weights in column {task.weight!r} must not be negative")
    index, previous = frame.index[order], None
    if "history" in frame.attrs and task.label == LABEL and PREVIOUS_LABEL in frame:
        previous = frame[PREVIOUS_LABEL].array[order].to_numpy(np.float64, na_value=np.nan)
        # The baseline `last` finds a row's previous label by its index.
        index = index if index.is_unique else pd.Index(order)
    feedback = decision_task.feedback(frame, task, order) if task.bandit else None
    return Split(pd.DataFrame(features, index, copy=False), labels, weights, previous, feedback)


def _decided_before(
    rows: Split, times: NDArray[np.int64], decided: NDArray[np.int64], start: int, end: int
) -> Split:
    """Return those rows from ``start`` to ``end`` whose label is decided before any later row."""
    kept = start + np.flatnonzero(decided[start:end] < times[end:].min())
    if not len(kept):
        raise LakemlError(
            f"every {'validation' if start else 'training'} row has a label that looks into the "
            "next split: record for longer, or give the label a shorter deadline"
        )
    # A slice needs no copy, and with a deadline the rows that stay are always one.
    return rows[start : start + len(kept)] if kept[-1] < start + len(kept) else rows[kept]


def _split(
    rows: Split,
    task: TaskConfig,
    info: TraceInfo,
    times: tuple[NDArray[np.int64], NDArray[np.int64]] | None,
    starts: tuple[int, int] | None,
) -> Dataset:
    """Split the rows by the task's shares, or where the validation and test rows have ``starts``.

    For a later label, ``times`` has each row's time and that of its decision.
    """
    test = int(len(rows) * (1 - task.test_share))
    validation = int(len(rows) * (1 - task.test_share - task.validation_share))
    validation, test = starts or (validation, test)
    if not 0 < validation < test < len(rows):
        raise LakemlError("too few rows for these validation and test shares: record for longer")
    classes = 0
    if not task.regression:
        rows = replace(rows, y=_class_labels(rows.y, task, validation, test))
        classes = int(rows.y.max()) + 1
    spans = (0, validation), (validation, test)
    train, held_out = (
        _decided_before(rows, *times, start, end) if times else rows[start:end]
        for start, end in spans
    )
    if classes and times:
        _check_several_classes(train.y, task)
    data = Dataset(task.name, list(task.features), classes, train, held_out, rows[test:], info)
    return replace(data, may_be_missing=list(task.may_be_missing))


def _check_several_classes(labels: NDArray[np.int64], task: TaskConfig) -> None:
    if len(np.unique(labels)) < 2:
        raise LakemlError(
            f"the training rows hold only one class ({task.label} is always {labels[0]}): "
            "record for longer, or under a workload that produces several classes"
        )


def _class_labels(
    labels: NDArray[np.float64], task: TaskConfig, validation_start: int, test_start: int
) -> NDArray[np.int64]:
    """Return the labels as class indices. Raise if there is nothing to learn from them."""
    if not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise LakemlError(
            f"the label {task.label!r} must be a class from 0 to {MAX_CLASSES - 1}: "
            "to predict a number, set task.regression=true"
        )
    y = labels.astype(np.int64)
    _check_several_classes(y[:validation_start], task)
    if len(np.unique(y[test_start:])) < 2:
        note(
            f"The test rows hold only class {y[-1]}, so their scores mean little: record for longer"
        )
    return y

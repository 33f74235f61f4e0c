"""The events that a probe's points give, and their columns. Neither depends on a kernel."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from lakeml.config.schema import PointConfig, ProbeConfig
from lakeml.errors import LakemlError, suggest
from lakeml.history.syntax import ProbeError, errors_of, names_in, parse
from lakeml.kernel import abi, events_abi

# The columns that lakeml itself adds to the events and to their features.
TIME, POINT, CALL, LOST = "ts_ns", "point", "call", "lost_events"
LABEL, SCORED, LABEL_TIME, PREVIOUS_LABEL = "label", "scored", "label_ns", "previous_label"
# The key that all events share.
ALL = "all"
_RESERVED = (TIME, POINT, CALL, LOST, LABEL, SCORED, LABEL_TIME, PREVIOUS_LABEL, ALL, "missing")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Point:
    """One of a probe's points. ``key`` is the path of its section in the YAML file."""

    name: str
    key: tuple[str, ...]
    config: PointConfig

    @property
    def symbol(self) -> str:
        """The function, or the tracepoint as `CATEGORY:NAME`."""
        return self.config.function or self.config.tracepoint


@dataclass(frozen=True)
class EventType:
    """One kind of row in a trace: a tracepoint, or a function's entry or return.

    ``own`` lists the columns that are read at this event. A return repeats those of its entry,
    which are ``carried``. ``ends`` lists the keys whose life the event ends.
    """

    name: str
    own: tuple[str, ...]
    carried: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    point: Point | None = None
    at_return: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.carried, *self.own)


@dataclass(frozen=True)
class Column:
    """A recorded field. ``identity`` names the column that tells apart two uses of one number."""

    name: str
    decimals: int = 0
    categories: tuple[str, ...] = ()
    is_text: bool = False
    identity: str | None = None


def identity_column(name: str) -> str:
    """Return the name of the column that identifies a field's task or inode."""
    return f"{name}_id"


def points_of(probe: ProbeConfig) -> list[Point]:
    """Return a probe's points. Without `points`, its top-level keys make one, named `event`."""
    if probe.points:
        return [Point(name, ("points", name), point) for name, point in probe.points.items()]
    with errors_of(probe.name, LABEL):
        labelled = names_in(probe.label or "0") | names_in(probe.scored)
    results = {name: name for name in ("ret", "duration_ns") if name in labelled and probe.function}
    returned = {name: name for name in results if name not in probe.fields} | probe.returned
    config = PointConfig(probe.function, probe.tracepoint, probe.filter, probe.fields, returned)
    return [Point("event", (), config)]


def is_clock(text: str) -> bool:
    """Return whether an expression only reads the clock."""
    return text.strip() == "now()"


def check_name(name: str) -> None:
    """Raise unless a field or a point may have this name."""
    if not _NAME.fullmatch(name) or len(name) >= abi.NAME_LEN - 8:
        raise LakemlError(f"a name has up to {abi.NAME_LEN - 9} letters, digits and underscores")
    if name in _RESERVED:
        raise LakemlError(f"lakeml uses the name {name} itself: choose another")


def _recorded(probe: ProbeConfig, point: Point, section: str) -> tuple[str, ...]:
    texts: dict[str, str] = getattr(point.config, section)
    names = [name for name, text in texts.items() if not (name == TIME and is_clock(text))]
    for name in names:
        with errors_of(probe.name, *point.key, section, name):
            check_name(name)
            if name in probe.points:
                raise LakemlError("a point has that name too: rename one")
            if section == "returned" and name in point.config.fields:
                raise LakemlError("it is in both fields and returned: rename one")
    return tuple(name for name in names if not name.startswith("_"))


def _types_of(probe: ProbeConfig, point: Point) -> list[EventType]:
    with errors_of(probe.name, *point.key):
        check_name(point.name)
    entered, returned = (_recorded(probe, point, section) for section in ("fields", "returned"))
    ends = tuple(point.config.ends)
    for name in (name for name in ends if name not in (*entered, *returned)):
        hint = suggest(name, [*entered, *returned]) if entered or returned else "add it"
        raise ProbeError(probe.name, (*point.key, "ends"), f"{name} is not its field: {hint}")
    if not returned:
        return [EventType(point.name, entered, (), ends, point)]
    if not entered:
        return [EventType(point.name, returned, (), ends, point, at_return=True)]
    entry = EventType(point.name, (*entered, CALL), point=point)
    return [
        entry,
        EventType(f"{point.name}_return", returned, entry.own, (*ends, CALL), point, True),
    ]


def event_types(probe: ProbeConfig) -> list[EventType]:
    """Return the kinds of event that a probe records, in the order of its points."""
    types = [type for point in points_of(probe) for type in _types_of(probe, point)]
    names = [type.name for type in types]
    for name in (name for name in names if names.count(name) > 1):
        raise ProbeError(probe.name, ("points", name), "another point's return has that name")
    symbols = {type.point.symbol for type in types if type.point}
    if len(types) > events_abi.MAX_EVENT_TYPES or len(symbols) > events_abi.MAX_SITES:
        reason = (
            f"a probe may have {events_abi.MAX_EVENT_TYPES} kinds of event, from "
            f"{events_abi.MAX_SITES} functions and tracepoints"
        )
        raise ProbeError(probe.name, ("points",), reason)
    return types


def predicting_type(probe: ProbeConfig, types: list[EventType]) -> int:
    """Return the index of the event type at which a model predicts: `predict_at`, or the first."""
    names = [type.name for type in types]
    if probe.predict_at and probe.predict_at not in names:
        reason = f"there is no point {probe.predict_at!r}: {suggest(probe.predict_at, names)}"
        raise ProbeError(probe.name, ("predict_at",), reason)
    return names.index(probe.predict_at) if probe.predict_at else 0


def hooked_symbol(probe: ProbeConfig) -> str:
    """Return the function or the tracepoint at which a model of this probe runs."""
    if not probe.points:
        return probe.function or probe.tracepoint
    types = event_types(probe)
    point = types[predicting_type(probe, types)].point
    assert point
    return point.symbol


def definitions(probe: ProbeConfig, name: str) -> list[str]:
    """Return the expression of a field at each point that has it."""
    sections = (point.config.fields | point.config.returned for point in points_of(probe))
    return [texts[name] for texts in sections if name in texts]


def is_task_name(text: str) -> bool:
    """Return whether an expression reads a task's name, and nothing else."""
    tree = parse(text)
    return isinstance(tree, ast.Attribute) and tree.attr == "comm"


def columns_of(probe: ProbeConfig, identities: Collection[str] = ()) -> list[Column]:
    """Return a probe's recorded fields. ``identities`` has those that come with an `_id` column."""
    names = list(dict.fromkeys(name for type in event_types(probe) for name in type.columns))
    for section in ("decimals", "categories"):
        for name in (name for name in getattr(probe, section) if name not in names):
            raise ProbeError(probe.name, (section, name), f"it is no field: {suggest(name, names)}")
    columns = []
    for name in names:
        if not 0 <= probe.decimals.get(name, 0) <= abi.MAX_DECIMALS:
            raise ProbeError(probe.name, ("decimals", name), f"choose 0 to {abi.MAX_DECIMALS}")
        is_text = False
        for point in points_of(probe):
            for section in ("fields", "returned"):
                with errors_of(probe.name, *point.key, section, name):
                    is_text |= is_task_name(getattr(point.config, section).get(name, "0"))
        categories = tuple(probe.categories.get(name, ()))
        columns.append(column := Column(name, probe.decimals.get(name, 0), categories, is_text))
        if name in identities:
            columns[-1:] = (
                replace(column, identity=identity_column(name)),
                Column(identity_column(name)),
            )
    return columns

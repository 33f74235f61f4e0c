"""What a model needs of a kernel hook, and how a model's provenance stores that."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError

# The keys of a probe that define its columns, with their types; in a dict, the type of its values.
PROBE_KEYS: dict[str, Any] = {
    "name": str,
    "function": str,
    "fields": {str: str},
    "returned": {str: str},
    "decimals": {str: int},
    "categories": {str: list},
    "label": str,
    "scored": str,
    "watch_only": bool,
    "settings": {str: str},
    "tracepoint": str,
    "filter": str,
    "points": {str: dict},
    "history": {str: str},
    "predict_at": str,
    "table_size": int,
    "label_decides": bool,
}
_POINT_KEYS: dict[str, Any] = {
    "function": str,
    "tracepoint": str,
    "filter": str,
    "fields": {str: str},
    "returned": {str: str},
    "ends": list,
}
_MAX_SETTINGS = 64


@dataclass(frozen=True)
class HookDefinition:
    """How a hook computes a model's features, and what it compares the model's decisions with.

    Attributes:
        probe: The probe that recorded the training trace, unless that was a script.
        label: The expression that the model predicts, if that is not the probe's label.
        scored: The condition for the calls that the model is for, if that is not the probe's.
        foresees: Whether the label lies in the future, so that a hook cannot know it during a call.
        settings: The kernel settings of the recording that the model depends on, by glob pattern.
        learned_column: The trace's column that the model has learned, unless its task gave an
            expression for it. A model stores it among its task's keys.
    """

    probe: ProbeConfig | None = None
    label: str | None = None
    scored: str | None = None
    foresees: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    learned_column: str | None = None

    @classmethod
    def from_provenance(cls, provenance: Mapping[str, Any]) -> "HookDefinition":
        """Read the definition from a model's provenance, and raise if it is damaged."""
        probe, hook, settings, task = (
            _checked(key, provenance.get(key) or {}, dict)
            for key in ("probe", "hook", "settings", "task_keys")
        )
        _checked("hook", hook, {str: str})
        if len(settings) > _MAX_SETTINGS:
            raise _damaged("settings", f"has more than {_MAX_SETTINGS} entries")
        column = None if task.get("live_label") else task.get("label")
        return cls(
            probe_from(probe) if probe else None,
            hook.get("label"),
            hook.get("scored"),
            bool(provenance.get("foresees")),
            {str(pattern): str(value) for pattern, value in settings.items()},
            _checked("task_keys.label", column, str) if column else None,
        )

    def to_provenance(self) -> dict[str, Any]:
        """Return the entries to add to a model's provenance."""
        hook = {"label": self.label, "scored": self.scored}
        entries = {
            "probe": self.probe and {key: asdict(self.probe)[key] for key in PROBE_KEYS},
            "hook": {key: text for key, text in hook.items() if text},
            "foresees": self.foresees,
            "settings": dict(self.settings),
        }
        return {key: value for key, value in entries.items() if value}


def probe_from(stored: Mapping[str, Any]) -> ProbeConfig:
    """Return the probe stored in a model or a trace. Any stored script is ignored, for safety."""
    if not stored.get("name") or not _names_a_point(stored):
        raise _damaged("probe", "has no function" if stored.get("name") else "has no name")
    values = _known("probe", stored, PROBE_KEYS)
    points = values.get("points", {})
    values["points"] = {
        name: _known(f"probe.points.{name}", points[name], _POINT_KEYS) for name in points
    }
    return ProbeConfig(**values)


def recorded_probe(attrs: Mapping[Any, Any]) -> ProbeConfig | None:
    """Return the probe that defines the columns of a trace with this metadata, if one does."""
    stored = attrs.get("config", {}).get("probe", {})
    return probe_from(stored) if _names_a_point(stored) else None


def _names_a_point(stored: Mapping[str, Any]) -> bool:
    return any(stored.get(key) for key in ("function", "tracepoint", "points"))


def _known(path: str, stored: Mapping[str, Any], kinds: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored values of these keys. Raise if one has another type."""
    return {
        key: _checked(f"{path}.{key}", stored[key], kinds[key]) for key in kinds if key in stored
    }


def _checked(key: str, value: Any, kind: Any) -> Any:
    """Return the value. Raise unless it has the type, or is a dict with values of that type."""
    if isinstance(kind, dict):
        for name, entry in _checked(key, value, dict).items():
            _checked(f"{key}.{name}", entry, kind[str])
    elif not isinstance(value, kind):
        raise _damaged(key, f"is of type {type(value).__name__}, and not {kind.__name__}")
    return value


def _damaged(key: str, fault: str) -> LakemlError:
    return LakemlError(
        f"the stored definition of the hook is damaged: `{key}` {fault}: "
        "get a new copy of the file, or record and train again"
    )

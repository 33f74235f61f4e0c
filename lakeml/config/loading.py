"""Composes ``key=value`` arguments and the files in conf/ into a checked Config."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from lakeml.config import limits, projects
from lakeml.config.overrides import check_model_overrides, overridden_keys
from lakeml.config.schema import Config
from lakeml.errors import LakemlError, suggest
from lakeml.system.files import PACKAGE, PathLike, digest

T = TypeVar("T")

CONF = (PACKAGE / "conf").resolve()
_PATH_KEYS = (
    "trace",
    "test_trace",
    "init",
    "out",
    "ab.model",
    "hydra.run.dir",
    "guest.kernel",
    "target.host",
    "model.tensorboard",
)
_FIRST_COMMENT = re.compile(r"(?:# *@package.*\n)?# *(?!@| )(.*)")
_GROUPS = ("probe", "workload", "tuning", "task", "model")
_OWN_KEYS = {each.name for each in fields(Config)} - {"sections", "overridden"}
# By group and name, the file that is stored so.
_stored: dict[tuple[str, str], str] = {}

# Its root has no type, so that a config file can add a section beside these keys.
_SCHEMA = OmegaConf.structured(Config)
ConfigStore.instance().store(name="schema", node=OmegaConf.masked_copy(_SCHEMA, list(_OWN_KEYS)))


def choices(group: str) -> list[str]:
    return list(files(group))


class _Projects(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in projects.installed():
            search_path.append("lakeml", f"file://{folder}")


Plugins.instance().register(_Projects)


def files(group: str, config_dir: Path | None = None) -> dict[str, Path]:
    """By name. As in Hydra, a config of lakeml's own goes before a user's."""
    paths = (
        it
        for at in filter(None, (config_dir, *projects.installed(), CONF))
        for it in (at / group).glob("[!_]*.yaml")
    )
    return dict(sorted({path.stem: path for path in paths}.items()))


def descriptions(group: str, config_dir: Path | None = None) -> dict[str, str]:
    """Each config's first comment."""
    texts = {name: _text(path) for name, path in files(group, config_dir).items()}
    firsts = {name: _FIRST_COMMENT.match(text) for name, text in texts.items()}
    return {name: first[1] if first else "" for name, first in firsts.items()}


def need(value: T | None, key: str) -> T:
    """A part of the config that this command cannot do without."""
    if value is None:
        known = choices(key)
        example = f"NAME, one of {', '.join(known)}" if known else "FILE"
        raise LakemlError(f"{key} is not set: add {key}={example}")
    return value


def with_files(overrides: Sequence[str]) -> list[str]:
    """Let ``group=FILE.yaml`` stand for a config of that group."""

    def stored(group: str, value: str) -> str:
        if not value.endswith((".yaml", ".yml")) or Path(f"{CONF}/{group}/{value}").is_file():
            return value
        name = "_" + re.sub(r"\W", "_", value)
        if _stored.setdefault((group, name), value) != value:
            name += f"_{digest([], value)}"
        values, header = _read(Path(value))
        ConfigStore.instance().store(name, values, group, header["package"])
        return name

    parts = [override.partition("=") for override in overrides]
    return [
        f"{key}={','.join(stored(key, each) for each in value.split(','))}"
        if key in _GROUPS and value
        else key + equals + value
        for key, equals, value in parts
    ]


def _text(path: Path) -> str:
    with explained(str(path)):
        return limits.checked_text(path)


def _read(path: Path) -> tuple[DictConfig, dict[str, str | None]]:
    """Its values, and its header for Hydra."""
    text = _text(path)
    try:
        header = ConfigSource._get_header_dict(text)
    except ValueError as error:
        raise LakemlError(
            f"{path}: {error}: a first comment that starts with @ is Hydra's"
        ) from None
    with explained(str(path)):
        return cast(DictConfig, OmegaConf.create(text)), header


def literal(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Quote paths and shell commands, so that Hydra's grammar leaves them as they were typed."""
    quoted = []
    for override in overrides:
        key, equals, value = override.partition("=")
        is_text = key in ("workload.command", "workload.job") or (
            key in _PATH_KEYS and "${" not in value
        )
        is_hydra = value == "null" or re.fullmatch(r"'[^']*'|\"[^\"]*\"", value)
        if equals and is_text and not is_hydra and not (sweeping and "," in value):
            value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
            value = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + (m[2] and "\\'"), value)
            override = f"{key}='{value}'"
        quoted.append(override)
    return quoted


def _near_keys(error: OmegaConfBaseException) -> str | None:
    known = list(map(str, error.parent_node)) if isinstance(error.parent_node, DictConfig) else []
    return suggest(str(error.key), known) if known and str(error.key) not in known else None


@contextmanager
def explained(source: str = "config") -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors into one line."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise LakemlError(f"{error.full_key} is not set: add {error.full_key}=VALUE") from error
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        hint = suggest(name, [each for each in error.options or choices(group) if each[0] != "_"])
        raise LakemlError(f"there is no {group or 'config'} {name!r}: {hint}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and (near := _near_keys(cause)):
            raise LakemlError(f"{source}: there is no key {cause.full_key}: {near}") from error
        lines = [line.strip() for line in str(cause).splitlines()]
        lines = [line for line in lines if not re.match(r"(reference|object)_type=|See ", line)]
        raise LakemlError(f"{source}: {'; '.join(filter(None, lines))}") from error


class FileConfigSource(file_config_source.FileConfigSource):
    """Hydra's has no limits, and misses a header after a BOM. A rival must have the same name."""

    def load_config(self, config_path: str) -> ConfigResult:
        values, header = _read(Path(self.path, self._normalize_file_name(config_path)))
        return ConfigResult(self.provider, self.full_path(), values, header)


@contextmanager
def composing() -> Iterator[None]:
    """Hydra reads files as we do, for as long as the block lasts."""
    sources = SourcesRegistry.instance().types
    usual, sources["file"] = sources["file"], FileConfigSource
    try:
        with explained():
            yield
    finally:
        sources["file"] = usual


def checked(raw: DictConfig, overrides: Sequence[str] = ()) -> Config:
    """Validate a composed config and the overrides that made it, and return it as typed values."""
    limits.check_references(OmegaConf.to_container(raw))
    with explained():
        values = cast(dict[str, Any], OmegaConf.to_container(raw, resolve=True))
        own = OmegaConf.masked_copy(raw, [key for key in values if key in _OWN_KEYS])
        config = cast(Config, OmegaConf.to_object(OmegaConf.merge(_SCHEMA, own)))
    config.sections = {key: value for key, value in values.items() if key not in _OWN_KEYS}
    config.overridden = overridden_keys(overrides)
    check_model_overrides(config)
    return config


def typed(values: Any, kind: type[T], source: str) -> T:
    """Check keys and values against a dataclass, and return it. Errors name ``source``."""
    with explained(source):
        return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), values)))


def section(config: Config, name: str, kind: type[T]) -> T:
    """Return the config's keys ``name.*`` as an instance of a dataclass."""
    return typed(config.sections.get(name, {}), kind, name)


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    if config_dir:
        projects.make_importable(config_dir)
    search = [f"hydra.searchpath=['file://{config_dir.absolute()}']"] if config_dir else []
    with composing(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        raw = hydra.compose("config", [*literal(with_files(overrides)), *search])
        return checked(raw, overrides)


def load(group: str, name: PathLike, kind: type[T]) -> T:
    """One config of a group, by its name or by the path of a YAML file."""
    path = Path(name)
    if path.suffix not in (".yaml", ".yml"):
        if str(name) not in choices(group):
            hint = suggest(str(name), choices(group))
            raise LakemlError(f"there is no {group} {str(name)!r}: {hint}")
        path = files(group)[str(name)]
    loaded, _ = _read(path)
    loaded.pop("defaults", None)  # Hydra's: a task may name the model that suits it.
    limits.check_references(OmegaConf.to_container(loaded))
    return typed(loaded, kind, str(path))

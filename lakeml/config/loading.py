"""Composes ``key=value`` arguments and the files in conf/ into a checked Config."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from lakeml.config import limits, places, projects
from lakeml.config.overrides import check_model_overrides, overridden_keys
from lakeml.config.schema import Config
from lakeml.errors import ConfigError, LakemlError, suggest
from lakeml.system.files import PACKAGE, PathLike, digest

T = TypeVar("T")

CONF = (PACKAGE / "conf").resolve()
_PATH_KEYS = (
    "trace",
    "test_trace",
    "init",
    "out",
    "ab.model",
    "ab.module",
    "hydra.run.dir",
    "guest.kernel",
    "target.host",
    "model.tensorboard",
)
_FIRST_COMMENT = re.compile(r"(?:# *@package.*\n)?# *(?!@| )(.*)")
_HEADER = re.compile(r"\s*#\s*@(.*)")
# How Hydra's message names the group and the config that it could not merge.
_MERGING = re.compile(r"In '(\w+)/(.+?)':")
# The groups that also take the path of a YAML file.
_GROUPS = ("probe", "workload", "tuning", "task", "model")
_OWN_KEYS = {field.name for field in fields(Config)} - {"sections", "overridden", "probe_file"}
# The path of each file that is in Hydra's ConfigStore, by its group and its name there.
_stored: dict[tuple[str, str], str] = {}

# The schema's root has no type, so that a config file can add a section beside these keys.
_SCHEMA = OmegaConf.structured(Config)
ConfigStore.instance().store(name="schema", node=OmegaConf.masked_copy(_SCHEMA, list(_OWN_KEYS)))


def choices(group: str) -> list[str]:
    """Return the names of a group's configs."""
    return list(files(group))


class _ProjectSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in projects.installed():
            search_path.append("lakeml", f"file://{folder}")


Plugins.instance().register(_ProjectSearchPath)


def files(group: str, config_dir: Path | None = None) -> dict[str, Path]:
    """Return a group's files by name. As in Hydra, lakeml's own take precedence over a user's."""
    folders = filter(None, (config_dir, *projects.installed(), CONF))
    paths = (path for folder in folders for path in (folder / group).glob("[!_]*.yaml"))
    return dict(sorted({path.stem: path for path in paths}.items()))


def file_of(group: str, name: str | None, config_dir: Path | None = None) -> Path | None:
    """Return the file of the config that Hydra knows by this name, if it has one."""
    if stored := _stored.get((group, name or "")):
        return Path(stored)
    folder, _, stem = f"{group}/{name}".rpartition("/")
    return files(folder, config_dir).get(stem.removesuffix(".yaml")) if name else None


def descriptions(group: str, config_dir: Path | None = None) -> dict[str, str]:
    """Return the first comment of each of a group's configs, by name."""
    texts = {name: _text(path) for name, path in files(group, config_dir).items()}
    comments = {name: _FIRST_COMMENT.match(text) for name, text in texts.items()}
    return {name: match[1] if match else "" for name, match in comments.items()}


def need(value: T | None, key: str) -> T:
    """Return the value of a required key. If it is not set, raise and list the choices."""
    if value is None:
        known = choices(key)
        example = f"NAME, one of {', '.join(known)}" if known else "FILE"
        raise LakemlError(f"{key} is not set: add {key}={example}")
    return value


def with_files(overrides: Sequence[str]) -> list[str]:
    """Register the file of each ``group=FILE.yaml`` with Hydra, and rewrite the override."""

    def store(group: str, value: str) -> str:
        if not value.endswith((".yaml", ".yml")) or Path(f"{CONF}/{group}/{value}").is_file():
            return value
        name = "_" + re.sub(r"\W", "_", value)
        if _stored.setdefault((group, name), value) != value:
            name += f"_{digest([], value)}"
            _stored[group, name] = value
        values, package = _read(Path(value))
        ConfigStore.instance().store(name, values, group, package)
        return name

    parts = [override.partition("=") for override in overrides]
    return [
        f"{key}={','.join(store(key, choice) for choice in value.split(','))}"
        if key in _GROUPS and value
        else key + equals + value
        for key, equals, value in parts
    ]


def _text(path: Path) -> str:
    with explained(str(path)):
        return limits.checked_text(path)


def _package(path: Path, text: str) -> str | None:
    """Return the package that a file's header names, as in ``# @package _global_``."""
    header = {}
    for line in filter(str.strip, text.splitlines()):
        if not (match := _HEADER.match(line)):
            break
        if len(words := match[1].split()) != 2:
            raise LakemlError(
                f"{path}: Expected header `# @package NAME`, not {line!r}: "
                "Hydra reads a first comment that starts with @"
            )
        header[words[0]] = words[1]
    return header.get("package")


def _read(path: Path) -> tuple[DictConfig, str | None]:
    """Return a config file's values, and the package that its header names."""
    text = _text(path)
    with explained(str(path)):
        root = yaml.compose(text)
        if root and root.value and not isinstance(root, yaml.MappingNode):
            raise LakemlError(f"{path}: must hold keys and their values, not a list or a word")
        return cast(DictConfig, OmegaConf.create(text)), _package(path, text)


def check_folders(config_dir: Path | None) -> None:
    """Check the files that Hydra may read from a ``--config-dir`` and from installed projects."""
    for folder in filter(None, (config_dir, *projects.installed())):
        for path in sorted([*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*/[!.]*.yaml")]):
            with path.open("rb") as file:
                has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
            # A faulty file in one project must not stop the experiments of all others.
            if (folder == config_dir or has_mark) and _package(path, _text(path)) and has_mark:
                raise LakemlError(
                    f"{path}: its byte order mark would hide the line `# @package` from Hydra: "
                    "save the file as UTF-8 without BOM"
                )


def _escaped(value: Any) -> Any:
    """Escape each ``${`` in a value, so that OmegaConf does not take it for a reference."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def literal(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Quote paths and shell commands, so that Hydra's grammar leaves them as they were typed."""
    quoted = []
    for override in overrides:
        key, equals, value = override.partition("=")
        is_text = key in ("workload.command", "workload.job") or (
            key in _PATH_KEYS and "${" not in value
        )
        is_quoted_or_null = value == "null" or re.fullmatch(r"'[^']*'|\"[^\"]*\"", value)
        if equals and is_text and not is_quoted_or_null and not (sweeping and "," in value):
            value = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + (m[2] and "\\'"), _escaped(value))
            override = f"{key}='{value}'"
        quoted.append(override)
    return quoted


def _key_suggestion(error: OmegaConfBaseException) -> str | None:
    known = list(map(str, error.parent_node)) if isinstance(error.parent_node, DictConfig) else []
    return suggest(str(error.key), known, 40) if known and str(error.key) not in known else None


def _place(error: Exception, cause: Exception, source: str, config_dir: Path | None) -> str:
    """Return the file and the line of the key that OmegaConf has refused, or else ``source``."""
    key = re.sub(r"\[.*", "", str(getattr(cause, "full_key", None) or "")).split(".")
    if source.endswith((".yaml", ".yml")):
        return places.in_file(Path(source), key)
    named = _MERGING.match(str(error))
    if not named or not (path := file_of(named[1], named[2], config_dir)):
        return source
    # Unless the file is of the package _global_, its keys lack their group's name.
    in_group, in_root = places.in_file(path, key[1:] or key), places.in_file(path, key)
    return in_group if in_root == str(path) else in_root


@contextmanager
def explained(source: str = "config", config_dir: Path | None = None) -> Iterator[None]:
    """Turn Hydra, OmegaConf and YAML errors in a `with` block into a one-line LakemlError."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise LakemlError(f"{error.full_key} is not set: add {error.full_key}=VALUE") from error
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        options = error.options or choices(group)
        hint = suggest(name, [option for option in options if option[0] != "_"])
        raise LakemlError(f"there is no {group or 'config'} {name!r}: {hint}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        inner = error.__context__ if _MERGING.match(str(error)) else error.__cause__
        cause = inner if isinstance(inner, OmegaConfBaseException) else error
        source = _place(error, cause, source, config_dir)
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and (
            near := _key_suggestion(cause)
        ):
            raise LakemlError(f"{source}: there is no key {cause.full_key}: {near}") from error
        lines = [line.strip() for line in str(cause).splitlines()]
        lines = [line for line in lines if not re.match(r"(reference|object)_type=|See ", line)]
        raise LakemlError(f"{source}: {'; '.join(filter(None, lines))}") from error


def checked(
    raw: DictConfig, overrides: Sequence[str] = (), probe_file: Path | None = None
) -> Config:
    """Validate a composed config and the overrides that made it, and return it as typed values."""
    with explained():
        values = cast(dict[str, Any], OmegaConf.to_container(raw, resolve=True))
        own = {key: _escaped(value) for key, value in values.items() if key in _OWN_KEYS}
        overridden = overridden_keys(overrides, OmegaConf.to_yaml(raw))
        with _located(probe_file, overridden, values.get("probe")):
            config = cast(Config, OmegaConf.to_object(OmegaConf.merge(_SCHEMA, own)))
    config.sections = {key: value for key, value in values.items() if key not in _OWN_KEYS}
    config.overridden, config.probe_file = overridden, str(probe_file) if probe_file else None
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
    """Return the checked config that these overrides make of the files in the conf folders."""
    check_folders(config_dir)
    if config_dir:
        projects.make_importable(config_dir)
    search = [f"hydra.searchpath=['file://{config_dir.absolute()}']"] if config_dir else []
    with (
        explained(config_dir=config_dir),
        hydra.initialize_config_dir(str(CONF), version_base="1.3"),
    ):
        raw = hydra.compose(
            "config", [*literal(with_files(overrides)), *search], return_hydra_config=True
        )
        with open_dict(raw):
            probe = raw.hydra.runtime.choices.get("probe")
            del raw["hydra"]
        return checked(raw, overrides, file_of("probe", probe, config_dir))


@contextmanager
def _located(
    path: Path | None, overridden: Sequence[str] = (), values: Any = None
) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        if place := places.of_probe_key(error.key, path, overridden, values):
            raise LakemlError(f"{place}: {error}") from error
        raise


def located(probe: PathLike | None) -> AbstractContextManager[None]:
    """Add the file and the line to a probe's errors in a `with` block, given its name or path."""
    is_path = probe and Path(probe).suffix in (".yaml", ".yml")
    return _located(Path(probe) if probe and is_path else files("probe").get(str(probe)))


def located_in(config: Config) -> AbstractContextManager[None]:
    """Add the file and the line, or "on the command line", to the errors of a config's probe."""
    path = Path(config.probe_file) if config.probe_file else None
    return _located(path, config.overridden, config.probe and asdict(config.probe))


def load(group: str, name: PathLike, kind: type[T]) -> T:
    """Load one config of a group, given its name or the path of a YAML file."""
    path = Path(name)
    if path.suffix not in (".yaml", ".yml"):
        if str(name) not in choices(group):
            hint = suggest(str(name), choices(group))
            raise LakemlError(f"there is no {group} {str(name)!r}: {hint}")
        path = files(group)[str(name)]
    loaded, _ = _read(path)
    loaded.pop("defaults", None)  # Only Hydra reads it: a task may name its default model there.
    with _located(path):
        return typed(loaded, kind, str(path))

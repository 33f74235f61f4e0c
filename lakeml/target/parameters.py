"""Declares a kernel module's sysfs parameters and statistics, once, as a dataclass.

The declaration gives the values to write, the typed values that are read back, the parameters that
a model may set, and the options of the module's command (lakeml.plugins.options).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel

D = TypeVar("D", bound="ModuleParameters")


@dataclass(frozen=True)
class Encoding:
    """How a value is written to its sysfs file, and parsed from it."""

    encode: Callable[[Any], str]
    decode: Callable[[str], Any]


NUMBER = Encoding(str, int)
TEXT = Encoding(str, str)
LINES = Encoding("\n".join, str.splitlines)
NUMBERS = Encoding(
    lambda numbers: ",".join(map(str, numbers)),
    lambda text: [int(number) for number in text.split(",") if number],
)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a module. ``parameter`` explains the fields."""

    help: str
    limits: tuple[int, int] | None
    choices: Sequence[str]
    encoding: Encoding
    sysfs_name: str | None
    provenance_key: str | None
    option: str | None
    option_scale: int
    positional: bool


def parameter(
    help: str,
    limits: tuple[int, int] | None = None,
    *,
    choices: Sequence[str] = (),
    encoding: Encoding = NUMBER,
    sysfs_name: str | None = None,
    provenance_key: str | None = None,
    option: str | None = None,
    option_scale: int = 1,
    positional: bool = False,
) -> Any:
    """Declare a dataclass field as a module's parameter. Its default, None, leaves it unchanged.

    Args:
        help: What it means, for the command's help.
        limits: Its lowest and highest value.
        choices: The names that it may have. The module takes the index of the name.
        encoding: How it is written to sysfs and read back.
        sysfs_name: Its file's name, if that is not the field's.
        provenance_key: If a model may set it: the key under which the model's provenance has it.
        option: Its name on the command line, if that is not the field's.
        option_scale: How many of its units make one of the option's, such as 256 pages in a MiB.
        positional: Whether the command takes it as an argument. Such a parameter is written last.
    """
    if choices:
        encoding = Encoding(lambda name: str(choices.index(name)), lambda text: choices[int(text)])
    names = (sysfs_name, provenance_key, option)
    declared = Parameter(help, limits, choices, encoding, *names, option_scale, positional)
    return field(default=None, metadata={"parameter": declared})


def statistic(label: str | None = None) -> Any:
    """Declare a dataclass field as the next number in the module's ``statistics_file``."""
    return field(default=0, metadata={"statistic": True, "label": label})


@dataclass(frozen=True)
class ModuleParameters:
    """The base of a module's declaration: a frozen dataclass of parameters and statistics.

    Attributes:
        module: The name of the kernel module.
        statistics_file: The parameter file that lists the statistics, separated by spaces.
        kernel_settings: Other settings that must hold while the module's hook is on.
    """

    module: ClassVar[str]
    statistics_file: ClassVar[str] = "state"
    kernel_settings: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def declared(cls) -> dict[str, Parameter]:
        """Return the declaration of each parameter, by its field's name."""
        metadata = {member.name: member.metadata for member in fields(cls)}
        return {name: data["parameter"] for name, data in metadata.items() if "parameter" in data}

    @classmethod
    def path(cls, name: str) -> str:
        """Return the path of a field's file in sysfs."""
        declared = cls.declared().get(name)
        return f"/sys/module/{cls.module}/parameters/{(declared and declared.sysfs_name) or name}"

    @classmethod
    def read(cls: type[D], kernel: "Kernel") -> D:
        """Read all of the module's parameters and statistics from a kernel."""
        declared = cls.declared()
        statistics = [member.name for member in fields(cls) if "statistic" in member.metadata]
        names = [*declared, cls.statistics_file] if statistics else [*declared]
        texts = kernel.settings.read(map(cls.path, names))
        if len(texts) < len(names):
            kernel.modules.check_not_missing(cls.module)
            raise LakemlError("the modules are not loaded on this target: push a model")
        values = {name: declared[name].encoding.decode(texts[cls.path(name)]) for name in declared}
        counts = map(int, texts.get(cls.path(cls.statistics_file), "").split())
        return cls(**values, **dict(zip(statistics, counts, strict=True)))

    def given(self) -> dict[str, Any]:
        """Return the parameters that have a value, by name."""
        values = {name: getattr(self, name) for name in self.declared()}
        return {name: value for name, value in values.items() if value is not None}

    def check(self) -> None:
        """Raise if a parameter is outside its limits or its choices. Override it to check more."""
        for name, value in self.given().items():
            declared = self.declared()[name]
            if declared.limits:
                check_range(name, value, *declared.limits)
            if declared.choices:
                check_names(name, [value], declared.choices)

    def sysfs(self) -> dict[str, str]:
        """Return the text to write for each given parameter, by path, in the order of writing."""
        given, declared = self.given(), self.declared()
        names = sorted(given, key=lambda name: declared[name].positional)
        return {self.path(name): declared[name].encoding.encode(given[name]) for name in names}

    def as_dict(self) -> dict[str, Any]:
        """Return every parameter and statistic, under the name that the command shows."""
        return {
            member.metadata.get("label") or member.name: getattr(self, member.name)
            for member in fields(self)
        }

    def as_text(self) -> dict[str, str]:
        """Return ``as_dict`` with each value as text for a table."""
        return {label: _as_text(value) for label, value in self.as_dict().items()}

    def record_in(self, provenance: dict[str, Any]) -> None:
        """Store the given parameters that a model may set in its provenance, for its pushes."""
        section = provenance.setdefault(self.module.removeprefix("lakeml_"), {})
        for name, value in self.given().items():
            if key := self.declared()[name].provenance_key:
                section[key] = value

    @classmethod
    def sysfs_from(cls, provenance: Mapping[str, Any]) -> dict[str, str]:
        """Return the text to write for each parameter that a model's provenance may set, by path.

        A model file is not trusted, so it can give only whole numbers.
        """
        name = cls.module.removeprefix("lakeml_")
        keys = {member: declared.provenance_key for member, declared in cls.declared().items()}
        section = provenance.get(name, {}) if any(keys.values()) else {}
        if not isinstance(section, dict):
            raise LakemlError(f"a model's `{name}` must map its hook's parameters to values")
        return {
            cls.path(member): _whole_numbers(key, section[key])
            for member, key in keys.items()
            if key and key in section
        }


def _as_text(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    return (", " if value and isinstance(value[0], str) else ",").join(map(str, value))


def _whole_numbers(key: str, value: object) -> str:
    numbers = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(numbers) <= 16 or not all(str(number).isdigit() for number in numbers):
        raise LakemlError(f"the model's {key} is {value!r}, and must be 1 to 16 whole numbers")
    return NUMBERS.encode(numbers)

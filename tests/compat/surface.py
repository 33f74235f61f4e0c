"""Lists what the code offers, in the form of surface.txt. Run it to see what that file lacks."""

import dataclasses
import inspect
import re
import subprocess
import tempfile
from importlib import import_module
from pathlib import Path

import typer
import yaml

from lakeml.cli.main import app
from lakeml.config.schema import Config

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("surface.txt")


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = sum(parameter.default is parameter.empty for parameter in named)
    for count in range(required, len(named) + 1):
        yield f"{name} can be called with {count} arguments"
    for position, parameter in enumerate(parameters):
        is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        place = position if is_positional else parameter.kind.name.lower()
        yield f"{name}({parameter.name}) {place}"


def _members(name, cls):
    annotated = [key for base in cls.__mro__ for key in inspect.get_annotations(base)]
    for key in (key for key in (*annotated, *dir(cls)) if not key.startswith("_")):
        yield f"{name}.{key}"
        if inspect.isfunction(member := getattr(cls, key, None)):
            yield from _signature(f"{name}.{key}", member)


def python():
    for path in sorted((ROOT / "lakeml").rglob("*.py")):
        if "\n__all__" not in path.read_text():
            continue
        home = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for name in (module := import_module(home)).__all__:
            yield (dotted := f"{home}.{name}")
            if inspect.isfunction(value := getattr(module, name)):
                yield from _signature(dotted, value)
            elif inspect.isclass(value):
                yield from _members(dotted, value)


def commands(command=None, name="lakeml"):
    command = command or typer.main.get_command(app)
    yield name
    for parameter in command.params:
        flags = (*parameter.opts, *parameter.secondary_opts)
        yield from (f"{name} {flag}" for flag in flags if flag[0] == "-")
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def _keys(node, prefix):
    for key, value in node.items():
        if key not in ("defaults", "hydra"):
            yield f"key {prefix}{key}"
            if isinstance(value, dict):
                yield from _keys(value, f"{prefix}{key}.")


def config():
    for name, kind in vars(import_module(Config.__module__)).items():
        if dataclasses.is_dataclass(kind):
            prefix = f"{name.removesuffix('Config').lower()}.".lstrip(".")
            yield from (f"key {prefix}{field.name}" for field in dataclasses.fields(kind))
    for path in (ROOT / "conf").rglob("*.yaml"):
        group, text = path.parent.name, path.read_text()
        if group not in ("conf", "reproduce") and not path.stem.startswith("_"):
            yield f"choice {group}={path.stem}"
        if group == "conf" or "@package _global_" in text:
            yield from _keys(yaml.safe_load(text), "")
        elif group in ("adapt", "tune"):
            yield from _keys(yaml.safe_load(text), f"{group}.")


def abi():
    # A header for BPF programs defines no numbers, and only clang's BPF target can compile it.
    headers = sorted(path for path in (ROOT / "kmod/uapi").glob("*.h") if ".bpf" not in path.name)
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in headers), flags=re.S)
    bodies = re.findall(r"^enum \w* ?\{(.*?)\}", text, re.M | re.S)
    names = [
        name for body in bodies for name in re.findall(r"(?:^|,)\s*(LAKEML_\w+)\b(?!\()", body)
    ]
    names += re.findall(r"^#define (LAKEML_\w+)[ \t]+(?!__attr)[\w(]", text, re.M)
    for name, body in re.findall(r"^struct (\w+) \{(.*?)^\}", text, re.M | re.S):
        names.append(f"sizeof(struct {name})")
        members = re.findall(
            r"(\w+)(?:\[[^;]*?\])?[,;]", re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body)
        )
        names += [f"offsetof(struct {name}, {member})" for member in members]
    program = "#include <linux/types.h>\n#include <stddef.h>\n#include <stdio.h>\n"
    program += "".join(f'#include "{path}"\n' for path in headers) + "int main(void) {"
    program += "".join(f'printf("{name} = %lld\\n", (long long)({name}));\n' for name in names)
    program += "}"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["gcc", "-xc", "-", "-o", f"{folder}/abi"], input=program.encode(), check=True
        )
        yield from subprocess.check_output(f"{folder}/abi", text=True).splitlines()
    yield from (f"call {number} {name}" for number, name in re.findall(r"CALL\((\d+), (\w+)", text))
    offered = "".join(path.read_text() for path in (ROOT / "kmod/include").glob("lakeml*.h"))
    for path in (ROOT / "kmod").rglob("*.c"):
        exported = re.findall(r"^EXPORT_SYMBOL_GPL\((\w+)\)", path.read_text(), re.M)
        yield from (f"exported {name}" for name in exported if name in offered)


def now():
    return {*python(), *commands(), *config(), *abi()}


def promised():
    return {line for line in SNAPSHOT.read_text().splitlines() if not line.startswith("#")}


if __name__ == "__main__":
    print("\n".join(sorted(now() - promised())))

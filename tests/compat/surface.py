"""All that programs may rely on, a fact a line. Run this to add what is new to surface.txt."""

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
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    yield f"{name} takes {sum(it.default is it.empty for it in named)} without a default"
    for place, it in enumerate(parameters):
        by_place = it.kind <= it.POSITIONAL_OR_KEYWORD
        yield f"{name}({it.name}) {place if by_place else it.kind.name.lower()}"


def python():
    for path in sorted((ROOT / "lakeml").rglob("*.py")):
        if "\n__all__" not in path.read_text():
            continue
        home = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for name in (module := import_module(home)).__all__:
            yield (whole := f"{home}.{name}")
            if inspect.isfunction(it := getattr(module, name)):
                yield from _signature(whole, it)
            elif inspect.isclass(it):
                for key, member in (
                    dict.fromkeys(vars(it).get("__annotations__", ())) | dict(vars(it))
                ).items():
                    if not key.startswith("_"):
                        yield f"{whole}.{key}"
                        if inspect.isfunction(member):
                            yield from _signature(f"{whole}.{key}", member)


def commands(command=None, name="lakeml"):
    command = command or typer.main.get_command(app)
    yield name
    for each in command.params:
        yield from (
            f"{name} {flag}" for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"
        )
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def _keys(node, prefix):
    for key, value in node.items():
        if key not in ("defaults", "hydra"):
            yield f"key {prefix}{key}"
            if isinstance(value, dict):
                yield from _keys(value, f"{prefix}{key}.")


def config():
    schema = import_module(Config.__module__)
    for name, kind in vars(schema).items():
        if dataclasses.is_dataclass(kind):
            yield from (f"key of {name}: {it.name}" for it in dataclasses.fields(kind))
    for path in (ROOT / "conf").rglob("*.yaml"):
        group, text = path.parent.name, path.read_text()
        if group not in ("conf", "reproduce") and not path.stem.startswith("_"):
            yield f"choice {group}={path.stem}"
        if group == "conf" or "@package _global_" in text:
            yield from _keys(yaml.safe_load(text), "")


def abi():
    headers = sorted((ROOT / "kmod/uapi").glob("*.h"))
    text = re.sub(r"/\*.*?\*/", "", "".join(it.read_text() for it in headers), flags=re.S)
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
    program = "#include <stddef.h>\n#include <stdio.h>\n"
    program += "".join(f'#include "{it}"\n' for it in headers) + "int main(void) {"
    program += "".join(f'printf("{it} = %lld\\n", (long long)({it}));\n' for it in names) + "}"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["gcc", "-xc", "-", "-o", f"{folder}/abi"], input=program.encode(), check=True
        )
        yield from subprocess.check_output(f"{folder}/abi", text=True).splitlines()
    yield from (f"call {number} {name}" for number, name in re.findall(r"CALL\((\d+), (\w+)", text))
    offered = "".join(it.read_text() for it in (ROOT / "kmod/include").glob("lakeml*.h"))
    for path in (ROOT / "kmod").rglob("*.c"):
        exported = re.findall(r"^EXPORT_SYMBOL_GPL\((\w+)\)", path.read_text(), re.M)
        yield from (f"exported {name}" for name in exported if name in offered)


def now():
    return {*python(), *commands(), *config(), *abi()}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(now() | promised())))

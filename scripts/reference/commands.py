"""The reference of the command line, from the Typer app."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from lakeml.cli.main import app

from .markdown import code, heading_link, paragraphs, prose, table


def _walk(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    yield name, command
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        if not inner.hidden:
            yield from _walk(inner, f"{name} {word}")


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _spelling(parameter: Any) -> str:
    """Return how a parameter is typed, such as ``--slot SLOT`` or ``[NAMES]...``."""
    kind = parameter.type_descriptor
    members = kind.choices if kind.is_choice else ()
    choices = "|".join(str(getattr(member, "value", member)) for member in members)
    value = parameter.metavar or choices or parameter.name.strip("_").upper()
    if not _is_argument(parameter):
        flags = " / ".join(filter(None, map(", ".join, (parameter.opts, parameter.secondary_opts))))
        return flags if parameter.is_flag else f"{flags} {value}"
    if value.startswith("[") or value.endswith("..."):
        return str(value)
    return (value if parameter.required else f"[{value}]") + "..." * (parameter.nargs == -1)


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    default = getattr(parameter.default, "value", parameter.default)
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, list | tuple):
        return code(" ".join(map(str, default)))
    return "" if default is None or callable(default) else code(str(default))


def _row(parameter: Any) -> list[str]:
    meaning = parameter.help or ""
    if parameter.multiple and "repeat" not in meaning.lower():
        meaning += " It may be repeated."
    return [code(_spelling(parameter)), _default(parameter), prose(meaning)]


def blocks() -> Iterator[str]:
    """Yield a table of all commands, and then a section for each."""
    commands = dict(_walk(typer.main.get_command(app), "lakeml"))
    helps = {name: paragraphs(inspect.cleandoc(commands[name].help or "")) for name in commands}
    yield "## All commands"
    top = [name for name in commands if name.count(" ") == 1]
    yield table(["Command", "Purpose"], ([heading_link(n), "".join(helps[n][:1])] for n in top))
    for name, command in commands.items():
        parameters = [parameter for parameter in command.params if not parameter.hidden]
        usage = [name, *["[OPTIONS]"] * (not all(map(_is_argument, parameters)))]
        usage += map(_spelling, filter(_is_argument, parameters))
        usage += ["COMMAND"] * hasattr(command, "commands")
        usage += ["[ARGUMENTS]..."] * bool(command.context_settings.get("allow_extra_args"))
        yield f"{'###' if name.count(' ') > 1 else '##'} {code(name)}"
        yield f"```text\n{' '.join(usage)}\n```"
        yield from helps[name]
        yield table(["Argument or option", "Default", "Meaning"], map(_row, parameters))

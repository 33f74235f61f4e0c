"""Gives a Typer command an option for each parameter that a kernel module declares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import typer

from lakeml.target.parameters import ModuleParameters, Parameter

D = TypeVar("D", bound=ModuleParameters)
P = ParamSpec("P")


def _limits(declared: Parameter) -> dict[str, Any]:
    """Return Typer's ``min`` and ``max`` for a parameter, in the option's unit."""
    limits = (limit // declared.option_scale for limit in declared.limits or ())
    return dict(zip(("min", "max"), limits, strict=False))


def _option(name: str, kind: Any, declared: Parameter) -> inspect.Parameter:
    text = declared.help + (f" One of {', '.join(declared.choices)}." if declared.choices else "")
    make: Any = typer.Argument if declared.positional else typer.Option
    kind = kind if declared.option_scale == 1 else float | None
    return inspect.Parameter(
        declared.option or name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=Annotated[kind, make(help=text, **_limits(declared))],
    )


def _value(declared: Parameter, given: Any) -> Any:
    """Convert what the command line has given to the parameter's unit, or to None."""
    if given is None or declared.option_scale == 1:
        return None if given == [] else given
    return int(given * declared.option_scale)


def with_options(
    declaration: type[D],
) -> Callable[[Callable[Concatenate[D, P], None]], Callable[..., None]]:
    """Decorate a command whose first argument is a module's declaration.

    Typer then sees an option for each parameter, and the command gets their checked values.
    """
    declared, kinds = declaration.declared(), get_type_hints(declaration)
    options = {name: _option(name, kinds[name], declared[name]) for name in declared}

    def decorate(command: Callable[Concatenate[D, P], None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(*args: Any, **given: Any) -> None:
            values = {
                name: _value(declared[name], given.pop(option.name))
                for name, option in options.items()
            }
            parameters = declaration(**values)
            parameters.check()
            command(parameters, *args, **given)

        _, *others = inspect.signature(command).parameters.values()
        visible = [*options.values(), *others]
        run.__signature__ = inspect.Signature(visible)  # type: ignore[attr-defined]
        run.__annotations__ = {option.name: option.annotation for option in visible}
        return run

    return decorate

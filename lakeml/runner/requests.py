"""The functions that a client can ask the runner to call, and their names on the wire."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from lakeml.runner import (
    bpf,
    claims,
    execute,
    installation,
    machine,
    modules,
    policy,
    probe,
    saved,
    settings,
    shipping,
    stale,
    workload,
)
from lakeml.runner.call import Call

P = ParamSpec("P")
R = TypeVar("R")


def goodbye(call: Call) -> None:
    """Undo every change that the client has not asked to keep."""
    call.cleanup.close()


CALLS: dict[str, Callable[..., Any]] = {
    "info": machine.info,
    "login": machine.login,
    "btf": machine.btf,
    "symbols": machine.symbols,
    "trace_events": probe.trace_events,
    "load": modules.load_ours,
    "load_users": modules.load_users,
    "unload_stale": stale.unload_stale,
    "unload": modules.unload,
    "missing_modules": modules.missing,
    "ioctl": machine.ioctl,
    "claim": claims.claim,
    "release": claims.release,
    "read_settings": settings.read,
    "saved_conditions": saved.conditions,
    "saved_probe": saved.probe,
    "declared": settings.declared,
    "policy": policy.install,
    "load_bpf": bpf.load,
    "bpf_failure": bpf.failure,
    "read_bpf": bpf.read,
    "unload_bpf": bpf.unload,
    "status": machine.status,
    "events": machine.events,
    "declare": settings.declare,
    "apply": settings.apply,
    "restore": settings.restore,
    "workload": workload.run,
    "start": workload.start,
    "stop": workload.stop,
    "execute": execute.execute,
    "tool": execute.tool,
    "folder": shipping.folder,
    "append": shipping.append,
    "make_folder": shipping.make_folder,
    "remove_folder": shipping.remove_folder,
    "program": shipping.program,
    "build": shipping.build_ours,
    "build_users": shipping.build_users,
    "save_slot": saved.slot,
    "save_parameters": saved.parameters,
    "install": installation.install,
    "load_installed": installation.load,
    "uninstall": installation.uninstall,
    "goodbye": goodbye,
}
_NAMES = {function: name for name, function in CALLS.items()}


@dataclass(frozen=True)
class Request(Generic[R]):
    """A call's name and arguments as they are sent. ``R`` is the type of its result."""

    name: str
    arguments: dict[str, Any]


def request(
    function: Callable[Concatenate[Call, P], R], /, *args: P.args, **kwargs: P.kwargs
) -> Request[R]:
    """Return the request to call one of ``CALLS``. Arguments and result travel as JSON."""
    arguments = inspect.signature(function).bind(None, *args, **kwargs).arguments
    del arguments["call"]
    return Request(_NAMES[function], dict(arguments))

"""The command that finds a function or a tracepoint, and shows what a probe can read there."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.ui.options import Target
from lakeml.ui.progress import note
from lakeml.ui.tables import format_table

if TYPE_CHECKING:
    from lakeml.collect.btf import Btf
    from lakeml.collect.describe import Description
    from lakeml.config.schema import GuestConfig


def probe(
    name: Annotated[
        str | None,
        typer.Argument(
            help="A kernel function, such as vfs_read, or a tracepoint, such as sched:sched_switch."
        ),
    ] = None,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="List the functions and tracepoints with this in their names."
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, help="The most functions, and tracepoints, that --search lists.")
    ] = 50,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the starter config to a new file.")
    ] = None,
    depth: Annotated[int, typer.Option(min=0, max=4, help="Levels of members to list.")] = 1,
    target: Target = "guest",
    kernel: Annotated[str | None, typer.Option(help="The guest's kernel, such as 6.1.")] = None,
) -> None:
    """List what a probe can read at a function or a tracepoint, and write a config for it."""
    from lakeml.collect import describe
    from lakeml.config.schema import GuestConfig
    from lakeml.system.files import check_writable, write_text

    if search and not (name or out):
        _search(search, limit, target, GuestConfig(kernel))
        return
    if search or not name:
        raise LakemlError("give either a function or a tracepoint, or --search TEXT without --out")
    if out:
        check_writable(out)
        if out.exists() or out.suffix not in (".yaml", ".yml"):
            raise LakemlError(f"{out}: name a new file that ends in .yaml")
    site = _described(name, target, GuestConfig(kernel))
    reachable = describe.reachable(site.arguments, depth)
    members = list(itertools.islice(reachable, describe.MAX_LISTED + 1))
    if len(members) > describe.MAX_LISTED:
        raise LakemlError(f"over {describe.MAX_LISTED:,} fields are in reach: lower --depth")
    print(site.signature, end="\n\n")
    print(format_table([("field", "type"), *((row.expression, row.type) for row in members)]))
    if out:
        write_text(out, site.starter)
        print(f"\nWrote a starter config to {out}")
    else:
        print(f"\n{site.starter}", end="")


def _is_tracepoint(name: str, btf: "Btf") -> bool:
    """Return whether a name stands for a tracepoint. Without a category, a function comes first."""
    from lakeml.collect.btf import Kind
    from lakeml.collect.sites import tracepoint_names

    return ":" in name or (not btf.find(name, Kind.FUNC) and name in tracepoint_names(btf))


def _described(name: str, target: str, guest: "GuestConfig") -> "Description":
    from lakeml.collect import describe, search
    from lakeml.collect.btf import Btf, Kind
    from lakeml.collect.resolve import check_traceable
    from lakeml.collect.sites import prototype_of, tracepoint_arguments
    from lakeml.target.connect import btf_before_connecting, connect_kernel

    # A misspelled name need not wait for a guest to boot.
    if data := btf_before_connecting(target, guest):
        if _is_tracepoint(name, btf := Btf(data)):
            tracepoint_arguments(name, btf)
        else:
            prototype_of(name, btf, {name: 1} if btf.find(name, Kind.FUNC) else {})
    with connect_kernel(target, guest) as kernel:
        if not _is_tracepoint(name, btf := Btf(kernel.btf)):
            prototype = prototype_of(name, btf, kernel.symbols([name]))
            check_traceable(kernel, name)
            return describe.of_function(name, prototype)
        arguments = tracepoint_arguments(name, btf)
        full_name = search.full_name(name.rpartition(":")[2], search.categories_of(kernel))
    if full_name != name:
        note(f"The tracepoint {name} is called {full_name}")
    return describe.of_tracepoint(full_name, arguments)


def _search(text: str, limit: int, target: str, guest: "GuestConfig") -> None:
    from lakeml.collect import search
    from lakeml.collect.btf import Btf
    from lakeml.target.connect import connect_kernel

    with connect_kernel(target, guest) as kernel:
        btf, categories = Btf(kernel.btf), search.categories_of(kernel)
    found = {
        "tracepoint": search.find_tracepoints(text, btf, categories),
        "function": search.find_functions(text, btf),
    }
    rows = [(name, kind) for kind, names in found.items() for name in names[:limit]]
    if not rows:
        raise LakemlError(f"no function or tracepoint has {text!r} in its name: try a shorter text")
    print(format_table([("name", "kind"), *rows]))
    for kind, names in found.items():
        if len(names) > limit:
            note(f"Listed {limit:,} of {len(names):,} {kind}s: use a longer text, or raise --limit")

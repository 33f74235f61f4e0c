"""`lakeml tier`."""

from typing import Annotated

import typer

from lakeml.ui.options import Target
from lakeml.ui.tables import format_facts

app = typer.Typer(rich_markup_mode=None)

_Node = Annotated[int | None, typer.Option(min=0, max=1023)]


@app.command()
def tier(
    process: Annotated[str | None, typer.Argument(help="The id or name of one to follow.")] = None,
    fast_mib: Annotated[
        float | None, typer.Option(min=0, max=65536, help="Its budget on the fast node.")
    ] = None,
    pages_per_second: Annotated[int | None, typer.Option(min=0, max=2**31)] = None,
    fast_node: _Node = None,
    slow_node: _Node = None,
    scan_ms: Annotated[int | None, typer.Option(min=10, max=60_000)] = None,
    scans: Annotated[int | None, typer.Option(min=1, max=1000, help="In an epoch.")] = None,
    target: Target = "guest",
) -> None:
    """Set the tiering hook up, and show what it has done."""
    from lakeml.config.schema import check_range
    from lakeml.deploy import hold_while_on, open_kernel
    from lakeml.subsystems.tiering import control

    check_range("--fast-mib", fast_mib or 0, 0, 65536)
    with open_kernel(target, "tiering's settings") as kernel:
        now = control.facts(kernel)
        wanted = control.settings(
            fast_node=fast_node,
            slow_node=slow_node,
            fast_pages=None if fast_mib is None else int(fast_mib * 256),
            pages_per_second=pages_per_second,
            scan_ms=scan_ms,
            scans=scans,
            process=process,
        )
        if wanted:
            given = {"fast_node": fast_node, "slow_node": slow_node}
            control.check_nodes(
                kernel, *(int(now[k]) if v is None else v for k, v in given.items())
            )
            control.check_process(kernel, process or "")
            hold_while_on(kernel, control.SLOT, control.NO_BALANCING)
            by_id = control.settings(process=process if str(process).isdigit() else None)
            kernel.write(wanted, at_boot=dict.fromkeys(by_id))
        print(format_facts(control.facts(kernel)))

"""`lakeml kloc`."""

import json
from typing import Annotated

import typer

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError
from lakeml.subsystems.klocs.params import LIVE_RULES
from lakeml.ui.options import Target
from lakeml.ui.tables import format_facts, format_table

app = typer.Typer(rich_markup_mode=None)

_Node = Annotated[int | None, typer.Option(min=-1, max=1023)]
_MOST_ENABLED = 16


@app.command()
def kloc(
    enabled: Annotated[
        list[str] | None, typer.Argument(help="Processes, by id or name, and cgroups, by /path.")
    ] = None,
    fast_mib: Annotated[float | None, typer.Option(help="The budget on the fast node.")] = None,
    policy: Annotated[str | None, typer.Option(help=f"{', '.join(LIVE_RULES)}.")] = None,
    fast_node: _Node = None,
    slow_node: _Node = None,
    pages_per_second: Annotated[int | None, typer.Option(min=0, max=2**31)] = None,
    tick_ms: Annotated[int | None, typer.Option(min=10, max=60_000)] = None,
    cold_ticks: Annotated[int | None, typer.Option(min=1, max=1000)] = None,
    memory_kib: Annotated[
        int | None, typer.Option(min=64, max=1 << 22, help="The limit of tracking.")
    ] = None,
    coldest: Annotated[int, typer.Option(min=0, max=10**8, help="How many to list.")] = 20,
    as_json: Annotated[bool, typer.Option("--json")] = False,
    target: Target = "guest",
) -> None:
    """Set the hook on kernel objects up, and list its knodes."""
    from lakeml.deploy import hold_while_on, open_kernel
    from lakeml.subsystems.klocs import control
    from lakeml.subsystems.tiering.control import NO_BALANCING, check_nodes, check_process

    check_names("--policy", [policy or "klocs"], LIVE_RULES)
    check_range("the number of processes and cgroups", len(enabled or []), 0, _MOST_ENABLED)
    check_range("--fast-mib", fast_mib or 0, 0, 2**24 - 1)
    nodes = {"fast_node": fast_node, "slow_node": slow_node}
    wanted = control.PARAMETERS.settings(
        enabled="\n".join(enabled) if enabled else None,
        fast_pages=None if fast_mib is None else int(fast_mib * 256),
        policy=LIVE_RULES.index(policy) if policy else None,
        pages_per_second=pages_per_second,
        tick_ms=tick_ms,
        cold_ticks=cold_ticks,
        memory_kib=memory_kib,
        **nodes,
    )
    with open_kernel(target, "the knodes' settings") as kernel:
        if wanted:
            kernel.load_modules("lakeml_klocs", keep=True)
            now = control.facts(kernel)
            fast, slow = (now[key] if node is None else node for key, node in nodes.items())
            if (fast_mib, fast_node, slow_node) != (None,) * 3:
                check_nodes(kernel, fast, slow)
            for each in enabled or []:
                check_process(kernel, each)
                if each.startswith("/") and not kernel.exists(f"/sys/fs/cgroup{each}"):
                    raise LakemlError(
                        f"there is no cgroup {each}: give its path below /sys/fs/cgroup"
                    )
            hold_while_on(kernel, control.SLOT, NO_BALANCING)
            # A boot renews the ids, and has no cgroups yet.
            names = [it for it in enabled or [] if not it.isdigit() and not it.startswith("/")]
            kernel.write(wanted, control.PARAMETERS.settings(enabled="\n".join([*names, ""])))
        facts: dict[str, object] = {"enabled": control.PARAMETERS.read(kernel, "enabled")}
        facts |= (numbers := control.facts(kernel)) | {"policy": LIVE_RULES[numbers["policy"]]}
        knodes = control.knodes(kernel, coldest)
    if as_json:
        print(json.dumps(facts | {"coldest": knodes}))
        return
    print(
        format_facts({k: ", ".join(v) if isinstance(v, list) else str(v) for k, v in facts.items()})
    )
    if knodes:
        print(f"\n{format_table([list(knodes[0]), *(list(each.values()) for each in knodes)])}")

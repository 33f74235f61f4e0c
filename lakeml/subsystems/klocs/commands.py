"""The command `lakeml kloc`."""

import json
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.plugins.options import with_options
from lakeml.subsystems.klocs.params import SLOT, KlocsParameters
from lakeml.target import numa
from lakeml.ui.options import Target
from lakeml.ui.tables import format_facts, format_table

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel

app = typer.Typer(rich_markup_mode=None)


def _coldest_knodes(kernel: "Kernel", count: int) -> list[dict[str, int | str]]:
    """Read the first knodes of /proc/lakeml_knodes, which cuts names to 23 bytes."""
    output = kernel.programs.run("head", f"-n{count + 1}", "/proc/lakeml_knodes")
    header, *lines = (line.split(b" ") for line in output.splitlines())

    def parse(key: bytes, word: bytes) -> int | str:
        if key not in (b"device", b"type", b"name"):
            return int(word)
        unescaped = re.sub(rb"\\(\d{3})", lambda octal: bytes([int(octal[1], 8)]), word)
        return unescaped.decode(errors="replace")

    rows = (zip(header, line, strict=True) for line in lines)
    return [{key.decode(): parse(key, word) for key, word in row} for row in rows]


@app.command()
@with_options(KlocsParameters)
def kloc(
    parameters: KlocsParameters,
    coldest: Annotated[int, typer.Option(min=0, max=10**8, help="How many knodes to list.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    target: Target = "guest",
) -> None:
    """Configure the tiering of kernel objects, and list the coldest files and sockets (knodes)."""
    from lakeml.deploy.modes import set_parameters
    from lakeml.deploy.targets import open_kernel

    with open_kernel(target, "the knodes' settings") as kernel:
        if given := parameters.given():
            kernel.modules.load(parameters.module, keep=True)
            if given.keys() & {"fast_pages", "fast_node", "slow_node"}:
                merged = replace(KlocsParameters.read(kernel), **given)
                numa.check_nodes(kernel, merged.fast_node or 0, merged.slow_node or 0)
            enabled = parameters.enabled or []
            for name in enabled:
                numa.check_process(kernel, name)
                if name.startswith("/") and not kernel.files.exists(f"/sys/fs/cgroup{name}"):
                    raise LakemlError(
                        f"there is no cgroup {name}: give its path below /sys/fs/cgroup"
                    )
            # After a boot, processes have other ids, and there are no cgroups yet.
            names = [name for name in enabled if not name.isdigit() and not name.startswith("/")]
            set_parameters(kernel, SLOT, parameters, KlocsParameters(enabled=names).sysfs())
        state, knodes = KlocsParameters.read(kernel), _coldest_knodes(kernel, coldest)
    if as_json:
        print(json.dumps(state.as_dict() | {"coldest": knodes}))
        return
    print(format_facts(state.as_text()))
    if knodes:
        print(f"\n{format_table([list(knodes[0]), *(list(knode.values()) for knode in knodes)])}")

"""Options that the framework's commands and the subsystems' share."""

from typing import Annotated

import typer

Slot = Annotated[str, typer.Option(help="The slot; `lakeml status` lists them.")]
Target = Annotated[str, typer.Option(help="guest, local, ssh://[USER@]HOST[:PORT] or none.")]

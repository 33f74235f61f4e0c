"""Options that the framework's commands and the subsystems' share."""

from typing import Annotated

import typer

Slot = Annotated[
    str, typer.Option(help="The slot that holds the model. `lakeml status` lists them.")
]
Target = Annotated[
    str, typer.Option(help="The kernel to use: guest, local, ssh://[USER@]HOST[:PORT] or none.")
]

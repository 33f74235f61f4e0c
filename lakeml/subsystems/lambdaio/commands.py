"""`lakeml sbpf`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.ui.options import Target

sbpf = typer.Typer(rich_markup_mode=None, help="Checked programs over file data.")
app = typer.Typer(rich_markup_mode=None)
app.add_typer(sbpf, name="sbpf")

_Constants = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A number, text:TEXT, hex:HEX or @FILE."),
]
_Budget = Annotated[int, typer.Option(min=0, help="Back edges and calls in one run.")]
# A test's memory is tiny, so it would get little of the usual budget.
_RUN_BUDGET = 1 << 30


def _constants(settings: list[str] | None) -> dict[str, object]:
    from lakeml.subsystems.lambdaio.program import read_limited

    constants: dict[str, object] = {}
    for name, _, value in (each.partition("=") for each in settings or ()):
        try:
            if value.startswith("@"):
                constants[name] = read_limited(Path(value[1:]))
            elif value.startswith("text:"):
                constants[name] = value[5:].encode(errors="surrogateescape")
            else:
                constants[name] = bytes.fromhex(value[4:]) if value[:4] == "hex:" else int(value, 0)
        except ValueError:
            raise LakemlError(
                f"--set {name}={value}: give a whole number, text:TEXT, hex:HEX or @FILE"
            ) from None
    return constants


@sbpf.command()
def build(
    source: Path,
    flags: Annotated[list[str] | None, typer.Argument(help="For clang, after --.")] = None,
    out: Annotated[Path | None, typer.Option("-o", "--out", help="By default NAME.o.")] = None,
) -> None:
    """Compile compute(output, input, length) from C, and check that it would load."""
    from lakeml.subsystems.lambdaio import compiler

    print(compiler.build(source, out, flags or ()))


@sbpf.command()
def pack(
    program: Path,
    out: Annotated[Path, typer.Option("-o", "--out")],
    constants: _Constants = None,
    budget: _Budget = 0,
) -> None:
    """Write the image that the C interface loads, with its constants set."""
    from lakeml.subsystems.lambdaio.machine import Machine
    from lakeml.subsystems.lambdaio.program import read_program
    from lakeml.system.files import check_writable, replacing

    check_writable(out, [program])
    image = read_program(program).image(_constants(constants), budget)
    Machine(image)
    with replacing(out) as temporary:
        temporary.write_bytes(image)


@sbpf.command()
def run(
    program: Annotated[Path, typer.Argument(help="An object, an image or a conformance test.")],
    mem: Annotated[Path | None, typer.Option(help="r1 points at it, and r2 is its size.")] = None,
    input: Annotated[Path | None, typer.Option(help="Call compute(output, input, length).")] = None,
    out: Annotated[Path | None, typer.Option("-o", "--out", help="Keep that output.")] = None,
    out_size: Annotated[int | None, typer.Option(min=0, max=64 << 20)] = None,
    constants: _Constants = None,
    budget: _Budget = 0,
    interpret: Annotated[bool, typer.Option("--interpret", help="Use the reference.")] = False,
) -> None:
    """Run one program in user space, and print r0 in hex."""
    from lakeml.subsystems.lambdaio.abi import Checks
    from lakeml.subsystems.lambdaio.machine import Machine, check_size, interruptibly
    from lakeml.subsystems.lambdaio.program import read_limited, read_program
    from lakeml.system.files import check_writable, replacing

    if (input and mem) or (not input and (out or out_size is not None)):
        raise LakemlError("give --mem, or else --input with --out and --out-size")
    if out and input:
        check_writable(out, [program, input])
    read = read_program(program)
    image = read.image(_constants(constants), budget or read.budget or _RUN_BUDGET)
    given = read_limited(input) if input else None
    if given is None:
        output = bytearray(read_limited(mem) if mem else read.memory)
    else:
        output = bytearray(max(len(given), 4096) if out_size is None else out_size)
    try:
        machine = Machine(image, Checks.INTERPRETED if interpret else Checks.ALL)
        r0 = interruptibly(machine, output, given).r0
        if out:
            check_size(r0, len(output))
    except LakemlError as error:
        raise LakemlError(f"{program}: {error}", errno=error.errno) from error
    if out:
        with replacing(out) as temporary:
            temporary.write_bytes(output[:r0])
    print(f"{r0:#x}")


@sbpf.command()
def device(
    disk: Annotated[Path, typer.Argument(help="A block device, or a path that lies on one.")],
    write: Annotated[bool, typer.Option("--write", help="Let it overwrite files' blocks.")] = False,
    media_gbps: float = 3.52,
    link_gbps: float = 3.22,
    speed: Annotated[float, typer.Option(help="Of a core, as a share of this machine's.")] = 0.34,
    cores: int = 4,
) -> None:
    """Stand in for a computational drive under this kernel's files, until Ctrl-C."""
    from lakeml.subsystems.lambdaio import drive
    from lakeml.ui.progress import note

    settings = drive.Drive(media_gbps, link_gbps, speed, cores)
    with drive.attached(settings, disk, write) as (descriptor, channels):
        note(f"Serving {disk} with {cores} cores")
        # These copies last as long as the process: a core may be writing when Ctrl-C comes.
        drive.serve(settings, os.dup(descriptor), [os.dup(each) for each in channels])


@sbpf.command()
def enable(target: Target = "guest") -> None:
    """Load the modules, which the λ calls need."""
    from lakeml.deploy.targets import open_slots
    from lakeml.subsystems.lambdaio.abi import DEVICE, SLOT

    if target == "none":
        raise LakemlError("the target none has no modules: use guest or local")
    with open_slots(target, load=True) as slots:
        slots.status(SLOT)
    print(f"{DEVICE} is ready")


@sbpf.command()
def include() -> None:
    """Print the folder of lakeml_lambda.h."""
    from lakeml.kernel.build import KMOD

    print((KMOD / "uapi").resolve())

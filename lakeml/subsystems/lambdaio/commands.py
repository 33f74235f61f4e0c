"""The commands under `lakeml sbpf`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from lakeml.errors import LakemlError
from lakeml.kernel.build import KMOD
from lakeml.subsystems.lambdaio.abi import DEVICE, SLOT, Checks
from lakeml.subsystems.lambdaio.program import read_limited, read_program
from lakeml.system.files import check_writable, replacing
from lakeml.ui.options import Target
from lakeml.ui.progress import note

sbpf = Typer(rich_markup_mode=None, help="Build and run BPF programs over file data.")
app = Typer(rich_markup_mode=None)
app.add_typer(sbpf, name="sbpf")

_SET_HELP = "Set a constant to a number, text:TEXT, hex:HEX or @FILE."
_Constants = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help=_SET_HELP)]
_Program = Annotated[Path, Argument(help="An object file, an image or a conformance test.")]
_Budget = Annotated[int, Option(min=0, help="The most backward jumps and calls in one run.")]
# The default budget grows with the input, and a conformance test has hardly any.
_RUN_BUDGET = 1 << 30


def _constants(settings: list[str] | None) -> dict[str, object]:
    constants: dict[str, object] = {}
    for name, _, value in (setting.partition("=") for setting in settings or ()):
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
    source: Annotated[Path, Argument(help="The C file.")],
    flags: Annotated[list[str] | None, Argument(help="Flags for clang, after --.")] = None,
    out: Annotated[Path | None, Option("-o", "--out", help="Default: NAME.o.")] = None,
) -> None:
    """Compile a C file that defines compute(output, input, length), and check that it loads."""
    from lakeml.subsystems.lambdaio import compiler

    print(compiler.build(source, out, flags or ()))


@sbpf.command()
def pack(
    program: _Program,
    out: Annotated[Path, Option("-o", "--out", help="The image file to write.")],
    constants: _Constants = None,
    budget: _Budget = 0,
) -> None:
    """Write a program with its constants as an image, the format that the C interface loads."""
    from lakeml.subsystems.lambdaio.machine import Machine

    check_writable(out, [program])
    image = read_program(program).image(_constants(constants), budget)
    Machine(image)
    with replacing(out) as temporary:
        temporary.write_bytes(image)


@sbpf.command()
def run(
    program: _Program,
    mem: Annotated[Path | None, Option(help="A file to use as memory at r1, of size r2.")] = None,
    input: Annotated[Path | None, Option(help="A file to pass to compute() as input.")] = None,
    out: Annotated[Path | None, Option("-o", "--out", help="Save compute()'s output.")] = None,
    out_size: Annotated[int | None, Option(min=0, max=64 << 20, help="Output bytes.")] = None,
    constants: _Constants = None,
    budget: _Budget = 0,
    interpret: Annotated[bool, Option("--interpret", help="Do not use the JIT.")] = False,
) -> None:
    """Run a program once in user space, and print its result (register r0) in hex."""
    from lakeml.subsystems.lambdaio.machine import Machine

    if (input and mem) or (not input and (out or out_size is not None)):
        raise LakemlError("--out and --out-size need --input, which cannot be used with --mem")
    if out and input:
        check_writable(out, [program, input])
    parsed = read_program(program)
    image = parsed.image(_constants(constants), budget or parsed.budget or _RUN_BUDGET)
    data = read_limited(input) if input else None
    if data is None:
        output = bytearray(read_limited(mem) if mem else parsed.memory)
    else:
        output = bytearray(max(len(data), 4096) if out_size is None else out_size)
    try:
        machine = Machine(image, Checks.INTERPRETED if interpret else Checks.ALL)
        outcome = machine.run_interruptibly(output, data)
        if out:
            outcome.check_fits(len(output))
    except LakemlError as error:
        raise LakemlError(f"{program}: {error}", errno=error.errno) from error
    if out:
        with replacing(out) as temporary:
            temporary.write_bytes(output[: outcome.r0])
    print(f"{outcome.r0:#x}")


@sbpf.command()
def device(
    disk: Annotated[Path, Argument(help="A block device, or a path on its file system.")],
    write: Annotated[bool, Option("--write", help="Allow it to overwrite file blocks.")] = False,
    media_gbps: Annotated[float, Option(help="The storage media's bandwidth, in GB/s.")] = 3.52,
    link_gbps: Annotated[float, Option(help="The host link's bandwidth, in GB/s.")] = 3.22,
    speed: Annotated[float, Option(help="A core's speed, as a fraction of this machine's.")] = 0.34,
    cores: Annotated[int, Option(help="The number of cores.")] = 4,
) -> None:
    """Act as a computational drive for the files on a disk, until Ctrl-C."""
    from lakeml.subsystems.lambdaio import drive

    settings = drive.Drive(media_gbps, link_gbps, speed, cores)
    with drive.attached(settings, disk, write) as (descriptor, channels):
        note(f"Serving {disk} with {cores} cores")
        # These copies are never closed, because a core may still be writing at Ctrl-C.
        drive.serve(settings, os.dup(descriptor), [os.dup(channel) for channel in channels])


@sbpf.command()
def enable(target: Target = "guest") -> None:
    """Load the kernel modules that the λ calls need."""
    from lakeml.deploy.targets import open_slots

    if target == "none":
        raise LakemlError("the target none has no modules: use guest or local")
    with open_slots(target, load=True) as slots:
        slots.status(SLOT)
    print(f"{DEVICE} is ready")


@sbpf.command()
def include() -> None:
    """Print the folder that holds lakeml_lambda.h, the header of the C interface."""
    print((KMOD / "uapi").resolve())

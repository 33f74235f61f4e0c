from typing import Annotated

import typer

from lakeml.errors import LakemlError


def doctor() -> None:
    """Say what is missing, and the command that fixes it."""
    from lakeml.target.doctor import examine

    findings = list(examine())
    for each in findings:
        state = "ok" if each.present else "MISSING" if each.needed else "absent"
        print(f"{state:8}{each.subject}{'' if each.present else f': {each.remedy}'}")
    if missing := sum(each.needed and not each.present for each in findings):
        raise LakemlError(f"{missing} needed things are missing: run the commands beside them")


def setup(
    kernel: Annotated[str | None, typer.Option(help="Only this guest kernel.")] = None,
) -> None:
    """Fetch the guest kernels into the cache, and build the modules for them."""
    from lakeml.kernel.build import build_modules
    from lakeml.target.kernels import KERNELS, guest_kernel

    for series in [kernel] if kernel else KERNELS:
        fetched = guest_kernel(series)
        modules = build_modules(fetched.release, fetched.headers)
        print(f"Linux {fetched.release} is ready; its modules are in {modules[0].parent}")

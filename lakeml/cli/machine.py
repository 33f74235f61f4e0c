from typing import Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.ui.options import Target


def doctor() -> None:
    """Say what is missing, and the command that fixes it."""
    from lakeml.target.doctor import examine

    findings = list(examine())
    for each in findings:
        state = "ok" if each.present else "MISSING" if each.needed else "absent"
        print(f"{state:8}{each.subject}{'' if each.present else f': {each.remedy}'}")
    if missing := sum(each.needed and not each.present for each in findings):
        raise LakemlError(f"{missing} needed things are missing: run the commands beside them")


def install(target: Target = "local") -> None:
    """Set the modules up through DKMS, with a unit that restores slots and modes at boot."""
    from lakeml.target.bundle import runner_bundle
    from lakeml.target.connect import connect_kernel

    with connect_kernel(target) as kernel:
        kernel.modules.install(runner_bundle())
        missing = kernel.modules.missing()
    print(f"The modules are installed for Linux {kernel.machine.release}, and slots outlast a boot")
    for module, reason in missing.items():
        print(f"{module} is missing: {reason}")


def uninstall(target: Target = "local") -> None:
    """Unload the modules, and remove them, the unit and the slots that it would restore."""
    from lakeml.target.connect import connect_kernel

    with connect_kernel(target) as kernel:
        found = kernel.modules.uninstall()
    print("lakeml is uninstalled" if found else "lakeml was not installed; no module is loaded now")


def setup(
    kernel: Annotated[str | None, typer.Option(help="Only this guest kernel.")] = None,
    debug_kernel: Annotated[
        bool, typer.Option("--debug-kernel", help="Build the one with KASAN, lockdep and so on.")
    ] = False,
) -> None:
    """Fetch the guest kernels and their tools into the cache, and build the modules for them."""
    from lakeml.debian import toolsets
    from lakeml.kernel.build import build_modules
    from lakeml.target.kernels import KERNELS, guest_kernel

    chosen = ([kernel] if kernel else []) + ["debug"] * debug_kernel
    for series in chosen or KERNELS:
        fetched = guest_kernel(series)
        build = build_modules(fetched.release, fetched.headers, retry=True)
        print(f"Linux {fetched.release} is ready; its modules are in {build.folder}")
        for module, reason in build.failures.items():
            print(f"{module} is missing: {reason}")
    for toolset in (toolsets.GUEST, toolsets.WORKLOADS):
        toolset.fetched()
    toolsets.rocksdb_library()

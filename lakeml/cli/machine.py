"""The commands that check, prepare and install lakeml on a machine."""

from typing import Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.ui.options import Target


def doctor() -> None:
    """Check what this machine lacks, and print the command that fixes each problem."""
    from lakeml.target.doctor import examine

    findings = list(examine())
    for finding in findings:
        state = "ok" if finding.present else "MISSING" if finding.needed else "absent"
        print(f"{state:8}{finding.subject}{'' if finding.present else f': {finding.remedy}'}")
    if missing := sum(finding.needed and not finding.present for finding in findings):
        raise LakemlError(f"{missing} needed things are missing: run the commands beside them")


def install(target: Target = "local") -> None:
    """Install the modules through DKMS, with a systemd unit that restores the slots at boot."""
    from lakeml.target.bundle import runner_bundle
    from lakeml.target.connect import connect_kernel

    with connect_kernel(target) as kernel:
        kernel.modules.install(runner_bundle())
        missing = kernel.modules.missing()
    print(f"The modules are installed for Linux {kernel.machine.release}, and slots outlast a boot")
    for module, reason in missing.items():
        print(f"{module} is missing: {reason}")


def uninstall(target: Target = "local") -> None:
    """Unload the modules, and remove them, the systemd unit and the saved slots."""
    from lakeml.target.connect import connect_kernel

    with connect_kernel(target) as kernel:
        existed = kernel.modules.uninstall()
    print(
        "lakeml is uninstalled" if existed else "lakeml was not installed; no module is loaded now"
    )


def setup(
    kernel: Annotated[str | None, typer.Option(help="Fetch only this guest kernel.")] = None,
    debug_kernel: Annotated[
        bool, typer.Option("--debug-kernel", help="Build a kernel with KASAN, UBSAN and lockdep.")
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
    for toolset in (toolsets.GUEST, toolsets.BPF, *toolsets.WORKLOAD_PROGRAMS):
        toolset.fetched()
    toolsets.rocksdb_library()

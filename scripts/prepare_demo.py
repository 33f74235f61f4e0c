"""The steps of `make demo` that need no Python package, and so need not wait for their install.

`check` finds at once what would fail after a long installation. `fetch` gets the demo's guest.
"""

import os
import sys
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.debian.archive import open_suite
from lakeml.errors import reported
from lakeml.kernel.build import build_modules, modules_of_slot
from lakeml.system import packages
from lakeml.system.files import cache_dir, check_buildable, check_free_space
from lakeml.target.initramfs import emulator_modules
from lakeml.target.kernels import DEFAULT_KERNEL, KERNELS, guest_kernel, is_fetched
from lakeml.target.packaged_kernel import debian_packages
from lakeml.target.qemu import kvm_works

ENVIRONMENT = Path(".venv")
ENVIRONMENT_BYTES = 2 * 10**9 if os.environ.get("UV_TORCH_BACKEND") == "cpu" else 6 * 10**9
GUEST_BYTES = 2 * 10**9


def check() -> None:
    packages.require("gcc", "libc-headers", "make")
    check_buildable(cache_dir())
    needed = 0
    if not (ENVIRONMENT / "lakeml-installed").exists():
        needed = ENVIRONMENT_BYTES
        check_free_space(ENVIRONMENT, needed, "the Python packages", "free some space")
    if not (is_fetched(DEFAULT_KERNEL) and toolsets.GUEST.is_fetched):
        cache_dir().mkdir(parents=True, exist_ok=True)
        is_one_disk = cache_dir().stat().st_dev == ENVIRONMENT.stat().st_dev
        check_free_space(cache_dir(), GUEST_BYTES + needed * is_one_disk, "the demo")
        debian_packages(*KERNELS[DEFAULT_KERNEL])
        open_suite(toolsets.SUITE)


def fetch() -> None:
    kernel = guest_kernel(DEFAULT_KERNEL)
    build_modules(kernel.release, kernel.headers, modules_of_slot("sched"))
    if not kvm_works():
        emulator_modules(kernel)


if __name__ == "__main__":
    with reported(debug=False):
        {"check": check, "fetch": fetch}[sys.argv[1]]()

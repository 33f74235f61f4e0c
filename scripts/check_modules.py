"""Builds the modules for the default guest kernel, and fails on any warning of W=1 or sparse."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from lakeml.kernel.build import KMOD, cache_name, module_names
from lakeml.system.files import cached
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel

# sparse does not know the compiler's vector intrinsics.
_SPARSE = """#!/bin/sh
for source; do :; done
grep -qsE 'include "(simd|avx512).h"' "$source" || exec sparse "$@"
"""

kernel = guest_kernel(DEFAULT_KERNEL)
with tempfile.TemporaryDirectory() as scratch:
    folder, sparse = shutil.copytree(KMOD, Path(scratch, "kmod")), Path(scratch, "sparse")
    sparse.write_text(_SPARSE)
    sparse.chmod(0o755)
    # build.sh gives the core its BTF. It keeps make's output in files.
    command = ["sh", folder / "build.sh", kernel.headers, *module_names()]
    checks = ["W=1", "C=1", f"CHECK={sparse}"]
    subprocess.run([*command, *checks], env=os.environ | {"MAKEFLAGS": ""}, check=True)
    logs = [folder / "btf.log", folder / "build.log", *folder.glob("*.failed")]
    if output := "".join(log.read_text() for log in logs).replace(f"{scratch}/", ""):
        sys.exit(output)
    # Put this build in the cache, so that the tests need not repeat it.
    name = cache_name("modules", KMOD, kernel.release, kernel.headers)
    cached(name, partial(shutil.copytree, folder, dirs_exist_ok=True))

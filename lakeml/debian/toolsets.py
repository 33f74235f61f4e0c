"""Small Debian roots in the cache, one for each job, which are fetched when first needed."""

import ctypes.util
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lakeml.debian.archive import open_suite
from lakeml.debian.relocate import LIBRARIES, relocate
from lakeml.debian.unpack import fetch_and_unpack
from lakeml.errors import LakemlError
from lakeml.system.files import cache_dir, cached_in_place, digest, is_cached_in_place, run_tool

SUITE = "trixie"
# Where to look for the compiler that a kernel was built with.
_COMPILER_SUITES = (SUITE, "bookworm", "sid")


def tools_folder() -> Path:
    return cache_dir().resolve() / "tools"


@dataclass(frozen=True)
class Toolset:
    """Debian packages for one job, unpacked into a root of their own.

    They come from the first of ``suites`` that has the first package. ``finish`` is called with the
    root once its programs can run.
    """

    name: str
    description: str
    packages: tuple[str, ...]
    suites: tuple[str, ...] = (SUITE,)
    finish: Callable[[Path], None] | None = None

    @property
    def root(self) -> Path:
        return tools_folder() / f"{self.name}-{digest([], *self.packages, *self.suites)[:6]}"

    @property
    def search_path(self) -> str:
        return f"{self.root}/usr/bin:{self.root}/usr/sbin"

    @property
    def is_fetched(self) -> bool:
        return is_cached_in_place(self.root)

    def _build(self, root: Path) -> None:
        if os.uname().machine != "x86_64":
            raise LakemlError("guests need an x86-64 host: use target=local, ssh or none")
        first = self.packages[0]
        suite = next((suite for suite in map(open_suite, self.suites) if first in suite), None)
        packages = (suite or open_suite(self.suites[0])).closure(self.packages)
        fetch_and_unpack(self.description, packages, root)
        relocate((root / "usr").rglob("*"), root)
        if self.finish:
            self.finish(root)

    def fetched(self) -> Path:
        """Return its root, after fetching it if the cache lacks it."""
        return cached_in_place(self.root, self._build)

    def program(self, name: str) -> Path:
        """Return the path of one of its programs, after fetching it if the cache lacks it."""
        self.fetched()
        path = shutil.which(name, path=self.search_path)
        if not path:
            raise LakemlError(f"{self.root}: has no {name}: delete that folder, and try again")
        return Path(path)


def _compile_python(root: Path) -> None:
    """Precompile Python's library: a guest cannot store bytecode, and compiles it slowly."""
    run_tool(
        root / "usr/bin/python3",
        *("-I", "-m", "compileall", "-q", "-j0"),
        *("-x", "/(test|pydoc_data|unittest|_pyrepl)/"),
        *root.glob("usr/lib/python3*"),
        failure=f"the Python in {root} does not run",
    )


GUEST = Toolset(
    "guest",
    "QEMU, bcc and the scheduler's workloads",
    (
        *("qemu-system-x86", "busybox-static", "kmod", "python3", "python3-bpfcc"),
        *("rt-tests", "stress-ng"),
    ),
    finish=_compile_python,
)
WORKLOADS = Toolset(
    "workloads",
    "the other workloads and the storage tools",
    (
        *("fio", "rocksdb-tools", "redis-tools", "sqlite3", "primesieve-bin", "zstd", "xz-utils"),
        *("e2fsprogs", "xfsprogs", "dmsetup"),
    ),
)
NETWORK = Toolset("network", "the network tools", ("iproute2", "iperf3"))
# The toolsets that a guest is given when a workload names one of these programs.
WORKLOAD_PROGRAMS = {
    WORKLOADS: (
        *("fio", "db_bench", "redis-benchmark", "redis-cli", "sqlite3", "primesieve", "zstd", "xz"),
        *("mkfs.ext4", "mkfs.xfs", "dmsetup"),
    ),
    NETWORK: ("ip", "tc", "ss", "iperf3"),
}
BPF = Toolset("bpf", "bpftool and libbpf's headers", ("bpftool", "libbpf-dev"))
CLANG = Toolset("clang", "clang", ("clang",))
# This library is loaded into the host's Python, so it must not need a newer C library than the
# oldest host has. Debian 12's build works with Ubuntu 22.04's.
ROCKSDB = Toolset("rocksdb", "the RocksDB library", ("librocksdb7.8",), ("bookworm",))


def compiler(major: int) -> Toolset:
    """Return that version of GCC, with what a kernel's build tools and modules need beside it."""

    def add_plain_names(root: Path) -> None:
        for name in ("gcc", "x86_64-linux-gnu-gcc"):
            (root / "usr/bin" / name).symlink_to(f"gcc-{major}")

    # pahole brings libelf and libdw, and openssl brings libcrypto.
    packages = (f"gcc-{major}", "make", "pahole", "openssl", "libxxhash0")
    return Toolset(f"gcc-{major}", f"GCC {major}", packages, _COMPILER_SUITES, add_plain_names)


def clang() -> str:
    """Return this machine's clang, or else Debian's."""
    return shutil.which("clang") or str(CLANG.program("clang"))


def rocksdb_library() -> str:
    """Return the name with which this process can load RocksDB: this machine's, or Debian's."""
    if installed := ctypes.util.find_library("rocksdb"):
        return installed
    folder = ROCKSDB.fetched() / LIBRARIES
    # The dynamic loader does not look in that folder, but it reuses what is loaded already.
    for name in ("gflags", "snappy", "z", "bz2", "lz4", "zstd"):
        ctypes.CDLL(str(min(folder.glob(f"lib{name}.so.*"))))
    return str(min(folder.glob("librocksdb.so.*")))

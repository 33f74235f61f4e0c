"""`workload=programs`: ordinary programs and harmless odd ones, each named for its class."""

import random
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lakeml.config.loading import section
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo
from lakeml.subsystems.lake.params import ProgramsConfig
from lakeml.system.files import cache_dir, temporary_folder
from lakeml.target.kernel import Kernel

ORDINARY, ODD = "ok-", "odd-"
# Each program's arguments. They run in a scratch folder, where `tree` holds some C headers.
_ORDINARY = {
    "cp": "-r tree copy",
    "tar": "cf tree.tar tree",
    "gzip": "-r copy",
    "xz": "-0 -kf tree/*.h",
    "find": "tree copy -newer tree -size +1",
    "grep": "-r define tree",
    "sha256sum": "tree/*.h",
    "sort": "tree/*.h",
    "sed": "-i s/int/long/ tree/*.h",
    "ls": "-lR tree copy",
    "du": "-a tree copy",
    "wc": "tree/*.h",
    "sqlite3": "db 'create table t(x)' $(seq -f 'insert/**/into/**/t(x)values(%g)' 20)",
    "rm": "-r copy",
}
_ODD = ("rewrite", "forks", "snoop", "beacon", "unpack", "timing", "faults")


def _script(odd: str, headers: list[str], folder: str, rounds: int, seed: int) -> Iterator[str]:
    rng = random.Random(seed)
    yield f"set -e; mkdir {folder}; cd {folder}"
    yield from (f'path=$(which {name}); ln -s "$path" {ORDINARY}{name}' for name in _ORDINARY)
    yield from (shlex.join(["ln", "-s", odd, ODD + name]) for name in _ODD)
    for _ in range(rounds):
        yield "rm -rf tree db; mkdir tree"
        yield shlex.join(["cp", *rng.sample(headers, rng.randint(40, 160)), "tree"])
        lines = [f"./{ORDINARY}{name} {arguments}" for name, arguments in _ORDINARY.items()]
        for name in _ODD:
            lines.insert(rng.randint(0, len(lines)), f"./{ODD}{name} {name} {rng.getrandbits(30)}")
        yield from lines


@contextmanager
def prepared(kernel: Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Compile the odd programs, and yield a workload that runs all of the programs in rounds."""
    kernel.programs.require("sqlite", "xz", "libc-headers")
    rounds = section(config, "programs", ProgramsConfig).rounds
    info.config["programs"] = {"rounds": rounds, "seed": config.seed}
    folder = f"/dev/shm/lakeml-{uuid.uuid4().hex}"
    with (
        temporary_folder(cache_dir()) as temporary,
        kernel.programs.finally_running("rm", "-rf", folder),
    ):
        odd = kernel.files.compile(Path(__file__).with_name("odd.c"))
        headers = sorted(
            kernel.programs.run("sh", "-c", "echo /usr/include/linux/*.h").decode().split()
        )
        lines = _script(odd, headers, folder, rounds, config.seed)
        (script := temporary / "programs.sh").write_text("".join(f"{line}\n" for line in lines))
        yield WorkloadConfig.running("programs", ["sh", kernel.files.upload(script)])

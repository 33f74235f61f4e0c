"""How soon a command starts, beside importing PyTorch: python benchmarks/startup.py

`lakeml status` asks a guest, which is kept for as long as this runs.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from lakeml.ui.tables import format_table

LAKEML = str(Path(sys.executable).with_name("lakeml"))
COMMANDS = {
    'python -c "import torch"': [sys.executable, "-c", "import torch"],
    "lakeml --help": [LAKEML, "--help"],
    "lakeml status": [LAKEML, "status"],
    "lakeml status --target none": [LAKEML, "status", "--target", "none"],
}
ROUNDS = 15


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    os.environ["LAKEML_GUEST"] = f"startup-{os.getpid()}"
    seconds([LAKEML, "guest", "up"])
    try:
        rounds = [[*map(seconds, COMMANDS.values())] for _ in range(ROUNDS)]
    finally:
        seconds([LAKEML, "guest", "down"])
    medians = [*map(statistics.median, zip(*rounds, strict=True))]
    rows = [
        [name, f"{median:.2f}", f"{medians[0] / median:.1f}"]
        for name, median in zip(COMMANDS, medians, strict=True)
    ]
    print(format_table([["command", "median seconds", "times as fast"], *rows]))


if __name__ == "__main__":
    main()

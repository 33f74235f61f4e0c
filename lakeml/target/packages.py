"""The system packages that lakeml uses. The Makefile installs from the same list."""

import glob
import shutil
from dataclasses import dataclass
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import search_path


@dataclass(frozen=True)
class Package:
    name: str
    evidence: str
    purpose: str

    @property
    def is_installed(self) -> bool:
        if self.evidence.startswith("/"):
            return bool(glob.glob(self.evidence))
        return shutil.which(self.evidence, path=search_path()) is not None


def packages() -> list[Package]:
    lines = Path(__file__).with_name("debian-packages.txt").read_text().splitlines()
    return [Package(*line.split(maxsplit=2)) for line in lines if not line.startswith("#")]


def install_command(names: list[str]) -> str:
    return f"sudo apt-get install {' '.join(names)}"


def require(*names: str) -> None:
    absent = [each.name for each in packages() if each.name in names and not each.is_installed]
    if absent:
        raise LakemlError(f"system packages are missing: run `{install_command(absent)}`")

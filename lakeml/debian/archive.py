"""Reads a Debian suite's signed index, and downloads packages that match its checksums."""

import email
import hashlib
import http.client
import lzma
import re
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path

from lakeml.debian.mirrors import MIRROR_SETTING, SECURITY_SETTING, apt_proxies, mirrors_of
from lakeml.errors import LakemlError
from lakeml.system import packages
from lakeml.system.files import replacing

# The public keys with which Debian signs the archives of its releases 12 and 13.
KEYRING = Path(__file__).with_name("keyring.gpg")
_INDEX = "main/binary-amd64/Packages.xz"
_TIMEOUT_S = 60
_ATTEMPTS = 3
# These sections hold what maintainer scripts and services need, and neither is ever run.
_UNFOLLOWED_SECTIONS = ("admin", "perl", "doc", "localization")


def version_key(version: str) -> list[int]:
    """Return a key that orders the versions of one package by their numbers."""
    return [int(number) for number in re.findall(r"\d+", version)]


def _remedy(url: str) -> str:
    return f"set {SECURITY_SETTING if '-security/' in url else MIRROR_SETTING} to another mirror"


@cache
def _opener() -> urllib.request.OpenerDirector:
    proxies = apt_proxies() | urllib.request.getproxies()
    return urllib.request.build_opener(urllib.request.ProxyHandler(proxies))


def _fetch(url: str, sha256: str | None = None, attempts: int = _ATTEMPTS) -> bytes:
    try:
        with _opener().open(url, timeout=_TIMEOUT_S) as response:
            data: bytes = response.read()
    except ValueError:
        raise LakemlError(f"{url} is not a URL: {_remedy(url)}") from None
    except (OSError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code < 500:
            raise LakemlError(f"the mirror lacks {url} ({error.reason}): {_remedy(url)}") from None
        if attempts > 1:
            return _fetch(url, sha256, attempts - 1)
        cause = getattr(error, "reason", error)
        raise LakemlError(
            f"cannot download {url} ({cause}): check the network and try again, or {_remedy(url)}"
        ) from None
    if sha256 and hashlib.sha256(data).hexdigest() != sha256:
        raise LakemlError(
            f"{url} does not match its signed checksum: the mirror may be in the middle of an "
            f"update, so try again, or {_remedy(url)}"
        )
    return data


def _verified_release(url: str, suite: str) -> Message:
    """Return the fields of a suite's InRelease file, if Debian signed it and it is current."""
    command = ["gpgv", f"--keyring={KEYRING}", "--status-fd=2", "--output=-", "-"]
    checked = subprocess.run(command, input=_fetch(url), capture_output=True)
    # gpgv also fails for a further signature by a key that is newer than the keyring.
    verdicts = re.findall(rb"^\[GNUPG:\] (GOODSIG|BADSIG) ", checked.stderr, re.MULTILINE)
    release = email.message_from_bytes(checked.stdout)
    if set(verdicts) != {b"GOODSIG"} or release["Codename"] != suite:
        raise LakemlError(f"{url} is not signed by Debian as {suite}: {_remedy(url)}")
    if (end := release["Valid-Until"]) and parsedate_to_datetime(end) < datetime.now(UTC):
        raise LakemlError(f"{url} expired on {end}: check this machine's clock, or {_remedy(url)}")
    return release


@dataclass(frozen=True)
class Package:
    """One version of a package in a mirror's index."""

    mirror: str
    fields: Message

    @property
    def name(self) -> str:
        return str(self.fields["Package"])

    @property
    def download_bytes(self) -> int:
        return int(self.fields["Size"])

    @property
    def unpacked_bytes(self) -> int:
        return int(self.fields.get("Installed-Size", 0)) << 10

    @property
    def dependencies(self) -> list[str]:
        """The names of the packages that it depends on; of alternatives, the first."""
        listed = ",".join(self.fields.get(key, "") for key in ("Pre-Depends", "Depends"))
        return re.findall(r"(?:^|,)\s*([\w.+-]+)", listed)

    def download(self, folder: Path) -> Path:
        """Download the package into ``folder`` unless it is there already, and return its path."""
        path = folder / f"{self.name}_{self.fields['SHA256'][:16]}.deb"
        if not path.exists():
            data = _fetch(f"{self.mirror}/{self.fields['Filename']}", self.fields["SHA256"])
            with replacing(path) as temporary:
                temporary.write_bytes(data)
        return path


class Suite:
    """The amd64 packages in the main component of one suite, such as ``trixie``."""

    def __init__(self, name: str, mirror: str) -> None:
        self.name, self.mirror = name, mirror
        folder = f"{mirror}/dists/{name}"
        checksums = _verified_release(f"{folder}/InRelease", name)["SHA256"]
        sha256 = next(line.split()[0] for line in checksums.splitlines() if line.endswith(_INDEX))
        index = lzma.decompress(_fetch(f"{folder}/{_INDEX}", sha256)).decode()
        self._stanzas: dict[str, list[str]] = {}
        for stanza in index.split("\n\n"):
            package = stanza.partition("\n")[0].removeprefix("Package: ")
            self._stanzas.setdefault(package, []).append(stanza)

    def __contains__(self, name: str) -> bool:
        return name in self._stanzas

    def package(self, name: str) -> Package:
        """Return the newest version of a package."""
        if name not in self:
            remedy = _remedy(f"{self.mirror}/")
            raise LakemlError(f"{self.mirror} has no package {name} in {self.name}: {remedy}")
        versions = map(email.message_from_string, self._stanzas[name])
        return Package(self.mirror, max(versions, key=lambda v: version_key(v["Version"])))

    def _needed_to_run(self, package: Package) -> Iterator[str]:
        for name in filter(self.__contains__, package.dependencies):
            fields = self.package(name).fields
            if not fields["Essential"] and fields["Section"] not in _UNFOLLOWED_SECTIONS:
                yield name

    def closure(self, names: Iterable[str], follow: str | None = None) -> list[Package]:
        """Return these packages, and what they need in order to run.

        With ``follow``, return instead the dependencies whose names match that pattern.
        """
        selected: dict[str, Package] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in selected:
                package = selected[name] = self.package(name)
                if follow:
                    waiting += filter(re.compile(follow).match, package.dependencies)
                else:
                    waiting += self._needed_to_run(package)
        return list(selected.values())


@cache
def open_suite(name: str) -> Suite:
    """Return a suite from the first mirror that has it. If none has, raise the first's error."""
    packages.require("gpgv")
    errors = []
    for mirror in mirrors_of(name):
        try:
            return Suite(name, mirror)
        except LakemlError as error:
            errors.append(error)
    raise errors[0]

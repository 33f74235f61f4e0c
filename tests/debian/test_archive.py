"""Fetching from a Debian mirror, against one on loopback that a test key signs."""

import hashlib
import lzma
import shutil
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from debs import write_deb
from lakeml import LakemlError
from lakeml.debian import archive, mirrors
from lakeml.debian.toolsets import Toolset
from support import need, refusal

TOOLS = Toolset("tools", "the tools", ("tool",))


@pytest.fixture(scope="module")
def gpg(tmp_path_factory):
    need(shutil.which("gpg"), "needs gpg")
    home = tmp_path_factory.mktemp("gpg")

    def run(*arguments, **options):
        command = ["gpg", "--homedir", home, "--batch", "--passphrase=", *arguments]
        return subprocess.run(command, check=True, capture_output=True, **options).stdout

    run("--quick-generate-key", "test archive", "ed25519")
    yield run
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"])


class Mirror:
    def __init__(self, folder, gpg):
        self.folder, self._gpg = folder, gpg
        self.requests, self.cut_short = [], set()
        stanzas = []
        for name, fields in {
            "tool": "Depends: library (>= 1) | other, setup-scripts, virtual-name",
            "library": "",
            "other": "",
            "setup-scripts": "Section: admin",
        }.items():
            files = {f"usr/share/{name}/data": name, f"usr/share/{name}/link": "->/usr/share"}
            data = write_deb(folder / f"{name}.deb", files).read_bytes()
            stanza = f"Package: {name}\nVersion: 1\nFilename: {name}.deb\nSize: {len(data)}\n"
            stanzas.append(f"{stanza}SHA256: {hashlib.sha256(data).hexdigest()}\n{fields}".strip())
        self.suite = folder / "dists/trixie"
        self.index = self.suite / "main/binary-amd64/Packages.xz"
        self.index.parent.mkdir(parents=True)
        self.index.write_bytes(lzma.compress("\n\n".join(stanzas).encode()))
        self.sign()

    def sign(self, fields="Codename: trixie"):
        checksum = hashlib.sha256(self.index.read_bytes()).hexdigest()
        release = f"{fields}\nSHA256:\n {checksum} 1 main/binary-amd64/Packages.xz\n"
        (self.suite / "InRelease").write_bytes(self._gpg("--clearsign", input=release.encode()))


@pytest.fixture
def mirror(gpg, tmp_path, monkeypatch):
    (folder := tmp_path / "mirror").mkdir()
    mirror = Mirror(folder, gpg)

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, destination):
            mirror.requests.append(self.path)
            destination.write(source.read(10 if self.path in mirror.cut_short else -1))

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    (tmp_path / "keyring.gpg").write_bytes(gpg("--export"))
    monkeypatch.setattr(archive, "KEYRING", tmp_path / "keyring.gpg")
    monkeypatch.setenv("LAKEML_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv(mirrors.MIRROR_SETTING, f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive.open_suite.cache_clear()
    yield mirror
    archive.open_suite.cache_clear()
    server.shutdown()
    server.server_close()


def test_a_toolset_has_its_packages_and_their_libraries_and_is_fetched_once(mirror):
    root = TOOLS.fetched()
    assert {path.name for path in (root / "usr/share").iterdir()} == {"tool", "library"}
    assert (root / "usr/share/tool/link").resolve() == root / "usr/share"
    mirror.requests.clear()
    assert TOOLS.fetched() == root and not mirror.requests


def test_an_interrupted_download_is_explained_and_the_next_try_keeps_what_was_whole(mirror):
    mirror.cut_short.add("/library.deb")
    with pytest.raises(LakemlError, match=r"cannot download .*library\.deb.*try again"):
        TOOLS.fetched()
    assert not TOOLS.is_fetched
    mirror.cut_short.clear()
    mirror.requests.clear()
    assert (TOOLS.fetched() / "usr/share/tool/data").read_text() == "tool"
    assert mirror.requests == ["/library.deb"]


def test_a_root_that_a_killed_command_left_half_built_is_built_again(mirror):
    (TOOLS.root / "usr/share/half").mkdir(parents=True)
    assert not (TOOLS.fetched() / "usr/share/half").exists()


def test_a_cache_that_was_moved_is_fetched_again(mirror, tmp_path, monkeypatch):
    TOOLS.fetched()
    monkeypatch.setenv("LAKEML_CACHE", str((tmp_path / "cache").rename(tmp_path / "moved")))
    assert (TOOLS.fetched() / "usr/share/tool/link").resolve().is_relative_to(tmp_path / "moved")


def _edit_release(mirror):
    path = mirror.suite / "InRelease"
    path.write_text(path.read_text().replace("Codename:", "Label: changed\nCodename:"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_edit_release, "is not signed by Debian"),
        (lambda mirror: archive.KEYRING.write_bytes(b""), "is not signed by Debian"),
        (lambda mirror: mirror.sign("Codename: buster"), "is not signed by Debian as trixie"),
        (
            lambda mirror: mirror.sign(
                "Codename: trixie\nValid-Until: Sat, 01 Jan 2000 00:00:00 UTC"
            ),
            "expired on",
        ),
        (lambda mirror: mirror.index.write_bytes(lzma.compress(b"")), "signed checksum"),
        (lambda mirror: (mirror.folder / "tool.deb").write_text("other"), "signed checksum"),
        (lambda mirror: (mirror.folder / "tool.deb").unlink(), "the mirror lacks"),
        (lambda mirror: shutil.rmtree(mirror.suite), "the mirror lacks"),
    ],
)
def test_a_bad_mirror_is_refused_with_the_setting_that_changes_it(mirror, damage, message):
    damage(mirror)
    with pytest.raises(LakemlError, match=f"{message}.*set LAKEML_DEBIAN_MIRROR"):
        TOOLS.fetched()
    assert not TOOLS.is_fetched


def test_a_package_that_the_mirror_lacks_is_named(mirror):
    with pytest.raises(LakemlError, match="has no package linux-image-amd64 in trixie: set "):
        archive.open_suite("trixie").closure(["linux-image-amd64"])


def test_too_little_disk_is_found_before_any_download(mirror, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1))
    with pytest.raises(LakemlError, match=r"too little disk for the tools.*LAKEML_CACHE"):
        TOOLS.fetched()
    assert not [path for path in mirror.requests if path.endswith(".deb")]


def test_without_a_network_setup_ends_in_one_line(tmp_path, monkeypatch):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv(mirrors.MIRROR_SETTING, f"http://127.0.0.1:{unserved.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("LAKEML_CACHE", str(tmp_path))
        assert "check the network" in refusal("setup")


@pytest.mark.parametrize(
    ("sources", "main", "security"),
    [
        (
            "deb http://vendor.invalid/apt bookworm main\n"
            "deb http://near.invalid/debian bookworm main\n"
            "deb http://safe.invalid/debian-security bookworm-security main\n",
            "http://near.invalid/debian",
            "http://safe.invalid/debian-security",
        ),
        (
            "deb http://ubuntu.invalid/ubuntu noble main\n"
            "deb http://browser.invalid/deb stable main\n",
            "http://default.invalid/debian",
            "http://default.invalid/debian-security",
        ),
    ],
)
def test_the_mirror_is_the_hosts_or_else_debootstraps(
    sources, main, security, tmp_path, monkeypatch
):
    need(shutil.which("apt-get"), "needs apt")
    (tmp_path / "sources.list").write_text(sources)
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "-";'
    )
    (tmp_path / "debootstrap").write_text('DEF_MIRROR="http://default.invalid/debian"\n')
    (tmp_path / "debootstrap").chmod(0o755)
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv(mirrors.MIRROR_SETTING, raising=False)
    assert mirrors.mirrors_of("trixie-backports")[0] == main
    assert mirrors.mirrors_of("bookworm-security")[0] == security

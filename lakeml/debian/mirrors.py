"""Chooses the Debian mirrors to fetch from."""

import os
import re
import shutil
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.system.files import run_tool, search_path
from lakeml.system.packages import install_hint

MIRROR_SETTING = "LAKEML_DEBIAN_MIRROR"
SECURITY_SETTING = "LAKEML_DEBIAN_SECURITY_MIRROR"
_DEBIAN_SUITE = re.compile(r"bullseye|bookworm|trixie|forky|sid|(old|un)?stable|testing")
# Other vendors use these suite names too, so they count only if the URL contains /debian.
_COMMON_SUITE = re.compile(r"(old|un)?stable|testing")


def _apt_mirrors(security: bool) -> list[str]:
    """Return the mirrors in this machine's apt sources that serve a Debian suite."""
    if not shutil.which("apt-get"):
        return []
    sources = run_tool(
        *("apt-get", "indextargets", "--no-release-info"),
        *("--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)"),
        failure=f"apt cannot read its sources: mend them, or set {MIRROR_SETTING}",
    )
    mirrors = []
    for suite, component, url in re.findall(r"^(\S+) (\S+) (\S+)$", sources, re.MULTILINE):
        is_wanted = _DEBIAN_SUITE.match(suite) and suite.endswith("-security") == security
        if not is_wanted or component != "main":
            continue
        if _COMMON_SUITE.match(suite) and "/debian" not in url:
            continue
        # Debian's cloud images name a file that lists the mirrors.
        if listing := re.fullmatch(r"mirror\+file:/*(/.*?)/?", url):
            mirrors += re.findall(r"^\w+://\S+", Path(listing[1]).read_text(), re.MULTILINE)
        else:
            mirrors.append(url)
    return mirrors


def _debootstrap_mirrors() -> list[str]:
    """Return debootstrap's default mirror. Every major distribution packages that program."""
    if not (script := shutil.which("debootstrap", path=search_path())):
        return []
    return re.findall(r'^DEF_MIRROR="(.+)"', Path(script).read_text(), re.MULTILINE)


def mirrors_of(suite: str) -> list[str]:
    """Return the URLs to try for a suite, best first. A mirror that is set is the only one."""
    security = suite.endswith("-security")
    if security and (chosen := os.environ.get(SECURITY_SETTING)):
        return [chosen.rstrip("/")]
    chosen = os.environ.get(MIRROR_SETTING)
    main = [chosen] if chosen else _apt_mirrors(security=False) + _debootstrap_mirrors()
    # Other vendors use Debian's suite names too, but seldom its folder's name.
    main.sort(key=lambda url: not url.rstrip("/").endswith("/debian"))
    # Mirrors keep the security archive beside the main one.
    mirrors = [url.rstrip("/") + "-security" * security for url in main]
    if security and not chosen:
        mirrors[:0] = [url.rstrip("/") for url in _apt_mirrors(security=True)]
    if not mirrors:
        raise LakemlError(
            f"this machine names no Debian mirror: set {MIRROR_SETTING} to one, "
            f"or run `{install_hint('debootstrap')}` to use debootstrap's default"
        )
    return list(dict.fromkeys(mirrors))


def apt_proxies() -> dict[str, str]:
    """Return the proxies that apt is configured with, by URL scheme."""
    if not shutil.which("apt-config"):
        return {}
    settings = run_tool("apt-config", "dump", failure="apt cannot read its configuration")
    return dict(re.findall(r'^Acquire::(https?)::Proxy "(http.+)";', settings, re.MULTILINE))

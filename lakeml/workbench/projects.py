"""`lakeml new`: writes a small working project, from the templates beside this file."""

import keyword
import re
from importlib import util
from pathlib import Path

import jinja2

from lakeml.config import loading
from lakeml.errors import LakemlError, check_known
from lakeml.system.files import write_text

_TEMPLATE = Path(__file__).with_name("template")
# The kinds of BPF policy, each of which has a folder of templates.
BPF_KINDS = ("sched_ext", "tcp")
# YAML reads these as something other than text.
_NO_TEXT = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z](_?[a-z0-9]){0,23}", name) or len(name) > 24:
        raise LakemlError(
            f"{name!r} cannot name a package and a slot: use a-z, then up to 23 of a-z, 0-9 and _"
        )
    is_config = any(
        name in loading.choices(group) for group in ("experiment", "probe", "task", "tuning")
    )
    is_module = (spec := util.find_spec(name)) and spec.origin
    if is_config or is_module or keyword.iskeyword(name) or name in (*_NO_TEXT, "scratch"):
        raise LakemlError(f"the name {name!r} is taken, by lakeml or by Python: choose another")


def create(folder: Path, module: bool = False, bpf: str | None = None) -> None:
    """Write a project that is named like its folder, maybe with a kernel module or a BPF policy."""
    if bpf is not None:
        check_known("kind of BPF policy", bpf, BPF_KINDS)
        if module:
            raise LakemlError("a BPF policy needs no kernel module: give --bpf or --module")
    _check_name(name := folder.name)
    if folder.exists() and any(folder.iterdir()):
        raise LakemlError(f"{folder}: is not empty: choose another name")
    folders = [_TEMPLATE / "common", _TEMPLATE / (bpf or "probe")]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders), trim_blocks=True, keep_trailing_newline=True
    )
    for template in environment.list_templates():
        if module or "/kmod/" not in template:
            text = environment.get_template(template).render(name=name, module=module, bpf=bpf)
            write_text(folder / template.removesuffix(".jinja").replace("NAME", name), text)

"""The manual's commands and links. tests/kernel runs those that need a guest."""

import re

import pytest
import typer

from lakeml.cli.main import app
from lakeml.config import loading
from support import ROOT, commands_in, lakeml

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
ROOT_COMMAND = typer.main.get_command(app)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_flags_and_keys_that_exist(page):
    for words in (words for block in commands_in(page) for words in block):
        words = [word if "=" in word and word[0] != "[" else word.strip("[]") for word in words]
        command = ROOT_COMMAND
        for word in words[: words.index("--") if "--" in words else None]:
            if word.startswith("-"):
                flags = {flag for each in command.params for flag in each.opts}
                assert word in flags or command.name == "run", words
            elif hasattr(command, "commands") and not word.isdigit():
                command = command.commands[word]
        if words[0] in ("run", "collect", "train", "shadow", "adapt", "tune"):
            if "--config-dir" in words or any(".yaml" in it or "=NAME" in it for it in words):
                continue
            keys = [word.split(",")[0] if "-m" in words else word for word in words if "=" in word]
            loading.compose([f"+{words[0]}=default"] * (words[0] in ("adapt", "tune")) + keys)


def test_every_command_is_in_the_manual():
    text = (ROOT / "docs/reference/commands.md").read_text()
    assert not [name for name in ROOT_COMMAND.commands if f"`lakeml {name}" not in text]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = ROOT / page
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / file if file else path
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in titles]


def test_the_workbench(tmp_path):
    (tmp_path / "traces").symlink_to(ROOT / "traces")
    less = {
        "run": ["seeds=1", "model.max_epochs=2"],
        "tune": ["tune.trials=3", "model.max_epochs=2"],
    }
    less["tune"].append("tune.budget_ns=1000000")
    # tests/workbench has the first block, `lakeml reproduce`.
    commands = [
        words for block in commands_in("docs/how-to/run-experiments.md")[1:] for words in block
    ]
    shown = [lakeml(*words, *less.get(words[0], []), cwd=tmp_path).stdout for words in commands]
    assert "quantize=int16" in shown[1] and "sched-6.1 " in shown[-1]

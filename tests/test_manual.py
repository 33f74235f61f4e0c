"""The manual's commands. `make docs` checks its links, and tests/kernel runs what needs a guest."""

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
            if re.match(r"-\D", word):
                flags = {
                    flag
                    for option in command.params
                    for flag in option.opts + option.secondary_opts
                }
                assert word in flags or command.name == "run", words
            elif hasattr(command, "commands") and not word.isdigit():
                command = command.commands[word]
        if words[0] in ("run", "collect", "train", "shadow", "adapt", "tune"):
            if "--config-dir" in words or re.search(r"\.yaml|=NAME", " ".join(words)):
                continue
            keys = [word.split(",")[0] if "-m" in words else word for word in words if "=" in word]
            loading.compose([f"+{words[0]}=default"] * (words[0] in ("adapt", "tune")) + keys)


def test_the_links_of_the_readme_lead_somewhere():
    path = ROOT / "README.md"
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / file if file else path
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            words = (re.sub(r"[^\w -]", "", title) for title in titles)
            assert anchor in [title.lower().replace(" ", "-") for title in words]


def test_the_workbench(tmp_path):
    (tmp_path / "traces").symlink_to(ROOT / "traces")
    less = {
        "run": ["seeds=1", "model.max_epochs=2"],
        "tune": ["tune.trials=3", "model.max_epochs=2"],
    }
    less["tune"].append("tune.budget_ns=1000000")
    # tests/workbench has `lakeml reproduce` and a cluster's launcher.
    commands = [
        words
        for block in commands_in("docs/how-to/run-experiments.md")
        for words in block
        if words[0] not in ("reproduce", "top") and "submitit" not in str(words)
    ]
    shown = {
        words[0]: lakeml(*words, *less.get(words[0], []), cwd=tmp_path).stdout for words in commands
    }
    assert "quantize=int16" in shown["compare"] and "sched-6.1 " in shown["evaluate"]

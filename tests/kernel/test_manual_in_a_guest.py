import pytest

from support import commands_in, lakeml

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("page", "marker", "expected"),
    [
        ("docs/getting-started.md", "out=sched.parquet", "shadow"),
        slow("docs/reference/mirror.md", "m0.parquet", "enforce"),
        slow("docs/reference/live.md", "out=adapted", "serves; report: "),
    ],
)
def test_a_block_runs(kernel, page, marker, expected, tmp_path):
    (block,) = (block for block in commands_in(page) if any(marker in words for words in block))
    less = {"collect": ["workload.seconds=5"], "train": ["model.max_epochs=3"]}
    less = less if page == "docs/getting-started.md" else {}
    # `lakeml adapt` names its report on stderr, after its progress.
    stream = "stderr" if page == "docs/reference/live.md" else "stdout"
    shown = [
        getattr(lakeml(*words, *less.get(words[0], []), cwd=tmp_path), stream)
        for words in block
        if words != ["guest", "down"]
    ]
    assert expected in "".join(shown)

import shutil

import pytest

from fuzz import fuzzers
from support import need

RUNS = {"image": 3000, "sbpf": 3000, "importers": 500, "model_file": 3000, "program_file": 3000}


@pytest.mark.parametrize("name", fuzzers.NAMES)
def test_a_short_seeded_run_finds_nothing(name, tmp_path):
    need(shutil.which("clang"), "needs clang")
    fuzzers.prepare(name, tmp_path)
    runs = RUNS.get(name, 20_000)
    tried, reached, _ = fuzzers.run(name, tmp_path, "-seed=1", f"-runs={runs}")
    assert tried == runs and reached > 10

"""Which overrides are refused, and with what reason."""

import re

import pytest

from lakeml import LakemlError
from lakeml.config import loading, overrides

EXPERIMENT = """# @package _global_
experiment:
  name: mine
  script: unused
  uses: [model, quantize, init, mine]
  uses_with_kernel: [workload]
mine:
  size: ${oc.select:scale,1}
  first: ${seed}
"""


@pytest.fixture
def checked(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(EXPERIMENT)

    def compose_and_check(words):
        config = loading.compose(["experiment=mine", *words.split()], tmp_path)
        overrides.check_experiment_overrides(config)
        return config

    return compose_and_check


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        ("model.hidden=[4] quantize=int8 mine.size=2", "model.hidden quantize mine.size"),
        ("hydra/launcher=submitit_local hydra.run.dir=out", "hydra hydra.run.dir"),
        ("target=ssh target.host=unused workload=files", "target target.host workload"),
        ("guest.cpus=2", "guest.cpus"),
        ("workload=fio fio.bs=4k", "workload fio.bs"),
        ("+width=8 model.hidden=[${width}]", "model.hidden"),
        ("+tag=a hydra.run.dir=runs/${tag}", "hydra.run.dir"),
    ],
)
def test_accepted(checked, words, keys):
    assert checked(words).overridden == ["experiment", *keys.split()]


def test_references_are_resolved_once(checked):
    config = checked(r"+width=8 model.hidden=[${width}] workload=command workload.command=\${HOME}")
    assert (config.model.hidden, config.workload.command) == ([8], r"\${HOME}")


def test_a_key_that_only_a_file_refers_to_is_accepted(checked):
    assert checked("+scale=3 seed=7").sections["mine"] == {"size": 3, "first": 7}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("seeds=2", "does not use seeds: leave it out. It uses target, model, quantize, init, "),
        ("+mines=2", "does not use mines"),
        ("target=none workload=fio fio.bs=4k", "workload would have no effect"),
        ("seeds=2 hydra.run.dir=runs/${seeds}", "does not use seeds"),
        ("target=none workload=files", "workload would have no effect, because target=none has"),
        ("target=local guest.cpus=2", "because the target is local, and not guest"),
        ("model.kind=tree model.hidden=[4]", "model.hidden would have no effect, because model.k"),
        ("model.trees=3", "because model.kind is network"),
        ("model.kind=forest quantize=int8", "because a forest is always quantized exactly"),
        ("init=old.safetensors model.hidden=[4]", "because the model of init= sets the layers"),
    ],
)
def test_refused(checked, words, message):
    with pytest.raises(LakemlError, match=re.escape(message)):
        checked(words)


def test_an_experiment_without_a_list_accepts_any_key(checked):
    assert checked("experiment.uses=null seeds=2").seeds == 2

"""BPF programs ask a slot for decisions, and report their outcomes."""

import errno
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from bpf_cases import FALLBACK, Case, loaded, loaded_cases, need_kfuncs, parameter
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.tree import DecisionTreeRegressor

from lakeml import LakemlError, quantize
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.build import CORE
from lakeml.target.doctor import bpf_support
from lakeml.target.kernels import guest_kernel
from support import above, inside, lakeml, until

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]

FEATURES = ["a", "b", "c", "d"]
SOURCES = ["syscall", "switch", "interrupt", "softirq", "socket", "packet", "scheduler"]


@pytest.fixture
def cases(core, guest, compiled):
    need_kfuncs(core, guest)
    with loaded_cases(core, compiled) as cases:
        yield cases


def fitted(estimator, x, y, **options):
    with warnings.catch_warnings(action="ignore"):
        return quantize(estimator.fit(x, y), x, **options)


def differing_models():
    """Return networks of each precision, a classifier and a tree, for features of one byte."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.integers(0, 256, (2000, 4)), columns=FEATURES)
    x.iloc[0], x.iloc[1] = 0, 255
    models = []
    for seed, precision in enumerate(["int8", "int16", "int32"]):
        with warnings.catch_warnings(action="ignore"):
            net = MLPRegressor(hidden_layer_sizes=(16, 8), max_iter=1, random_state=seed).fit(
                x, x["a"]
            )
        # One step of the integer score is then more than 1, so rounding hides no bit.
        net.coefs_[-1] *= 1e9
        models.append(quantize(net, x, precision=precision))
        assert models[-1].parts.score_unit > 2
    classifier = MLPClassifier((16,), max_iter=5, random_state=0)
    tree = DecisionTreeRegressor(max_depth=6)
    return [
        *models,
        fitted(classifier, x, x["b"] // 32, precision="int16"),
        fitted(tree, x, rng.integers(1000, 10**6, len(x)) + 0.1),
    ]


@pytest.mark.parametrize(
    "pushes",
    [
        pytest.param(30, marks=pytest.mark.live_on("latest")),
        pytest.param(1000, marks=pytest.mark.slow),
    ],
)
def test_every_answer_is_that_of_a_model_that_served(core, guest, compiled, tmp_path, pushes):
    need_kfuncs(core, guest)
    models = differing_models()
    images = [tmp_path / f"{index}.image" for index in range(len(models))]
    for path, model in zip(images, models, strict=True):
        path.write_bytes(model.image)
    has_scheduler = guest.series == "latest"
    defines = {"GAP_NS": 15_000 * pushes} | ({"HAS_SCHEDULER": 1} if has_scheduler else {})
    with loaded(core, "asker", **defines) as read:
        core.slots.set_mode("asked", Mode.ENFORCE)
        printed = core.programs.run(*map(str, [compiled("pusher"), "asked", pushes, *images]))
        recorded = read()[:65536]
        assert core.slots.status("asked").mode == "enforce"

    began, ended = np.array(printed.split(), np.int64).reshape(pushes, 2).T
    rows = pd.DataFrame(recorded, columns=["after", "before", "source", "answer", *FEATURES])
    rows = rows[(rows["after"] > 0) & (rows["before"] > ended[0])]
    answers = np.array([model.predict(rows[FEATURES]) for model in models], float)
    # The kernel rounds to thousandths, and then to a whole number.
    is_equal = np.abs(answers - rows["answer"].to_numpy()) < 0.501
    # The last push that had ended before the call, up to the last that had begun by its end.
    first = ended.searchsorted(rows["before"].to_numpy()) - 1
    last = began.searchsorted(rows["after"].to_numpy()) - 1
    answering = np.full(len(rows), -1)
    for offset in range(len(models)):
        fits = is_equal[(first + offset) % len(models), np.arange(len(rows))]
        answering = np.where(fits & (first + offset <= last), first + offset, answering)
    counts = rows["source"].map(dict(enumerate(SOURCES))).value_counts()
    print(f"{len(rows)} answers, of {len(set(answering))} pushes: {counts.to_dict()}")
    assert not (answering < 0).any(), rows.assign(model=first % len(models))[answering < 0]
    assert (last - first <= 1).mean() > 0.99
    assert len(set(answering)) > 0.9 * pushes
    assert set(counts[counts > 20].index) == set(SOURCES[: None if has_scheduler else -1])


def test_only_enforce_returns_the_models_answer(core, cases):
    core.slots.push("pick", above("x", 100).image)
    calls = (Case.PICK, 1, 90), (Case.PICK, 2, 110)
    for mode, answers, counted in [
        (Mode.OFF, [FALLBACK, FALLBACK], (0, 0)),
        (Mode.SHADOW, [FALLBACK, FALLBACK], (2, 0)),
        (Mode.ENFORCE, [0, 1], (4, 2)),
    ]:
        core.slots.set_mode("pick", mode)
        assert cases.results(*calls) == answers
        counters = core.slots.status("pick").counters
        assert (counters.calls, counters.overridden) == counted


def test_bad_input_gets_the_fallback_and_is_counted(core, cases):
    def counters(slot):
        return core.slots.status(slot).counters

    x = pd.DataFrame({"x": np.arange(200)})
    costly = fitted(MLPClassifier((80, 80), max_iter=1), x, x["x"] > 100, precision="int8")
    for slot in ("pick", "size", "arm"):
        core.slots.set_mode(slot, Mode.ENFORCE)
    assert cases.results((Case.PICK, 0, 110)) == [FALLBACK]
    with pytest.raises(LakemlError) as refused:
        core.slots.push("pick", costly.image)
    assert refused.value.errno == errno.E2BIG
    assert cases.results((Case.PICK, 0, 110)) == [FALLBACK]
    assert counters("pick").without_model == 2

    core.slots.push("pick", above("x", 100).image)
    calls = [(case, 0, 110) for case in (Case.PICK, Case.TOO_LONG, Case.CHANGED)]
    assert cases.results(*calls) == [1, FALLBACK, FALLBACK]
    assert counters("pick").mismatched == 2

    identity = above("x", 100, DecisionTreeRegressor)
    core.slots.push("size", identity.image)
    calls = [(Case.SIZE, 0, value) for value in (89, 90, 110, 111)]
    assert cases.results(*calls) == [FALLBACK, 90, 110, FALLBACK]
    assert counters("size").out_of_bounds == 2
    core.slots.push("arm", identity.image)
    assert cases.results((Case.ARM, 0, 100)) == [2]
    assert counters("arm").out_of_bounds == 1


def test_an_unknown_slot_is_counted_and_appears_if_it_is_valid(core, cases):
    assert cases.results((Case.LATE, 0, 0)) == [FALLBACK]
    until(lambda: core.slots.find("late"))
    assert core.slots.status("late").declaration.features == ["x"]
    assert cases.results((Case.LATE, 0, 0), (Case.INVALID, 0, 0)) == [FALLBACK, FALLBACK]
    assert json.loads(lakeml("status", "--json").stdout)["bpf_unknown_calls"] == 2
    assert not core.slots.find("invalid")
    assert b"two features have the same name" in core.programs.run("dmesg")


def test_a_call_from_inside_a_call_gets_its_fallback(core, guest, compiled):
    need_kfuncs(core, guest)
    with loaded_cases(core, compiled, NESTED='"lakeml_binding_decide"') as cases:
        core.slots.push("pick", above("x", 100).image)
        core.slots.set_mode("pick", Mode.ENFORCE)
        assert cases.results((Case.PICK, 0, 110)) == [1]
        assert cases.nested()[0] == FALLBACK
        assert parameter(core, "bpf_skipped_calls") == "2"


def test_the_module_cannot_be_unloaded_under_a_program(core, cases):
    def references():
        return int(core.programs.run("cat", "/sys/module/lakeml/refcnt"))

    # With every descriptor of /dev/lakeml closed, only the program holds the module.
    assert inside(core, "sh", "-c", "ls -l /proc/*/fd 2>/dev/null | grep /dev/lakeml")[1] == ""
    assert references() == 1
    status, output = inside(core, "rmmod", CORE)
    assert status and "in use" in output
    assert cases.results((Case.PICK, 0, 0)) == [FALLBACK]


def test_outcomes_score_the_model_and_its_trial_and_a_rollback_answers_again(core, cases):
    core.slots.push("pick", above("x", 100).image)
    core.slots.ioctl(Ioctl.TRIAL, "pick", above("x", 110).image)
    core.slots.set_mode("pick", Mode.ENFORCE)
    decisions = [(Case.PICK, key, x) for key, x in enumerate((95, 105, 115, 115))]
    # The outcomes come in another order. One decision has none, one has two, and key 9 is unknown.
    outcomes = [(Case.PICK_OUTCOME, key, label) for key, label in ((2, 1), (0, 0), (1, 0))]
    outcomes += [(Case.PICK_OUTCOME, 2, 0), (Case.PICK_OUTCOME, 9, 0)]
    assert cases.results(*decisions, *outcomes)[:4] == [0, 1, 1, 1]
    status = core.slots.status("pick")
    assert (status.counters.scored, status.counters.agreed) == (3, 2)
    assert (status.trial_counters.scored, status.trial_counters.agreed) == (3, 3)

    core.slots.push("pick", above("x", 110).image)
    assert cases.results((Case.PICK, 0, 105)) == [0]
    core.slots.rollback("pick")
    assert cases.results((Case.PICK_OUTCOME, 0, 0), (Case.PICK, 0, 105)) == [0, 1]
    assert core.slots.status("pick").counters.scored == 0

    core.slots.push("size", above("x", 100, DecisionTreeRegressor).image)
    core.slots.set_mode("size", Mode.SHADOW)
    cases.run((Case.SIZE, 0, 100), (Case.SIZE_OUTCOME, 0, 107), repeats=5)
    counters = core.slots.status("size").counters
    assert (counters.scored, counters.mae) == (5, 7)


@pytest.mark.live_on("6.1", "latest")
def test_doctor_knows_whether_the_module_has_kfuncs(core, guest):
    linux = guest_kernel(guest.config.kernel)
    kfuncs, sched_ext = bpf_support(linux.release, linux.headers)
    assert kfuncs.present == (parameter(core, "kfuncs") == "Y")
    assert sched_ext.present == (not inside(core, "test", "-e", "/sys/kernel/sched_ext")[0])
    if guest.series == "6.1":
        assert not kfuncs.present and "Linux 6.12 or later" in kfuncs.remedy
        core.slots.push("scratch", above("x", 100).image)
        assert core.slots.infer("scratch", np.int64(110).tobytes())[:8] == np.int64(1).tobytes()
    else:
        assert kfuncs.present or guest.series == "debug"

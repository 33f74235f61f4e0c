"""What several test files share."""

import dataclasses
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from random_graphs import graph_numbers, random_graph_layer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from lakeml import quantize
from lakeml.debian import toolsets
from lakeml.kernel import abi
from lakeml.kernel.abi import Activation, Mode
from lakeml.models import reference
from lakeml.models.fallback import as_numbers
from lakeml.models.integer import Dense, Fallback, Fills, Forest, Graph, Inputs, IntegerNet, Lstm
from lakeml.target.kernels import DEFAULT_KERNEL, KERNELS, is_fetched

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("LAKEML_TEST_DATA", ROOT.parent / "shared/data"))
LAKEML = str(Path(sys.executable).with_name("lakeml"))
# The guest kernels to test. The first also runs the tests that are marked `one_kernel`.
TESTED_KERNELS = os.environ.get("LAKEML_TEST_KERNELS", "").split() or list(KERNELS)
INT64 = np.iinfo(np.int64)

public = pytest.mark.skipif(
    not SHARED.exists(), reason="the public data is not beside the checkout"
)


def lakeml(*arguments, check=True, **options):
    done = subprocess.run(
        [LAKEML, *map(str, arguments)],
        capture_output=True,
        text=True,
        **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
        **options,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(*arguments, **options):
    """The last line that a failing command printed."""
    done = lakeml(*arguments, check=False, **options)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr.splitlines()[-1]


def commands_in(page):
    """For each shell block of a page of the manual, the arguments of its lakeml commands."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text().replace("\\\n", ""), re.S)
    lines = ([shlex.split(line, comments=True) for line in each.splitlines()] for each in blocks)
    return [[words[1:] for words in block if words[:1] == ["lakeml"]] for block in lines]


def need(condition, reason):
    """Skip, or under `make test` fail, where the machine lacks something."""
    if not condition:
        (pytest.fail if os.environ.get("LAKEML_TEST_SKIPS") == "fail" else pytest.skip)(reason)


def until(condition, seconds=300, interval=0.05):
    """Call ``condition`` until it returns something true, and return that.

    The deadline only ends a test that is going to fail, so it suits the slowest host.
    """
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"the condition has been false for {seconds} s"
        time.sleep(interval)
    return found


def until_long_enough(run, seconds):
    """Call ``run`` with a duration that doubles, until it returns something true, and return that.

    It is for work whose duration is fixed before it starts. ``run`` asserts what must hold for any
    duration, and returns whether it has also seen what only enough time can bring about.
    """
    for factor in (1, 2, 4, 8):
        if found := run(factor * seconds):
            return found
    pytest.fail(f"even a run of {8 * seconds} s was not enough")


def guest_processes():
    """The running guests of this test, which is known by its LAKEML_GUEST."""
    mark = f"LAKEML_GUEST={os.environ['LAKEML_GUEST']}\0".encode()
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if b"qemu-system" in (entry / "cmdline").read_bytes().split(b"\0")[0] and (
                mark in (entry / "environ").read_bytes()
            ):
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def above(feature, limit, kind=DecisionTreeClassifier):
    """A tree that says whether ``feature`` is above a limit, or as a regression gives its value."""
    x = pd.DataFrame({feature: np.arange(limit - 20, limit + 21)})
    y = x[feature] > limit if kind is DecisionTreeClassifier else x[feature]
    return quantize(kind().fit(x, y), x)


def random_inputs(rng, count, top):
    entries = []
    spans = [0, 1, 9, top, 1000, 2**22, 2**33, 2**64 - 1]
    exact, with_logs = rng.random(2) < 0.3
    for _ in range(count):
        log = with_logs and rng.random() < 0.5
        low = int(rng.choice([0, -5, INT64.min]))
        span = min(top if exact else 2**64, spans[rng.integers(len(spans))], INT64.max - low)
        low, span = (-(2**22), 2**23) if log and not exact else (low, span)
        drop = max(0, span.bit_length() - 32)
        shift = int(rng.integers(0, 17)) if span <= top else (span >> drop).bit_length() + 12
        shift = 0 if exact else shift
        multiplier = min((top << shift) // max(span >> drop, 1), 2**31 - 1)
        entries.append((low, low + span, multiplier, drop, shift, rng.choice([0, 3, 18]), log))
    return Inputs(*np.array(entries, np.int64).T)


def random_dense(rng, shape, top, activation, next_top, dtype, extreme):
    """A layer whose sums come close to the limit of 32 bits, or of its weights."""
    outputs, inputs = shape
    largest = min(np.iinfo(dtype).max, (2**31 - 1) // (inputs * top) - 1)
    weights = rng.integers(-largest - 1, largest + 1, shape)
    if extreme:
        weights = np.where(rng.random((outputs, 1)) < 0.5, largest, -largest - 1) + 0 * weights
    room = 2**31 - 1 - np.abs(weights).sum(axis=1) * top
    typical = np.abs(weights).sum(axis=1) * top // 8 + 1
    bias = rng.integers(-1, 2, outputs) * (room if extreme else np.minimum(room, typical) // 2)
    knots = None
    if activation == Activation.SCORE:
        scale = rng.choice([1, 77, 2**31 - 1], outputs)
    elif activation == Activation.RELU:
        scale = np.log2(typical / next_top).clip(0, 30) + rng.integers(0, 2, outputs)
    else:
        shift = np.log2(typical / 8000).clip(0, 31).astype(int)
        scale = shift << 16 | rng.choice([16, 31, 300, 32767], outputs)
        knots = rng.integers(0, next_top + 1, abi.KNOTS).astype(np.uint16)
    arrays = weights.astype(dtype), bias.astype(np.int32), scale.astype(np.int32)
    return Dense(*arrays, activation, next_top, knots)


def _net(rng, inputs, layers, outputs):
    one = rng.choice([abi.Head.BINARY, abi.Head.REGRESSION])
    names = [f"x{i}" for i in range(len(inputs.low))]
    return IntegerNet(names, inputs, layers, abi.Head.MULTICLASS if outputs > 1 else int(one))


def random_net(seed, widths, dtype=np.int8, extreme=False, curves=False, steps=0):
    """With ``steps``, the first hidden layers are LSTMs over that many rows of ``widths[0]``."""
    rng = np.random.default_rng(seed)
    choices = [9, 127, 127, 200] if dtype is np.int8 else [127, 4095, 32767]
    tops = [*(int(rng.choice(choices)) for _ in widths[1:]), 0]
    inputs = random_inputs(rng, widths[0] * max(steps, 1), tops[0])
    layers, width = [], widths[0]
    for index, outputs in enumerate(widths[1:]):
        top, next_top = tops[index : index + 2]
        if steps and next_top:
            shape, top = (4 * outputs, width + outputs), max(top, next_top)
            gates = random_dense(rng, shape, top, Activation.CURVE, abi.MAX_LEVEL, dtype, extreme)
            layers.append(Lstm(gates, steps, bool(rng.integers(2)), next_top))
            steps, width = steps if layers[-1].sequence else 0, outputs
            continue
        hidden = Activation.CURVE if curves and rng.random() < 0.5 else Activation.RELU
        activation, shape = (
            hidden if next_top else Activation.SCORE,
            (outputs, width * max(steps, 1)),
        )
        layers.append(random_dense(rng, shape, top, activation, next_top, dtype, extreme))
        width = outputs
    return _net(rng, inputs, layers, widths[-1])


def random_graph(seed, widths, kinds=tuple(abi.OperatorKind), dtype=np.int8, extreme=False):
    """A graph of ``widths[0]`` inputs, whose operators draw their shapes from ``widths``."""
    rng = np.random.default_rng(seed)
    choices = [9, 127, 127, 127, 127, 200] if dtype is np.int8 else [127, 4095, 32767]
    inputs = random_inputs(rng, widths[0], top := int(rng.choice(choices)))

    def dense(*arguments):
        return random_dense(rng, *arguments, dtype, extreme)

    layer = random_graph_layer(rng, inputs, top, kinds, widths, choices, dense)
    return _net(rng, inputs, [layer], widths[-1])


def with_fallback(net, seed):
    """The network, with a fallback of random numbers that span many powers of two."""
    rng = np.random.default_rng(seed)

    def numbers(*shape):
        sizes = 2.0 ** rng.integers(-spread, spread + 1, shape) * (rng.random(shape) < 0.9)
        return as_numbers(rng.normal(size=shape) * sizes)

    spread, inputs = rng.choice([1, 1, 10, 300]), len(net.features)

    def weights():
        if isinstance(net.layers[0], Graph):
            return graph_numbers(net.layers[0], numbers)
        shapes = [getattr(layer, "gates", layer).weights.shape for layer in net.layers]
        return [numbers(outputs, width + 1) for outputs, width in shapes]

    gain = numbers(inputs)
    gain[:, 1] -= rng.choice([0, 30, 60], inputs) * (gain[:, 0] != 0)
    fallback = Fallback(
        rng.choice([0, 7, INT64.min, INT64.max], inputs, p=[0.6, 0.3, 0.05, 0.05]),
        gain,
        weights(),
        int(rng.integers(2**16)),
        as_numbers(2.0 ** rng.integers(0, 50)),
        int(rng.choice([0, 0, 2**20, 2**50, abi.EVERY_ROW])),
    )
    return dataclasses.replace(net, fallback=fallback)


def _with_flags(rng, forest, stage, categories, missing, shared):
    inner = np.flatnonzero(forest.height)
    flags, sets = np.zeros(len(forest.left), np.int64), rng.integers(0, 2**64, 9, np.uint64)
    flags[inner] = abi.BRANCH_MISSING_RIGHT * (rng.random(len(inner)) < missing)
    # Such an input's range is a little wider than its sets, and a few other branches test it too.
    is_category = rng.random(forest.inputs) < categories
    stage.low[is_category], stage.high[is_category], stage.multiplier[is_category] = -3, 200, 0
    for at in inner[is_category[forest.input[inner]]]:
        forest.threshold[at] = rng.integers(-3, 200)
        if rng.random() < 0.8:
            flags[at] |= abi.BRANCH_CATEGORICAL
            forest.threshold[at] = rng.integers(7) | rng.integers(1, 4) << 32
    for at in inner[rng.random(len(inner)) < shared]:
        forest.left[at] = forest.left[rng.choice(inner[forest.height[inner] <= forest.height[at]])]
    return dataclasses.replace(forest, flags=flags, sets=sets if is_category.any() else None)


def random_forest(
    seed, inputs, outputs, trees, categories=0.0, missing=0.0, shared=0.0, depth=6, pruned=0.2
):
    """The floats are shares: of inputs that are categorical, of branches that send a missing
    value right, of branches that have another's children, and of those that are cut off."""
    rng = np.random.default_rng(seed)
    stage = random_inputs(rng, inputs, 127)
    stage.log[:] = 0
    branches, roots = [], []

    def grow(index, depth):
        if depth == 0 or rng.random() < pruned:
            branches[index] = (INT64.max, index, 0, 0)
            return 0
        left, input = len(branches), rng.integers(inputs)
        branches.extend([None, None])
        height = 1 + max(grow(left, depth - 1), grow(left + 1, depth - 1))
        threshold = rng.integers(stage.low[input], stage.high[input], endpoint=True)
        branches[index] = (threshold, left, input, height)
        return height

    for _ in range(trees):
        roots.append(len(branches))
        branches.append(None)
        grow(roots[-1], depth)
    value = rng.integers(-(2**31), 2**31, (len(branches), rng.choice([1, outputs])), np.int32)
    base = rng.integers(-(2**33), 2**33, outputs)
    forest = Forest(inputs, base, np.uint32(roots), *np.array(branches, np.int64).T, value)
    if categories or missing or shared:
        forest = _with_flags(rng, forest, stage, categories, missing, shared)
    return _net(rng, stage, [forest], outputs)


def with_fills(net, seed):
    """The model, with about half of the inputs that could taking a missing value."""
    rng, inputs = np.random.default_rng(seed), net.inputs
    is_taken, value = rng.random(len(inputs.low)) < 0.5, np.full(len(inputs.low), abi.MISSING)
    if not isinstance(net.layers[0], Forest):
        is_taken &= reference.out_of_range(inputs, value[None])[0]
        value = rng.integers(inputs.low, inputs.high, endpoint=True)
        is_taken &= ~reference.out_of_range(inputs, value[None])[0]
    return dataclasses.replace(net, fills=Fills(value, is_taken))


def random_rows(net, seed, count):
    """Values inside each input's range, at its ends, and at the ends of 64 bits."""
    rng = np.random.default_rng(seed)
    low, high = net.inputs.low, net.inputs.high
    inside = rng.integers(low, high, (count, len(low)), endpoint=True)
    edges = [inside, low, high, INT64.min, INT64.max, 0]
    picks = rng.choice(len(edges), inside.shape, p=[0.6, 0.2, 0.05, 0.05, 0.05, 0.05])
    picks[:1], picks[1:2] = 4, 3
    return np.choose(picks, edges).astype(np.int64)


def rows_in_range(net, seed, count):
    """Rows whose values are all within their ranges, a third of them at either end."""
    rng, low, high = np.random.default_rng(seed), net.inputs.low, net.inputs.high
    inside = rng.integers(low, high, (count, len(low)), endpoint=True)
    return np.choose(rng.choice(3, inside.shape, p=[0.7, 0.15, 0.15]), [inside, low, high])


def smooth_curves(net, seed):
    """The network, with most curves flat at both ends, and some rising gently in between."""
    rng = np.random.default_rng(seed)
    for layer in net.layers:
        if layer.knots is not None and rng.random() < 0.7:
            if rng.random() < 0.6:
                rises = rng.integers(0, rng.choice([2, 5, 6]), abi.KNOTS)
                layer.knots[:] = rises.cumsum().clip(max=layer.top)
            first, last = np.sort(rng.integers(0, abi.KNOTS, 2))
            layer.knots[:first], layer.knots[last:] = layer.knots[first], layer.knots[last]
    return net


def sparse_net(seed, widths):
    """An 8-bit ReLU network on digits. As in a trained one, about half of its levels are zero."""
    rng = np.random.default_rng(seed)
    inputs = Inputs(*np.array([(0, 9, 1, 0, 0, 0, 0)] * widths[0]).T)
    levels, layers = rng.integers(0, 10, (64, widths[0])), []
    for index, outputs in enumerate(widths[1:]):
        weights = rng.integers(-128, 128, (outputs, levels.shape[1]), np.int8)
        sums = levels @ weights.T
        bias = -np.median(sums, axis=0).astype(np.int32)
        if index == len(widths) - 2:
            layers.append(Dense(weights, bias, np.ones(outputs, np.int32), Activation.SCORE, 0))
            break
        shift = np.log2(sums.std(axis=0) / 30 + 1).astype(int) + rng.integers(-1, 2, outputs)
        layers.append(Dense(weights, bias, shift.clip(0).astype(np.int32), Activation.RELU, 127))
        levels = reference.dense(layers[-1], levels)
    return _net(rng, inputs, layers, widths[-1])


@st.composite
def cases(draw):
    """A net, rows for it, and the reference's answers."""
    seed, kind = (
        draw(st.integers(0, 2**32)),
        draw(
            st.sampled_from(["dense"] * 3 + ["graph"] * 2 + ["shallow", "sparse", "lstm", "forest"])
        ),
    )
    width = st.integers(1, 8) | st.integers(1, 70) | st.sampled_from([128, 257, 600])
    widths = draw(
        st.lists(st.integers(1, 40) if kind in ("lstm", "graph") else width, min_size=2, max_size=5)
    )
    if kind == "forest":
        shares = [draw(st.sampled_from([0, 0.5])) for _ in range(3)]
        trees, depth = draw(st.integers(1, 11) | st.integers(12, 70)), draw(st.integers(1, 8))
        net = random_forest(seed, widths[0], min(widths[-1], 5), trees, *shares, depth)
    else:
        dtype, extreme = draw(st.sampled_from([np.int8, np.int16])), draw(st.booleans())
        steps = draw(st.integers(1, 5)) if kind == "lstm" else 0
        if kind == "shallow":
            widths = [draw(st.integers(1, 16)), widths[0], 1]
        if kind == "graph":
            kinds = draw(st.lists(st.sampled_from(abi.OperatorKind), min_size=1, max_size=5))
            net = random_graph(seed, widths, kinds, dtype, extreme)
        elif kind == "sparse":
            net = sparse_net(seed, [widths[0], *(32 + w % 200 for w in widths[1:]), widths[-1]])
        else:
            net = random_net(seed, widths, dtype, extreme, curves=kind != "shallow", steps=steps)
            net = net if steps else smooth_curves(net, seed)
        net = with_fallback(net, seed) if draw(st.booleans()) else net
    net = with_fills(net, seed) if draw(st.booleans()) else net
    rows = random_rows(net, seed, draw(st.integers(1, 70)))
    if net.fallback or isinstance(net.layers[0], Dense):
        # Most rows are in range, or the fallback would answer all, and the compact form none.
        inside = np.random.default_rng(seed).random((len(rows), 1)) < 0.7
        rows = np.where(inside, rows.clip(net.inputs.low, net.inputs.high), rows)
    return net, rows, reference.evaluate(net, rows)


def need_guest(series=DEFAULT_KERNEL):
    ready = is_fetched(series) and toolsets.GUEST.is_fetched
    need(ready, f"no {series} guest can boot here: run `lakeml setup`")


def inside(kernel, *argv):
    """Run a command in the guest. Returns its status, and both its streams as one text."""
    output = []
    with open(os.devnull) as stdin:
        status = kernel.programs.execute(
            [str(each) for each in argv], lambda frame: output.append(frame.payload), stdin.fileno()
        )
    return status, b"".join(output).decode()


def start_until(marker, *arguments, **options):
    """A lakeml command that has just printed a line with ``marker``."""
    child = subprocess.Popen(
        [LAKEML, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    seen = []
    for line in child.stdout:
        if marker in line:
            return child
        seen.append(line)
    raise AssertionError("".join(seen))


def fake_cuda(folder):
    """For LD_LIBRARY_PATH."""
    source, driver = ROOT / "tests/offload/fake_cuda.c", folder / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", driver], check=True)
    (folder / "libnvidia-ml.so.1").write_bytes(driver.read_bytes())
    return str(folder)


def tree_by_pages(answers, kind=DecisionTreeRegressor):
    """A tree for the slot klocs that answers by a knode's number of pages."""
    rows = pd.DataFrame({"pages": [*answers]})
    return quantize(kind().fit(rows, [*answers.values()]), rows)


def check_klocs(backend, *names, policy="klocs", guard=False):
    """Run those of kernel/klocs_checks.py, and return the slot's status at their end."""
    script = 'printf lakeml-job > /proc/self/comm; cd "$0"; "$@"; exit $?'
    with backend.enforcing(policy, 2**20) as folder:
        program = [backend.kernel.python, "-IS", ROOT / "tests/kernel/klocs_checks.py"]
        backend.kernel.slots.set_mode("klocs", Mode.ENFORCE, guard=guard)
        status, said = inside(backend.kernel, "sh", "-c", script, folder, *program, *names)
        slot = backend.kernel.slots.status("klocs")
    print(said)
    assert status == 0 and said.count(" passed\n") == len(names)
    return slot

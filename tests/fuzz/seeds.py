"""Sound inputs for each fuzzer to start from."""

import re
import runpy
import struct
import tempfile
from pathlib import Path

import numpy as np

from lakeml.kernel import abi
from lakeml.plugins.catalog import TRACE_FORMATS
from lakeml.runner.wire import Frame
from lakeml.subsystems.lambdaio import compiler
from sbpf_cases import Writer
from support import ROOT, above, random_forest, random_graph, random_net, with_fallback, with_fills


def forests():
    for seed in range(6):
        yield random_forest(seed, 3, 2, 2).image()
        yield with_fills(random_forest(seed, 3, 2, 2, 0.7, 0.5, 0.2), seed).image()
        # Enough trees for leaf masks, and then for tree lanes.
        yield random_forest(seed, 3, 2, 20, 0.5, 0.5, 0.1, depth=3).image()
        yield random_forest(seed, 16, 1, 32, 0, 0.5, depth=2, pruned=0).image()


def image():
    yield from forests()
    for seed in range(6):
        for dtype in (np.int8, np.int16):
            yield random_net(seed, [3, 9, 2], dtype, curves=seed > 3).image()
        yield random_net(seed, [2, 3, 2], steps=2).image()
        for kind in abi.OperatorKind:
            graph = random_graph(seed, [3, 2], [kind])
            yield (with_fallback(graph, seed) if seed % 2 else graph).image()
        yield with_fallback(random_net(seed, [3, 4, 2], curves=seed > 3), seed).image()
        yield with_fills(with_fallback(random_net(seed, [4, 3, 1]), seed), seed).image()


def table():
    for op in abi.Op:
        header = abi.TABLE.pack(abi.TABLE_MAGIC, 3, 2, 1, 2, 1, 0, b"f")
        nodes = [(abi.Op.CONST, 0, 0, 0, 0, 7), (abi.Op.ARG, 0, 0, 0, 0, 1), (op, 4, 0, 1, 1, 3)]
        yield header + b"".join(abi.NODE.pack(*it) for it in nodes) + abi.FIELD.pack(b"x", 2, 1)


def sbpf():
    return (Writer(seed).case().image for seed in range(40))


def events():
    from lakeml.config.loading import load
    from lakeml.config.schema import ProbeConfig
    from lakeml.history import points
    from lakeml.history.program import Program
    from lakeml.history.table import EventTable

    for name in ("file_reuse", "run_burst", "tcp_rtt"):
        probe = load("probe", name, ProbeConfig)
        probe.table_size = 7
        program = Program(probe, points.event_types(probe), points.columns_of(probe))
        runs = re.finditer(rb"[^\0]{1,255}", EventTable.for_replay(program).pack())
        patches = b"".join(struct.pack("<HB", run.start(), len(run[0])) + run[0] for run in runs)
        rows = np.random.default_rng(0).choice([*range(12), 252, 253, 254, 255], 400)
        yield b"\0" + patches + bytes(3) + bytes(rows.tolist())


def ring():
    for call in range(40):
        message = struct.pack("<QIiQ3Q", 0, call, 0, 1000, 8, 8, 8)
        yield bytes([64, 64]) + message.ljust(256 + 300, b"\0")


def prefetch():
    return [bytes(range(256)) * 4, bytes([9, 200, 40]) + bytes([50, 1, 0, 0] * 100)]


def gate():
    yield bytes([0, 10, 1, 11, 8, 1, 0, 0, 9, 0, 3, 2])


def _samples():
    files = (ROOT / f"tests/subsystems/test_{name}.py" for name in ("imports", "memory_imports"))
    found = {k: v[0] for file in files for k, v in runpy.run_path(file)["SAMPLES"].items()}
    return found | {"table": 'submit_ms;size;op;"note"\n1.5;0x1000;R;"a;b"\n2e3;512;Write;\n'}


def text():
    return (bytes([choice]) + it.encode() for it in _samples().values() for choice in range(6))


def importers():
    from lakeml.config.loading import compose

    samples = _samples() | {"kml": "10,1.5,2.5,3,256\n\0" + "1\n"}
    samples["mllb"] = ",".join(compose(["task=mllb"]).task.features) + ",can_migrate\n"
    samples["mllb"] += ",".join("1" * 16) + "\n"
    samples["arc"] = "16 8 0 0\n24 64 0 1\n"
    files = {name: sample.encode() for name, sample in samples.items()}
    files["oraclegeneral"] = b"".join(struct.pack("<IQIq", i, 8 * i, 4096, -1) for i in range(24))
    for number, name in enumerate(sorted(TRACE_FORMATS)):
        yield from (bytes([2 * number + skips]) + files[name] for skips in (0, 1))


def stream():
    yield Frame("done", {"result": [1, "a"]}, b"xyz").encode() + Frame("hello", {}).encode()


def netlink():
    def attribute(kind, data):
        return struct.pack("<HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)

    body = attribute(2, b"sched\0") + attribute(3, bytes(8)) + attribute(11, bytes(4))
    body += attribute(15, b"\1") + attribute(13, bytes(abi.COUNTERS.size))
    yield struct.pack("<IHHIIBBH", 20 + len(body), 30, 0, 0, 0, 1, 1, 0) + body


def model_file():
    from torch import nn

    from lakeml import quantize

    network = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1))
    with tempfile.TemporaryDirectory() as folder:
        for model in (above("x", 5), quantize(network, np.arange(40).reshape(20, 2))):
            model.save(path := Path(folder, "model"))
            yield path.read_bytes().replace(b"lakeml.sha256", b"lakeml.absent")


def booster_file():
    import lightgbm
    import pandas as pd
    import xgboost

    x = pd.DataFrame({"a": np.arange(60), "b": pd.Categorical(np.arange(60) % 3 * 7)})
    light = lightgbm.LGBMRegressor(n_estimators=1, min_data_per_group=1, n_jobs=1, verbose=-1)
    yield light.fit(x, x.b == 7).booster_.model_to_string().encode()
    extreme = xgboost.XGBRegressor(n_estimators=1, n_jobs=1, enable_categorical=True)
    booster = extreme.fit(x, x.b == 7).get_booster()
    yield from (bytes(booster.save_raw(form)) for form in ("json", "ubj"))


def program_file():
    yield from list(sbpf())[:2]
    yield b"-- asm\nmov %r0, 1\nlddw %r1, 0x10\nL: jeq %r0, 2, L\nstxw [%r10-4], %r0\nexit\n"
    yield b"-- asm\nlock add [%r1+0], %r2\nbe16 %r0\ncall local f\nf: exit\n-- mem\n00 ff\n"
    yield compiler.bundled("grep")[0].read_bytes()

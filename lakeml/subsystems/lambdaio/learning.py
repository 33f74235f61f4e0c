"""The learned dispatcher. It learns which side gets a whole file done sooner, queues and all."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lakeml.models.model import Model
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio.abi import Side
from lakeml.subsystems.lambdaio.dispatcher import FEATURES
from lakeml.subsystems.lambdaio.drive import Drive
from lakeml.subsystems.lambdaio.params import Stream
from lakeml.subsystems.lambdaio.simulator import Cost, Decider, Simulation

_REQUESTS, _BUFFER, _ROWS = 120, 1 << 20, 8


def _scenario(number: int, rng: np.random.Generator) -> pd.DataFrame:
    def spread(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    drive = Drive(spread(1, 8), spread(1, 8), spread(0.03, 1), round(spread(1, 8)))
    host_cores, writes = round(spread(2, 16)), rng.random() < 0.25
    sbpf = spread(0.03e-9, 3e-9) * rng.lognormal(0, 0.15, 16)
    host = {"kernel": (sbpf + spread(0.01e-9, 0.2e-9)).tolist()}
    costs = {"": Cost(host, sbpf.tolist(), spread(1e-4, 1), writes)}
    # With one byte missing the device is profiled. A model is asked about a cached range only
    # after that, which other ranges of the same file bring about.
    all_but_a_byte = 1 - 1 / _BUFFER
    cached, threads = rng.choice([0, 0, all_but_a_byte, rng.random()]), round(spread(1, 16))
    sizes = (_REQUESTS * _BUFFER, _BUFFER)
    stream = Stream("", "lakeml", str(cached), *sizes, threads, _REQUESTS // 2, abi.LENGTH)

    rows: list[list[int]] = []

    def watch(features: list[int], side: Side) -> Side:
        rows.append(features)
        return side

    seconds = {
        policy: Simulation(drive, host_cores, watch)
        .run([replace(stream, policy=policy)], costs, 0, number)[0]
        .seconds
        for policy in ("lakeml", "kernel", "device")
    }
    some = np.array(rows)[rng.permutation(len(rows))[:_ROWS]]
    frame = pd.DataFrame(some, columns=FEATURES)
    return frame.assign(scenario=number, device_wins=int(seconds["device"] < seconds["kernel"]))


def examples(scenarios: int, seed: int) -> pd.DataFrame:
    """From made-up programs and drives: nothing of the applications that it is then tested on."""
    rng = np.random.default_rng(seed)
    frame = pd.concat([_scenario(number, rng) for number in range(scenarios)], ignore_index=True)
    frame.attrs = {"source": "simulated", "workload": "random scenarios"}
    return frame


def decider(model: Model) -> Decider:
    """As the hook decides."""
    columns = [FEATURES.index(name) for name in model.features]

    def decide(features: list[int], _: Side) -> Side:
        row = np.array([[features[column] for column in columns]])
        return Side.DEVICE if model.engine.infer(row)[0, 0] > 0 else Side.KERNEL

    return decide

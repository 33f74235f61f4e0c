"""The learned dispatcher, which predicts the side that finishes a whole file sooner."""

import time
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
from lakeml.ui.progress import step

__all__ = ["rule_predictions", "training_examples"]

_REQUESTS, _BUFFER, _ROWS_PER_SCENARIO = 120, 1 << 20, 8
_TIMED_ROWS = 10_000


def _scenario(number: int, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate a program and a drive with log-uniform parameters, and return labelled rows."""

    def draw(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    drive = Drive(draw(1, 8), draw(1, 8), draw(0.03, 1), round(draw(1, 8)))
    host_cores, writes = round(draw(2, 16)), rng.random() < 0.25
    sbpf = draw(0.03e-9, 3e-9) * rng.lognormal(0, 0.15, 16)
    host = {"kernel": (sbpf + draw(0.01e-9, 0.2e-9)).tolist()}
    costs = {"": Cost(host, sbpf.tolist(), draw(1e-4, 1), writes)}
    # The dispatcher never profiles the device on a fully cached file, and so never calls the model.
    # One uncached byte in each request stands for a cached range of a partly cached file.
    all_but_a_byte = 1 - 1 / _BUFFER
    cached, threads = rng.choice([0, 0, all_but_a_byte, rng.random()]), round(draw(1, 16))
    sizes = (_REQUESTS * _BUFFER, _BUFFER)
    stream = Stream("", "lakeml", str(cached), *sizes, threads, _REQUESTS // 2, abi.LENGTH)

    rows: list[list[int]] = []

    def record_features(features: list[int], side: Side) -> Side:
        rows.append(features)
        return side

    seconds = {
        policy: Simulation(drive, host_cores, record_features)
        .run([replace(stream, policy=policy)], costs, 0, number)[0]
        .seconds
        for policy in ("lakeml", "kernel", "device")
    }
    sample = np.array(rows)[rng.permutation(len(rows))[:_ROWS_PER_SCENARIO]]
    frame = pd.DataFrame(sample, columns=FEATURES)
    return frame.assign(scenario=number, device_wins=int(seconds["device"] < seconds["kernel"]))


def training_examples(scenarios: int, seed: int) -> pd.DataFrame:
    """Return the dispatcher's feature vectors from random scenarios, labelled by the faster side.

    A scenario is a made-up program on a made-up drive, so no benchmark application is trained on.
    """
    rng = np.random.default_rng(seed)
    with step(f"Simulating {scenarios} random scenarios for training"):
        frame = pd.concat([_scenario(index, rng) for index in range(scenarios)], ignore_index=True)
    frame.attrs = {"source": "simulated", "workload": "scenarios"}
    return frame


def rule_predictions(examples: pd.DataFrame) -> dict[str, "pd.Series[bool]"]:
    """Return whether each policy without a model would send each example to the device."""
    never = pd.Series(False, examples.index)
    return {"dispatched": examples.margin > 0, "kernel": never, "device": ~never}


def inference_seconds(model: Model) -> float:
    """Return the CPU time of one inference on this machine."""
    rows = np.ones((_TIMED_ROWS, len(model.features)), np.int64)
    began = time.thread_time()
    model.engine.infer(rows)
    return (time.thread_time() - began) / _TIMED_ROWS


def decider(model: Model) -> Decider:
    """Return a function that chooses a side with the model, as the kernel's hook does."""
    columns = [FEATURES.index(name) for name in model.features]

    def decide(features: list[int], _: Side) -> Side:
        row = np.array([[features[column] for column in columns]])
        return Side.DEVICE if model.engine.infer(row)[0, 0] > 0 else Side.KERNEL

    return decide

"""Runs a probe only for its keyed history, which BPF programs read with lakeml_history()."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from lakeml.collect.precheck import check_probe
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.deploy.modes import set_mode
from lakeml.deploy.pushing import install
from lakeml.deploy.targets import open_kernel
from lakeml.errors import LakemlError
from lakeml.history.points import TIME
from lakeml.kernel.abi import Head, Mode
from lakeml.kernel.build import modules_of_slot
from lakeml.live.session import HookSession, hook_session
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.model import Model
from lakeml.models.original import Original
from lakeml.models.precision_search import Quantization
from lakeml.system.files import PathLike
from lakeml.target.kernel import Kernel


def _placeholder() -> Model:
    """Return a model that is never run. The kernel takes a probe's table only with a model."""
    net = FloatNet.plain([FloatDense(np.ones((1, 1)), np.zeros(1))])
    search = Quantization(Original.of(net, Head.BINARY), [TIME], 0, None)
    return search.run([np.array([-1, 1])], "int8", None, None)


def _for_history(probe: ProbeConfig, slot: str | None) -> ProbeConfig:
    """Return a copy of the probe that makes no prediction, and is named like its slot."""
    if not probe.history:
        raise LakemlError(f"probe {probe.name} keeps no history: add fields under `history`")
    return replace(probe, name=slot or probe.name, label="", scored="0", watch_only=True)


@contextmanager
def keeping_history(
    kernel: Kernel, probe: ProbeConfig | PathLike, slot: str | None = None
) -> Iterator[HookSession]:
    """Run a probe without a model for a `with` block, so that BPF programs can read its history.

    Args:
        kernel: The kernel to use.
        probe: A probe with history, its name, or its YAML file. It needs no label.
        slot: The slot that programs name in ``LAKEML_HISTORY``. By default, the probe's name.
    """
    if not isinstance(probe, ProbeConfig):
        probe = loading.load("probe", probe, ProbeConfig)
    with hook_session(kernel, _for_history(probe, slot), _placeholder(), mode="shadow") as session:
        yield session


def keep_history(source: PathLike, slot: str | None, target: str) -> ProbeConfig:
    """Run a probe without a model until it is unhooked. Return it, named like its slot."""
    probe, model = _for_history(loading.load("probe", source, ProbeConfig), slot), _placeholder()
    with loading.located(source):
        check_probe(probe, target)
        with open_kernel(target, "hooks") as kernel:
            kernel.modules.load(*modules_of_slot(probe.name), keep=True)
            status = kernel.slots.find(probe.name)
            if status and status.model not in (None, model.id):
                raise LakemlError(
                    f"slot {probe.name} holds a model, and keeps its probe's history whenever "
                    "it is on: use that, or choose another slot with --slot"
                )
            install(kernel, probe.name, model, probe)
            set_mode(kernel, probe.name, Mode.SHADOW)
    return probe

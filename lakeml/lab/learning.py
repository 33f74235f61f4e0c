"""The offline steps of an experiment: get a trace, train models, and score them on test rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from lakeml.data.datasets import Dataset
from lakeml.errors import LakemlError
from lakeml.lab.run import Run
from lakeml.lab.sources import source_of
from lakeml.models import training
from lakeml.models.baselines import fit_baselines
from lakeml.models.model import LOGARITHMIC_LOSSES, Model, load_model
from lakeml.models.off_policy import LOGGED, estimate
from lakeml.models.rules import Rule
from lakeml.models.scoring import metric_unit, permutation_importance, score_split
from lakeml.report.results import Results
from lakeml.system.files import bundled_trace
from lakeml.target.kernel import Kernel


def trace(run: Run, kernel: Kernel | None, name: str = "trace") -> Path:
    """Return the path of the trace to learn from.

    That is the file of ``trace=`` if there is one. Otherwise a kernel records the probe under the
    workload into ``NAME.parquet``. Without a kernel, it is ``experiment.bundled_trace``.
    """
    if run.config.trace:
        return Path(run.config.trace)
    if kernel:
        run.record(kernel, path := run.folder / f"{name}.parquet")
        return path
    if not run.experiment.bundled_trace:
        raise LakemlError("without a kernel there is nothing to record: add trace=FILE")
    return bundled_trace(run.experiment.bundled_trace)


def fit(run: Run, data: Dataset, seed: int, **hyperparameters: Any) -> Model:
    """Train and quantize a model by the keys ``model``, ``quantize`` and ``init``. Do not save it.

    Keywords replace keys of ``model``, as in ``fit(run, data, seed, batch_size=32)``.
    """
    init = load_model(run.config.init) if run.config.init else None
    config = replace(run.config.model, **hyperparameters)
    return training.train(data, config, run.config.quantize, seed, init)


def train(run: Run, data: Dataset, seed: int, name: str = "") -> Model:
    """Train and quantize a model as ``fit`` does, and save it with ``Run.save_model``."""
    model = fit(run, data, seed)
    run.save_model(model, seed, name)
    return model


def baselines(
    data: Dataset, seed: int, balanced: bool | None = None, rules: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Fit the simple models that a network has to beat, and return them by name.

    They are ``logistic``, ``tree`` and ``majority``, or for a regression ``linear``, ``tree`` and
    ``mean``. Each has a method ``predict``, and is tuned on the validation rows. Rows with keyed
    history also get ``last``, which repeats the key's last known label. ``balanced`` says whether
    to weight each class by how rare it is. By default, that is done for a probe of events.

    ``best-rule`` is whichever does best on the validation rows of the constant, ``last``, one
    threshold on one feature, and your own ``rules``, which map names to functions of the rows. It
    is judged by the mean absolute error, or by the accuracy, which is balanced with ``balanced``.
    """
    return fit_baselines(data, seed, balanced, rules)


def importance(model: Any, data: Dataset, seed: int) -> "pd.Series[float]":
    """Return each feature's permutation importance on the test rows, the largest first.

    That is how far the balanced accuracy, or a regression's R², falls when the feature's column is
    shuffled. Features that say the same can stand in for each other, and then all score low.
    """
    return permutation_importance(model, data, seed)


def off_policy(
    data: Dataset,
    policies: Mapping[str, Any],
    seed: int = 0,
    *,
    against: str = LOGGED,
    all_rows: bool = False,
) -> pd.DataFrame:
    """Return doubly robust estimates of the policies' mean rewards on a bandit's test rows.

    A policy is a model, a function of the rows, an array of actions, or one fixed action. The table
    has a row for each, and for ``logged`` (the policy that made the log), ``usual`` (the same
    without exploration), ``always 0``, ``always 1`` and so on. Its columns are the ``reward`` with
    its 95% confidence interval from ``low`` to ``high``, the paired ``gain`` over the policy
    ``against`` from ``gain_low`` to ``gain_high``, and the number of rows in which the logged
    action ``matched`` the policy's. With too little evidence, an interval is infinite.
    Use ``all_rows`` only for policies that were not trained on this log.
    """
    return estimate(data, policies, seed, against, all_rows)


def score(run: Run, data: Dataset, policy: str, decisions: Any) -> None:
    """Score a policy on the test rows, with their sample weights, and add the results to the run.

    ``decisions`` is an array of predictions, or the model, baseline or function that makes them.
    A classification gets ``accuracy``, ``balanced_accuracy``, ``precision`` and ``recall``. A
    regression gets ``rmse`` and ``mae``, in the label's units, and ``r2``.
    """
    is_array = not callable(getattr(decisions, "predict", decisions))
    if is_array and data.is_regression and (loss := run.config.model.loss) in LOGARITHMIC_LOSSES:
        raise LakemlError(
            f"with model.loss={loss}, an array of predictions may hold logarithms: pass lab.score "
            "the model itself, or a function that predicts in the label's units"
        )
    add_scores(run.results, data, policy, score_split(data, decisions))
    if isinstance(decisions, Rule):
        run.results.name_best_rule(data.trace_info.workload or data.task, decisions.name)


def add_scores(
    results: Results, data: Dataset, policy: str, scores: dict[str, float], workload: str = ""
) -> None:
    """Add a policy's scores on a dataset to the results, by default under the trace's workload."""
    workload = workload or data.trace_info.workload or data.task
    for metric, value in scores.items():
        results.add(workload, policy, {metric: value}, metric_unit(metric), source_of(data))

"""Builds a model at one precision after another, and measures each against the original."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lakeml.errors import LakemlError, suggest
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import reference
from lakeml.models.agreement import TARGET, Agreement, leads, matches, percent
from lakeml.models.arrays import Columns, Floats, as_fixed, as_floats, check_log1p, chunks
from lakeml.models.calibrate import blind_spots, have_fractions, without_outliers
from lakeml.models.fallback import centred, make_fallback
from lakeml.models.floating import FloatForest, FloatLstm, FloatNet
from lakeml.models.integer import IntegerNet
from lakeml.models.model import Model
from lakeml.models.original import Original
from lakeml.models.rounding import PRECISIONS, round_net
from lakeml.models.store import Parts
from lakeml.models.trees import centre_leaves, round_forest
from lakeml.ui.progress import note

_CALIBRATION_ROWS = 50_000
# With fewer rows in a class, a precision that has no check on close calls may pass by luck.
_FEW_ROWS = 100
# A close call is within this many times the largest error of a score on the calibration rows.
_CLOSE_CALL = 4
# A vote that is won by no more than this is tied, but for rounding.
_TIED = 1e-6


def check_precision(precision: str) -> None:
    if precision not in (known := ["auto", *PRECISIONS, "exact"]):
        raise LakemlError(f"there is no precision {precision!r}: {suggest(precision, known)}")


@dataclass(frozen=True)
class Job:
    original: Original
    features: list[str]
    aware_epochs: int = 0
    # Rows that the inputs' ranges must hold, whatever the calibration rows reach.
    bounds: Floats | None = None

    def run(
        self,
        columns: Columns,
        precision: str,
        held_out: Columns | None = None,
        labels: np.ndarray | None = None,
    ) -> Model:
        """Calibrate on ``columns``, and measure on all of those and of ``held_out``."""
        floating = self.original.floating
        tables = [columns] if held_out is None else [columns, held_out]
        if isinstance(floating, FloatNet):
            _check_limits(floating)
            for table in tables:
                check_log1p(table, self.features, floating.log & self.original.has_log1p)
        wanted = np.concatenate([self.original.decide(rows) for rows in _chunks(tables)])
        chosen = _sample(columns)
        sample = [column[chosen] for column in columns]
        fractions, head, unanswered = have_fractions(tables), self.original.head, 0

        tried: dict[str, Agreement] = {}
        if isinstance(floating, FloatForest):
            model = self._forest(floating, sample, fractions)
            if head == Head.REGRESSION:
                found = _decisions(model, tables)[0]
                if not matches(head, found, wanted, is_exact=True).all():
                    model = self._forest(centre_leaves(floating), sample, fractions)
            tried["exact"] = self._measure_forest(model, tables, wanted, precision)
        else:
            for choice in self._choices(precision, wanted):
                model = self._network(
                    floating, sample, fractions, choice, None if labels is None else labels[chosen]
                )
                found, unanswered = _decisions(model, tables)
                tried[choice] = Agreement.of(head, found, wanted)
                if tried[choice].lowest >= TARGET:
                    break
        _report(model, tried, precision == "auto")
        if unanswered:
            note(
                f"The engine cannot answer {unanswered:,} of the rows, which are too far out of "
                "range. For those, the float model's answers were measured"
            )
        if self.original.has_log1p:
            model.provenance["log1p"] = True
        model.provenance["quantization"] = {
            "rows": len(wanted),
            "agreement": {name: each.share for name, each in tried.items()},
            "classes": {str(each.label): each.share for each in tried[model.precision].classes},
            "aware_epochs": self.aware_epochs,
        }
        return model

    def _choices(self, precision: str, wanted: np.ndarray) -> list[str]:
        """Return the precisions to try, the cheapest first."""
        is_regression = self.original.head == Head.REGRESSION
        if precision == "exact":
            raise LakemlError("precision exact is for trees: the widest for a network is int32")
        if precision == "mixed" and is_regression:
            raise LakemlError("precision mixed is for classes: use int16 or int32 in a regression")
        if precision != "auto":
            return [precision]
        if is_regression:
            return ["int16", "int32"] if len(wanted) < _FEW_ROWS else ["int8", "int16", "int32"]
        counts = np.bincount(wanted)
        return ["mixed", "int32"] if counts[counts > 0].min() < _FEW_ROWS else list(PRECISIONS)

    def _network(
        self,
        net: FloatNet,
        sample: Columns,
        fractions: np.ndarray,
        precision: str,
        labels: np.ndarray | None,
    ) -> Model:
        typical = without_outliers(sample, self.features, net.log)
        head, chosen = self.original.head, PRECISIONS[precision]
        integer, unit = round_net(net, self.features, typical, fractions, head, chosen, self.bounds)
        for index in np.flatnonzero(blind_spots(net, typical, integer.inputs))[:1]:
            raise LakemlError(
                f"feature {self.features[index]} is constant in nearly all rows, and its weights "
                "react to changes that are too small for the kernel's integers: scale the feature "
                "up and fit again, or pass rows in which it varies"
            )
        fallback = make_fallback(net, integer.inputs, unit)
        if precision == "int32":
            fallback = replace(fallback, margin=abi.EVERY_ROW)
        elif precision == "mixed":
            fallback = replace(fallback, margin=_close_call_margin(integer, unit, net, typical))
        elif self.aware_epochs > 0:
            from lakeml.models.aware import tune

            fixed = as_fixed(typical, integer.inputs.decimals)
            scores = net.scores(as_floats(typical))
            integer = tune(integer, unit, fixed, scores, labels, self.aware_epochs)
        integer = replace(integer, fallback=fallback)
        model = Model(Parts(integer, centred(net, integer.inputs), precision, unit, {}))
        if fallback.margin and not model.engine.has_fallback:
            raise LakemlError(
                f"the network is too large for precision {precision}, which takes 10 bytes a "
                'weight: make it smaller, or accept what precision="int16" loses'
            )
        return model

    def _forest(self, forest: FloatForest, sample: Columns, fractions: np.ndarray) -> Model:
        typical = without_outliers(sample, self.features, np.zeros(len(sample), bool))
        head, last_left = self.original.head, self.original.last_left
        integer, unit = round_forest(forest, self.features, typical, fractions, head, last_left)
        return Model(Parts(integer, forest, "exact", unit, {}))

    def _measure_forest(
        self,
        model: Model,
        tables: list[Columns],
        wanted: np.ndarray,
        precision: str,
    ) -> Agreement:
        """Raise unless the trees decide every row as the original does, tied votes aside."""
        head, decisions, ties = self.original.head, [], []
        for answers, scores, _ in map(model.engine_answers, _chunks(tables)):
            decisions.append(answers)
            ties.append(leads(scores) <= _TIED)
        found = np.concatenate(decisions)
        agreement = Agreement.of(head, found, wanted, is_exact=True)
        if not agreement.differing:
            return agreement
        if head == Head.REGRESSION or not np.concatenate(ties)[found != wanted].all():
            raise LakemlError(
                f"cannot quantize these trees exactly: the model {agreement.describe()}. Either "
                "predict() is more than the sum of the trees, or a feature's values span more "
                "than 15 digits, or the leaves' values span more than 5: clip the target's "
                "outliers or fit its logarithm, and in boosting, lower the learning rate"
            )
        why = "Those rows are tied votes, which the original settles by its rounding errors"
        if precision == "auto" and agreement.lowest < TARGET:
            raise LakemlError(
                f"cannot quantize these trees exactly: the model {agreement.describe()}. {why}. "
                'Fit more trees, or pass precision="exact" to give a tie to the first class'
            )
        note(f"{agreement.differing:,} rows differ. {why}; the model takes the first class")
        return agreement


def _decisions(model: Model, tables: list[Columns]) -> tuple[np.ndarray, int]:
    """Return the engine's own decisions, and on how many rows it has none.

    The float model's stand in on those rows alone.
    """
    parts, unanswered = [], 0
    for rows in _chunks(tables):
        decisions, _, unscored = model.engine_answers(rows)
        # The fallback finds the class even where its scores saturate.
        if unscored.any() and (model.head == "regression" or not model.engine.has_fallback):
            decisions[unscored] = model.answers(rows)[0][unscored]
            unanswered += int(unscored.sum())
        parts.append(decisions)
    return np.concatenate(parts), unanswered


def _report(model: Model, tried: dict[str, Agreement], is_auto: bool) -> None:
    """Say what the returned model loses. Raise if `auto` found no precision that is enough."""
    *rejected, (name, last) = tried.items()
    if not is_auto:
        if last.differing:
            note(f"At precision {name}, the model {last.describe()}")
        return
    if last.lowest < TARGET:
        raise LakemlError(
            f"no precision agrees with the original on {TARGET:.1%} of every class. The widest, "
            f"{name}, {last.describe()}. Those decisions hang on rounding errors, or on a step "
            "that lakeml did not see: centre and scale the features in 64 bits before the first "
            "layer, take any large offset out of a regression's target, or name a precision to "
            "accept the loss"
        )
    reached = ", ".join(f"{other} reached {percent(each.lowest)}" for other, each in rejected)
    scope = " in the worst class" if last.classes else ""
    note(f"Chose {name}: it {last.describe()}" + (f". {reached}{scope}" if rejected else ""))


def _close_call_margin(integer: IntegerNet, unit: float, net: FloatNet, sample: Columns) -> int:
    """Return how near a tie, in the scores' units, the layers' decision may be the wrong one."""
    largest = 0.0
    for rows in chunks(sample):
        scores = reference.evaluate(integer, as_fixed(rows, integer.inputs.decimals))[:, 1:]
        largest = max(largest, np.abs(scores - net.scores(as_floats(rows)) / unit).max())
    return min(math.ceil(_CLOSE_CALL * largest) + 1, abi.EVERY_ROW)


def _check_limits(net: FloatNet) -> None:
    if len(net.layers) > abi.MAX_LAYERS or any(len(x.bias) > abi.MAX_WIDTH for x in net.layers):
        raise LakemlError(
            f"a model may have {abi.MAX_LAYERS} layers, each {abi.MAX_WIDTH} wide, "
            f"or {abi.MAX_WIDTH // 4} for an LSTM"
        )
    if any(
        isinstance(x, FloatLstm) and x.sequence and x.hidden * x.steps >= 2**16 for x in net.layers
    ):
        raise LakemlError("an LSTM may pass on 65,535 values: use fewer steps or units")
    if sum(layer.weights.size for layer in net.layers) > abi.MAX_IMAGE:
        raise LakemlError(f"a model may have {abi.MAX_IMAGE:,} weights: make it smaller")
    arrays = [net.offset, net.scale, *(a for x in net.layers for a in (x.weights, x.bias))]
    if not all(np.isfinite(array).all() for array in arrays):
        raise LakemlError("the network holds NaN or infinity: train it again, at a lower rate")


def _chunks(tables: list[Columns]) -> Iterator[Columns]:
    return (rows for table in tables for rows in chunks(table))


def _sample(columns: Columns) -> np.ndarray:
    """Choose rows at random, with each feature's extremes and its first fraction among them."""
    count = len(columns[0])
    if count <= _CALIBRATION_ROWS:
        return np.arange(count)
    kept = [find(column) for column in columns for find in (np.argmin, np.argmax)]
    kept += [np.argmax(x != np.round(x)) for x in columns if x.dtype.kind == "f"]
    return np.union1d(np.random.default_rng(0).choice(count, _CALIBRATION_ROWS, False), kept)

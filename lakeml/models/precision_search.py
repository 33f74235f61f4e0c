"""Quantizes a model at one precision after another, and measures each against the original."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lakeml.config import schema
from lakeml.errors import LakemlError, suggest
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import reference
from lakeml.models.agreement import TARGET, Agreement, margins, matches, percent
from lakeml.models.arrays import Columns, Floats, as_fixed, as_floats, check_log1p, chunks
from lakeml.models.calibrate import have_fractions, unresolved_features, without_outliers
from lakeml.models.fallback import centred, make_fallback
from lakeml.models.floating import FloatForest, FloatGraph, FloatLstm, FloatNetwork
from lakeml.models.graph.calibrate import check_indices, input_layer
from lakeml.models.graph.fallback import make_graph_fallback
from lakeml.models.graph.rounding import check_graph_limits, round_graph
from lakeml.models.integer import IntegerNet
from lakeml.models.missing import completed, rows_with_gaps, with_filled_rows, with_fills
from lakeml.models.model import Model
from lakeml.models.original import Original
from lakeml.models.rounding import PRECISIONS, round_net
from lakeml.models.store import Parts
from lakeml.models.trees import centre_leaves, round_forest, taking_missing
from lakeml.ui.progress import note

_CALIBRATION_ROWS = 50_000
# With fewer rows in a class, a precision that has no check on close calls may pass by luck.
_FEW_ROWS = 100
# A close call is within this many times the largest error of a score on the calibration rows.
_CLOSE_CALL = 4
# A vote that is won by no more than this is tied, but for rounding.
_TIED = 1e-6


def check_precision(precision: str) -> None:
    """Raise unless this is the name of a precision."""
    if precision not in schema.PRECISIONS:
        hint = suggest(precision, schema.PRECISIONS)
        raise LakemlError(f"there is no precision {precision!r}: {hint}")


@dataclass(frozen=True)
class Quantization:
    """The quantization of one model."""

    original: Original
    features: list[str]
    aware_epochs: int = 0
    # Rows that the calibrated ranges must include, besides the calibration rows.
    bounds: Floats | None = None

    def run(
        self,
        columns: Columns,
        precision: str,
        held_out: Columns | None = None,
        labels: np.ndarray | None = None,
    ) -> Model:
        """Quantize the model on ``columns``; measure its agreement on those and ``held_out``."""
        floating, missing = self.original.floating, self.original.missing
        tables = [columns] if held_out is None else [columns, held_out]
        if isinstance(floating, FloatNetwork):
            _check_limits(floating, tables, self.features)
            for table in tables:
                check_log1p(table, self.features, floating.log & self.original.has_log1p)
            tables += [rows_with_gaps(columns, missing)] if missing else []
        expected = np.concatenate([self.original.decide(rows) for rows in _chunks(tables)])
        complete = [completed(table, missing) for table in tables]
        chosen = _sample(complete[0])
        sample = [column[chosen] for column in complete[0]]
        fractions, head, unanswered = have_fractions(complete), self.original.head, 0

        tried: dict[str, Agreement] = {}
        if isinstance(floating, FloatForest):
            model = self._forest(floating, sample, fractions)
            if head == Head.REGRESSION:
                actual = _decisions(model, tables)[0]
                if not matches(head, actual, expected, is_exact=True).all():
                    model = self._forest(centre_leaves(floating), sample, fractions)
            tried["exact"] = self._measure_forest(model, tables, expected, precision)
        else:
            for choice in self._choices(precision, expected):
                model = self._network(
                    floating, sample, fractions, choice, None if labels is None else labels[chosen]
                )
                actual, unanswered = _decisions(model, tables)
                tried[choice] = Agreement.of(head, actual, expected)
                if tried[choice].lowest >= TARGET:
                    break
        _report(tried, precision == "auto")
        if unanswered:
            note(
                f"The engine cannot answer {unanswered:,} of the rows, which are too far out of "
                "range. For those, the float model's answers were measured"
            )
        if self.original.has_log1p:
            model.provenance["log1p"] = True
        if self.original.is_logarithm:
            model.provenance["log_link"] = True
        model.provenance["quantization"] = {
            "rows": len(expected),
            "agreement": {name: result.share for name, result in tried.items()},
            "classes": {str(row.label): row.share for row in tried[model.precision].classes},
            "aware_epochs": self.aware_epochs,
        }
        return model

    def _choices(self, precision: str, expected: np.ndarray) -> list[str]:
        """Return the precisions to try, the cheapest first."""
        is_regression = self.original.head == Head.REGRESSION
        if precision == "exact":
            raise LakemlError("precision exact is for trees: the widest for a network is int32")
        if precision == "mixed" and is_regression:
            raise LakemlError("precision mixed is for classes: use int16 or int32 in a regression")
        if precision != "auto":
            return [precision]
        if is_regression:
            return ["int16", "int32"] if len(expected) < _FEW_ROWS else ["int8", "int16", "int32"]
        counts = np.bincount(expected)
        return ["mixed", "int32"] if counts[counts > 0].min() < _FEW_ROWS else list(PRECISIONS)

    def _network(
        self,
        net: FloatNetwork,
        sample: Columns,
        fractions: np.ndarray,
        precision: str,
        labels: np.ndarray | None,
    ) -> Model:
        missing = self.original.missing
        typical = with_filled_rows(_typical(sample, self.features, net), missing)
        labels = None if labels is None else np.resize(labels, len(typical[0]))
        head, chosen = self.original.head, PRECISIONS[precision]
        settings = self.features, typical, fractions, head, chosen, self.bounds
        if isinstance(net, FloatGraph):
            (integer, unit), first = round_graph(net, *settings), input_layer(net)
            stored: FloatNetwork = net
            fallback = make_graph_fallback(net, integer.inputs, unit)
        else:
            (integer, unit), first = round_net(net, *settings), net
            stored, fallback = (
                centred(net, integer.inputs),
                make_fallback(net, integer.inputs, unit),
            )
        for index in np.flatnonzero(unresolved_features(first, typical, integer.inputs))[:1]:
            raise LakemlError(
                f"feature {self.features[index]} is constant in nearly all rows, and its weights "
                "react to changes that are too small for the kernel's integers: scale the feature "
                "up and fit again, or pass rows in which it varies"
            )
        if precision == "int32":
            fallback = replace(fallback, margin=abi.EVERY_ROW)
        elif precision == "mixed":
            fallback = replace(fallback, margin=_close_call_margin(integer, unit, net, typical))
        elif self.aware_epochs > 0:
            from lakeml.models.aware_training import fine_tune

            fixed = as_fixed(typical, integer.inputs.decimals)
            scores = net.scores(as_floats(typical))
            integer = fine_tune(integer, unit, fixed, scores, labels, self.aware_epochs)
        integer = with_fills(replace(integer, fallback=fallback), missing)
        model = Model(Parts(integer, stored, precision, unit, {}))
        if fallback.margin and not model.engine.has_fallback:
            raise LakemlError(
                f"the network is too large for precision {precision}, which takes 10 bytes a "
                'weight: make it smaller, or accept what precision="int16" loses'
            )
        return model

    def _forest(self, forest: FloatForest, sample: Columns, fractions: np.ndarray) -> Model:
        typical = without_outliers(sample, self.features, np.zeros(len(sample), bool))
        head, last_left = self.original.head, self.original.last_left
        missing = self.original.missing
        forest = taking_missing(forest, missing.is_taken if missing else np.zeros_like(fractions))
        integer, unit = round_forest(forest, self.features, typical, fractions, head, last_left)
        return Model(Parts(with_fills(integer, missing), forest, "exact", unit, {}))

    def _measure_forest(
        self, model: Model, tables: list[Columns], expected: np.ndarray, precision: str
    ) -> Agreement:
        """Return the trees' agreement. Raise if any row differs, other than by a tied vote."""
        head, decisions, ties = self.original.head, [], []
        for chunk_decisions, scores, _ in map(model.engine_outputs, _chunks(tables)):
            decisions.append(chunk_decisions)
            ties.append(margins(scores) <= max(_TIED, self.original.rounding))
        actual = np.concatenate(decisions)
        agreement = Agreement.of(head, actual, expected, is_exact=True)
        if not agreement.differing:
            return agreement
        if head == Head.REGRESSION or not np.concatenate(ties)[actual != expected].all():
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


def _typical(sample: Columns, features: list[str], net: FloatNetwork) -> Columns:
    """Clip the features' outliers. A rare index into an embedding is none."""
    typical = without_outliers(sample, features, net.log)
    for index, _ in net.embeddings() if isinstance(net, FloatGraph) else ():
        typical[index] = sample[index]
    return typical


def _decisions(model: Model, tables: list[Columns]) -> tuple[np.ndarray, int]:
    """Return the engine's decisions, and the number of rows that needed the float model instead."""
    parts, unanswered = [], 0
    for rows in _chunks(tables):
        decisions, _, unscored = model.engine_outputs(rows)
        # The fallback finds the class even where its scores saturate.
        if unscored.any() and (model.head == "regression" or not model.engine.has_fallback):
            decisions[unscored] = model.outputs(rows)[0][unscored]
            unanswered += int(unscored.sum())
        parts.append(decisions)
    return np.concatenate(parts), unanswered


def _report(tried: dict[str, Agreement], is_auto: bool) -> None:
    """Print the agreement of the chosen precision. Raise if `auto` found none that suffices."""
    *rejected, (name, last) = tried.items()
    if not is_auto:
        if last.differing:
            note(f"At precision {name}, the model {last.describe()}")
        return
    if last.lowest < TARGET:
        raise LakemlError(
            f"no precision agrees with the original on {TARGET:.1%} of every class. The widest, "
            f"{name}, {last.describe()}. Those decisions depend on rounding errors, or on a step "
            "that lakeml did not see: centre and scale the features in 64 bits before the first "
            "layer, take any large offset out of a regression's target, or name a precision to "
            "accept the loss"
        )
    reached = ", ".join(f"{other} reached {percent(result.lowest)}" for other, result in rejected)
    scope = " in the worst class" if last.classes else ""
    note(f"Chose {name}: it {last.describe()}" + (f". {reached}{scope}" if rejected else ""))


def _close_call_margin(integer: IntegerNet, unit: float, net: FloatNetwork, sample: Columns) -> int:
    """Return the margin, in score units, below which quantization could flip a decision."""
    largest = 0.0
    for rows in chunks(sample):
        scores = reference.evaluate(integer, as_fixed(rows, integer.inputs.decimals))[:, 1:]
        largest = max(largest, np.abs(scores - net.scores(as_floats(rows)) / unit).max())
    return min(math.ceil(_CLOSE_CALL * largest) + 1, abi.EVERY_ROW)


def _check_limits(net: FloatNetwork, tables: list[Columns], features: list[str]) -> None:
    if isinstance(net, FloatGraph):
        check_graph_limits(net)
        for table in tables:
            check_indices(net, table, features)
        return
    if len(net.layers) > abi.MAX_LAYERS or any(len(x.bias) > abi.MAX_WIDTH for x in net.layers):
        raise LakemlError(
            f"a model may have {abi.MAX_LAYERS} layers, each {abi.MAX_WIDTH} wide, "
            f"or {abi.MAX_WIDTH // 4} for an LSTM"
        )
    if any(
        isinstance(x, FloatLstm) and x.sequence and x.hidden * x.steps >= 2**16 for x in net.layers
    ):
        raise LakemlError("an LSTM may output 65,535 values: use fewer steps or units")
    if sum(layer.weights.size for layer in net.layers) > abi.MAX_IMAGE:
        raise LakemlError(f"a model may have {abi.MAX_IMAGE:,} weights: make it smaller")
    arrays = [net.offset, net.scale, *(a for x in net.layers for a in (x.weights, x.bias))]
    if not all(np.isfinite(array).all() for array in arrays):
        raise LakemlError("the network holds NaN or infinity: train it at a lower learning rate")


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

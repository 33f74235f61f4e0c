"""The rules. Each takes one of the module's features as a page's accesses in the coming epochs."""

from dataclasses import replace

import numpy as np
from torch import nn

from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.subsystems.tiering.accesses import Epochs
from lakeml.subsystems.tiering.epoch import Epoch
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.simulator import Policy, replay, run_ns
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker
from lakeml.subsystems.tiering.tuning import Tuned, first_validation_epoch, tune

# The feature that each rule ranks by. A rule of `tiers.policies` may have several forms.
RULES = {
    "history": "count_1",
    "moving-average": "average",
    "moving-average/2": "quick_average",
    "moving-average/32": "slow_average",
    "lru": "age",
    "history-neighbours": "nearby",
    "history-recurring": "recurring",
    "first-touch": "count_1",
}
_NEVER = 1023


def _weight_and_bias(name: str) -> tuple[float, float]:
    """Return the line that turns a rule's feature into its score."""
    if name == "lru":
        return -1 / _NEVER, 1
    if name == "first-touch":
        return 0, 0
    return 1 / 256 if RULES[name].endswith("average") else 1, 0


class Rule(Policy):
    """A rule in the simulator. Rules that are replayed together can share a tracker."""

    def __init__(self, name: str, tracker: Tracker | None = None) -> None:
        self._column, self._tracker = FEATURES.index(RULES[name]), tracker or Tracker()
        self._weight, self._bias = _weight_and_bias(name)

    def predict(self, epoch: Epoch) -> np.ndarray:
        values = self._tracker.features(epoch)[:, self._column]
        return np.asarray(values * self._weight + self._bias)


def rule_model(name: str) -> Model:
    """Return a rule, such as "history" or "moving-average", as a model that the module can run."""
    line, (weight, bias) = nn.utils.skip_init(nn.Linear, 1, 1), _weight_and_bias(name)
    nn.init.constant_(line.weight, weight)
    nn.init.constant_(line.bias, bias)
    values = np.r_[0, 2 ** np.arange(11 if name == "lru" else 23)][:, None]
    return quantize(
        nn.Sequential(line), values, [RULES[name]], precision="int32", head="regression"
    )


def tune_rules(epochs: Epochs, capacity: int, options: TiersConfig) -> dict[str, Tuned]:
    """Return every rule with its best settings. ``first-touch`` has none, for it moves no page."""
    tracker = Tracker()
    rules = {name: Rule(name, tracker) for name in RULES if name != "first-touch"}
    tuned = tune(epochs, rules, capacity, options)
    still = replace(tuned["history"].settings, horizon=1, headroom=0)
    (tiers,) = replay(epochs, [Rule("first-touch")], [(capacity, still)])
    (time,) = run_ns(tiers, epochs.accesses, first_validation_epoch(len(epochs)), options)
    return tuned | {"first-touch": Tuned("first-touch", still, float(time))}

"""`lakeml adapt` for a bandit: retrains a policy on its slot's log, while the slot explores."""

import time
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from lakeml.collect.decisions import DecisionLog
from lakeml.config.schema import Config, TaskConfig
from lakeml.data.datasets import dataset
from lakeml.deploy import pushing
from lakeml.errors import LakemlError
from lakeml.history.points import LABEL_TIME
from lakeml.kernel.status import SlotStatus
from lakeml.live.learner import AdaptConfig
from lakeml.live.retraining import hyperparameters
from lakeml.live.versions import Versions, Window
from lakeml.models.model import Model, load_model
from lakeml.models.off_policy import estimate
from lakeml.models.training import train
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note, step


def is_bandit(model: Model) -> bool:
    """Return whether a model is a policy that was learned from rewards."""
    keys = model.provenance.get("task_keys")
    return isinstance(keys, dict) and bool(keys.get("bandit"))


def challenge(
    config: Config, log: pd.DataFrame, fresh: int, serving: Model
) -> tuple[Model, "pd.Series[float]"]:
    """Train a candidate on a log, and return it with its estimated gain over the serving model.

    The estimate uses the later half of the ``fresh`` decisions, which are the log's last. So
    neither model has learned from its rows, and no earlier candidate was judged on them.
    """
    keys = serving.provenance["task_keys"]
    task = TaskConfig(
        "bandit", serving.features, "", bandit=True, may_be_missing=serving.may_be_missing
    )
    task = replace(
        task,
        test_share=min(fresh / len(log), 1) / 2,
        missing_reward=keys.get("missing_reward", task.missing_reward),
    )
    data = dataset(log, task)
    data = replace(data, task_keys=keys)
    candidate = train(data, hyperparameters(config, serving), config.quantize, config.seed)
    policies = {"candidate": candidate, "serving": serving}
    return candidate, estimate(data, policies, against="serving").T["candidate"]


class BanditLearner:
    """Replaces an exploring slot's policy whenever a new one is shown to earn more."""

    def __init__(
        self, kernel: Kernel, config: Config, options: AdaptConfig, versions: Versions, model: Model
    ) -> None:
        self._kernel, self._config, self._options = kernel, config, options
        self._versions = versions
        if options.metric:
            raise LakemlError("a bandit is judged by its reward: leave adapt.metric out")
        if model.provenance["task_keys"].get("label") not in ("", "outcome"):
            raise LakemlError(
                f"model {model.id} has learned another reward than its slot reports: "
                "record with `lakeml record`, and train again"
            )
        self.slot = options.slot or str(model.provenance.get("slot", {}).get("name", ""))
        if not self.slot:
            raise LakemlError(f"model {model.id} does not name its slot: add adapt.slot=NAME")
        if self._status().model != model.id:
            pushing.replace_model(kernel, self.slot, model)
        self._serve(model)
        self._log = DecisionLog(kernel, self.slot)
        self._seen_ns = self._fresh = 0

    def finish(self) -> None:
        """Stop logging the slot's decisions."""
        self._log.finish()

    def _status(self) -> SlotStatus:
        status = self._kernel.slots.status(self.slot)
        if not status.exploration:
            raise LakemlError(
                f"{status.event or f'slot {self.slot} is not exploring'}, so its log cannot teach "
                f"a bandit: run `lakeml mode enforce` and `lakeml explore` for slot {self.slot}"
            )
        return status

    def _serve(self, model: Model) -> None:
        self.model, self._version = model, self._versions.add(model)
        model.save(self._versions.serving)

    def _follow_push(self, model_id: str | None) -> None:
        if (number := self._versions.number_of(model_id)) is None:
            raise LakemlError(f"model {model_id} was pushed meanwhile: adapt from it with init=")
        note(f"Version {number} was put in the slot, so adapting goes on from it")
        self._serve(load_model(self._versions.path(number)))

    def _retrain(self, log: pd.DataFrame, window: Window) -> None:
        try:
            candidate, result = challenge(self._config, log, self._fresh, self.model)
        except LakemlError as error:
            note(f"Cannot retrain yet: {error}")
            window.event = "postponed"
            return
        self._fresh = 0
        window.event = "promoted" if result["gain_low"] > 0 else "rejected"
        window.trial_version, window.trial_quality = self._versions.add(candidate), result["reward"]
        note(
            f"Version {window.trial_version} is {window.event}: its estimated gain is "
            f"{result['gain']:+.4g} [{result['gain_low']:+.4g}, {result['gain_high']:+.4g}]"
        )
        if window.event == "promoted":
            # Training takes a while, in which the guard may have tripped or the user rolled back.
            if self._status().model != self.model.id:
                window.event = "rejected"
                return
            pushing.replace_model(self._kernel, self.slot, candidate)
            self._serve(candidate)

    def follow(
        self, workload: str, is_over: Callable[[], bool], report: Callable[[], object]
    ) -> None:
        """Log each window's mean reward until ``is_over``, and retrain whenever that is due."""
        options = self._options
        with step(f"Watching slot {self.slot}{workload and f' under {workload}'}") as show:
            while not is_over():
                self._log.poll_for(options.window_s)
                self._log.keep_last(options.rows)
                if (model_id := self._status().model) != self.model.id:
                    self._follow_push(model_id)
                log = self._log.decisions()
                new = log[(log[LABEL_TIME] > self._seen_ns).fillna(False)]
                if len(new) < min(options.min_calls, options.rows // 2):
                    show(f"{len(new):,} decisions have had their reward")
                    continue
                self._seen_ns, reward = new[LABEL_TIME].max(), float(new["outcome"].mean())
                window = Window(time.time(), workload, self._version, len(new), reward)
                self._fresh += len(new)
                if self._fresh >= options.patience * options.min_calls:
                    self._retrain(log.tail(options.rows), window)
                self._versions.log(window)
                show(f"version {self._version}, mean reward {reward:.4g}")
                if window.event:
                    report()

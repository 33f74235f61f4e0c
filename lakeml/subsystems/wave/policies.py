"""Turns a built-in or a user's scheduling policy into the C form that agents and simulator run."""

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakeml.config import projects
from lakeml.errors import LakemlError, suggest
from lakeml.subsystems.wave._native import ffi, lib
from lakeml.system.files import PACKAGE, run_tool, temporary_folder

if TYPE_CHECKING:
    from lakeml.models.model import Model

__all__ = ["check_policies"]

BUILT_IN = {
    "fifo": lib.policy_fifo,
    "shinjuku": lib.policy_shinjuku,
    "multi-queue": lib.policy_multi_queue,
    "shenango": lib.policy_shenango,
    "lakeml": lib.policy_learned,
}
# A thread's tags, which are what a model may use.
FEATURES = ["slo_ns", "op", "size", "count"]
BATCH_QUEUE: int = lib.LAKEML_BATCH_QUEUE


@cache
def _library(source: Path, text: bytes) -> ctypes.CDLL:
    """Compile and load a policy in C, outside lakeml's cache, which a guest cannot write to."""
    with temporary_folder() as folder:
        command = ("gcc", "-O2", "-shared", "-fPIC", f"-I{PACKAGE}/kmod/uapi", source, "-o")
        run_tool(*command, f"{folder}/policy.so", failure=f"{source} does not build: see above")
        return ctypes.CDLL(f"{folder}/policy.so")


@dataclass(frozen=True)
class ShortestFirst:
    """The learned scheduler with a rule for its model: a fixed time, plus a time for each key."""

    base_ns: float
    ns_a_key: float


class Scheduler:
    """A scheduler that C can run.

    ``policy`` is a built-in name, FILE.c, FILE.py:CLASS, a ``ShortestFirst``, or an object with a
    method ``place``.
    """

    def __init__(
        self, policy: Any, slice_ns: int, prestage: bool = True, model: "Model | None" = None
    ) -> None:
        self.c = ffi.new("struct scheduler *", {"prestages": prestage})
        self._settings = ffi.new("struct policy_settings *", {"slice_ns": slice_ns})
        self._keep_alive: list[Any] = []
        self._failure: BaseException | None = None
        if isinstance(policy, ShortestFirst):
            self.c.policy = lib.policy_learned
            self.c.policy.state = self._settings
            self._settings.base_ns, self._settings.ns_a_key = policy.base_ns, policy.ns_a_key
        elif not isinstance(policy, str):
            self._from_python(policy)
        elif policy in BUILT_IN:
            self.c.policy = BUILT_IN[policy]
            self.c.policy.state = self._settings
        elif policy.endswith(".c"):
            self._from_c(Path(policy))
        elif ".py:" in policy:
            file, _, name = policy.rpartition(":")
            self._from_python(projects.member(file, name)())
        else:
            hint = f"{suggest(policy, BUILT_IN)} (yours is FILE.c or FILE.py:CLASS)"
            raise LakemlError(f"there is no scheduling policy {policy!r}: {hint}")
        if policy == "lakeml":
            self._attach_model(model)

    def _attach_model(self, model: "Model | None") -> None:
        if not model or model.head != "regression" or not {*model.features} <= {*FEATURES}:
            raise LakemlError(
                f"policy lakeml needs a model: a regression of ns on some of {', '.join(FEATURES)}"
            )
        settings, decimals = self._settings, model.parts.integer.inputs.decimals
        settings.infer, settings.engine, scratch = model.engine.c_entry_point()
        self._keep_alive += [model, ffi.new("char[]", scratch)]
        settings.scratch, settings.inputs = self._keep_alive[-1], len(model.features)
        settings.feature = [FEATURES.index(name) for name in model.features]
        settings.scale = [10 ** int(places) for places in decimals]
        settings.ns_a_unit = model.parts.score_unit

    def _from_c(self, source: Path) -> None:
        library = _library(source.absolute(), source.read_bytes())
        if not hasattr(library, "policy"):
            raise LakemlError(f"{source}: must define `struct lakeml_policy policy`")
        address = ctypes.addressof(ctypes.c_char.in_dll(library, "policy"))
        self.c.policy = ffi.cast("struct lakeml_policy *", address)[0]
        if not self.c.policy.place:
            raise LakemlError(f"{source}: its policy has no place()")

    def _from_python(self, policy: Any) -> None:
        if not hasattr(policy, "place"):
            raise LakemlError(f"the policy {type(policy).__name__} has no place(thread) method")

        def failed(kind: object, error: BaseException, trace: object) -> None:
            self._failure = self._failure or error

        def choose(state: Any, heads: Sequence[Any], now_ns: int) -> Any:
            return policy.choose([heads[i] or None for i in range(BATCH_QUEUE)], now_ns)

        def place(state: Any, thread: Any) -> None:
            policy.place(thread)

        for name, function in (("place", place), ("choose", choose)):
            if hasattr(policy, name):
                signature = ffi.typeof(getattr(self.c.policy, name))
                self._keep_alive.append(ffi.callback(signature, function, onerror=failed))
                setattr(self.c.policy, name, self._keep_alive[-1])

    def check(self) -> None:
        """Raise any exception of a policy in Python, which cannot pass through C."""
        if isinstance(self._failure, Exception):
            raise LakemlError(f"the policy failed: {self._failure!r}") from self._failure
        if self._failure:
            raise self._failure


def check_policies(custom: Iterable[str], loss: str) -> None:
    """Raise if a user's policy cannot be loaded, or if a model with this loss predicts no times."""
    for policy in custom:
        Scheduler(policy, 1)
    if loss not in ("auto", "squared"):
        raise LakemlError("the scheduler needs a model that predicts ns: use model.loss=squared")

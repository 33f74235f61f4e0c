"""The agent for an enclave of memory: it runs a placement policy on the module's scans.

`lakeml agent` finds this module as a plugin, and hands it the connection to the enclave.
"""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from lakeml.errors import LakemlError, check_known
from lakeml.models.model import Model
from lakeml.subsystems.tiering._native import ffi
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.placement import FREE_MOVES, Offer, Settings, Tiers
from lakeml.subsystems.tiering.policies import Scored
from lakeml.subsystems.tiering.simulator import Policy
from lakeml.subsystems.tiering.sol import SAMPLING, Sol
from lakeml.subsystems.tiering.tracker import FEATURES

POLICIES = ("sol", "lakeml")
_PROCESS_MADVISE, _MADV_PAGEOUT, _IOV_MAX = 440, 21, 1024


class Code(IntEnum):
    """The codes of the memory enclave's calls and messages: LAKEML_* in lakeml_wave.h."""

    CALL_PROMOTE = 3
    CALL_DEMOTE = 4
    CALL_PAGE_OUT = 5
    CALL_PACE = 6
    MSG_BITS = 9


class Connection(Protocol):
    """The part of the Wave API that this agent uses."""

    @property
    def needs_sync(self) -> bool: ...
    def sync(self) -> list[Any]: ...
    def wait(self, seconds: float) -> bool: ...
    def poll_messages(self) -> list[Any]: ...
    def call(self, number: int, items: Any, count: int, *words: int) -> int: ...


def _bits(masks: np.ndarray) -> np.ndarray:
    raw = np.ascontiguousarray(masks, "<u8").view(np.uint8)
    return np.unpackbits(raw, bitorder="little").reshape(-1, 64).astype(bool)


def _page_out(pid: int, sets: np.ndarray) -> None:
    """Swap pages out with process_madvise(2), because no kernel exports page-out to modules."""
    pages = (sets[:, :1] + np.arange(64, dtype=np.uint64))[_bits(sets[:, 1])].astype(np.int64)
    starts = np.flatnonzero(np.diff(pages, prepend=-2) > 1)
    runs = np.column_stack([pages[starts], np.diff(starts, append=len(pages))]) * mmap.PAGESIZE
    call, process = ctypes.CDLL(None).syscall, os.pidfd_open(pid)
    # It stops at a range that has gone or is locked, and the next epoch tries again.
    for part in np.split(runs, range(_IOV_MAX, len(runs), _IOV_MAX)):
        arguments = (process, part.ctypes.data, len(part), _MADV_PAGEOUT, 0)
        call(*map(ctypes.c_long, (_PROCESS_MADVISE, *arguments)))
    os.close(process)


@contextmanager
def _ignoring_late_decisions() -> Iterator[None]:
    """Ignore the error of a decision that came too late: the next epoch brings a new one."""
    try:
        yield
    except (LakemlError, ProcessLookupError) as error:
        if error.errno not in (errno.ESTALE, errno.EPIPE, errno.ESRCH):
            raise


class MemoryAgent:
    """Collects each epoch's scans, scores the pages, and tells the module which ones to move.

    It numbers pages in batches of 64, in the order in which the scans first report them.
    """

    def __init__(self, policy: str, model: Model | None, pages_out: bool) -> None:
        check_known("memory policy", policy, POLICIES)
        if policy == "lakeml" and not (model and {*model.features} <= {*FEATURES}):
            raise LakemlError("policy lakeml needs a model of the tiering hook's features")
        self._model, self._pages_out = model if policy == "lakeml" else None, pages_out
        settings = Settings.of(self._model.provenance) if self._model else FREE_MOVES
        # An agent runs beside the process, so it scores every page in every epoch.
        self._settings = replace(settings, estimate_epochs=0)
        self._start_over(0)

    def _start_over(self, pid: int) -> None:
        self._pid, self._epochs = pid, 0
        self._policy: Policy = Scored(self._model) if self._model else Sol()
        self._policy.fit((), seed=0)
        self._places: dict[int, int] = {}
        self._scans: list[tuple[int, bytes]] = []
        self._pending_bits: list[bytes] = []
        self._last = np.empty(0, np.int64)
        self._present = np.empty(0, bool)

    def _epoch(self, scans: int) -> tuple[Epoch, np.ndarray, np.ndarray]:
        """Return the epoch of the collected scans, with masks of the present and the fast pages."""
        tables = [(n, np.frombuffer(data, "<u8").reshape(-1, 4)) for n, data in self._scans]
        known = self._places
        places = [[known.setdefault(at, len(known)) for at in t[:, 0].tolist()] for _, t in tables]
        counts, slots = np.zeros((len(known), 64), np.int64), np.zeros((len(known), 64), np.uint64)
        for (number, table), at in zip(tables, places, strict=True):
            accessed = _bits(table[:, 2])
            counts[at] += accessed
            slots[at] |= accessed.astype(np.uint64) << np.uint64(min(number * 64 // scans, 63))
        present, fast = np.zeros((2, *counts.shape), bool)
        present[places[-1]], fast[places[-1]] = (_bits(tables[-1][1][:, i]) for i in (1, 3))
        self._epochs, self._scans = self._epochs + 1, []
        last = np.maximum(padded(self._last, counts.size), counts.ravel().clip(0, 1) * self._epochs)
        self._last = last
        pages = np.array(list(known), np.uint64)[:, None] + np.arange(64, dtype=np.uint64)
        last = np.where(present.ravel(), last, -1)
        epoch = Epoch(self._epochs - 1, pages.ravel(), counts.ravel(), last, slots.ravel())
        return epoch, present.ravel(), fast.ravel()

    def _sets(self, chosen: np.ndarray) -> np.ndarray:
        """Pack a mask of pages into rows of (a batch's first page, a bitmap of its 64 pages)."""
        masks = np.packbits(chosen, bitorder="little").view("<u8")
        sets = np.column_stack([np.array(list(self._places), np.uint64), masks])[masks > 0]
        return np.ascontiguousarray(sets[np.argsort(sets[:, 0])])

    def _decide(self, agent: Connection, scans: int, barrier: int, budget: int, moves: int) -> None:
        def call(number: int, chosen: np.ndarray, *words: int) -> np.ndarray:
            agent.call(number, sets := self._sets(chosen), len(sets), barrier, *words)
            return sets

        epoch, present, fast = self._epoch(scans)
        scores = np.where(present, self._policy.predict(epoch), 0)
        is_new = present & ~padded(self._present, len(present))
        arrivals, self._present = int(is_new.sum()) if epoch.number else 0, present
        if self._pages_out:
            is_cold = scores <= 0
            if self._settings.move_cost:
                # These scores are counts. Too few to repay a migration is not yet cold.
                is_cold = (scores < TiersConfig.min_count) & (epoch.counts == 0)
            _page_out(self._pid, call(Code.CALL_PAGE_OUT, present & is_cold))
        else:
            tiers = Tiers(len(fast), [(budget, self._settings)])
            tiers.start_from(fast)
            ids = np.flatnonzero(present)
            tiers.place(scores, Offer(ids, epoch.last, epoch.counts, arrivals, moves))
            call(Code.CALL_DEMOTE, fast & ~tiers.fast[0])
            call(Code.CALL_PROMOTE, tiers.fast[0] & ~fast)
        if isinstance(self._policy, Sol):
            paces = self._policy.plan()
            for pace in np.unique(paces).tolist():
                call(Code.CALL_PACE, paces == pace, pace)

    def _receive(self, agent: Connection, message: Any) -> None:
        if message.call == Code.MSG_BITS:
            self._pending_bits.append(ffi.buffer(message.word)[: 32 * message.result])
            return
        number, scans, barrier, pid, budget, moves = message.word[0:6]
        if isinstance(self._policy, Sol) and scans != SAMPLING[1]:
            raise LakemlError("sol needs epochs of 64 scans: run `lakeml tier --scans 64`")
        bits, self._pending_bits = b"".join(self._pending_bits), []
        if pid != self._pid:
            self._start_over(pid)
        self._scans.append((number, bits))
        if not barrier:
            return
        with _ignoring_late_decisions():
            if [scan for scan, _ in self._scans] == [*range(scans)]:
                self._decide(agent, scans, barrier, budget, moves)
            else:
                # Pages that were used before the agent started would look cold.
                self._scans = []
                agent.call(Code.CALL_DEMOTE, b"", 0, barrier)

    def step(self, agent: Connection, seconds: float) -> None:
        """Handle the messages that arrive within ``seconds``."""
        with _ignoring_late_decisions():
            if agent.needs_sync:
                agent.sync()
                self._scans, self._pending_bits = [], []
            elif agent.wait(seconds):
                for message in agent.poll_messages():
                    self._receive(agent, message)


# The agent for each kind of enclave that this subsystem has.
AGENTS = {"memory": MemoryAgent}

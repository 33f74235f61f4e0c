"""Loads the BPF programs of this folder, and reads what they have recorded."""

from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import pandas as pd
import pytest

from lakeml.bpf.compiler import compile_policy
from lakeml.bpf.policy import declared_slots
from lakeml.kernel.kfuncs import HAS_KFUNCS
from support import ROOT

FALLBACK = -7777777777
Case = IntEnum(
    "Case",
    """PICK PICK_OUTCOME SIZE SIZE_OUTCOME ARM ARM_OUTCOME ARM_HEALTH TOO_LONG LATE INVALID CHANGED
    EVENT OF_TASK OF_INODE OF_ADDRESS OF_NUMBER NO_KEY OTHER_KEY NEEDS_EVENT NO_OBJECT TOO_FEW""",
    start=0,
)
VALUES = [f"value_{index}" for index in range(5)]


def parameter(kernel, name):
    return kernel.programs.run("cat", f"/sys/module/lakeml/parameters/{name}").decode().strip()


def need_kfuncs(kernel, guest):
    if guest.series in ("6.1", "debug") and kernel.settings.read([HAS_KFUNCS])[HAS_KFUNCS] == "N":
        pytest.skip(f"the {guest.series} kernel has no module BTF")


@contextmanager
def loaded(kernel, name, **defines):
    """Yield a function that returns the program's count, and the rows of 8 numbers after it."""
    source = ROOT / f"tests/kernel/{name}.bpf.c"
    compiled = compile_policy(source, kernel.btf, {"FALLBACK": FALLBACK, **defines})

    def read(extra=0):
        count = int.from_bytes(kernel.bpf.read(handle, ".bss", 0, 8), "little")
        rows = kernel.bpf.read(handle, ".bss", 8, 64 * (count + extra))
        return np.frombuffer(rows[: len(rows) // 64 * 64], np.int64).reshape(-1, 8)

    with declared_slots(kernel, compiled):
        handle = kernel.bpf.load(compiled.image, None, compiled.is_scheduler)
        try:
            yield read
        finally:
            ejected = kernel.bpf.unload(handle)
        assert not ejected


class Cases:
    """Runs the cases of cases.bpf.c."""

    def __init__(self, kernel, caller, read):
        self._kernel, self._caller, self._read, self._seen = kernel, caller, read, 1

    def run(self, *calls, repeats=1):
        """Make the calls, each a case with a key and a value, and return a row for each."""
        words = [str(int(word)) for call in calls for word in call]
        self._kernel.programs.run(str(self._caller), str(repeats), *words)
        rows = self._read(extra=1)[self._seen :]
        self._seen += len(rows)
        assert len(rows) == repeats * len(calls)
        return pd.DataFrame(rows, columns=["case", "key", "result", *VALUES])

    def results(self, *calls):
        return self.run(*calls)["result"].tolist()

    def nested(self):
        """Return the decision and the history's result that the nested program last got."""
        return tuple(self._read(extra=1)[0, 1:3])


@contextmanager
def loaded_cases(kernel, compiled, **defines):
    with loaded(kernel, "cases", **defines) as read:
        yield Cases(kernel, compiled("caller"), read)

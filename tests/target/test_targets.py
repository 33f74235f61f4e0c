from types import SimpleNamespace

import numpy as np
import pytest

from lakeml import LakemlError
from lakeml.config.schema import TuningConfig
from lakeml.models import reference
from lakeml.target.connect import connect
from lakeml.target.settings import Settings
from support import random_net, random_rows


def test_without_a_kernel_slots_push_refuse_and_roll_back():
    first, second = random_net(0, [4, 5, 2]), random_net(1, [4, 3, 2])
    rows = random_rows(first, 0, 20)
    with connect("none") as slots:
        assert [slots.push("a", net.image()) for net in (first, second)] == [1, 2]
        with pytest.raises(LakemlError, match="truncated"):
            slots.push("a", first.image()[:-8])
        assert slots.infer("a", rows.tobytes()) == reference.evaluate(second, rows).tobytes()
        assert slots.rollback("a") == 1
        answers = np.frombuffer(slots.infer("a", rows.tobytes()), np.int64)
        assert np.array_equal(answers, reference.evaluate(first, rows).ravel())


@pytest.mark.parametrize(
    ("is_guest", "asked", "applied"),
    [(True, False, True), (False, False, False), (False, True, True)],
)
def test_a_real_machine_is_tuned_only_when_asked(is_guest, asked, applied):
    settings = Settings(SimpleNamespace(is_guest=is_guest, session=None))
    assert bool(settings.allowed_tuning(TuningConfig("t", {"/sys/x": "1"}, asked))) == applied

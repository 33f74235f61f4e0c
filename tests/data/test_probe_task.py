from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from lakeml import LakemlError
from lakeml.config.schema import ModelConfig, ProbeConfig, QuantizeConfig
from lakeml.models.training import train
from lakeml.workbench.evaluate import task_of


def recorded(text, **columns):
    fields = {"at": "now()", "size": "count", "rare": "file.f_ep.first != 0"}
    trace = pd.DataFrame(
        {"at": range(1000), "size": np.arange(1000) % 7, "rare": np.nan, **columns}
    )
    trace.attrs["config"] = {"probe": asdict(ProbeConfig("p", "vfs_read", fields, label=text))}
    return trace


def test_a_number_is_split_at_the_median_of_the_training_rows_alone():
    took = np.arange(1000) % 100 + 1000
    took[600:] += 5000
    data = api.dataset(recorded("duration_ns", label=took), "probe")
    assert data.features == ["size"]
    assert data.train.y.mean() == 0.5 and data.test.y.all()
    assert data.hook.to_provenance()["hook"] == {"label": "(duration_ns) > 1049"}


def test_another_trace_is_split_where_the_models_was():
    first = api.dataset(recorded("duration_ns", label=np.arange(1000) % 100 + 1000), "probe")
    model = train(first, ModelConfig(hidden=[2], max_epochs=1), QuantizeConfig(), 0)
    slower = recorded("duration_ns", label=np.arange(1000) % 100 + 1040)
    assert api.dataset(slower, task_of(model, [], None)).train.y.mean() == 0.9


def test_classes_are_learned_as_they_are():
    data = api.dataset(recorded("ret", label=np.arange(1000) % 3), "probe")
    assert data.classes == 3 and "hook" not in data.hook.to_provenance()


def test_a_late_value_that_is_no_class_makes_the_label_a_number():
    assert api.dataset(recorded("ret", label=[0, 1] * 499 + [4000, -11]), "probe").classes == 2


def test_a_trace_that_no_probe_recorded_is_explained():
    with pytest.raises(LakemlError, match="no probe on a function recorded it"):
        api.dataset(pd.DataFrame({"x": range(200)}), "probe")

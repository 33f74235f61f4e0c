import dataclasses

import numpy as np
import pandas as pd
import pytest

import lakeml
from lakeml.config.schema import ModelConfig, QuantizeConfig, TaskConfig
from lakeml.models.scoring import classification_metrics
from lakeml.models.training import train

QUICK = ModelConfig(hidden=[8], learning_rate=0.02, max_epochs=15, patience=2)


def make_dataset(label, features=("a", "b")):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.integers(0, 3000, 900), "b": rng.random(900), "ts_ns": range(900)}
    )
    frame["y"] = label(frame, rng)
    return lakeml.dataset(frame, TaskConfig("made", list(features), "y"))


def fit(data, config=QUICK, seed=0, init=None):
    return train(data, config, QuantizeConfig(), seed, init)


def test_mllb_is_imitated(model, data):
    assert (model.predict(data.test.x) == data.test.y).mean() >= 0.99


def test_three_classes_are_learned_and_a_seed_repeats():
    data = make_dataset(lambda frame, rng: frame.a // 1000)
    model = fit(data)
    assert (model.predict(data.test.x) == data.test.y).mean() > 0.93
    assert model.id == fit(data).id != fit(data, seed=1).id


def test_training_stops_early_on_noise():
    data = make_dataset(lambda frame, rng: rng.integers(0, 2, 900))
    assert (
        fit(data, dataclasses.replace(QUICK, max_epochs=10**6)).provenance["training"]["epochs"]
        < 30
    )


def test_the_test_rows_do_not_affect_the_model():
    data = make_dataset(lambda frame, rng: frame.b > 0.5)
    other = dataclasses.replace(data, test=lakeml.Split(data.test.x * 1000, 1 - data.test.y))
    assert fit(data).id == fit(other).id


def test_init_starts_from_the_saved_weights():
    data = make_dataset(lambda frame, rng: frame.b > 0.5)
    first, frozen = fit(data), ModelConfig(hidden=[3], learning_rate=1e-12, max_epochs=1)
    again = fit(data, frozen, init=first)
    assert np.array_equal(again.predict(data.test.x), first.predict(data.test.x))
    assert again.provenance["training"]["init"] == first.id
    assert (fit(data, frozen).predict(data.test.x) == data.test.y).mean() < 0.9
    with pytest.raises(lakeml.LakemlError, match="differ in a"):
        fit(make_dataset(lambda frame, rng: frame.b > 0.5, ["b"]), init=first)


def test_a_constant_feature_gets_no_weights():
    data = make_dataset(lambda frame, rng: frame.b > 0.5)
    constant = dataclasses.replace(data, train=lakeml.Split(data.train.x.assign(a=7), data.train.y))
    logged = dataclasses.replace(QUICK, log_features=["a"], max_epochs=3)
    for model in (fit(constant, logged), fit(constant, logged, init=fit(data, logged))):
        assert not model.float_network().layers[0].weights[:, 0].any()
        assert np.array_equal(model.scores(data.test.x), model.scores(data.test.x.assign(a=7)))


def test_metrics():
    actual = classification_metrics(np.array([1, 1, 1, 0, 0]), np.array([1, 0, 0, 1, 0]))
    assert actual == pytest.approx({"accuracy": 0.4, "precision": 0.5, "recall": 1 / 3})


def test_activation_logarithm_and_aware_training_are_options():
    data = make_dataset(lambda frame, rng: frame.a > 300)
    config = dataclasses.replace(QUICK, activation="tanh", log_features=["a"], outputs=2)
    model = train(data, config, QuantizeConfig("int8", aware_epochs=2), 0)
    assert (model.predict(data.test.x) == data.test.y).mean() > 0.97
    assert (model.head, model.parts.integer.inputs.log.tolist()) == ("multiclass", [1, 0])
    assert fit(data, init=model).parts.integer.inputs.log.tolist() == [1, 0]


def test_tensorboard_gets_the_curves(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    data = make_dataset(lambda frame, rng: frame.a > 1500)
    model = fit(data, dataclasses.replace(QUICK, tensorboard=str(tmp_path)))
    assert model.id == fit(data).id
    events, training = (
        EventAccumulator(str(*tmp_path.iterdir())).Reload(),
        model.provenance["training"],
    )
    best = events.Scalars("loss/validation")[training["epochs"]].value
    assert best == pytest.approx(training["validation_loss"])
    assert events.Scalars("loss/training")[-1].value < events.Scalars("loss/training")[0].value

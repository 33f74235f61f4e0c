"""Runs an experiment in the test's own process, and checks what every experiment must get right."""

import itertools
from importlib import import_module
from unittest import mock

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from lakeml import LakemlError, lab, load_model
from lakeml.config import loading


def _drawn_tick_labels(axis):
    low, high = sorted(axis.get_view_interval())
    ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
    labels = (tick.label1 for tick in ticks if low <= tick.get_loc() <= high)
    return [label for label in labels if label.get_visible() and label.get_text()]


def figure_faults(figure):
    """List what would keep a figure out of a paper."""
    FigureCanvasAgg(figure).draw()
    faults = [] if figure.get_label().partition("Source:")[0].strip() else ["has no caption"]
    for index, panel in enumerate(panel for panel in figure.axes if panel.axison):
        for name, axis in (("x", panel.xaxis), ("y", panel.yaxis)):
            labels = _drawn_tick_labels(axis) if axis.get_visible() else []
            # The panels of a grid may have one label for each row or column.
            titles = [getattr(other, f"get_{name}label")() for other in figure.axes]
            if labels and not any([*titles, getattr(figure, f"get_sup{name}label")()]):
                faults.append(f"panel {index} has no {name} label")
            upright = [label for label in labels if label.get_rotation() % 90 == 0]
            for one, other in itertools.combinations(upright, 2):
                if one.get_window_extent().overlaps(other.get_window_extent()):
                    faults.append(f"panel {index}: {one.get_text()} overlaps {other.get_text()}")
    return faults


def run_experiment(name, folder, *overrides):
    """Run an experiment, require that its figures are fit for a paper, and return its Run."""
    run = lab.Run(loading.compose([f"experiment={name}", *map(str, overrides)]), folder)
    with mock.patch.object(lab.Page, "save", autospec=True, side_effect=lab.Page.save) as save:
        import_module(run.experiment.script).run(run)
    for section in save.call_args.args[0].sections:
        for stem, figure in section.figures.items():
            assert not figure_faults(figure), stem
            assert (folder / f"figures/{stem}.pdf").read_bytes().startswith(b"%PDF")
    return run


class _ModelSaved(Exception):
    pass


def first_saved_model(name, folder, *overrides, model_name=""):
    """Run an experiment only until it saves a model under this name, and return that model."""
    save_model = lab.Run.save_model

    def save_and_stop(run, model, seed, name=""):
        save_model(run, model, seed, name)
        if name == model_name:
            raise _ModelSaved

    with mock.patch.object(lab.Run, "save_model", save_and_stop), pytest.raises(_ModelSaved):
        run_experiment(name, folder, *overrides)
    return load_model(folder / f"{f'models/{model_name}' if model_name else 'model'}.safetensors")


def assert_model_keys_apply(name, folder, *overrides, model_name=""):
    """Require that model.hidden and quantize reach the model that an experiment saves."""
    keys = ("model.hidden=[7,3]", "quantize=int32")
    model = first_saved_model(name, folder, *overrides, *keys, model_name=model_name)
    assert [len(layer.bias) for layer in model.float_network().layers[:-1]] == [7, 3]
    assert model.precision == "int32"


def assert_refused(name, folder, *overrides):
    """Require that the last override is refused by name, before anything is written."""
    key = overrides[-1].lstrip("+").partition("=")[0]
    with pytest.raises(LakemlError, match=rf"{key} would have no effect|does not use {key}"):
        run_experiment(name, folder, *overrides)
    assert not any(folder.iterdir())

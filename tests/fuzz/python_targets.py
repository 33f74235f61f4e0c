"""For atheris: `python_targets.py NAME FLAG...`. Only its own error may leave a parser."""

import os
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

SCRATCH = tempfile.TemporaryDirectory()
FILE = Path(SCRATCH.name, "input")


def instrumented(*modules):
    return atheris.instrument_imports(include=modules)


def stream():
    with instrumented("lakeml.runner.wire"):
        from lakeml.runner.wire import Wire

    def target(data):
        FILE.write_bytes(data)
        with FILE.open("rb") as file, suppress(EOFError):
            wire = Wire(file.fileno(), -1)
            while not wire.fill():
                while frame := wire.take():
                    assert isinstance(frame.kind, str) and isinstance(frame.values, dict)

    return target


def netlink():
    with instrumented("lakeml.kernel.netlink", "lakeml.kernel.status"):
        from lakeml.kernel.netlink import slot_from

    return slot_from


def importers():
    parts = ("blockio.formats", "blockio.blkparse", "blockio.mapping", "tiering.formats")
    parts += ("sched.mllb_rows", "readahead.kml", "blockio.oracle_general")
    own = ("aligned", "ambiguity", "cells", "classify", "detection", "dialect", "importing")
    own += ("numbers", "table", "text")
    with instrumented(
        *(f"lakeml.subsystems.{it}" for it in parts), *(f"lakeml.data.{it}" for it in own)
    ):
        from lakeml.data.importing import import_trace
        from lakeml.data.text import Text
        from lakeml.plugins.catalog import TRACE_FORMATS, TRACE_KINDS

    def target(data):
        choice = data[0] if data else 0
        name = sorted(TRACE_FORMATS)[choice // 2 % len(TRACE_FORMATS)]
        FILE.write_bytes(data[1:])
        for file, part in zip(
            ("input.csv", "output.csv"), data[1:].partition(b"\0")[::2], strict=True
        ):
            FILE.with_name(file).write_bytes(part)
        text = Text(FILE.parent if name == "kml" else FILE, skip_malformed=bool(choice % 2))
        import_trace(text, name, TRACE_FORMATS[name], FILE.with_suffix(".parquet"), TRACE_KINDS)

    os.fsync = lambda descriptor: None
    return target


def model_file():
    with instrumented(*(f"lakeml.models.{it}" for it in ("store", "model", "integer", "floating"))):
        from lakeml.models.model import load_model

    def target(data):
        FILE.write_bytes(data)
        model = load_model(FILE)
        model.predict([[1] * len(model.features)])

    return target


def booster_file():
    parts = ("boosters", "from_lightgbm", "from_xgboost", "ubjson")
    with instrumented(*(f"lakeml.models.{it}" for it in parts)):
        from lakeml.models import boosters, from_treelite

    # What comes before Treelite, which gets a process of its own for every file.
    from_treelite.find_spec = lambda name: None
    return lambda data: boosters.read_data(data, "lightgbm" if data[:1] == b"t" else "xgboost")


def program_file():
    with instrumented(
        *(f"lakeml.subsystems.lambdaio.{name}" for name in ("program", "elf", "assembler"))
    ):
        from lakeml.subsystems.lambdaio import assembler, elf, program  # noqa: F401

    def target(data):
        FILE.write_bytes(data)
        program.read_program(FILE).image()

    return target


if __name__ == "__main__":
    parse = globals()[sys.argv.pop(1)]()
    from lakeml.errors import LakemlError

    def one(data):
        with suppress(LakemlError):
            parse(data)

    warnings.simplefilter("ignore")
    atheris.Setup(sys.argv, one)
    atheris.Fuzz()

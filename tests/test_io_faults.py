"""A kill or a full disk while a file is written, damage afterwards, and input past each limit."""

import base64
import gzip
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakeml as api
from lakeml import LakemlError
from lakeml.config import loading
from lakeml.data.trace import TraceInfo, TraceWriter
from lakeml.report.results import Results
from support import above, refusal

NOISE = pd.DataFrame({"x": np.random.default_rng(0).random(3_000_000)})


def results(rows, path):
    made = Results("e")
    for number in range(rows):
        made.add("w", str(number), {"m": 1}, "ns", "simulated")
    made.save(path)


@pytest.fixture(params=["trace", "model", "results"])
def file(request, model, tmp_path):
    """Its path, how to write the old one and the new, and what tells them apart."""
    path, small = tmp_path / "results.csv", above("x", 1)
    return (path,) + {
        "trace": (
            lambda: api.write_trace(NOISE[:1], path),
            lambda: api.write_trace(NOISE[:20_000], path),
            lambda: len(api.read_trace(path)),
        ),
        "model": (
            lambda: small.save(path),
            lambda: model.save(path),
            lambda: api.load_model(path).id,
        ),
        "results": (
            lambda: results(1, path),
            lambda: results(100, path),
            lambda: len(api.read_results(path)),
        ),
    }[request.param]


@pytest.fixture
def disk_of():
    """Has writes fail past a size."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def run(size, write):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            with pytest.raises((LakemlError, OSError)) as failure:
                write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        return failure.value

    return run


def test_a_kill_leaves_the_old_file_or_the_new(file):
    _, old, new, which = file
    whole, seen = {new() or which(), old() or which()}, set()
    for turn in range(25):
        if not (child := os.fork()):
            try:
                while True:
                    new(), old()
            finally:
                os._exit(1)
        time.sleep(0.002 * turn)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        seen.add(which())
    assert seen <= whole and len(whole) == 2


def test_a_full_disk_leaves_the_old_file_alone(file, disk_of):
    path, old, new, which = file
    size = new() or path.stat().st_size
    before = old() or which()
    for room in (10, size // 2, size - 20):
        error = disk_of(room, new)
        assert which() == before and os.listdir(path.parent) == [path.name]
        assert str(path) in str(error)


def test_a_recording_that_filled_the_disk_is_not_taken_for_whole(tmp_path, disk_of):
    table = pa.table(NOISE)
    writer = TraceWriter(tmp_path / "t", table.schema)
    disk_of(1 << 20, lambda: writer.append(table))
    with pytest.raises(LakemlError, match="disk full"):
        writer.commit(TraceInfo(), tmp_path / "t")
    disk_of(1 << 20, lambda: api.write_trace(NOISE, tmp_path / "t"))
    assert not os.listdir(tmp_path)


def test_a_flipped_bit_is_never_read_as_other_data(model, tmp_path):
    api.write_trace(NOISE[:20_000], trace := tmp_path / "t")
    model.save(saved := tmp_path / "m")
    for path, read, data in (
        (trace, api.read_trace, slice(1000, 100_000)),
        (saved, api.load_model, slice(-500, None)),
    ):
        whole, rng = path.read_bytes(), random.Random(0)
        for offset in rng.sample(range(len(whole))[data], 20):
            path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
            with pytest.raises(LakemlError, match=str(path)):
                read(path)


@pytest.mark.parametrize(
    "text", ["[]", '{"format": "2"}', '{"info": 1}', "[" * 10**5, "{"], ids=len
)
def test_metadata_of_another_shape_is_damage(tmp_path, text):
    pq.write_table(pa.table({"x": [1]}).replace_schema_metadata({"lakeml": text}), tmp_path / "t")
    with pytest.raises(LakemlError, match="damaged"):
        api.read_trace(tmp_path / "t")


def test_two_config_files_with_like_names_stay_two(tmp_path):
    for name in ("w-1", "w_1"):
        (tmp_path / f"{name}.yaml").write_text(f"name: {name}\nseconds: 1")
    (both,) = loading.with_files([f"workload={tmp_path}/w-1.yaml,{tmp_path}/w_1.yaml"])
    names = [loading.compose([f"workload={name}"]).workload.name for name in both[9:].split(",")]
    assert names == ["w-1", "w_1"]


def test_a_config_saved_by_notepad_reads_the_same_or_is_refused(tmp_path):
    (path := tmp_path / "workload/mine.yaml").parent.mkdir()
    path.write_text("# @package _global_\r\nseed: 7\r\n", "utf-8-sig")
    assert loading.compose([f"workload={path}"]).seed == 7
    with pytest.raises(LakemlError, match=r"mine\.yaml: its byte order mark .* without BOM"):
        loading.compose(["workload=mine"], tmp_path)
    assert "without BOM" in refusal("run", "experiment=mllb", f"--config-dir={tmp_path}")
    path.write_text("name: mine\r\nseconds: 7\r\n", "utf-8-sig")
    assert loading.compose(["workload=mine"], tmp_path).workload.seconds == 7
    for text, message in (("name: café", "'utf-8' codec"), ("# @todo", "Expected header")):
        path.write_text(text, "cp1252")
        with pytest.raises(LakemlError, match=rf"mine\.yaml: {message}"):
            loading.compose(["workload=mine"], tmp_path)
    path.write_text("name: café", "cp1252")
    assert "mine.yaml: 'utf-8' codec" in refusal("list", "--config-dir", tmp_path)


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)


def sparse(path):
    with path.open("wb") as file:
        file.truncate(1 << 40)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_a_terabyte_of_one_text_is_streamed_and_not_read_whole(tmp_path, kind):
    texts = pa.DictionaryArray.from_arrays(np.zeros(2**20, np.int32), ["x" * 2**20])
    table, path = pa.table({"x": texts}), tmp_path / "t.parquet"
    with pq.ParquetWriter(path, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        stored = base64.b64encode(pa.schema({"x": kind}).serialize())
        writer.add_key_value_metadata({"ARROW:schema": stored})
    code = f"""import lakeml, pytest
for columns in (None, ["x"]):
    with pytest.raises(lakeml.LakemlError, match="does not fit in memory") as refused:
        lakeml.read_trace({str(path)!r}, columns)
    assert type(refused.value.__cause__) is MemoryError, "an allocation has failed"
assert len(next(lakeml.read_trace({str(path)!r}, batch_rows=10))) == 10"""
    subprocess.run([sys.executable, "-c", code], preexec_fn=capped, check=True)


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
IN_FOLDER = ["workload=mine", "--config-dir", "{.parent.parent}"]
AS_CONFIG, AS_TEXT = ["collect", "workload={}"], ["import", "{}", "--format=lake", "-o", "{}.out"]
PAST = {
    "aliases.yaml": (ALIASES.encode(), AS_CONFIG, "20,000 keys and values"),
    "a/workload/mine.yaml": (ALIASES.encode(), ["collect", *IN_FOLDER], "20,000 keys"),
    "b/workload/mine.yaml": (sparse, ["run", "experiment=mllb", *IN_FOLDER], "may have 1 MiB"),
    "itself.yaml": (b"a: &a [*a]", AS_CONFIG, "20,000 keys and values"),
    "nested.yaml": (b"a: " + b"[" * 500_000, AS_CONFIG, "16 deep"),
    "large.yaml": (sparse, AS_CONFIG, "may have 1 MiB"),
    "line.txt": (b"1" * (2**20 + 1) + b"\n1\n", AS_TEXT, "line 1: is over 1 MiB long"),
    "line.gz": (gzip.compress(b"1" * 2**24) * 4096, AS_TEXT, "over 1 MiB long"),
    "model.safetensors": (sparse, ["export", "{}", "-o", "{}.h"], "the limit is 512 MiB"),
    "large.sbpf": (sparse, ["sbpf", "pack", "{}", "-o", "{}.out"], "MiB"),
    "long.data": (b"-- asm\n" + b"exit\n" * 8193, ["sbpf", "pack", "{}", "-o", "{}.out"], "8,?192"),
}


@pytest.mark.parametrize("name", PAST)
def test_what_is_past_a_limit_is_refused_with_little_memory_and_time(name, tmp_path):
    content, command, message = PAST[name]
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    content(path) if callable(content) else path.write_bytes(content)
    assert re.search(message, refusal(*(word.format(path) for word in command), preexec_fn=capped))

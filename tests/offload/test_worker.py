"""The kernel's side of remoting, built into Python, and a real worker."""

import errno
import os
import runpy
import signal
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lakeml import LakemlError, quantize
from lakeml.engine._native import ffi, lib
from lakeml.kernel.abi import MISSING, Head, Ioctl
from lakeml.offload import abi, ends
from lakeml.offload.caller import NativeCaller, connect_channels, run_worker
from lakeml.offload.options import ServiceSettings, WorkerConfig
from lakeml.offload.timing import Round, TimingJob
from support import ROOT, refusal

ATTENTION = f"{ROOT}/examples/worker/model.py"
# Each call uses 32,768 pages for a moment.
GREEDY = """import torch
class Greedy(torch.nn.Module):
    def forward(self, x):
        return x + len([b"x" * (16 << 20) for _ in range(8)])
"""
WITHOUT_TORCH = WorkerConfig(torch=False, region_mib=1)


def errno_of(function, *arguments, **options):
    with pytest.raises(LakemlError) as failure:
        function(*arguments, **options)
    return failure.value.errno


class TestWithPyTorch:
    @pytest.fixture(scope="class")
    @classmethod
    def caller(cls, model_path):
        with run_worker(None, WorkerConfig(models={"mllb": str(model_path)})) as caller:
            yield caller
            caller.call("ping", 0)
            assert caller.status().used == caller.status().in_flight == 0

    def test_a_call_takes_no_page_faults_for_memory_that_earlier_calls_have_freed(
        self, caller, tmp_path
    ):
        """Such faults came and went with the order of calls, and misled the policy `auto`."""

        def faults_of_a_call():
            statistics = Path(f"/proc/{caller.process.pid}/stat")
            before = int(statistics.read_text().rpartition(")")[2].split()[7])
            caller.predict("greedy", np.zeros((1, 1)), 1)
            return int(statistics.read_text().rpartition(")")[2].split()[7]) - before

        (tmp_path / "greedy.py").write_text(GREEDY)
        caller.register("greedy", f"{tmp_path}/greedy.py:Greedy")
        faults = [faults_of_a_call() for _ in range(5)]
        assert max(faults[1:]) < 16384, faults

    def test_any_model_answers_as_pytorch_does_in_each_format(self, caller, tmp_path):
        network, weights = runpy.run_path(ATTENTION)["Attention"]().eval(), tmp_path / "w"
        safetensors.torch.save_model(network, weights)
        caller.register("attention", f"{ATTENTION}:Attention@{weights}")
        rows = np.arange(-10, 10).reshape(5, 4)
        expected = network(torch.tensor(rows).float()).detach().numpy()
        assert caller.predict("attention", rows, 2) == pytest.approx(expected, abs=1e-5)
        for given_as, unit in {abi.Format.S64: 1, abi.Format.MILLIONTHS: 10**6}.items():
            given = ((rows * unit).tobytes(), 5, given_as, bytes(96), abi.Format.MILLIONTHS)
            size, scores = caller.call("predict", b"attention", *given)
            assert np.frombuffer(scores[:size], int) / 1e6 == pytest.approx(
                expected.ravel(), abs=1e-5
            )

    def test_a_model_file_takes_its_features_by_name_and_agrees_with_the_engine(
        self, caller, model, data
    ):
        job = TimingJob.for_model("mllb", model, data.test.x[:500])
        here, there = (
            np.frombuffer(job.run(caller, [Round(side, 500)])[1], int)
            for side in ("engine", "worker")
        )
        assert (here == there).mean() > 0.99 and 0 < there.mean() < 1
        columns = ["0 other", *reversed(job.columns.splitlines())]
        rows = np.column_stack([np.ones(500, int), job.items[:, ::-1]]).tobytes()
        asked = (b"mllb", "\n".join(columns).encode(), rows, 0, bytes(4000))
        assert caller.call("classify", *asked) == [Head.BINARY, there.tobytes()]
        assert errno_of(caller.call, "classify", b"mllb", b"0 other", *asked[2:]) == errno.ENODATA

    def test_a_model_abstains_on_only_the_rows_that_its_embedding_lacks(self, caller, tmp_path):
        layers = torch.nn.Embedding(5, 2), torch.nn.Flatten(), torch.nn.Linear(2, 3)
        model = quantize(torch.nn.Sequential(*layers), np.arange(5)[:, None], ["call"])
        model.save(tmp_path / "calls.safetensors")
        caller.register("calls", str(tmp_path / "calls.safetensors"))
        rows = np.int64([3, 5, 1, -1])
        answer = caller.call("classify", b"calls", b"0 call", rows.tobytes(), 0, bytes(32))[1]
        first, second = model.predict_float([[3], [1]])
        assert np.frombuffer(answer, int).tolist() == [first, MISSING, second, MISSING]

    @settings(max_examples=25)
    @given(st.integers(0, 99), st.integers(1, 70), st.sampled_from([2, 32768]), st.integers(1, 9))
    def test_both_sides_find_the_nearest_and_settle_ties_alike(self, caller, seed, width, top, k):
        rows = np.random.default_rng(seed).integers(-top, top, (60, width))
        distances = ((rows[50:, None] - rows[:50]) ** 2).sum(-1)
        expected = distances.argsort(kind="stable")[:, :k].astype(np.uint32).tobytes()
        job = TimingJob.for_search(rows[:50], rows[50:], k)
        for timed in (Round("engine", 10), Round("worker", 10), Round("worker", 10, staged=True)):
            assert job.run(caller, [timed])[1] == expected

    def test_a_bad_model_is_refused_in_words_and_the_old_one_stays(self, caller, model, tmp_path):
        torch.save({"x": torch.ones(1)}, pickled := tmp_path / "w.pt")
        safetensors.torch.save_file({"x": torch.ones(1)}, other := tmp_path / "other")
        (code := tmp_path / "code.py").write_text("def number(): return 3\ndef ends(): exit()")
        for source, words in {
            f"{ATTENTION}:Attention@{pickled}": "reads no pickle",
            f"{ATTENTION}:Attention@{other}": "Missing key",
            f"{ATTENTION}:Atention": "did you mean Attention",
            f"{code}:number": "not a torch.nn.Module",
            f"{code}:ends": "code.py",
            str(pickled): "w.pt",
            str(tmp_path / "absent"): "absent",
        }.items():
            with pytest.raises(LakemlError, match=words):
                caller.register("mllb", source)
        assert caller.predict("mllb", np.ones((2, len(model.features))), 1).shape == (2, 1)

    def test_a_bad_call_is_an_error_and_the_worker_goes_on(self, caller):
        rows = np.ones((2, 15))
        assert errno_of(caller.predict, "absent", rows, 1) == errno.ENOENT
        assert errno_of(caller.predict, "mllb", rows, 0) == errno.ENOSPC
        assert errno_of(caller.predict, "mllb", rows[:, :3], 1) == errno.EIO
        assert errno_of(caller.call, "unstage", 12345) == errno.ESTALE
        assert errno_of(caller.call, "stage", bytes(129 << 20)) == errno.ENOMEM
        assert errno_of(caller.job, Ioctl.RELAY, b"short", 200) == errno.EINVAL


def test_each_channel_carries_calls():
    channels = [WorkerConfig(torch=False, channel=name) for name in ("ring", "signal", "netlink")]
    with closing(connect_channels(channels)) as callers:
        for caller in callers:
            rounds = [Round("worker", abi.MAX_PADDING, 300, staged) for staged in (False, True)]
            TimingJob(abi.Job.PING).run(caller, rounds)
            assert (caller.status().calls, caller.status().timeouts) == (600, 0)


def test_a_stopped_worker_times_out_and_its_late_reply_is_dropped():
    with run_worker(None, WITHOUT_TORCH) as caller:
        caller.process.send_signal(signal.SIGSTOP)
        os.waitpid(caller.process.pid, os.WUNTRACED)
        assert errno_of(caller.call, "aes_gcm", bytes(64), timeout_s=0.01) == errno.ETIMEDOUT
        assert caller.status().used == 64, "the worker may still write there"
        errors = [errno_of(caller.call, "ping", 0, timeout_s=0) for _ in range(abi.MAX_CALLS)]
        assert errors[-2:] == [errno.ETIMEDOUT, errno.EBUSY]
        caller.process.send_signal(signal.SIGCONT)
        while caller.status().in_flight:
            lib.lakeml_link_look()
        assert (caller.status().used, caller.status().dropped) == (0, abi.MAX_CALLS)
        caller.call("ping", 0)


def test_without_its_worker_a_call_fails_and_the_policy_takes_the_engine():
    rows = np.arange(40).reshape(20, 2)
    with run_worker(None, WITHOUT_TORCH) as caller:
        # This worker has no PyTorch, so it fails every search.
        forced = ServiceSettings(threshold=1, busy_percent=101, deadline_us=10**7)
        laps, nearest = TimingJob.for_search(rows, rows, 1).run(caller, [Round("auto", 20)], forced)
        assert (laps.fallbacks[0], list(nearest[::4])) == (1, list(range(20)))
        caller.process.kill()
        caller.process.wait()
        assert errno_of(caller.call, "aes_gcm", bytes(64)) == errno.EPIPE
        assert (
            TimingJob.for_search(rows, rows, 1).run(caller, [Round("auto", 20)], forced)[1]
            == nearest
        )
        assert caller.status().used == 0


@pytest.fixture
def forged_reply():
    """A caller whose next call gets the given reply, which is in the ring beforehand."""
    ours, theirs = ends.create_descriptors(WITHOUT_TORCH)
    end, other = (
        ends.make_end(WITHOUT_TORCH, *ours, False),
        ends.make_end(WITHOUT_TORCH, *theirs, True),
    )
    lib.lakeml_caller_open(end.c, ffi.from_buffer(end.region), len(end.region))
    caller, message = NativeCaller(None, "CPU 0"), ffi.new("struct lakeml_message *")

    def replying(result, *words, fill=b""):
        errno_of(caller.call, "ping", 0, timeout_s=0)
        while not lib.lakeml_end_receive(other.c, message, 1):
            pass
        lib.lakeml_end_send(other.c, message)
        lib.lakeml_link_look()
        message.id += abi.MAX_CALLS
        message.result, message.word = result, words
        lib.lakeml_end_send(other.c, message)
        end.region[2 * abi.RING.size :][: len(fill)] = fill
        return caller

    yield replying
    lib.lakeml_caller_open(ffi.NULL, ffi.NULL, 0)
    for descriptor in (*ours, *theirs):
        os.close(descriptor)


def test_what_a_worker_returns_is_checked(forged_reply):
    asked = ("load_model", b"name", b"source", bytes(8))
    assert forged_reply(0, 0, 0, 0, 8).call(*asked)[0] == 8
    assert errno_of(forged_reply(0, 0, 0, 0, 9).call, *asked) == errno.EPROTO
    for result in (-4096, 1000):
        assert errno_of(forged_reply(result).call, *asked) == errno.EPROTO
    search, once = TimingJob.for_search(np.ones((5, 1)), np.ones((1, 1)), 1), [Round("worker", 1)]
    index = struct.Struct("I").pack
    assert search.run(forged_reply(0, fill=index(4) * 999), once)[1] == index(4)
    assert errno_of(search.run, forged_reply(0, fill=index(5) * 999), once) == errno.EPROTO


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("worker --model net.safetensors", "NAME=SOURCE"),
        ("worker --channel rign", "did you mean ring"),
        ("worker --region-mib 2000", "region_mib"),
        ("offload set aes-gcm --policy gpu", "policy"),
        ("offload set aes-gcm --batch 0", "batch"),
    ],
)
def test_bad_options_are_refused(arguments, words):
    assert words in refusal(*arguments.split())

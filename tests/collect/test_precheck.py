"""Faults in a probe are refused with their file and line, and no guest boots for that."""

from functools import cache

import pytest

from lakeml import LakemlError
from lakeml.collect import describe, search
from lakeml.collect.btf import Btf
from lakeml.collect.precheck import check_probe, connect_checked, stand_in_lookups
from lakeml.collect.resolve import resolve
from lakeml.collect.sites import tracepoint_arguments
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.deploy.pushing import push
from lakeml.target import guest
from lakeml.target.image_btf import btf_of
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel, is_fetched
from support import TESTED_KERNELS, above, need

PROBE = """\
name: mine
points:
  segment:
    tracepoint: tcp:tcp_probe
    fields:
      pid: current.pid
      rtt: cast(sk, "tcp_sock").srtt_us
      length: skb.len
history:
  gap: pid.since()
  mean: pid.mean(rtt)
label: pid.next(rtt)
"""


@pytest.fixture(autouse=True)
def _no_guest(monkeypatch):
    monkeypatch.setattr(guest, "connect", lambda config: pytest.fail("a guest would boot"))
    monkeypatch.setattr(guest, "kept_guest", lambda: None)


@cache
def types_of(kernel):
    need(is_fetched(kernel), f"kernel {kernel} is not fetched")
    return Btf(btf_of(guest_kernel(kernel)))


def written(folder, *changes):
    text = PROBE
    for old, new in changes:
        text = text.replace(old, new)
    (folder / "probe").mkdir()
    (path := folder / "probe/mine.yaml").write_text(text)
    return path


def fault(*overrides, config_dir=None):
    with (
        pytest.raises(LakemlError) as caught,
        connect_checked(loading.compose(overrides, config_dir)),
    ):
        pass
    return str(caught.value)


@pytest.mark.parametrize(
    ("changes", "line", "reason"),
    [
        ([("mean(rtt)", "mean(label)")], 11, "label"),
        ([("pid.since()", "pid.next(rtt)")], 10, "next"),
        ([("pid.since()", "mean"), ("pid.mean(rtt)", "gap")], 11, "cycle"),
        ([("current.pid", "length"), ("skb.len", "pid")], 6, "cycle: pid -> length -> pid"),
        ([("pid.since()", "pdi.since()")], 10, "pid"),
        ([('"tcp_sock"', '"tcp_sok"')], 7, "did you mean tcp_sock"),
        ([("cast(sk", "cast(skb")], 7, "does not start with a struct sk_buff"),
        ([("tcp_probe", "tcp_prboe")], 4, "did you mean tcp_probe"),
        ([("tcp:tcp_probe", "tcp_probe")], 4, "CATEGORY:NAME"),
        ([("history", "histroy")], 9, "did you mean history"),
        ([("fields", "feilds")], 5, "did you mean fields"),
        ([("label", "zzz")], 12, "tracepoint"),
    ],
)
def test_a_fault_has_its_file_and_line(tmp_path, changes, line, reason):
    types_of(DEFAULT_KERNEL)
    path = written(tmp_path, *changes)
    message = fault(f"probe={path}")
    assert message.startswith(f"{path}:{line}: ") and reason in message


@pytest.mark.parametrize("line", ["history: {gap: pdi.since()}", "histroy: {}"])
def test_every_way_to_name_a_probe_finds_its_file(tmp_path, line):
    path = written(tmp_path, (PROBE[PROBE.index("history:") :], f"\n{line}\n"))
    assert fault("probe=mine", "target=none", config_dir=tmp_path).startswith(f"{path}:10: ")
    with pytest.raises(LakemlError, match=f"^{path}:10: "):
        push(above("length", 0), "mine", "none", probe=path)


def test_an_override_is_not_blamed_on_the_file(tmp_path):
    message = fault("probe=file_reuse", "probe.label='indoe.within(1s)'")
    assert message.startswith("on the command line: probe file_reuse, label: ")
    path = written(tmp_path, ("pid.since()", "pdi.since()"))
    assert fault(f"probe={path}", "++probe.history={more: 'pid.count()'}").startswith(
        f"{path}:10: "
    )
    bundled = loading.compose(["probe=file_reuse"]).probe_file
    assert bundled == str(loading.CONF / "probe/file_reuse.yaml")


def test_what_only_a_running_kernel_has_is_trusted():
    types_of(DEFAULT_KERNEL)
    fields = {"pid": "current.pid", "ticks": "var('jiffies', 'u64')"}
    probe = ProbeConfig("mine", "vfs_read", fields, filter="current.cgroup == cgroup('later')")
    probe.history = {"gap": "pid_id.since()"}
    check_probe(probe, "guest")


@pytest.mark.parametrize("kernel", [name for name in TESTED_KERNELS if name != "debug"])
def test_bundled_and_starter_probes_compile_on_each_kernel(kernel, tmp_path):
    btf = types_of(kernel)
    arguments = tracepoint_arguments("sched:sched_switch", btf)
    assert [name for name, _ in arguments] == ["preempt", "prev", "next", "prev_state"]
    starter = describe.of_tracepoint("sched:sched_switch", arguments).starter
    before, example = starter.split("# history:")
    (tmp_path / "plain.yaml").write_text(starter)
    (tmp_path / "full.yaml").write_text(before + "history:" + example.replace("\n# ", "\n"))
    for name in ("file_reuse", "run_burst", "tcp_rtt", "sched", *tmp_path.iterdir()):
        probe = loading.load("probe", name, ProbeConfig)
        assert resolve(probe, btf, stand_in_lookups(probe, btf)).pack()


def test_a_starter_leaves_out_addresses_and_a_search_generated_functions():
    btf = types_of(DEFAULT_KERNEL)
    starter = describe.of_tracepoint("kmem:kmalloc", tracepoint_arguments("kmalloc", btf)).starter
    assert '"bytes_req"' in starter and '"call_site"' not in starter
    assert search.find_functions("VFS_read", btf)[0] == "vfs_read"
    assert "__traceiter_sched_switch" not in search.find_functions("sched_switch", btf)

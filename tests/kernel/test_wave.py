import json
import sys
import time
from functools import cache, partial

import pytest

from lakeml import read_results
from lakeml.config.schema import WorkloadConfig
from lakeml.kernel.abi import Mode
from lakeml.subsystems.tiering import learning, sol
from lakeml.subsystems.tiering.live import LiveTiers, Placement
from lakeml.subsystems.tiering.params import HotsetConfig, TieringParameters
from lakeml.subsystems.wave import control, live
from lakeml.subsystems.wave.params import AgentOptions
from support import ROOT, inside, lakeml, refusal, start_until, until_long_enough

pytestmark = pytest.mark.kernel

HOTSET = HotsetConfig(pages=2048)


def check(kernel, *names):
    kernel.slots.set_mode(control.SLOT, Mode.ENFORCE)
    status, output = inside(kernel, sys.executable, ROOT / "tests/kernel/wave_checks.py", *names)
    print(output)
    assert status == 0 and output.count(" passed\n") == len(names)


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("latest")
def test_threads_run_as_the_agent_commits(kernel):
    check(kernel, "order", "refusals", "kills")
    assert kernel.slots.status(control.SLOT).counters.calls > 16


@pytest.mark.slow
@pytest.mark.debug_too
def test_long_requests_are_preempted_and_bad_agents_put_out(kernel):
    check(kernel, "preemption", "watchdog", "hotplug")


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_commands_serve_rocksdb_under_a_policy_of_ones_own(kernel):
    assert "there is none" in refusal("agent", "absent")
    lakeml("enclave", "create", "db", "--cpu=3", "--link=pcie")
    assert "another enclave has" in refusal("enclave", "create", "other", "--cpu=3")
    assert "no process 999999" in refusal("enclave", "join", "db", 999999)
    assert "run `lakeml store` first" in refusal("agent", "db", "--store=/run/db")
    lakeml("mode", "enforce", "--slot=wave")
    lines = (
        "a 100 PUT k some words\r\nb 100 GET 00000001\nc 9 RANGE 00000090 50\nd 1 GET x\ne GET\n\n"
    )
    talk = f"""
import socket, time
while (link := socket.socket()).connect_ex(("127.0.0.1", 7379)): time.sleep(0.2)
link.sendall({lines!r}.encode()); link.shutdown(socket.SHUT_WR); print(link.makefile().read())
"""
    store = start_until("threads for an agent", "store", "/run/db", "--keys=100", "--threads=3")
    policy = f"--policy={ROOT}/examples/agents/deadline.c"
    agent = start_until("decides", "agent", "db", policy, "--store=/run/db")
    try:
        assert "is its agent" in refusal("agent", "db", "--store=/run/db")
        kernel.programs.run("kill", "-STOP", str(control.listed(kernel)["db"]["agent"]))
        hung, agent = (
            agent,
            start_until("decides", "agent", "db", policy, "--store=/run/db", "--replace"),
        )
        assert hung.wait(60)
        output = kernel.programs.run(sys.executable, "-c", talk).decode().strip().splitlines()
        answers = {name: text for name, _, text in (line.split(" ", 2) for line in output)}
        assert answers.pop("e").startswith("ERROR give ID SLO_US")
        assert answers == {"a": "OK", "b": "OK " + "b" * 100, "c": answers["c"], "d": "NONE"}
        assert answers["c"] in ("OK 10 1000", "OK 11 1010")
        (facts,) = json.loads(lakeml("enclave", "list", "--json").stdout)
        assert facts["members"] == 3 and facts["outcomes"]["done"] >= 4
        lakeml("enclave", "destroy", "db")
        assert agent.wait(60) and "has been destroyed" in agent.stdout.read()
    finally:
        for process in (agent, store):
            process.terminate()
            process.wait()


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("6.1")
def test_memory_agents_move_the_hot_set(kernel, tmp_path):
    @cache
    def run(placement, seconds):
        return LiveTiers(kernel, scan_ms=50, scans=8, seconds=seconds).run(HOTSET, placement, 0)

    def has_gained(placement, seconds):
        steered, untouched = run(placement, seconds), run(Placement(), seconds)
        print(seconds, steered.hit_rate, untouched.hit_rate)
        assert steered.fast_pages <= HOTSET.fast_pages
        return steered.migrations and steered.hit_rate > untouched.hit_rate

    learning.rule_model("history").save(path := tmp_path / "history.safetensors")
    for policy, model, sampling in (("lakeml", path, None), ("sol", None, sol.SAMPLING)):
        agent = partial(live.memory_agent, kernel, policy, model)
        until_long_enough(partial(has_gained, Placement(agent=agent, sampling=sampling)), 12)


@pytest.mark.slow
def test_a_memory_agent_pages_out_what_is_idle(kernel):
    idle = "import time; open('/proc/self/comm', 'w').write('idle'); it = b'x' * 2**24"
    idle += "; time.sleep(999)"

    def swapped_kib():
        status = kernel.programs.run(
            "sh", "-c", "cat /proc/$(pgrep -x idle)/status || true"
        ).decode()
        return int((status + "VmSwap: 0").split("VmSwap:")[1].split()[0])

    swap = (
        "modprobe zram; echo 64M > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0"
    )
    kernel.programs.run("sh", "-ec", swap)
    kernel.settings.write(TieringParameters(process="idle", scan_ms=10, scans=64).sysfs())
    kernel.slots.set_mode("tiering", Mode.ENFORCE)
    with (
        kernel.programs.finally_running("sh", "-c", "swapoff /dev/zram0; rmmod zram; true"),
        live.enclave(kernel, "memory") as name,
        live.agent(kernel, AgentOptions(name, "sol", page_out=True)),
        kernel.programs.in_background(
            WorkloadConfig.running("idle", [kernel.python, "-ISc", idle])
        ),
    ):
        assert any(time.sleep(0.5) or swapped_kib() > 4096 for _ in range(60))


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_experiment_runs_live(kernel, tmp_path):
    few = ["wave.parts=[ladder]", "wave.requests=2000", "wave.live_requests=60", "seeds=1"]
    chosen = ["target=guest", "guest.slow_mib=256", "wave.policies=[fifo,lakeml]"]
    lakeml("run", "experiment=wave", *few, *chosen, f"hydra.run.dir={tmp_path}")
    rows = read_results(tmp_path).query("workload == 'rocksdb-live' and metric == 'get_p99'")
    assert set(rows.policy) == {"kernel", "fifo", "lakeml"} and (rows.value > 0).all()
    assert not control.listed(kernel)

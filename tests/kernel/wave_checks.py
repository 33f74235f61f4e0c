"""In a guest: drives enclaves of real processes. The arguments name the checks to run."""

import errno
import os
import random
import select
import signal
import sys
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.subsystems.wave import agents, enclave
from lakeml.subsystems.wave._native import ffi, lib
from lakeml.subsystems.wave.enclave import Agent, Enclave, kind
from lakeml.subsystems.wave.params import AgentOptions

EVERY_CPU = os.sched_getaffinity(0)
PATIENT_MS = 60_000
ROUNDS = int(os.environ.get("LAKEML_TEST_KILLS", 3))


def until(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, enclave.listed()
        time.sleep(0.005)
    return found


def fails(number, call, *arguments):
    try:
        call(*arguments)
    except LakemlError as error:
        assert error.errno == number, error
    else:
        raise AssertionError(f"{call} did not fail")


def forked(work):
    if not (pid := os.fork()):
        try:
            work()
        except LakemlError as error:
            os._exit(error.errno)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    return pid


def end(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


class Crew:
    """Processes that spin for as many ms as they are told, and then say who and where they are."""

    def __init__(self, stack, count):
        self.log, answers = os.pipe()
        self.pipes, self.pids = [], []
        for index in range(count):
            wishes, pipe = os.pipe()
            self.pipes.append(pipe)
            self.pids.append(forked(lambda i=index, w=wishes: self._serve(i, w, answers)))
            stack.callback(end, self.pids[-1])
            self.ask(index, 1)
        self.answers(count)

    @staticmethod
    def _serve(index, wishes, answers):
        while wish := os.read(wishes, 2):
            if (ms := int.from_bytes(wish)) == 2:
                os.sched_yield()
            done = time.thread_time() + ms / 1000
            while time.thread_time() < done:
                pass
            os.write(answers, bytes([index, min(cpus := os.sched_getaffinity(0)), len(cpus)]))

    def ask(self, index, ms=0):
        os.write(self.pipes[index], ms.to_bytes(2))

    def has_answer(self, seconds=0):
        return bool(select.select([self.log], [], [], seconds)[0])

    def answers(self, count):
        found = []
        while len(found) < count:
            assert self.has_answer(60), (found, enclave.listed())
            found.append(tuple(os.read(self.log, 3)))
        return found


@contextmanager
def crewed(name, cpus, count, watchdog_ms=PATIENT_MS, starve_ms=600_000):
    with ExitStack() as stack:
        crew = Crew(stack, count)
        enclave.create(name, cpus, watchdog_ms=watchdog_ms, starve_ms=starve_ms)
        opened = stack.enter_context(Enclave(name))
        stack.callback(opened.destroy)
        for pid in crew.pids:
            opened.join(pid)
        yield opened, crew


def heard(agent, wanted, count=1, queue=0):
    found = []

    def enough():
        found.extend(it for it in agent.poll_messages(queue) if kind(it) == wanted)
        return len(found) >= count

    until(enough)
    return {message.word[0] % 2**32: message for message in found}


def asleep(crew):
    state = [Path(f"/proc/{pid}/stat") for pid in crew.pids]
    until(lambda: all(path.read_text().rpartition(")")[2].split()[0] == "S" for path in state))


def started(name, crew, **options):
    asleep(crew)
    agent = Agent(name, **options)
    assert agent.needs_sync
    assert {kind(it) for it in agent.sync()} == {"cpu"}
    return agent


def serving(name, policy, **options):
    def serve():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        agents.serve(AgentOptions(name, policy, **options))

    pid = forked(serve)
    until(lambda: any(it["agent"] == pid and it["in_charge"] for it in enclave.listed()))
    return pid


def order():
    for dma in (False, True):
        with crewed("order", [2, 3], 8) as (_, crew), started("order", crew, dma=dma) as agent:
            for index in range(8):
                crew.ask(index, 20)
            woken = heard(agent, "woke", 8)
            assert not crew.has_answer(0.2)
            wanted = [
                (index, 2 + at // 2 % 2, 1) for at, index in enumerate(random.sample(range(8), 8))
            ]
            for pair in zip(wanted[::2], wanted[1::2], strict=True):
                now, later = (agent.txn_create(woken[crew.pids[i]], cpu) for i, cpu, _ in pair)
                agent.txns_stage([later])
                assert agent.txns_commit([now]) == ["done"]
                heard(agent, "blocked", 2)
            assert crew.answers(8) == wanted
            assert agent.facts()["outcomes"] == {"done": 8}


def preemption():
    for policy, first in (("fifo", 0), ("shinjuku", 1), ("multi-queue", 1), ("shenango", 1)):
        with crewed("turns", [3], 4) as (opened, crew):
            agent = serving("turns", policy, slice_us=60_000)
            crew.ask(0, 800)
            until(lambda: os.sched_getaffinity(crew.pids[0]) == {3})
            for index in (1, 2, 3):
                opened.tag(crew.pids[index], 10**6)
                crew.ask(index)
            answered = [index for index, *_ in crew.answers(4)]
            assert answered.index(0) == 3 * first, (policy, answered)
            end(agent)
            until(lambda: all(os.sched_getaffinity(pid) == EVERY_CPU for pid in crew.pids))


def refusals():
    with (
        crewed("a", [2], 3) as (a, crew),
        crewed("b", [3], 1) as (b, others),
        started("a", crew) as agent,
    ):
        fails(errno.EBUSY, enclave.create, "c", [3])
        fails(errno.EEXIST, enclave.create, "a", [1])
        fails(errno.ENXIO, enclave.create, "c", [99])
        fails(errno.EEXIST, b.join, crew.pids[0])
        fails(errno.ENOENT, b.tag, crew.pids[0], 1)
        fails(errno.EINVAL, a.join, 2)
        fails(errno.EBUSY, Agent, "a")
        fails(errno.EXDEV, agent.associate_queue_with_cpu, 0, 3)
        agent.associate_queue_with_cpu(queue := agent.create_queue(), 2)
        for index in range(3):
            crew.ask(index, 2)
        others.ask(0)
        others.answers(1)
        woken = heard(agent, "woke", 3, queue)
        assert set(woken) == set(crew.pids) and not agent.poll_messages()
        agent.destroy_queue(queue)
        first, second, third = (woken[pid] for pid in crew.pids)

        def tried(*pairs):
            return agent.txns_commit([agent.txn_create(*pair) for pair in pairs])

        foreign = ffi.new("struct lakeml_message *", {"word": [others.pids[0]]})
        os.kill(crew.pids[2], signal.SIGKILL)
        heard(agent, "gone")
        assert tried((first, 2), (second, 3)) == ["group", "foreign_cpu"]
        assert tried((foreign, 2), (third, 2), (first, 2**31)) == [
            "foreign_thread",
            "dead",
            "foreign_cpu",
        ]
        assert tried((first, 2), (second, 2)) == ["group", "busy"]
        a.tag(crew.pids[1], 5)
        assert tried((second, 2)) == ["stale"] and not crew.has_answer(0.1)
        assert tried((first, 2)) == ["done"]
        assert crew.pids[0] in heard(agent, "yielded") and not crew.has_answer(0.1)

        for _ in range(2 * lib.LAKEML_MAX_CALLS):
            a.tag(crew.pids[1], 77)
        assert agent.needs_sync and a.facts()["overflows"] == 1
        waiting = {it.word[0] % 2**32: it for it in agent.sync() if kind(it) == "waiting"}
        assert set(waiting) == set(crew.pids[:2]) and waiting[crew.pids[1]].word[4] == 77
        assert tried((waiting[crew.pids[0]], 2)) == ["done"] and crew.answers(1) == [(0, 2, 1)]
        a.leave(crew.pids[1])
        assert crew.answers(1) == [(1, 0, len(EVERY_CPU))]


def watchdog():
    def deaf(agent):
        time.sleep(0.01)

    def late(agent):
        agent.poll_messages()

    def nonsense(agent):
        region = ffi.buffer(agent.handle.region)
        region[:] = os.urandom(len(region))

    def starved(agent):
        for message in agent.poll_messages():
            if kind(message) in ("woke", "preempted") and message.word[0] % 2**32 == crew.pids[0]:
                with suppress(LakemlError):
                    agent.txns_commit([agent.txn_create(message, 3, 1)])

    with crewed("dog", [3], 2, watchdog_ms=400, starve_ms=1000) as (opened, crew):
        for behaviour in (deaf, late, nonsense, starved):
            with started("dog", crew) as agent:
                crew.ask(0, 1500 if behaviour is starved else 0)
                crew.ask(1)
                until(lambda b=behaviour: b(agent) or not opened.facts()["agent"])
                assert {index for index, *_ in crew.answers(2)} == {0, 1}
                allowed = ("starved",) if behaviour is starved else ("deaf", "late")
                assert opened.facts()["takeover"] in allowed
                fails(errno.EPIPE, agent.create_queue)
                agent.sync()
                assert opened.facts()["in_charge"]
        assert opened.facts()["watchdogs"] == 4


def kills():
    with crewed("kills", [2, 3], 8, watchdog_ms=300) as (opened, crew):
        asked, answered = [0] * 8, [0] * 8

        def load():
            for index in range(8):
                while asked[index] - answered[index] < 20:
                    crew.ask(index, random.choice([0, 1, 2, 9]))
                    asked[index] += 1
            while crew.has_answer():
                answered[crew.answers(1)[0][0]] += 1

        def under_load(holds):
            until(lambda: load() or holds())

        def start(**options):
            chosen = {"dma": random.random() < 0.3, "prestage": random.random() < 0.7}
            pid = serving(
                "kills", random.choice(["fifo", "shinjuku"]), slice_us=3000, **chosen, **options
            )
            done = opened.facts()["outcomes"].get("done", 0)
            under_load(lambda: opened.facts()["outcomes"].get("done", 0) > done + 3)
            return pid

        for _ in range(ROUNDS):
            end(start())
            os.kill(stopped := start(), signal.SIGSTOP)
            under_load(lambda: not opened.facts()["agent"])
            os.kill(stopped, signal.SIGCONT)
            under_load(lambda s=stopped: opened.facts()["agent"] == s)
            successor = start(replace=True)
            assert os.waitstatus_to_exitcode(os.waitpid(stopped, 0)[1]) == errno.EBUSY
            end(successor)
        for index, *_ in crew.answers(sum(asked) - sum(answered)):
            answered[index] += 1
        assert asked == answered and opened.facts()["watchdogs"] >= ROUNDS
        print(sum(asked), "requests", opened.facts())


def hotplug():
    switch = Path("/sys/devices/system/cpu/cpu3/online")
    with crewed("plug", [2, 3], 4) as (opened, crew):
        agent = serving("plug", "shinjuku", slice_us=60_000)
        for state in "01":
            for index in range(4):
                crew.ask(index, 300)
            switch.write_text(state)
            crew.answers(4)
        assert not opened.facts()["watchdogs"]
        end(agent)


random.seed(0)
for check in sys.argv[1:]:
    globals()[check]()
    print(check, "passed", flush=True)

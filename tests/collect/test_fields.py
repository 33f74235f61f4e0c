import ctypes
import dataclasses
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lakeml import LakemlError
from lakeml.collect.btf import Btf
from lakeml.collect.expression import Lookups
from lakeml.collect.records import decode
from lakeml.collect.resolve import resolve
from lakeml.config.schema import PointConfig, ProbeConfig
from lakeml.history.points import Column
from lakeml.history.syntax import Node
from lakeml.kernel.abi import MISSING, Op
from support import ROOT


class Sample:
    def __init__(self, folder):
        source, portable = Path(__file__).with_name("sample.c"), ROOT / "kmod/portable"
        for command in (
            ["gcc", "-gbtf", "-c", f"-I{portable}", source, "-o", "s.o"],
            ["objcopy", "--dump-section", ".BTF=s.btf", "s.o"],
            [
                "gcc",
                "-shared",
                "-fPIC",
                f"-I{portable}",
                source,
                portable / "table.c",
                "-o",
                "s.so",
            ],
        ):
            subprocess.run(command, cwd=folder, check=True)
        self.btf = Btf((folder / "s.btf").read_bytes())
        self.lib = ctypes.CDLL(str(folder / "s.so"))
        self.lib.lakeml_table_check.restype = ctypes.c_char_p
        self.lib.lakeml_rescale.restype = ctypes.c_int64
        tunable = ctypes.addressof(ctypes.c_int.in_dll(self.lib, "tunable"))
        self.symbols = {"decide": 1, "cloned.isra.0": 2, "untyped": 3, "tunable": tunable}

    def table(self, fields, function="decide", **more):
        probe = ProbeConfig("sample", function, fields, label="ret", **more)
        return resolve(probe, self.btf, Lookups(lambda names: self.symbols))

    def check(self, packed):
        return self.lib.lakeml_table_check(packed, ctypes.c_size_t(len(packed)))

    def values(self, fields, **more):
        table = self.table(fields, **more)
        assert self.check(table.pack()) is None
        values = (ctypes.c_int64 * len(table.nodes))()
        self.lib.evaluate(table.pack(), values)
        return {field.name: values[field.node] for field in table.fields if field.name != "label"}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("btf"))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("t.big", 2**40),
        ("n", -1),
        ("t->inner.small * t.inner.byte", -400),
        ("t.negative", -5),
        ("t.positive", 2**32 - 5),
        ("t.low * 1000 + t.high", 5300),
        ("t.signed_bits", -3),
        ("t.color == GREEN and t.color != RED", 1),
        ("t.next.big", 77),
        ("t.array[1 - n]", 30),
        ("t.inners[1].byte", 40),
        ("t.null.big", MISSING),
        ("t.null.next.big + 1", MISSING),
        ("t.null.big if t.null else 8", 8),
        ("t.null and t.null.big", 0),
        ("t.big or t.null.big", 1),
        ("-7 / 2 * 10 + -7 % 2", -31),
        ("1 / 0", MISSING),
        ("(1 << 4 | 3) ^ 1 & ~0", 18),
        ("-16 >> 2", -4),
        ("(n < 0) + 2 * (n > 0) + 4 * (n <= -1) + 8 * (n >= 0)", 5),
        ("addr(t.inner).byte", 200),
        ("addr(t.inner) - t", 8),
        ("first(t.renamed, GONE, var('gone', 'u8'), t.low)", 5),
        ("var('tunable', 's32')", -9),
        ("var('tunable', 'u8')", 247),
        ("current.pid * 100 + current.tgid", 4140),
        ("current.comm == 'workers' and current.comm != 'worker'", 1),
        ("t.leader.comm == 'a-long-name' and t.heir.comm == 'sh'", 1),
        ("current.comm == t.leader.comm", 0),
        ("current.comm[1]", ord("o")),
        ("current.cgroup", 99),
        ("cpu()", 3),
        ("cast(t.sk, 'tcp_sock').rtt", 250),
        ("cast(cast(t.sk, 'struct inet_sock *'), 'sock').state", 1),
        ("cast(t.negative, 'u8')", 251),
        ("container_of(t.queue, 'tcp_sock', 'queue').inet.port", 80),
        ("container_of(t.sk, 'tcp_sock', 'inet.sk').rtt", 250),
        ("container_of(t.null.queue if n > 0 else t.queue, 'tcp_sock', 'queue').rtt", 250),
        ("min(3, n, 2) * max(3, n, 7)", -7),
        ("abs(n) + abs(5)", 6),
        ("log2(t.big + 1) * 10 + log2(0)", 400),
        ("log2(n)", MISSING),
        ("default(t.null.big, 4) + default(n, 9)", 3),
        ("id(t.null)", MISSING),
        ("id(t) == id(addr(t.next[0])) or id(t) == t", 0),
        ("id(t.leader) == id(current.group_leader) and id(t.leader) != id(t.heir)", 1),
        ("hash(current.tgid) == hash(t.leader.pid) and hash(1, 2) != hash(2, 1)", 1),
        ("t.leader.pid == t.heir.pid and hash(t.leader.pid) != hash(t.heir.pid)", 1),
        ("hash(t.heir.pid if n else 0) == hash(default(cast(t.heir.pid, 'u32'), 0))", 1),
        ("t.user >> 12", 0x7000),
        ("t.kernel & 4095", 0x123),
        ("t.kernel >> 12", MISSING),
        ("cast(t.kernel, 'u64')", MISSING),
        ("2ms", 2_000_000),
    ],
)
def test_an_expression_reads_what_c_would(sample, expression, value):
    assert sample.values({"x": expression}) == {"x": value}


def test_returned_fields_read_afresh_and_see_the_entrys_values(sample):
    values = sample.values({"_before": "t.big"}, returned={"grew": "t.big - _before", "r": "ret"})
    assert values == {"grew": 1, "r": 1}


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("t.colour", "struct thing has no member 'colour'.*did you mean color"),
        ("tt.big", "'tt' is no argument"),
        ("ret", "'ret' is no argument"),
        ("t.inner", "struct inner is not a number"),
        ("t.big.x", "is a number"),
        ("t.next", "it is an address"),
        ("default(t.next, 0)", "it is an address"),
        ("t + 0", "reveal the address of a struct thing"),
        ("-t >> 6", "reveal the address"),
        ("max(1, abs(cast(t, 'u64')) if n else 0)", "reveal the address"),
        ("cast(t.sk, 'thing').big", "does not start with a struct sock.* inet_sock, tcp_sock"),
        ("cast(t.sk, 'tcp_sok').rtt", "no struct tcp_sok: did you mean tcp_sock"),
        ("cast(t.queue, 'tcp_sock').rtt", "write container_of.POINTER, 'tcp_sock', 'queue'"),
        ("container_of(t.queue, 'tcp_sock', 'rtt').rtt", "choose from queue"),
        ("current.comm + 1", "is text"),
        ("current.comm < 'a'", "can only be equal"),
        ("id(n)", "needs a pointer"),
        ("min(n)", "write min"),
        ("n.since()", "belongs under `history`"),
        ("counter('cylces')", "choose from cycles"),
        ("t.big; }", "cannot parse"),
        ("1.5", "not something that a field can compute"),
        ("print(1)", "cannot call print"),
        ("var('gone', 'u8')", "no variable gone"),
        ("var('tunable', 'int')", "no type 'int'"),
        ("1 << 99999999999999999999999", "does not fit"),
        ("-" * 1500 + "1", "nested too deeply|cannot parse"),
        ("1+" * 2000 + "1", "2000 characters"),
    ],
)
def test_a_bad_expression_is_one_line(sample, expression, reason):
    with pytest.raises(LakemlError, match=f"probe sample, field x: .*({reason})") as caught:
        sample.table({"x": expression})
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("function", "reason"),
    [("gone", "inlined or renamed"), ("cloned", "to cloned.isra.0"), ("untyped", "BTF does not")],
)
def test_a_function_that_cannot_be_probed_is_explained(sample, function, reason):
    with pytest.raises(LakemlError, match=reason):
        sample.table({}, function)


@pytest.mark.parametrize(
    ("suffix", "reason"),
    [
        (".part.0", "cloned decide as decide.part.0, .* would miss"),
        (".isra.0", "cloned decide as decide.isra.0"),
        (".constprop.0.isra.0", "cloned decide as decide.constprop.0.isra.0"),
        (".llvm.4711", "several functions named decide"),
        ("#2", "several functions named decide"),
    ],
)
def test_a_probe_that_would_miss_calls_is_refused(sample, monkeypatch, suffix, reason):
    monkeypatch.setitem(sample.symbols, f"decide{suffix}", 9)
    with pytest.raises(LakemlError, match=reason):
        sample.table({})


@pytest.mark.parametrize(
    "symbol", ["decide.cold", "decide.cold.1", "decide.0", "__pfx_decide", "decide_more.part.0"]
)
def test_a_symbol_that_no_caller_enters_is_no_clone(sample, monkeypatch, symbol):
    monkeypatch.setitem(sample.symbols, symbol, 9)
    assert sample.values({"x": "n"}) == {"x": -1}


def test_fields_that_need_each_other_are_named(sample):
    with pytest.raises(LakemlError, match="cycle: a -> b -> c -> a"):
        sample.table({"a": "b + 1", "b": "c", "c": "a"})
    with pytest.raises(LakemlError, match="needs the field b, which comes later"):
        sample.table({"a": "b + 1", "b": "n"})


@pytest.mark.parametrize(
    ("filter", "kept"), [("n < 0", 1), ("n > 0", 0), ("t.null.big", 0), ("ret == 1", 1)]
)
def test_a_hook_scores_only_the_calls_that_the_filter_keeps(sample, filter, kept):
    assert sample.values({"x": "n"}, filter=filter)["scored"] == kept


def test_a_counter_is_opened_once(sample):
    fields = {"a": "counter('page_faults')", "b": "counter('cycles') - counter('page_faults')"}
    assert sample.table(fields).counters == [(1, 2), (0, 0)]


def test_a_key_that_the_kernel_reuses_needs_an_end_or_an_identity(sample):
    def columns(first, second, ends=()):
        listed = {
            "use": PointConfig("decide", fields={"key": first}),
            "end": PointConfig("decide", fields={"key": second}, ends=list(ends)),
        }
        probe = ProbeConfig("sample", points=listed, history={"gap_ns": "key.since()"})
        table = resolve(probe, sample.btf, Lookups(lambda names: sample.symbols))
        return [column.name for column in table.fields]

    with pytest.raises(LakemlError, match=r"reuses the address of a struct sock.*sk_destruct"):
        columns("id(t.sk)", "id(t.sk)")
    with pytest.raises(LakemlError, match=r"points\.end\.fields\.key: .*reuses this number"):
        columns("current.pid", "n")
    assert "key_id" in columns("current.pid", "t.heir.pid")
    assert "key_id" not in columns("id(t.sk)", "id(t.sk)", ends=["key"])
    assert "key_id" not in columns("hash(t.sk)", "hash(t.sk)")


def test_too_many_fields_are_refused(sample):
    with pytest.raises(LakemlError, match="limits are 128"):
        sample.table({f"f{i}": "n" for i in range(129)})


@pytest.mark.parametrize(
    "node",
    [
        Node(Op.ADD, (0, 0)),
        Node(Op.ARG, imm=6),
        Node(Op.RET),
        Node(Op.LOAD, (0,), size=9),
        Node(Op.UBITS, (0,), imm=60, size=5),
        Node(99),
    ],
)
def test_the_modules_check_refuses_a_bad_node(sample, node):
    table = sample.table({"x": "t.big + n"})
    index = 0 if node.op == Op.ADD else 2
    nodes = [node if i == index else other for i, other in enumerate(table.nodes)]
    site = dataclasses.replace(table.site, nodes=nodes)
    assert b"invalid node" in sample.check(dataclasses.replace(table, site=site).pack())
    assert b"size does not match" in sample.check(table.pack()[:-8])


@pytest.mark.parametrize(
    ("value", "source", "target", "result"),
    [
        (1500, 3, 0, 2),
        (-1500, 3, 0, -2),
        (1499, 3, 0, 1),
        (-7, 0, 2, -700),
        (2**62, 0, 1, 2**63 - 1),
    ],
)
def test_rescaling(sample, value, source, target, result):
    assert sample.lib.lakeml_rescale(ctypes.c_int64(value), source, target) == result


def test_records_become_columns():
    fields = [Column("n"), Column("load", decimals=3), Column("kind", categories=("a", "b"))]
    records = np.int64([[2**62 + 1, 1500, 1], [MISSING, MISSING, MISSING]]).tobytes()
    expected = {"n": [2**62 + 1, None], "load": [1.5, None], "kind": ["b", None]}
    assert decode(fields, records).to_pydict() == expected


@pytest.mark.parametrize(
    ("key", "loads"),
    [
        ("t.big", 0),
        ("hash(t.sk)", 0),
        ("current.pid", 2),
        ("id(t.leader)", 2),
        ("t.leader.pid if n else t.heir.pid", 2),
        ("current.tgid", 3),
        ("hash(t.big, n)", None),
        ("current.comm", None),
    ],
)
def test_a_bpf_program_names_a_key_by_its_object_or_its_number(sample, key, loads):
    history = {"own": "key.count()", "share": "own / all.count()", "more": "size - key.last(size)"}
    table = sample.table({"key": key, "size": "n"}, history=history)
    program, (of_call, nodes, _) = table.program, table.lookups
    assert [key.name for key in program.keys] == ["call", "key", "all"] and not of_call
    ops = [node.op for node in nodes]
    assert (ops.count(Op.LOAD) if ops else None) == loads
    assert ops.count(Op.ARG) == bool(ops) and Op.CURRENT not in ops
    assert [program.keys_read(program.register(name)) for name in history] == [2, 6, 0xFFFF]

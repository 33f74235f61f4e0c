"""Checking, instrumenting and running programs, in user space."""

import errno
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi, calls
from lakeml.subsystems.lambdaio.abi import Checks
from lakeml.subsystems.lambdaio.assembler import read_test
from lakeml.subsystems.lambdaio.machine import Machine
from lakeml.subsystems.lambdaio.program import Program, read_program
from sbpf_cases import (
    INPUT,
    OUTPUT,
    Case,
    Writer,
    conformance,
    edge_cases,
    image,
    outcome,
    programs,
)
from support import LAKEML, ROOT, lakeml, need, public, refusal

ENGINES = [Checks.INTERPRETED, Checks.ALL]


def agreed_outcome(case):
    """Return the interpreter's outcome, and require the same from every variant of native code."""
    expected = outcome(case)
    assert outcome(case, Checks.ALL) == outcome(case, Checks.ALL, at_end=False) == expected
    assert outcome(case, Checks.IN_PLACE) == outcome(case, Checks.HELPERS) == expected
    return expected


def result(assembly, **options):
    return agreed_outcome(Case(image(assembly, **options), b"\1" * 64, 64))


@public
@pytest.mark.parametrize("checks", ENGINES)
def test_the_conformance_suite(checks):
    right, refused = 0, []
    for name, program, expected in conformance():
        try:
            assert Machine(program.image(), checks).run(bytearray(program.memory)).r0 == expected
            right += 1
        except LakemlError as error:
            assert "helper" in str(error)
            refused.append(name)
    assert (right, refused) == (311, ["call_unwind_fail", "callx"])


@settings(max_examples=int(os.environ.get("LAKEML_TEST_PROGRAMS", 1500)))
@given(programs)
def test_native_code_agrees_with_the_interpreter_on_any_program(case):
    assert agreed_outcome(case)[0] != "ENOEXEC"


def test_every_width_is_checked_at_every_end():
    for case, allowed in edge_cases():
        first, reason, *_ = agreed_outcome(case)
        assert first == 37 if allowed else first == "ERANGE" and "instruction 2" in reason


@pytest.mark.parametrize("stride", [1, 3, 8, -1, -8])
@pytest.mark.parametrize("name, width", [("b", 1), ("h", 2), ("w", 4), ("dw", 8)])
def test_a_hoisted_check_stops_at_the_same_byte(name, width, stride):
    fits = (64 - width) // abs(stride) + 1
    start = 0 if stride > 0 else 64 - width
    for count in (fits, fits + 1):
        loop = f"add r1, {start}\nl: st{name} [r1], 7\nadd r1, {stride}\nadd r0, 1\n"
        first, *_ = result(loop + f"jne r0, {count}, l\nexit")
        assert first == (fits if count == fits else "ERANGE")


def test_the_budget_is_exact_and_may_outlast_many_slices():
    loop = "l: add r0, 1\njlt r0, 5000001, l\nexit"
    assert result(loop, budget=5_000_000)[:2] == [5_000_001, 5_000_000]
    assert result(loop, budget=4_999_999)[0] == "ETIME"
    assert result("call local f\ncall local f\nf: exit", budget=1)[1].startswith("instruction 1")


def test_calls_nest_seven_deep_and_each_frame_starts_as_zeros():
    nested = (
        "mov r1, {}\nf: ldxdw r6, [r10-512]\nadd r0, r6\nstdw [r10-512], 99\nmov r6, r1\n"
        "jeq r1, 0, out\nsub r1, 1\ncall local f\nmov r1, 0\ncall local f\nadd r0, r6\nout: exit"
    )
    assert result(nested.format(7))[0] == 28
    assert result(nested.format(8))[0] == "ELOOP"


def test_a_program_sees_only_fixed_addresses_even_in_a_hoisted_loop():
    loop = "l: ldxb r3, [r2]\nstxdw [r1], {}\nadd r1, 8\nadd r2, 1\nadd r0, 1\njne r0, 8, l\nexit"
    for register, first, step in [("r1", OUTPUT, 8), ("r2", INPUT, 1)]:
        written = np.frombuffer(bytes.fromhex(result(loop.format(register))[2]), np.int64)
        assert written.tolist() == [first + step * index for index in range(8)]


@pytest.mark.parametrize(
    "code, index, reason",
    [
        ("mov r0, 0\nmov r10, 1\nexit", 1, "r10"),
        ("lock xchg [r1], r10\nexit", 0, "r10"),
        ("mov r11, 1\nexit", 0, "above r10"),
        ("mov r0, 0\nja +1\nexit", 1, "out of the program"),
        ("ja -2\nexit", 0, "out of the program"),
        ("call local +7\nexit", 0, "out of the program"),
        ("ja +1\nlddw r0, 1\nexit", 0, "middle"),
        ("exit\njeq r0, 0, -2", 1, "past its end"),
        ("call 1\nexit", 0, "helper"),
        ("le8 r0\nexit", 0, "byte swap"),
        ("-- raw\n0x95\n0xff", 1, "unknown"),
        ("-- raw\n0x95\n0x18", 1, "second half"),
        ("-- raw\n0x1018\n0\n0x95", 0, "map"),
        ("-- raw\n0x30\n0x95", 0, "packet"),
        ("-- raw\n0x100000095", 0, "not zero"),
        ("-- raw\n0x2003f\n0x95", 0, "offset"),
        ("-- raw\n0x10000000db\n0x95", 0, "atomic"),
    ],
)
def test_a_malformed_program_is_refused_with_its_index_and_the_reason(code, index, reason):
    for checks in ENGINES:
        with pytest.raises(LakemlError, match=f"instruction {index}: .*{reason}") as caught:
            Machine(image(code), checks)
        assert caught.value.errno == errno.ENOEXEC


def test_the_limits_of_a_program():
    assert result("add r0, 1\n" * 8191 + "exit")[0] == 8191
    assert result("ldxb r0, [r2]\n" * 1200 + "exit")[0] == 1
    # There is room to hoist only some of these.
    body = "ldxb r3, [r2]\n" * 12
    loops = "".join(f"mov r0, 0\nl{i}:\n{body}add r0, 1\njne r0, 9, l{i}\n" for i in range(100))
    assert result(loops + "exit")[:2] == [9, 800]
    with pytest.raises(LakemlError, match=r"instruction \d+: with its checks"):
        Machine(image("ldxb r0, [r2]\n" * 8000 + "exit"))
    with pytest.raises(LakemlError, match="8,192"):
        Machine(Program(read_test("exit").code * 8193).image())


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    need(shutil.which("clang"), "needs clang")
    folder, portable = tmp_path_factory.mktemp("sbpf"), ROOT / "kmod/lambdaio/portable"
    native = ROOT / "lakeml/subsystems/lambdaio/native"
    sources = [*portable.glob("*.c"), native / "machine.c", native / "jit.c"]
    flags = ["-O1", "-Wall", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    # That check reads a signature before each function, and code from the JIT has none.
    flags += ["-fno-sanitize=function"]
    harness = ROOT / "tests/subsystems/sbpf_harness.c"
    command = ["clang", *flags, f"-I{portable}", f"-I{native}", *sources, harness]
    subprocess.run(command, cwd=folder, check=True)
    return ["setarch", "-R", folder / "a.out"]


@pytest.mark.slow
def test_a_damaged_image_is_refused_or_runs_alike_under_sanitizers(sanitized):
    rng, images = random.Random(0), []
    for seed in range(1500):
        damaged = bytearray(Writer(seed).case().image)
        end = abi.IMAGE.size + 8 * abi.IMAGE.unpack_from(damaged)[2]
        for at in rng.sample([*range(24), *range(abi.IMAGE.size, end)], rng.randrange(3)):
            damaged[at] = rng.choice([damaged[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
        images.append(len(damaged).to_bytes(8, "little") + damaged)
    done = subprocess.run(sanitized, input=b"".join(images), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert 500 < done.stdout.count(b"+") == 1500 - done.stdout.count(b"-") < 1300


def test_python_and_the_headers_agree():
    constants = {
        "sizeof(struct lakeml_lambda_request)": abi.REQUEST.size,
        "sizeof(struct lakeml_sbpf_image)": abi.IMAGE.size,
        "SBPF_STACK": abi.STACK_BYTES,
        "SBPF_CHECKED": Checks.ALL,
        "LAKEML_SBPF_ADDRESS(LAKEML_SBPF_DATA)": abi.DATA_ADDRESS,
        "LAKEML_LAMBDA_ON_DEVICE": abi.Side.DEVICE,
    }
    constants |= {
        f"sizeof(struct lambda_{n.lower()})": getattr(abi, n).size
        for n in ("COMMAND", "EXTENT", "REPLY")
    }
    constants |= {f"LAKEML_LAMBDA_{member.name}": member for member in abi.Ioctl}
    constants |= {f"LAMBDA_{member.name}": member for member in abi.Op}
    constants |= {
        f"LAKEML_LAMBDA_{n}": getattr(abi, n) for n in ("ABI", "MAX_BYTES", "PERIOD", "LENGTH")
    }
    constants |= {
        f"LAKEML_SBPF_{n}": getattr(abi, n) for n in ("MAGIC", "VERSION", "MAX_COUNT", "MAX_DATA")
    }
    source = '#include "wire.h"\n' + "".join(
        f'_Static_assert({name} == {int(value)}, "");\n' for name, value in constants.items()
    )
    command = ["gcc", f"-I{ROOT}/kmod/lambdaio/portable", "-fsyntax-only", "-xc", "-"]
    assert subprocess.run(command, input=source, text=True).returncode == 0


CALLS_AND_DATA = """
#include <stdint.h>
#include <sys/types.h>

SBPF_CONSTANT int32_t bias = 100;
SBPF_CONSTANT char suffix[4];
static const char *const names[] = { "zero", "one", "two" };

__attribute__((noinline, section("other"))) long spell(char *out, const char *name)
{
    long size = 0;
    while (name[size])
        out[size] = name[size], size++;
    return size;
}

static __attribute__((noinline)) long triangle(long n) { return n ? n ^ triangle(n - 1) << 1 : 0; }

ssize_t compute(void *output, void *input, size_t length)
{
    char *out = output;
    for (size_t i = 0; i < length; i++)
        out += spell(out, names[((uint8_t *)input)[i]]);
    out += spell(out, (const char *)suffix);
    *out++ = bias + triangle(length);
    return out - (char *)output;
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "spell it.c").write_text(CALLS_AND_DATA)
    assert lakeml("sbpf", "build", "spell it.c", cwd=folder).stdout == "spell it.o\n"
    return folder / "spell it.o"


def test_c_with_calls_read_only_data_and_constants(built, tmp_path):
    (tmp_path / "in").write_bytes(b"\2\0")
    files = ("--input", tmp_path / "in", "-o", tmp_path / "out")
    assert lakeml("sbpf", "run", built, *files).stdout == "0x8\n"
    assert (tmp_path / "out").read_bytes() == b"twozerod"
    constants = ("--set", "bias=33", "--set", "suffix=text:é")
    lakeml("sbpf", "pack", built, *constants, "-o", tmp_path / "packed")
    lakeml("sbpf", "run", tmp_path / "packed", *files, "--interpret")
    assert (tmp_path / "out").read_text() == "twozeroé!"

    assert "out of bounds" in refusal("sbpf", "run", built, *files, "--out-size", 3)
    assert (tmp_path / "out").read_text() == "twozeroé!"
    assert "did you mean bias" in refusal("sbpf", "run", built, "--set", "bais=1")
    for constants, words in [({"suffix": "12345"}, "4 bytes"), ({"bias": 2**32}, "choose")]:
        with pytest.raises(LakemlError, match=words):
            read_program(built).image(constants)


@pytest.mark.parametrize("checks", ENGINES)
def test_without_memory_r1_is_zero(checks):
    assert Machine(image("mov r0, r1\nexit"), checks).run(bytearray()).r0 == 0


def test_c_may_copy_fill_and_compare(tmp_path):
    (tmp_path / "p.c").write_text("""#include <string.h>
        ssize_t compute(char *out, char *in, size_t n) {
            memset(memcpy(out, in, n), '.', n / 2);
            return n - (memcmp(out, in, n) < 0);
        }""")
    out = bytearray(4)
    image = read_program(calls.build(tmp_path / "p.c", tmp_path / "p.o")).image()
    assert (Machine(image).run(out, b"abcd").r0, out) == (3, b"..cd")


@pytest.mark.parametrize(
    ("member", "size"), [("char", 100), ("char", 131), ("char", 2051), ("uint64_t", 4096)]
)
@pytest.mark.parametrize("flags", [(), ("-g", "-Os")], ids=["default", "debug"])
def test_c_may_copy_clear_and_move_a_large_struct(member, size, flags, tmp_path):
    (tmp_path / "p.c").write_text(f"""
        struct big {{ {member} items[{size} / sizeof({member})]; }};
        ssize_t compute(struct big *out, struct big *in, size_t n) {{
            out[0] = in[1];
            out[1] = in[0];
            asm volatile("" ::: "memory");
            out[1] = (struct big){{0}};
            __builtin_memset(&out[2], 0xfe, sizeof(*out));
            __builtin_memcpy(&out[3], in, n);
            __builtin_memmove((char *)&out[3] + 3, &out[3], sizeof(*out));
            memmove(&out[4], (char *)&out[4] + 5, sizeof(*out) - 5);
            return 5 * sizeof(*out);
        }}""")
    data = bytes(i * 7 % 251 for i in range(2 * size))
    moved = bytearray(data)
    moved[3 : size + 3] = data[:size]
    moved[size:-5] = moved[size + 5 :]
    out = bytearray(5 * size)
    image = read_program(calls.build(tmp_path / "p.c", tmp_path / "p.o", flags)).image()
    assert Machine(image).run(out, data).r0 == len(out)
    assert out == data[size:] + bytes(size) + b"\xfe" * size + moved


@pytest.mark.parametrize(
    "source, words",
    [
        ("int n; long compute(void) { return n++; }", "instruction 0: n can be written"),
        ("long f(void); long compute(void) { return f(); }", "f is not defined"),
        ("long a(void) { return 1; } long b(void) { return 2; }", "name the function"),
        ("long compute(void) { return ((long (*)(void))5)(); }", "helper"),
        ("long compute(void) { return }", "clang does not compile"),
        ("long compute(int n) { volatile char a[999]; return a[n]; }", "512 bytes of stack"),
        ("", "from 1 to"),
    ],
)
def test_c_that_cannot_load_leaves_no_object(source, words, tmp_path):
    (tmp_path / "bad.c").write_text(source)
    with pytest.raises(LakemlError, match=words):
        calls.build(tmp_path / "bad.c", tmp_path / "bad.o")
    assert os.listdir(tmp_path) == ["bad.c"]


@settings(max_examples=300)
@given(
    changes=st.lists(st.tuples(st.integers(4, 2**20), st.integers(0, 255)), max_size=4),
    cut=st.booleans(),
)
def test_a_damaged_object_gets_a_clear_error_or_loads(built, changes, cut):
    content = bytearray(built.read_bytes())
    for at, byte in changes:
        content[4 + at % (len(content) - 4)] = byte
    (path := built.with_name("damaged.o")).write_bytes(content[: -100 if cut else None])
    try:
        Machine(read_program(path).image())
        assert not cut
    except LakemlError as error:
        assert changes or cut, error


TEXT = (
    "# Sums two bytes.\n-- asm\nldxb %r0, [%r1+1]\nadd %r0, %r2 # its size\nexit\n-- mem\n01 ff\n"
)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", " \r\n\r\n"),
        TEXT.upper().replace(", ", ",\t").replace("+1", " + 0x1"),
        TEXT.replace("%", "").replace("add", "add64").replace("01 ff", "00000000: 01ff"),
        "-- raw\n0x0000000000011071\n0f 20 00 00 00 00 00 00\n0x95\n-- mem\n01\nff\n-- result\n0",
    ],
)
def test_a_text_as_people_save_it_reads_like_a_clean_one(content, tmp_path):
    (tmp_path / "test").write_text(content, newline="")
    assert read_program(tmp_path / "test") == read_test(TEXT)


def test_run_prints_r0_and_names_what_is_wrong(tmp_path):
    test, memory = tmp_path / "a.data", tmp_path / "memory"
    test.write_text(TEXT)
    memory.write_bytes(b"\0\7\0")
    assert lakeml("sbpf", "run", test).stdout == "0x101\n"
    assert lakeml("sbpf", "run", test, "--mem", memory).stdout == "0xa\n"
    memory.write_bytes(b"\0")
    assert "instruction 0: the access" in refusal("sbpf", "run", test, "--mem", memory)
    for line, words in [
        ("ad r0, 1", "not an instruction"),
        ("ja there", "no label"),
        ("mov r0, 5000000000", "fit"),
    ]:
        with pytest.raises(LakemlError, match=f"line 3: instruction 1: .*{words}"):
            read_test(f"-- asm\nexit\n{line}")


def test_an_endless_run_ends_at_ctrl_c(tmp_path):
    (tmp_path / "endless").write_text("ja -1")
    command = [LAKEML, "sbpf", "run", tmp_path / "endless", "--budget", str(2**62)]
    with subprocess.Popen(command) as child:
        while len(os.listdir(f"/proc/{child.pid}/task")) < 2:
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
    assert child.returncode == 130

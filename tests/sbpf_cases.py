"""Test programs on which the interpreter, the user-space JIT and the kernel must agree."""

import ctypes
import errno
import itertools
import mmap
import random
import re
from typing import NamedTuple

from hypothesis import strategies as st

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio.assembler import read_test
from lakeml.subsystems.lambdaio.machine import Machine
from lakeml.subsystems.lambdaio.program import Program, read_program
from support import SHARED

STACK, OUTPUT, INPUT, DATA = (region << 28 for region in range(1, 5))
WIDTHS = {"b": 1, "h": 2, "w": 4, "dw": 8}
ARITHMETIC = ["add", "sub", "mul", "div", "sdiv", "mod", "smod", "or", "and", "xor", "mov"]
ARITHMETIC += ["lsh", "rsh", "arsh"]
JUMPS = ["jeq", "jne", "jgt", "jge", "jlt", "jle", "jsgt", "jsge", "jslt", "jsle", "jset"]
ATOMICS = ["add", "or", "and", "xor", "fetch add", "fetch or", "fetch xor", "xchg", "cmpxchg"]
EDGES = [0, 1, -1, 2, 7, 31, 32, 63, 64, 255, 2**31 - 1, -(2**31)]


class Case(NamedTuple):
    image: bytes
    input: bytes
    out_size: int


def image(assembly, data=b"", budget=0):
    return Program(read_test(assembly).code, data=data).image(budget=budget)


def conformance():
    """Yield each conformance test's name, program and expected r0."""
    for path in sorted((SHARED / "bpf-conformance").glob("*.data")):
        expected = int(re.search(r"-- result\s+(\S+)", path.read_text())[1], 0)
        yield path.stem, read_program(path), expected


class Writer:
    """Writes random programs that access the ends of their regions, and sometimes overrun one."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.labels = itertools.count()
        self.sizes = {area: rng.randrange(96, 400) for area in (OUTPUT, INPUT, DATA)} | {STACK: 512}
        self.wild = rng.choice([0, 0, 0.02, 0.1])
        self.functions = [f"f{i}" for i in range(rng.choice([0, 0, 1, 3]))]

    def label(self):
        return f"l{next(self.labels)}"

    def source(self):
        if self.rng.random() < 0.5:
            return f"r{self.rng.randrange(11)}"
        return self.rng.choice([*EDGES, self.rng.randrange(-(2**31), 2**31)])

    def target(self, kept):
        free = [r for r in range(10) if r not in kept or self.rng.random() < self.wild]
        return self.rng.choice(free or [0])

    def arithmetic(self, kept):
        rng, dst = self.rng, self.target(kept)
        wide = rng.choice([2**63, 2**64 - 1, 2**32, 2**31, rng.getrandbits(64)])
        return rng.choice(
            [f"{rng.choice(ARITHMETIC)}{rng.choice([32, 64])} r{dst}, {self.source()}"] * 8
            + [
                f"lddw r{dst}, {wide}",
                f"neg{rng.choice([32, 64])} r{dst}",
                f"{rng.choice(['le', 'be', 'bswap'])}{rng.choice([16, 32, 64])} r{dst}",
                f"movsx{rng.choice([832, 1632, 864, 1664, 3264])} r{dst}, r{rng.randrange(11)}",
            ]
        )

    def access(self, base, off, writable, kept):
        rng, size = self.rng, self.rng.choice(list(WIDTHS))
        place, dst = f"[r{base}{off:+}]", self.target(kept)
        forms = [f"ldx{size} r{dst}, {place}", f"ldxs{size.replace('d', '')} r{dst}, {place}"]
        if writable or rng.random() < self.wild:
            forms += [f"stx{size} {place}, r{rng.randrange(11)}", f"st{size} {place}, {-off - 77}"]
            atomic = rng.choice(ATOMICS[: 8 if 0 in kept else 9])
            src = dst if "fetch" in atomic or atomic == "xchg" else rng.randrange(11)
            forms += [f"lock {atomic}{rng.choice([32, 64])} {place}, r{src}"]
        return rng.choice(forms)

    def point(self, reg, below, above):
        """Return code that points a register into a region, with about this much room around it.

        Also return whether the region is writable.
        """
        rng, region = self.rng, self.rng.choice(list(self.sizes))
        last = self.sizes[region] - above
        offset = rng.choice([below, last, rng.randint(min(below, last), max(below, last))])
        offset += rng.choice([-8, -1, 1, 7, 8, 2**32, 2**63]) * (rng.random() < 2 * self.wild)
        if region == STACK and offset < 2**31:
            return [f"mov r{reg}, r10", f"add r{reg}, {offset - 512}"], True
        return [f"lddw r{reg}, {region + offset}"], region in (STACK, OUTPUT)

    def loop(self, kept, depth):
        rng = self.rng
        counter, pointer, bound, sum_ = rng.sample([r for r in range(10) if r not in kept], 4)
        kept, count = {*kept, counter, pointer, bound}, rng.randrange(1, 11)
        stride, step = rng.choice([0, 1, -1, 3, 4, 8, -8, -6]), rng.choice([1, 1, -1, 2, 8, -3])
        reach = stride * (count - 1)
        code, writable = self.point(pointer, max(-reach, 0), max(reach, 0) + 8)
        first = rng.choice([0, 0, -step * count, 5, 2**63 - 3, -4])
        code += [f"lddw r{counter}, {first}", f"lddw r{bound}, {(first + step * count) % 2**64}"]

        head, latch, out = self.label(), self.label(), self.label()
        body, tail = [], [f"add r{counter}, {step}"]
        if stride % step == 0 and rng.random() < 0.5:
            code += [f"mov r{sum_}, r{counter}", f"mul r{sum_}, {stride // step}"]
            code += [f"sub r{pointer}, r{sum_}"]
            body += [f"mov r{sum_}, r{counter}", f"mul r{sum_}, {stride // step}"]
            body += [f"add r{sum_}, r{pointer}", self.access(sum_, 0, writable, kept)]
        else:
            for _ in range(rng.randrange(1, 3)):
                off = rng.choice([-1, 1, 4]) * (rng.random() < 0.1)
                body += [self.access(pointer, off, writable, kept)]
            tail += [f"add r{pointer}, {stride}"]
        other = self.block(kept, depth + 1, rng.randrange(4), [latch, out])
        body = rng.choice([body + other, other + body])

        test = rng.choice(["jne", "jlt", "jslt"] if step > 0 else ["jne", "jgt", "jsgt"])
        test = rng.choice(JUMPS) + rng.choice(["", "32"]) if rng.random() < 0.15 else test
        opposite = {"jne": "jeq", "jlt": "jge", "jslt": "jsge", "jgt": "jle", "jsgt": "jsle"}
        mirrored = {"jlt": "jgt", "jslt": "jsgt", "jgt": "jlt", "jsgt": "jslt"}
        operands = f"r{counter}, r{bound}"
        if rng.random() < 0.3:
            test, operands = mirrored.get(test, test), f"r{bound}, r{counter}"
        leave = f"{opposite.get(test, test)} {operands}, {out}"
        stay = f"{test} {operands}, {head}"
        head, latch, to_head = f"{head}:", f"{latch}:", f"ja {head}"
        layouts = [
            [head, *body, latch, *tail, stay],
            [head, *body, latch, *tail, leave, to_head],
            [head, leave, *body, latch, *tail, to_head],
            [to_head, latch, *tail, leave, head, *body, f"ja {latch[:-1]}"],
            [to_head, latch, *tail, stay, f"ja {out}", head, *body, f"ja {latch[:-1]}"],
        ]
        return [*code, *rng.choice(layouts), f"{out}:"]

    def block(self, kept, depth, length, ways_out=()):
        rng, code = self.rng, []
        for _ in range(length):
            kind, label = rng.random(), self.label()
            jump = (
                f"{rng.choice(JUMPS)}{rng.choice([32, 64])} r{rng.randrange(11)}, {self.source()}"
            )
            if kind < 0.4:
                code += [self.arithmetic(kept)]
            elif kind < 0.5:
                reg, off = self.target(kept), rng.choice([0, 0, 5, -32768, 32767])
                pointing, writable = self.point(reg, 0, 8)
                code += [*pointing, f"sub r{reg}, {off}", self.access(reg, off, writable, kept)]
            elif kind < 0.58:
                off = rng.choice(
                    [-513, -7, 0] if rng.random() < self.wild else [-512, -16, -11, -8]
                )
                code += [self.access(10, off, True, kept)]
            elif kind < 0.7 and depth < 4:
                inner = self.block(kept, depth + 1, rng.randrange(3), ways_out)
                backwards = rng.random() < 2 * self.wild
                code += [f"{label}:"] * backwards + [f"{jump}, {label}"] * (not backwards) + inner
                code += [f"{jump}, {label}" if backwards else f"{label}:"]
            elif kind < 0.76 and ways_out:
                code += [f"{jump}, {rng.choice(ways_out)}"]
            elif kind < 0.82 and self.functions and (min(kept, default=6) > 5 or self.wild):
                code += [f"call local {rng.choice(self.functions)}"]
            elif len(kept) <= 3:
                code += self.loop(kept, depth)
        return code

    def case(self):
        rng, size = self.rng, self.sizes[OUTPUT]
        code = [self.arithmetic({1, 2, 3}) for _ in range(6)]
        code += self.block(set(), 0, rng.randrange(1, 12))
        # Every register goes into the output.
        code += ["stxdw [r10-8], r1", f"mov r1, {OUTPUT}"]
        code += [f"lock xor [r1+{8 * reg}], r{reg}" for reg in range(11)]
        code += ["ldxdw r0, [r10-8]", "lock xor [r1+88], r0", f"mov r0, {size}", "exit"]
        while self.functions:
            name = self.functions[0] if rng.random() < 0.1 else self.functions.pop(0)
            if f"{name}:" not in code:
                code += [f"{name}:", *self.block(set(), 1, rng.randrange(5)), "exit"]
        budget = rng.choice([rng.randrange(1, 40), 3000, 3000, 3000])
        made = image("\n".join(code), rng.randbytes(self.sizes[DATA]), budget)
        return Case(made, rng.randbytes(self.sizes[INPUT]), size)


programs = st.integers(0, 2**48).map(lambda seed: Writer(seed).case())


def edge_cases():
    """Yield an access of every width at and beyond each region's ends, and if it is allowed."""
    sizes = {STACK: 512, OUTPUT: 37, INPUT: 29, DATA: 21}
    for (region, size), (name, width) in itertools.product(sizes.items(), WIDTHS.items()):
        last = size - width
        offsets = [0, last, last + 1, size, -1, -width, 2**32, 2**63, -region, -region - 1]
        for offset, write in itertools.product(offsets, (False, True)):
            access = f"stx{name} [r4+9], r1" if write else f"ldx{name} r5, [r4+9]"
            code = f"lddw r4, {(region + offset - 9) % 2**64}\n{access}\nmov r0, 37\nexit"
            allowed = offset in (0, last) and (region in (STACK, OUTPUT) or not write)
            yield Case(image(code, bytes(sizes[DATA])), b"i" * sizes[INPUT], sizes[OUTPUT]), allowed


def guarded(content, at_end):
    """Return a copy that starts right after a guard page, or ends right before one."""
    page = mmap.PAGESIZE
    room = -(-len(content) // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (address, address + page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), page, 0) == 0
    start = page + (room - len(content)) * at_end
    memory[start : start + len(content)] = content
    return memoryview(memory)[start : start + len(content)]


def outcome(case, checks=abi.Checks.INTERPRETED, at_end=True):
    """Run a case, and return r0, the budget spent and the output, or an errno and its reason."""
    output = guarded(bytes(case.out_size), at_end)
    stack = guarded(b"\xaa" * abi.STACK_BYTES, at_end)
    try:
        machine = Machine(guarded(case.image, at_end), checks)
        done = machine.run(output, guarded(case.input, at_end), stack)
    except LakemlError as error:
        return [errno.errorcode[error.errno], str(error)]
    return [done.r0, done.spent, bytes(output).hex()]

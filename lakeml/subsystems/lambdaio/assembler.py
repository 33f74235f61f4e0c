"""Reads the text format of the bpf_conformance suite: assembly or raw words, and memory."""

import re
from collections.abc import Iterator

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio.program import Program

_LD, _LDX, _ST, _STX, _ALU, _JMP, _JMP32, _ALU64 = range(8)
_BY_REGISTER, _MEM, _MEMSX, _ATOMIC, _END, _CALL, _EXIT = 0x08, 0x60, 0x80, 0xC0, 0xD0, 0x85, 0x95
# In the order of their opcodes.
_ARITHMETIC = ["add", "sub", "mul", "div", "or", "and", "lsh", "rsh", "neg", "mod", "xor", "mov"]
_ARITHMETIC += ["arsh"]
_JUMPS = ["ja", "jeq", "jgt", "jge", "jset", "jne", "jsgt", "jsge", "", "", "jlt", "jle", "jslt"]
_JUMPS += ["jsle"]
_SIZES = {"w": 0x00, "h": 0x08, "b": 0x10, "dw": 0x18}
_ATOMICS = {"add": 0x00, "or": 0x40, "and": 0x50, "xor": 0xA0, "xchg": 0xE1, "cmpxchg": 0xF1}
_SWAPS = {"le": _ALU, "be": _ALU | _BY_REGISTER, "swap": _ALU64, "bswap": _ALU64}
_REGISTER = re.compile(r"%?r(\d\d?)")

_Line = tuple[int, str]


def _number(text: str, bits: int) -> int:
    """Parse a signed or unsigned number of this width, and return it as a signed one."""
    if not re.fullmatch(r"[+-]?(0x[0-9a-f]{1,32}|\d{1,32})", text):
        raise ValueError(f"{text!r} is not a number")
    value = int(text, 16 if "x" in text else 10)
    # A negative immediate is sometimes written out to 64 bits.
    value -= 1 << 64 if (1 << 64) - (1 << bits - 1) <= value < 1 << 64 else 0
    if not -(1 << bits - 1) <= value < 1 << bits:
        raise ValueError(f"{text} does not fit in {bits} bits")
    return value - (value >= 1 << bits - 1) * (1 << bits)


def _register(text: str) -> int:
    if not (match := _REGISTER.fullmatch(text)) or int(match[1]) > 15:
        raise ValueError(f"{text!r} is not a register")
    return int(match[1])


def _address(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\[(%?r\d+)([+-]\w+)?\]", text)):
        raise ValueError(f"{text!r} is not an address such as [%r1+4]")
    return _register(match[1]), _number(match[2] or "0", 16)


def _word(code: int, dst: int = 0, src: int = 0, off: int = 0, imm: int = 0) -> bytes:
    return abi.INSTRUCTION.pack(code, src << 4 | dst, off, imm)


def _with_source(code: int, dst: str, source: str, off: int) -> bytes:
    if _REGISTER.fullmatch(source):
        return _word(code | _BY_REGISTER, _register(dst), _register(source), off)
    return _word(code, _register(dst), 0, off, _number(source, 32))


def _distance(text: str, labels: dict[str, int], at: int, bits: int) -> int:
    if text not in labels and not re.match(r"[+-]?\d", text):
        raise ValueError(f"there is no label {text!r}")
    distance = labels[text] - at - 1 if text in labels else _number(text, bits)
    if not -(1 << bits - 1) <= distance < 1 << bits - 1:
        raise ValueError(f"{text} is too far away")
    return distance


def _memory_access(name: str, operands: list[str]) -> bytes | None:
    load, store = re.fullmatch(r"ldx(s?)(w|h|b|dw)", name), re.fullmatch(r"st(x?)(w|h|b|dw)", name)
    atomic = re.fullmatch(rf"lock (fetch )?({'|'.join(_ATOMICS)})(32|64)?", name)
    match operands:
        case [dst, address] if load:
            code = _LDX | (_MEMSX if load[1] else _MEM) | _SIZES[load[2]]
            return _word(code, _register(dst), *_address(address))
        case [address, src] if store and store[1]:
            base, off = _address(address)
            return _word(_STX | _MEM | _SIZES[store[2]], base, _register(src), off)
        case [address, value] if store:
            base, off = _address(address)
            return _word(_ST | _MEM | _SIZES[store[2]], base, 0, off, _number(value, 32))
        case [address, src] if atomic:
            code = _STX | _ATOMIC | _SIZES["w" if atomic[3] == "32" else "dw"]
            base, off = _address(address)
            return _word(code, base, _register(src), off, _ATOMICS[atomic[2]] | bool(atomic[1]))
        case [dst, value] if name == "lddw":
            low, high = (_number(value, 64) >> shift & 0xFFFFFFFF for shift in (0, 32))
            first = _word(_LD | _SIZES["dw"], _register(dst), imm=_number(str(low), 32))
            return first + _word(0, imm=_number(str(high), 32))
    return None


def _arithmetic(name: str, operands: list[str]) -> bytes | None:
    stem, width = name.rstrip("0123456789"), name.lstrip("abcdefghijklmnopqrstuvwxyz")
    kind = _ALU if width.endswith("32") else _ALU64
    plain = stem.removeprefix("s") if stem in ("sdiv", "smod") else stem
    code = kind | _ARITHMETIC.index(plain) << 4 if plain in _ARITHMETIC else None
    match operands:
        case [dst] if stem in _SWAPS and width:
            return _word(_END | _SWAPS[stem], _register(dst), imm=_number(width, 32))
        case [dst, src] if stem == "movsx" and re.fullmatch("(8|16|32)(32|64)", width):
            code = kind | _ARITHMETIC.index("mov") << 4 | _BY_REGISTER
            return _word(code, _register(dst), _register(src), int(width[:-2]))
        case _ if code is None or width not in ("", "32", "64"):
            return None
        case [dst] if code and stem == "neg":
            return _word(code, _register(dst))
        case [dst, source] if code and stem != "neg":
            return _with_source(code, dst, source, plain != stem)
    return None


def _jump(name: str, operands: list[str], labels: dict[str, int], at: int) -> bytes | None:
    stem = re.sub("(32|64)$", "", name)
    match name, operands:
        case "exit", []:
            return _word(_EXIT)
        case "call local", [target]:
            return _word(_CALL, src=1, imm=_distance(target, labels, at, 32))
        case "call" | "callx", [target] if _REGISTER.fullmatch(target):
            return _word(_CALL | _BY_REGISTER, _register(target))
        case "call" | "call helper" | "call runtime", [number]:
            return _word(_CALL, imm=_number(number, 32))
        case "ja", [target]:
            return _word(_JMP, off=_distance(target, labels, at, 16))
        case "ja32", [target]:
            return _word(_JMP32, imm=_distance(target, labels, at, 32))
        case _, [dst, source, target] if stem and stem in _JUMPS[1:]:
            code = (_JMP32 if name.endswith("32") else _JMP) | _JUMPS.index(stem) << 4
            return _with_source(code, dst, source, _distance(target, labels, at, 16))
    return None


def _statements(lines: list[_Line], labels: dict[str, int]) -> Iterator[tuple[int, int, str]]:
    """Yield each instruction's line number, index and text, and fill in ``labels``."""
    at, exits = 0, []
    for number, line in lines:
        if label := re.match(r"([\w.]+):\s*", line):
            if labels.setdefault(label[1], at) != at:
                raise LakemlError(f"line {number}: the label {label[1]} is defined twice")
            line = line[label.end() :]
        if line:
            yield number, at, line
            exits += [at] * (line == "exit")
            at += 2 if line.startswith("lddw") else 1
        if at > abi.MAX_COUNT:
            raise LakemlError(f"a program may have at most {abi.MAX_COUNT:,} instructions")
    if exits:  # Unless `exit` is a label, a jump to it goes to the first exit.
        labels.setdefault("exit", exits[0])


def _assemble(lines: list[_Line]) -> bytes:
    labels: dict[str, int] = {}
    words = []
    for number, at, line in list(_statements(lines, labels)):
        line = re.sub(r"\[[^\[\]]*\]", lambda address: "".join(address[0].split()), line)
        parts = line.replace(",", " ").split() or [line]
        named = (
            len(parts) - 2 if parts[0] == "lock" else len(parts) - 1 if parts[0] == "call" else 1
        )
        name, operands = " ".join(parts[:named]), parts[named:]
        try:
            word = _memory_access(name, operands) or _arithmetic(name, operands)
            word = word or _jump(name, operands, labels, at)
            if not word:
                raise ValueError(f"{line[:60]!r} is not an instruction, or has the wrong operands")
        except ValueError as error:
            raise LakemlError(f"line {number}: instruction {at}: {error}") from None
        words.append(word)
    return b"".join(words)


def _numbers(lines: list[_Line], size: int) -> bytes:
    """Parse hex bytes, with or without a hex dump's offsets, or 64-bit words."""
    parts = []
    for number, line in lines:
        try:
            for word in line.rpartition(":")[2].split():
                is_byte = size == 1 or re.fullmatch("[0-9a-f]{2}", word)
                if is_byte:
                    parts.append(bytes.fromhex(word.removeprefix("0x")))
                else:
                    parts.append(_number(word, 64).to_bytes(size, "little", signed=True))
        except ValueError:
            raise LakemlError(f"line {number}: {line[:60]!r} is not in hex") from None
    return b"".join(parts)


def read_test(text: str) -> Program:
    """Parse a test. Without an `-- asm` section, the text before any section is the assembly."""
    sections: dict[str, list[_Line]] = {"": []}
    lines = sections[""]
    for number, whole in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = whole.partition("#")[0].strip().lower()
        if line.startswith("--"):
            lines = sections.setdefault(line[2:].strip(), [])
        elif line:
            lines.append((number, line))
    if "raw" in sections:
        code = _numbers(sections["raw"], 8)
    else:
        code = _assemble(sections.get("asm", sections[""]))
    if not code or len(code) % abi.INSTRUCTION.size:
        raise LakemlError("it has no `-- asm` or `-- raw` section with whole instructions")
    return Program(code, memory=_numbers(sections.get("mem", []), 1))

"""Picks from the verifier's log the lines that explain why it has rejected a program."""

import re

from lakeml.errors import LakemlError

_PROGRAM_LOG = re.compile(
    r"prog '([^']*)': -- BEGIN PROG LOAD LOG --\n(.*?)-- END PROG LOAD LOG --", re.DOTALL
)
_INSTRUCTION = re.compile(r"\d+: \([0-9a-f]{2}\) ")
# Statistics, and the instructions with which newer kernels illustrate their explanation.
_NOISE = re.compile(
    r"processed \d+ insns|verification time|stack depth \d"
    r"| +Instruction context:|[ >]+\d+ \| (\([0-9a-f]{2}\) |\.\.\.$)"
)
_SOURCE_LINES, _INSTRUCTIONS, _OTHER_LINES = 3, 3, 30


def _excerpt(log: str) -> tuple[list[str], list[str]]:
    """Return the last source lines and instructions that were checked, and the verdict's lines."""
    lines = [line for line in log.splitlines() if line.strip() and not _NOISE.match(line)]
    instructions = [index for index, line in enumerate(lines) if _INSTRUCTION.match(line)]
    end = instructions[-1] + 1 if instructions else 0
    sources = [index for index, line in enumerate(lines[:end]) if line.startswith("; ")]
    shown = sorted({*sources[-_SOURCE_LINES:], *instructions[-_INSTRUCTIONS:]})
    verdict, half = lines[end:], _OTHER_LINES // 2
    if len(verdict) > _OTHER_LINES:
        verdict = [*verdict[:half], "...", *verdict[-half:]]
    return [lines[index] for index in shown], verdict


def explain(source: str, error: LakemlError) -> LakemlError:
    """Return the error to show for a failed load, whose ``log`` has libbpf's warnings."""
    if not (rejected := _PROGRAM_LOG.search(error.log)):
        log = "\n".join(error.log.splitlines()[-_OTHER_LINES:])
        return LakemlError(f"{source}: {error}{': see the lines above' if log else ''}", log=log)
    path, verdict = _excerpt(rejected[2])
    places = re.findall(r" @ (\S+:\d+)$", "\n".join(path), re.MULTILINE)
    place = f" at {places[-1]}" if places else ""
    return LakemlError(
        f"{source}: the verifier rejects {rejected[1]}{place}: see the end of its log above",
        log="\n".join([*path, *verdict]),
    )

"""Finds a kernel's functions and tracepoints by name."""

from lakeml.collect.btf import Btf, Kind
from lakeml.collect.sites import tracepoint_names
from lakeml.runner import probe
from lakeml.target.kernel import Kernel

# What stands for the category of a tracepoint that tracefs does not list.
_BARE = "bare"
# The functions that the kernel generates for each tracepoint.
_GENERATED = (
    *("__traceiter_", "__probestub_", "__bpf_trace_", "perf_trace_"),
    *("trace_event_raw_event_", "trace_event_get_offsets_", "trace_raw_output_"),
)


def categories_of(kernel: Kernel) -> dict[str, str]:
    """Return the category of each tracepoint that tracefs lists, by the tracepoint's name."""
    events = (event.partition(":") for event in kernel.session.call(probe.trace_events))
    return {name: category for category, _, name in events}


def full_name(name: str, categories: dict[str, str]) -> str:
    """Return a tracepoint's name as `CATEGORY:NAME`."""
    return f"{categories.get(name, _BARE)}:{name}"


def _matching(text: str, names: list[str]) -> list[str]:
    return sorted({name for name in names if text.lower() in name.lower()})


def find_functions(text: str, btf: Btf) -> list[str]:
    """Return the functions whose names hold the text, the shortest first."""
    names = [name for name in btf.functions() if not name.startswith(_GENERATED)]
    return sorted(_matching(text, names), key=len)


def find_tracepoints(text: str, btf: Btf, categories: dict[str, str]) -> list[str]:
    """Return the tracepoints whose `CATEGORY:NAME` holds the text."""
    # A BPF program can attach only to those that have this type.
    usable = (
        name
        for name in tracepoint_names(btf)
        if name in categories or btf.find(f"btf_trace_{name}", Kind.TYPEDEF)
    )
    return _matching(text, [full_name(name, categories) for name in usable])

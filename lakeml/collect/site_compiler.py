"""Compiles the filters and the fields of all points that are on one function or tracepoint."""

import ast
from dataclasses import dataclass, field

from lakeml.collect.btf import Btf
from lakeml.collect.describe import arguments, spelled
from lakeml.collect.expression import Compiler, Lookups
from lakeml.collect.functions import Unresolved
from lakeml.collect.nodes import Value
from lakeml.collect.sites import prototype_of, tracepoint_arguments
from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError
from lakeml.history.points import Point
from lakeml.history.syntax import errors_of, names_in, parse
from lakeml.history.table import Site
from lakeml.kernel.abi import Op


@dataclass
class CompiledPoint:
    """A point's recorded fields by name, its filter's node, and all names that it can use."""

    point: Point
    names: dict[str, Value]
    values: dict[str, Value] = field(default_factory=dict)
    filter: int | None = None
    filters_at_return: bool = False
    # The node of a number that is different for each call, and for each point on the function.
    call: int = 0


def look_up_symbols(probe: ProbeConfig, points: list[Point], lookups: Lookups) -> dict[str, int]:
    """Return the addresses of the points' functions, and of any symbol that a string names."""
    texts: dict[tuple[str, ...], str] = {("label",): probe.label or "0", ("scored",): probe.scored}
    for point in points:
        texts |= {(*point.key, "filter"): point.config.filter or "1"}
        for section in ("fields", "returned"):
            named = getattr(point.config, section).items()
            texts |= {(*point.key, section, name): text for name, text in named}
    names = {"__per_cpu_offset", *filter(None, (point.config.function for point in points))}
    for key, text in texts.items():
        with errors_of(probe.name, *key):
            constants = (n.value for n in ast.walk(parse(text)) if isinstance(n, ast.Constant))
            names.update(value for value in constants if isinstance(value, str) and value)
    symbols = lookups.symbols(sorted(names))
    if symbols and not any(symbols.values()):
        raise LakemlError("the kernel hides its addresses: set kernel.kptr_restrict to 1 or 0")
    return symbols


class SiteCompiler:
    """The nodes of one site.

    Attributes:
        compiler: Has the nodes. Its names are those of the last point, after the return.
        compiled: The result for each point.
    """

    def __init__(
        self,
        probe: ProbeConfig,
        points: list[Point],
        btf: Btf,
        lookups: Lookups,
        symbols: dict[str, int],
        counters: list[tuple[int, int]],
    ) -> None:
        self._probe, self._symbol = probe, points[0].symbol
        self.compiler = compiler = Compiler(btf, lookups, symbols, counters)
        is_function = bool(points[0].config.function)
        with errors_of(probe.name, *points[0].key, "function" if is_function else "tracepoint"):
            prototype = prototype_of(self._symbol, btf, symbols) if is_function else None
            listed = arguments(prototype) if prototype else tracepoint_arguments(self._symbol, btf)
        names = {
            spelled(name): compiler.typed(compiler.emit(Op.ARG, imm=index), type)
            for index, (name, type) in enumerate(listed)
        }
        self.compiled = [CompiledPoint(point, dict(names)) for point in points]
        for compiled in self.compiled:
            self._add_fields(compiled, "fields")
            self._add_entry_filter(compiled)
        self._wanted = self._any_entry_filter()

        # Read the clock last on entry and first on return, so that the duration excludes the probe.
        compiler.forget_reads()
        entered = compiler.emit(Op.NOW)
        call = compiler.emit(Op.HASH, entered, compiler.emit(Op.CPU))
        for number, compiled in enumerate(self.compiled):
            compiled.call = compiler.emit(Op.HASH, call, compiler.emit(Op.CONST, imm=number))
        self._entry_nodes = len(compiler.nodes)
        compiler.forget_reads()
        for compiled in self.compiled if prototype else ():
            duration = compiler.emit(Op.SUB, compiler.emit(Op.NOW), entered)
            compiled.names.setdefault("duration_ns", Value(duration))
            if prototype and prototype.target.is_scalar:
                compiled.names["ret"] = compiler.typed(compiler.emit(Op.RET), prototype.target)
            self._add_fields(compiled, "returned")
            if compiled.filters_at_return:
                self._add_filter(compiled)

    def site(self) -> Site:
        """Return the site with all of its nodes, needed or not."""
        return Site(self._symbol, self.compiler.nodes, self._entry_nodes, wanted=self._wanted)

    def _add_fields(self, compiled: CompiledPoint, section: str) -> None:
        self.compiler.names = compiled.names
        texts: dict[str, str] = getattr(compiled.point.config, section)
        for name, text in texts.items():
            with errors_of(self._probe.name, *compiled.point.key, section, name):
                if section == "returned" and name in compiled.point.config.fields:
                    raise LakemlError("it is in both fields and returned: rename one")
                try:
                    value = self.compiler.value(parse(text))
                except Unresolved:
                    _check_order(name, texts, compiled.names)
                    raise
                if value.pointee and not name.startswith("_"):
                    raise LakemlError(
                        "it is an address: record id() of it, or start its name with _ to keep "
                        "it unrecorded"
                    )
                if value.is_text and not (value.text or name.startswith("_")):
                    raise LakemlError("it is text: compare a task's name with it")
                compiled.names[name] = value
                if not name.startswith("_"):
                    compiled.values[name] = self.compiler.without_addresses(value)

    def _add_entry_filter(self, compiled: CompiledPoint) -> None:
        config = compiled.point.config
        with errors_of(self._probe.name, *compiled.point.key, "filter"):
            later = {"ret", "duration_ns", *config.returned} if config.function else set()
            compiled.filters_at_return = bool(
                (names_in(config.filter or "1") & later) - compiled.names.keys()
            )
        if config.filter and not compiled.filters_at_return:
            self._add_filter(compiled)

    def _add_filter(self, compiled: CompiledPoint) -> None:
        self.compiler.names = compiled.names
        with errors_of(self._probe.name, *compiled.point.key, "filter"):
            value = self.compiler.value(parse(compiled.point.config.filter))
            if value.is_text:
                raise LakemlError("it is text: write a condition, such as current.comm == 'NAME'")
        compiled.filter = value.node

    def _any_entry_filter(self) -> int | None:
        """Return the node that holds if some point wants a pass, or None if one always does."""
        filters = [compiled.filter for compiled in self.compiled if compiled.filter is not None]
        if len(filters) < len(self.compiled):
            return None
        emit, wanted = self.compiler.emit, filters[0]
        for other in filters[1:]:
            wanted = emit(Op.SELECT, emit(Op.DEFAULT, wanted, emit(Op.CONST)), wanted, other)
        return wanted


def _check_order(name: str, texts: dict[str, str], known: dict[str, Value]) -> None:
    """Raise if a field has failed because it needs one that is not defined yet."""
    undefined = {other: names_in(text) for other, text in texts.items() if other not in known}
    undefined[name] = names_in(texts[name])
    paths, seen = [[name]], set[str]()
    for path in paths:
        for other in sorted(undefined[path[-1]] & undefined.keys() - known.keys() - seen):
            if other == name and len(path) > 1:
                cycle = " -> ".join([*path, name])
                raise LakemlError(f"these fields need each other, in a cycle: {cycle}")
            if other != name:
                seen.add(other)
                paths.append([*path, other])
    if len(paths) > 1:
        raise LakemlError(f"it needs the field {paths[1][1]}, which comes later: move that up")

"""Compiles a probe with several points, history or a later label into an event table."""

from lakeml.collect.btf import Btf
from lakeml.collect.expression import Compiler, Lookups
from lakeml.collect.nodes import Value
from lakeml.collect.site_compiler import CompiledPoint, SiteCompiler, look_up_symbols
from lakeml.collect.table import pruned
from lakeml.config.schema import ProbeConfig
from lakeml.history import points
from lakeml.history.points import EventType, Point
from lakeml.history.program import Program
from lakeml.history.syntax import Node, ProbeError, errors_of
from lakeml.history.table import EventTable, Reading, Site
from lakeml.kernel.abi import Op

# Where some common objects die, for the message about a key that nothing ends.
_DESTRUCTORS = {
    "struct sock": "the function sk_destruct",
    "struct tcp_sock": "the tracepoint tcp:tcp_destroy_sock",
    "struct file": "the function security_file_free",
    "struct mm_struct": "the function __mmdrop",
    "struct request": "the tracepoint block:block_rq_complete",
}


def resolve_events(probe: ProbeConfig, btf: Btf, lookups: Lookups) -> EventTable:
    """Compile a probe of events for the kernel that has these types."""
    types = points.event_types(probe)
    listed = points.points_of(probe)
    symbols, counters = look_up_symbols(probe, listed, lookups), list[tuple[int, int]]()
    # The site at which the model runs comes first.
    by_site: dict[str, list[Point]] = {_site_name(points.hooked_symbol(probe)): []}
    for point in listed:
        by_site.setdefault(_site_name(point.symbol), []).append(point)
    compilers = [
        SiteCompiler(probe, group, btf, lookups, symbols, counters) for group in by_site.values()
    ]
    compiled = [point for compiler in compilers for point in compiler.compiled]

    identities = _identities(probe, compiled)
    program = Program(probe, types, points.columns_of(probe, identities))
    _check_texts(probe, program, compiled)
    _check_keys_are_not_reused(probe, program, compiled, identities)

    sites, readings = [], dict[str, Reading]()
    for number, compiler in enumerate(compilers):
        unpruned = {
            type.name: _reading(probe, number, type, point, identities)
            for type in types
            for point in compiler.compiled
            if type.point == point.point
        }
        roots = [node for reading in unpruned.values() for node in reading.nodes]
        with errors_of(probe.name, *compiler.compiled[0].point.key, "fields"):
            site, places = pruned(compiler.site(), roots, len(program.fields))
        sites.append(site)
        readings |= {name: reading.moved(places) for name, reading in unpruned.items()}
    keys = [
        _key_lookup(key.name, compiled, identities, Compiler(btf, lookups, symbols, []))
        for key in program.keys
    ]
    return EventTable(program, sites, [readings[type.name] for type in types], counters, keys)


def _key_lookup(
    name: str, compiled: list[CompiledPoint], identities: list[str], compiler: Compiler
) -> list[Node]:
    """Return the nodes that compute a key from the number or the pointer that a BPF program has."""
    if name == points.ALL:
        return [Node(Op.CONST)]
    values = [point.values[name] for point in compiled if name in point.values]
    if not values or values[0].is_text:
        return []
    # A pid that some point has without its task is a plain number at all points.
    usable = (value for value in values if name in identities or not value.identity)
    if not (subject := next((value.subject for value in usable if value.subject), None)):
        return [Node(Op.ARG)]
    if not subject.type:
        return []
    key = compiler.about(Value(compiler.emit(Op.ARG), subject.type), subject.text)
    return pruned(Site(name, compiler.nodes), [key.node], 0)[0].nodes


def _site_name(symbol: str) -> str:
    """Drop a tracepoint's category, but not its colon, as a function may have the same name."""
    return symbol[max(symbol.find(":"), 0) :]


def _key_of(point: CompiledPoint, name: str) -> tuple[str, ...]:
    return *point.point.key, "fields" if name in point.point.config.fields else "returned", name


def _identities(probe: ProbeConfig, compiled: list[CompiledPoint]) -> list[str]:
    """Return the fields that are a pid or an inode number at every point that has them."""
    names = dict.fromkeys(name for point in compiled for name in point.values)
    identities = []
    for name in names:
        having = [point for point in compiled if name in point.values]
        if all(point.values[name].identity for point in having):
            if (column := points.identity_column(name)) in (*names, *probe.history):
                reason = f"lakeml records the object of this number as {column}: rename that field"
                raise ProbeError(probe.name, _key_of(having[0], name), reason)
            identities.append(name)
    return identities


def _check_texts(probe: ProbeConfig, program: Program, compiled: list[CompiledPoint]) -> None:
    texts = {column.name for column in program.fields if column.is_text}
    for point in compiled:
        for name, value in point.values.items():
            if value.is_text != (name in texts):
                reason = "a field that is a task's name must be written TASK.comm at every point"
                raise ProbeError(probe.name, _key_of(point, name), reason)


def _check_keys_are_not_reused(
    probe: ProbeConfig, program: Program, compiled: list[CompiledPoint], identities: list[str]
) -> None:
    """Raise if a new object could inherit the history of one that had its address or its number."""
    ended = {name for type in program.event_types for name in type.ends}
    for name in (key.name for key in program.keys if key.name not in {*ended, *identities}):
        having = [point for point in compiled if name in point.values]
        for point in having:
            if type := point.values[name].address_of:
                destructor = _DESTRUCTORS.get(type, "the function that frees it")
                raise ProbeError(
                    probe.name,
                    _key_of(point, name),
                    f"the kernel reuses the address of a {type}, and a new one would inherit the "
                    f"history: add a point on {destructor}, with this field and `ends: [{name}]`. "
                    "If it is never freed, write hash() in place of id()",
                )
            if not point.values[name].identity and any(
                other.values[name].identity for other in having
            ):
                raise ProbeError(
                    probe.name,
                    _key_of(point, name),
                    "the kernel reuses this number, and here it comes without its task or inode: "
                    f"read it from that struct, or add a point with `ends: [{name}]`",
                )


def _reading(
    probe: ProbeConfig,
    site: int,
    type: EventType,
    point: CompiledPoint,
    identities: list[str],
) -> Reading:
    if point.filters_at_return and not type.at_return:
        raise ProbeError(
            probe.name,
            (*point.point.key, "filter"),
            "it reads the call's result, which the entry's event cannot know: move all fields to "
            "`returned`, or select the rows with `scored`",
        )
    columns, texts = {}, {}
    for name in type.columns:
        if name == points.CALL:
            columns[name] = point.call
            continue
        value = point.values[name]
        columns[name] = value.node
        if value.text:
            texts[name] = value.text
        if value.identity and name in identities:
            columns[points.identity_column(name)] = value.identity
    return Reading(site, point.filter, columns, texts)

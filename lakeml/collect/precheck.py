"""Checks a probe before its target is booted or connected to, so that a fault shows at once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lakeml.collect.btf import Btf, Kind
from lakeml.collect.expression import Lookups
from lakeml.collect.resolve import resolve
from lakeml.collect.search import categories_of
from lakeml.collect.site_compiler import look_up_symbols
from lakeml.config import loading
from lakeml.config.schema import Config, GuestConfig, ProbeConfig
from lakeml.errors import LakemlError
from lakeml.history import points
from lakeml.history.program import Program
from lakeml.target.connect import btf_before_connecting, connect_configured
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


def check_without_kernel(probe: ProbeConfig | None) -> None:
    """Raise for a fault that a probe has on every kernel: in its syntax, history or later label."""
    if not probe or probe.script:
        return
    look_up_symbols(probe, points.points_of(probe), Lookups(lambda names: {}))
    if not probe.has_events:
        return
    # Only a kernel's types tell which fields have an `_id` column, so trust the probe's use of one.
    names = {column.name for column in points.columns_of(probe)}
    used = set(re.findall(r"\w+", " ".join([*probe.history.values(), probe.label, probe.scored])))
    used -= {*names, *probe.history, *probe.points}
    identities = [name for name in names if points.identity_column(name) in used]
    Program(probe, points.event_types(probe), points.columns_of(probe, identities))


def stand_in_lookups(probe: ProbeConfig, btf: Btf) -> Lookups:
    """Return lookups that find every variable and cgroup, and the functions that BTF describes."""
    functions = {point.config.function for point in points.points_of(probe)}
    absent = {name for name in functions if not btf.find(name, Kind.FUNC)}
    return Lookups(lambda names: {name: 1 for name in names if name not in absent})


def check_probe(probe: ProbeConfig | None, target: str, guest: GuestConfig | None = None) -> None:
    """Raise for each fault of a probe that can be found without the target's running kernel."""
    check_without_kernel(probe)
    if probe and not probe.script and (data := btf_before_connecting(target, guest)):
        btf = Btf(data)
        resolve(probe, btf, stand_in_lookups(probe, btf))


def note_wrong_categories(kernel: Kernel, probe: ProbeConfig | None) -> None:
    """Print the right name of each tracepoint with a wrong category, which does no harm."""
    listed = points.points_of(probe) if probe and not probe.script else []
    if not (written := {point.config.tracepoint for point in listed} - {""}):
        return
    with suppress(LakemlError):
        categories = categories_of(kernel)
        for category, _, name in (tracepoint.partition(":") for tracepoint in sorted(written)):
            if categories.get(name, category) != category:
                note(f"The tracepoint {category}:{name} is called {categories[name]}:{name}")


@contextmanager
def connect_checked(config: Config, probe: ProbeConfig | None = None) -> Iterator[Kernel]:
    """Check a probe, by default the config's, and then connect to the config's target.

    The probe's errors get its file and line, also those that the `with` block raises.
    """
    probe = probe or config.probe
    with loading.located_in(config):
        connection = connect_configured(config)
        check_probe(probe, config.target.address, config.guest)
        with connection as kernel:
            note_wrong_categories(kernel, probe)
            yield kernel

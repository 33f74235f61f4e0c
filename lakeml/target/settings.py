"""Reads and changes a target's files under /proc/sys and /sys."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lakeml.config.schema import TuningConfig
from lakeml.kernel.build import module_of_parameter
from lakeml.runner import saved, settings

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel


class Settings:
    """A target's kernel settings and module parameters, by path or by glob pattern.

    A changed setting has owners, and returns to its first value when the last one restores it.
    """

    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._session = kernel, kernel.session

    def read_all(self, patterns: Iterable[str]) -> dict[str, list[str]]:
        """Return the distinct values of the files that each pattern matches."""
        patterns = list(patterns)
        return self._session.call(settings.read, patterns) if patterns else {}

    def read(self, patterns: Iterable[str]) -> dict[str, str]:
        """Return each glob pattern's value, if it matches files and all have the same value."""
        values = self.read_all(patterns)
        return {pattern: values[pattern][0] for pattern in values if len(values[pattern]) == 1}

    def declare(self, owner: str, values: Mapping[str, str]) -> None:
        """Record what ``apply`` is to set for this owner, now or in a later command."""
        self._session.call(settings.declare, owner, dict(values))

    def declared(self, owner: str) -> dict[str, str]:
        """Return the values that have been declared for an owner."""
        return self._session.call(settings.declared, owner)

    def apply(self, owner: str, keep: bool = False) -> None:
        """Set an owner's values. Without ``keep``, they last until this client disconnects."""
        self._session.call(settings.apply, owner, keep)

    def restore(self, owner: str) -> None:
        """Undo what ``apply`` has set for an owner."""
        self._session.call(settings.restore, owner)

    @contextmanager
    def applied(self, values: Mapping[str, str]) -> Iterator[None]:
        """Write these settings in order, and restore their old values after the `with` block."""
        if not values:
            yield
            return
        owner = uuid.uuid4().hex
        self.declare(owner, values)
        with self._kernel.finally_calling(lambda: self.restore(owner)):
            self.apply(owner)
            yield

    def write(
        self, values: Mapping[str, str], at_boot: Mapping[str, str | None] | None = None
    ) -> None:
        """Set module parameters persistently, so that an installation also sets them at boot.

        ``at_boot`` has the values that differ then. None leaves a parameter unset, and a path
        stands for the number of its device.
        """
        kernel = self._kernel
        kernel.modules.check_not_missing(*map(module_of_parameter, values))
        for path, value in values.items():
            kernel.programs.run("sh", "-c", 'printf "%s\\n" "$1" > "$0"', path, value)
            self._session.call(saved.parameters, {path: (at_boot or {}).get(path, value)})

    def allowed_tuning(self, tuning: TuningConfig | None) -> dict[str, str]:
        """Return a tuning's settings, or none on a real machine unless it sets ``real_machine``."""
        return tuning.settings if tuning and (self._kernel.is_guest or tuning.real_machine) else {}

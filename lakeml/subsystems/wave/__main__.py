"""The entry point on the target. It takes a subcommand, and that one's arguments as JSON."""

import errno
import json
import os
import sys
from pathlib import Path

from lakeml.errors import LakemlError, reported
from lakeml.subsystems.wave import enclave


def _threads(number: int, alone: bool) -> list[int]:
    if not os.path.isdir(tasks := f"/proc/{number}/task"):
        raise LakemlError(f"there is no process {number} on this target: give its id there")
    return [number] if alone else sorted(map(int, os.listdir(tasks)))


def _change(verb: str, name: str, ids: list[int], alone: bool) -> None:
    """Make threads join or leave an enclave. Raise for a process only if all its threads fail."""
    harmless = () if alone else (errno.ESRCH, errno.EEXIST, errno.ENOENT)
    with enclave.Enclave(name) as opened:
        for threads in [_threads(number, alone) for number in ids]:
            failures = []
            for thread in threads:
                try:
                    getattr(opened, verb)(thread)
                except LakemlError as error:
                    if error.errno not in harmless:
                        raise
                    failures.append(error)
            if len(failures) == len(threads):
                raise failures[0]
        print(f"Enclave {name} has {opened.facts()['members']} threads")


def main() -> None:
    verb, arguments = sys.argv[1], json.loads(sys.argv[2])
    if verb == "create":
        enclave.create(**arguments)
    elif verb == "list":
        print(json.dumps(enclave.listed()))
    elif verb == "destroy":
        with enclave.Enclave(arguments["name"]) as opened:
            opened.destroy()
    elif verb in ("join", "leave"):
        _change(verb, **arguments)
    elif verb == "store":
        from lakeml.subsystems.wave.store import serve

        serve(Path(arguments.pop("folder")), **arguments)
    elif verb == "load":
        from lakeml.subsystems.wave.client import send

        print(json.dumps(send(**arguments)))
    else:
        from lakeml.subsystems.wave import agents, params

        agents.serve(params.AgentOptions(**arguments))


if __name__ == "__main__":
    with reported(debug=False):
        main()

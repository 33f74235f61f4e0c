"""Finds the number by which lakeml_readahead.ko knows a device."""

import re

from lakeml.target.kernel import Kernel


def device_of(kernel: Kernel, name: str) -> str:
    """Return the MAJOR:MINOR of a block device, or of the file system that holds a path."""
    if re.fullmatch(r"\d{1,4}:\d{1,7}", name, re.ASCII):
        return name
    output = kernel.programs.run("stat", "-Lc%A %Hr:%Lr %Hd:%Ld", "--", name)
    mode, device, file_system = output.decode().split()
    return device if mode.startswith("b") else file_system

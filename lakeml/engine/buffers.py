"""Passes NumPy arrays to the C extensions."""

import numpy as np

from lakeml.engine._native import ffi


def pointer(array: np.ndarray) -> object:
    """Return a cffi pointer to an array's data, typed by its dtype."""
    kinds = {"bool": "_Bool", "float64": "double"}
    return ffi.from_buffer(f"{kinds.get(array.dtype.name, f'{array.dtype}_t')}[]", array)

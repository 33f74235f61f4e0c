"""NumPy's arrays as arguments of C, for any of the extensions."""

import numpy as np

from lakeml.engine._native import ffi


def pointer(array: np.ndarray) -> object:
    kinds = {"bool": "_Bool", "float64": "double"}
    return ffi.from_buffer(f"{kinds.get(array.dtype.name, f'{array.dtype}_t')}[]", array)

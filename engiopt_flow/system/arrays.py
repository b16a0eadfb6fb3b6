"""The array type of all annotations, and two things done to arrays everywhere."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def frozen(values: ArrayLike) -> Array:
    """A read-only float64 copy. Unlike a slice, it does not expose the array it came from."""
    array = np.array(values, dtype=np.float64, order="C")
    array.flags.writeable = False
    return array


def digest(*arrays: Array) -> str:
    """A short fingerprint of the arrays' shapes and values."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(repr(array.shape).encode())
        state.update(np.ascontiguousarray(array, dtype="<f8").data)
    return state.hexdigest()[:16]

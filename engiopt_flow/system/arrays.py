"""The array type of all annotations, and what is done to arrays everywhere."""

import hashlib
from collections.abc import Iterable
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
    return digest_in_parts((array.shape, [array]) for array in arrays)


def digest_in_parts(arrays: Iterable[tuple[tuple[int, ...], Iterable[Array]]]) -> str:
    """The same for arrays that are each given as a shape and consecutive parts."""
    state = hashlib.sha256()
    for shape, parts in arrays:
        state.update(repr(shape).encode())
        for part in parts:
            state.update(np.ascontiguousarray(part, dtype="<f8").data)
    return state.hexdigest()[:16]


def distinct_rows(*arrays: Array) -> tuple[Array, Array]:
    """The first position of each distinct row across the arrays, and each row's place there."""
    places: dict[str, int] = {}
    inverse = np.array(
        [places.setdefault(digest(*row), len(places)) for row in zip(*arrays, strict=True)], int
    )
    return np.unique(inverse, return_index=True)[1], inverse

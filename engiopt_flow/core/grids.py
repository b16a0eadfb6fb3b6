"""Moves arrays between grids, between nodes and elements, and into the order x, y, z."""

from collections.abc import Callable

import numpy as np

from engiopt_flow.system.arrays import Array


def to_xyz(array: Array, axes: int | None = None) -> Array:
    """A design, or an array on its nodes, indexed [x, y] with y upward, or [x, y, z]."""
    return (array[::-1] if (axes or array.ndim) == 2 else array).swapaxes(0, 1)


def from_xyz(array: Array, axes: int | None = None) -> Array:
    """The inverse of `to_xyz`. `axes` counts the grid's, if the array has further ones."""
    swapped = array.swapaxes(0, 1)
    return np.ascontiguousarray(swapped[::-1] if (axes or array.ndim) == 2 else swapped)


def over_corners(combine: Callable[[Array, Array], Array], nodes: Array, *axes: int) -> Array:
    """For each element, its corners' values combined along the given axes, or along all."""
    for axis in axes or range(nodes.ndim):
        before = (slice(None),) * axis
        nodes = combine(nodes[(*before, slice(-1))], nodes[(*before, slice(1, None))])
    return nodes


def elements_at(nodes: Array) -> Array:
    """The elements that touch a mask of nodes."""
    return over_corners(np.logical_or, nodes)


def nodes_of(elements: Array) -> Array:
    """The nodes that touch a mask of elements."""
    return elements_at(np.pad(elements, 1))


def resize(designs: Array, shape: tuple[int, ...], nodal: bool) -> Array:
    """(n, *any) designs on another grid, by linear interpolation."""
    for axis, (old, new) in enumerate(zip(designs.shape[1:], shape, strict=True), 1):
        if old != new:
            centres = (np.arange(new) + 0.5) * old / new - 0.5
            designs = sampled(designs, axis, np.linspace(0, old - 1, new) if nodal else centres)
    return designs


def sampled(values: Array, axis: int, places: Array) -> Array:
    """Linear interpolation at fractional indices along an axis. Past the ends, the end's value."""
    places = places.clip(0, values.shape[axis] - 1)
    below = np.minimum(places.astype(int), values.shape[axis] - 2)
    share = (places - below).astype(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
    return values.take(below, axis) * (1 - share) + values.take(below + 1, axis) * share

"""Fields as pictures on the design's own grid, which is how generators compare and read them."""

import math
from collections.abc import Sequence

import numpy as np

from engiopt_flow.core.conditions import ELEMENTS, Conditions, Field
from engiopt_flow.core.grids import over_corners, resize
from engiopt_flow.core.spec import Shape, Spec
from engiopt_flow.system.arrays import Array


def _marks_nodes(field: Field) -> bool:
    return field.mask and field.nodal


def on_design_grid(field: Field, values: Array) -> Array:
    """One case's field, from 0 to 1. An element is marked if any of its corners is."""
    values = values.transpose(np.argsort(field.axes or range(values.ndim)))
    if _marks_nodes(field):
        values = over_corners(np.maximum, values)
    elif field.nodal:
        values = over_corners(np.add, values) / 2**values.ndim
    span = field.high - field.low
    return (values - field.low) / span if 0 < span < np.inf else values


def marks(spec: Spec, conditions: Conditions) -> dict[str, Array]:
    """Each mask, as (rows, *shape) on the design's grid."""
    masks = [field for field in spec.fields if field.mask]
    return {f.name: np.array([on_design_grid(f, m) for m in conditions[f.name]]) > 0 for f in masks}


def at_grid(spec: Spec, conditions: Conditions, shape: Shape, shortest: float = 0) -> Conditions:
    """The same cases on another grid, where a length has another number of elements."""
    scale = (math.prod(shape) / math.prod(spec.shape)) ** (1 / len(shape))
    lengths = {c.name: conditions[c.name] for c in spec.conditions if c.unit == ELEMENTS}
    scaled = {n: np.maximum(old * scale, np.minimum(old, shortest)) for n, old in lengths.items()}
    scaled |= {f.name: _resized(f, conditions[f.name], f.shape(shape)) for f in spec.fields}
    return Conditions({**conditions, **scaled}, rows=len(conditions))


def _resized(field: Field, values: Array, shape: Shape) -> Array:
    """Each marked node moves to the nearest one, so that none is lost."""
    if not _marks_nodes(field):
        resized = resize(values, shape, field.nodal)
        return resized.round() if field.mask else resized
    case, *nodes = np.nonzero(values)
    scales = np.subtract(shape, 1) / np.subtract(values.shape[1:], 1)
    moved = np.zeros((len(values), *shape))
    moved[case, *(np.transpose(nodes) * scales).round().astype(int).T] = 1
    return moved


def _distances(marked: Array) -> Array:
    """To the nearest marked element, as a share of the diagonal. It is 1 where there is none."""
    from scipy import ndimage

    if not marked.any():
        return np.ones(marked.shape)
    return ndimage.distance_transform_edt(marked == 0) / np.linalg.norm(marked.shape)


def channel_count(fields: Sequence[Field]) -> int:
    return sum(1 + _marks_nodes(field) for field in fields)


def channels(fields: Sequence[Field], conditions: Conditions, shape: tuple[int, ...]) -> Array:
    """(rows, `channel_count`, *shape). A mask of nodes comes with the distance to its marks."""
    found = np.empty((len(conditions), channel_count(fields), *shape), np.float32)
    for row, pictures in enumerate(found):
        slots = iter(pictures)
        for field in fields:
            picture = next(slots)[...] = on_design_grid(field, conditions[field.name][row])
            if _marks_nodes(field):
                next(slots)[...] = _distances(picture)
    return found


def nearest(spec: Spec, known: Conditions, asked: Conditions) -> Array:
    """The position of the known row nearest to each asked one, by Euclidean distance.

    A field counts by its mean square difference. Marked nodes seldom overlap, so their distance
    maps are compared.
    """

    def coordinates(conditions: Conditions) -> Array:
        columns = [conditions.matrix()]
        for field in spec.fields:
            picture = channels([field], conditions, spec.shape)[:, -1].reshape(len(conditions), -1)
            columns.append(picture / np.sqrt(picture.shape[1]))
        return np.hstack(columns)

    rows = coordinates(known)
    # Rounding keeps round-off from breaking ties, which go to the earliest row.
    return np.array([((rows - q) ** 2).sum(axis=1).round(12).argmin() for q in coordinates(asked)])

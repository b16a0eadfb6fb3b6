"""Fields as pictures on the design's own grid, which is how generators compare and read them."""

from collections.abc import Sequence

import numpy as np

from engiopt_flow.core.conditions import Conditions, Field
from engiopt_flow.core.grids import over_corners
from engiopt_flow.core.spec import Spec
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

"""Cuts a density field to a solid shape of the same volume, and checks that shape."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from engiopt_flow.arrays import Array
from engiopt_flow.designer.design import Design
from engiopt_flow.task import Support, Task


@dataclass(frozen=True)
class Solid:
    mask: Array
    objective: float
    """The objective of this shape itself."""
    volume: float
    connected: bool
    """Whether it joins the load to the supports."""


def _densest(score: Array, count: int) -> Array:
    mask = np.zeros(score.size, bool)
    mask[np.argsort(-score.ravel(), kind="stable")[:count]] = True
    return mask.reshape(score.shape)


def _bridge_corners(mask: Array, score: Array) -> Array:
    """Fill in wherever two cells meet only at a corner: no solid can be made that way."""
    mask = mask.copy()
    while True:
        a, b, c, d = mask[:-1, :-1], mask[:-1, 1:], mask[1:, :-1], mask[1:, 1:]
        corners = np.argwhere((a == d) & (b == c) & (a != b))
        if not len(corners):
            return mask
        for row, column in corners:
            block = np.s_[row : row + 2, column : column + 2]
            mask[block].flat[np.where(mask[block], -np.inf, score[block]).argmax()] = True


def _working_parts(mask: Array, support: Support | None) -> Array:
    """The parts that touch every anchor and, where the load is local, the load."""
    if support is None:
        return mask
    labels, _ = ndimage.label(mask)
    required = [*support.anchors, *([] if support.load is None else [support.load])]
    shared = set.intersection(*(set(labels[region & mask].tolist()) for region in required))
    return np.isin(labels, list(shared))


def _cut(score: Array, cells: int, support: Support | None) -> tuple[Array, bool]:
    """The largest shape of at most `cells` cells above a threshold, without loose parts."""

    def shape(count: int) -> Array:
        return _bridge_corners(_densest(score, count), score)

    def largest(measure: Callable[[int], Array]) -> Array:
        count = bisect_right(range(score.size + 1), cells, key=lambda n: measure(n).sum())
        return measure(max(count - 1, 0))

    joined = largest(lambda count: _working_parts(shape(count), support))
    return (joined, True) if joined.any() else (largest(shape), False)


def _ridges(density: Array, reach: int) -> Array:
    """Each density as a share of the densest nearby, which lifts thin, grey members."""
    return density / np.maximum(ndimage.maximum_filter(density, reach), 0.2)


def solidify(task: Task, design: Design) -> Solid:
    """The best of a few thresholds that keep the volume, each simulated as the shape it is.

    One global threshold can cut a thin member that the filter has turned grey, so thresholds
    on the unfiltered design, and relative to the local maximum, compete with it.
    """
    density, support = design.density, task.support(design.conditions)
    cells = round(design.volume * density.size)
    reach = 2 * max(1, round(max(density.shape) / 100))
    scores = [density, task.unfilter(density, design.conditions) + density / 100]
    scores += [
        density + weight * _ridges(density, n * reach + 1) for n, weight in ((1, 30), (2, 3))
    ]
    cuts = [_cut(score, cells, support) for score in scores]
    masks = np.array([mask for mask, _ in cuts], float)
    objectives = task.exact_batch(masks, task.spec.parse(design.conditions, rows=len(cuts)))
    best = min(range(len(cuts)), key=lambda n: (not cuts[n][1], objectives[n]))
    mask, connected = cuts[best]
    return Solid(mask, float(objectives[best]), float(mask.mean()), connected)

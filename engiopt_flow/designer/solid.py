"""Cuts a density field to a solid shape of the same volume, and checks that shape."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from engiopt_flow.core.task import Support, Task
from engiopt_flow.designer.design import Design
from engiopt_flow.system.arrays import Array


@dataclass(frozen=True)
class Solid:
    mask: Array
    objective: float
    """The objective of this shape itself."""
    volume: float
    connected: bool
    """Whether it joins the load to the supports."""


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
    rank = np.argsort(-score.ravel(), kind="stable").argsort().reshape(score.shape)

    def shape(count: int) -> Array:
        return _bridge_corners(rank < count, score)

    def largest(measure: Callable[[int], Array]) -> Array:
        count = bisect_right(range(score.size + 1), cells, key=lambda n: measure(n).sum())
        return measure(max(count - 1, 0))

    joined = largest(lambda count: _working_parts(shape(count), support))
    return (joined, True) if joined.any() else (largest(shape), False)


def _cuts(task: Task, design: Design, scores: list[Array]) -> list[Solid]:
    support, cells = task.support(design.conditions), round(design.volume * design.density.size)
    cuts = [_cut(score, cells, support) for score in scores]
    masks = np.array([mask for mask, _ in cuts], float)
    objectives = task.exact_batch(masks, task.spec.parse(design.conditions, rows=len(cuts)))
    return [
        Solid(mask, float(objective), float(mask.mean()), connected)
        for (mask, connected), objective in zip(cuts, objectives, strict=True)
    ]


def solidify(task: Task, design: Design) -> Solid:
    """The best of a few cuts that keep the volume, each simulated as the shape it is."""

    def rank(solid: Solid) -> tuple[bool, float]:
        return not solid.connected, solid.objective

    density = design.density
    unfiltered = task.unfilter(density, design.conditions) + density / 100
    best = min(_cuts(task, design, [density, unfiltered]), key=rank)
    sharper = task.sharper(design.conditions)
    # Any threshold severs members that a wide filter left grey, so first let them turn solid.
    if sharper is not None and rank(best) > (False, design.objective):
        [hardened] = task.optimize_batch(density[None], task.spec.parse(sharper), 100, 1e-3)
        best = min([best, *_cuts(task, design, [hardened.design])], key=rank)
    return best

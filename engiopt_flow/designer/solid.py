"""Cuts a density field to a solid shape of the same volume, and judges whether it can be used."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from engiopt_flow.core.task import Attachments, Task
from engiopt_flow.designer.design import Design
from engiopt_flow.system.arrays import Array

TOLERATED_LOSS = 0.1
"""A solid's objective may be this share worse than that of its densities."""


@dataclass(frozen=True)
class Solid:
    mask: Array
    objective: float
    """The objective of this shape itself."""
    volume: float
    connected: bool
    """Whether it joins every load to the supports."""
    fault: str | None
    """Why it must not be made, with the remedy."""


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


def _printable(mask: Array) -> Array:
    """The cells that print from the last row upward, each on one of the three below it."""
    printed = np.pad(mask, ((0, 0), (1, 1)))
    for row in range(len(mask) - 2, -1, -1):
        below = printed[row + 1]
        printed[row, 1:-1] &= below[:-2] | below[1:-1] | below[2:]
    return printed[:, 1:-1]


def _nodes_of(mask: Array) -> Array:
    padded = np.pad(mask, 1)
    return padded[:-1, :-1] | padded[1:, :-1] | padded[:-1, 1:] | padded[1:, 1:]


def _working_parts(mask: Array, support: Attachments | None) -> Array:
    """The parts that touch every anchor and, where the load is local, a load."""
    if support is None:
        return mask
    labels, _ = ndimage.label(mask)
    required = list(support.anchors)
    if support.loaded_nodes is not None:
        required.append(_nodes_of(support.loaded_nodes)[1:-1, 1:-1])
    touching = [set(labels[region & mask].tolist()) for region in (mask, *required)]
    return np.isin(labels, list(set.intersection(*touching)))


def _is_joined(mask: Array, support: Attachments | None) -> bool:
    working = _working_parts(mask, support)
    loaded = support.loaded_nodes if support else None
    return bool(working.any() and (loaded is None or _nodes_of(working)[loaded].all()))


def _cut(score: Array, cells: int, support: Attachments | None, overhang: bool = False) -> Array:
    """The largest shape of at most `cells` cells above a threshold, without loose parts."""
    rank = np.argsort(-score.ravel(), kind="stable").argsort().reshape(score.shape)

    def shape(count: int) -> Array:
        if not overhang:
            return _bridge_corners(rank < count, score)
        # Of a corner's two empty cells, the upper one rests on solid.
        return _bridge_corners(_printable(rank < count), -np.indices(score.shape)[0])

    def largest(measure: Callable[[int], Array]) -> Array:
        count = bisect_right(range(score.size + 1), cells, key=lambda n: measure(n).sum())
        return measure(max(count - 1, 0))

    joined = largest(lambda count: _working_parts(shape(count), support))
    return joined if joined.any() else largest(shape)


def _cuts(task: Task, design: Design, scores: list[Array]) -> list[Solid]:
    row, regions = design.conditions, task.regions(design.conditions)
    support, overhang = task.support(row), bool(row.get(task.aids.overhang or ""))
    space = design.density.size if regions is None else regions.space
    if regions is not None:
        scores = [np.where(regions.free, score, 4 * regions.fixed - 2) for score in scores]
    masks = [_cut(score, round(design.volume * space), support, overhang) for score in scores]
    simulate = task.aids.exact or task.simulate_batch
    objectives = simulate(np.array(masks, float), task.spec.parse(row, rows=len(masks)))
    solids = []
    for mask, objective in zip(masks, objectives, strict=True):
        connected, fault = _is_joined(mask, support), None
        if not mask.any():
            fault = "The solid is empty"
        elif not connected:
            fault = "The solid does not join every load to the supports"
        elif overhang and (mask != _printable(mask)).any():
            fault = "The solid breaks the overhang rule"
        elif regions is not None and (mask != regions.impose(mask)).any():
            fault = "The solid does not keep to the solid and void regions"
        elif not objective <= design.objective + TOLERATED_LOSS * abs(design.objective):
            fault = (
                f"Cutting the solid lost thin members: its objective is {objective:.5g}, against "
                f"{design.objective:.5g} for the densities"
            )
        fault = fault and f"{fault}. Allow more material, or use a finer --shape."
        solids.append(Solid(mask, float(objective), float(mask.sum() / space), connected, fault))
    return solids


def solidify(task: Task, design: Design) -> Solid:
    """The best of a few cuts that keep the volume, each simulated as the shape it is."""

    def rank(solid: Solid) -> tuple[bool, bool, float]:
        return bool(solid.fault), not solid.connected, solid.objective

    density = design.density
    unfiltered = task.unfilter(density, design.conditions) + density / 100
    best = min(_cuts(task, design, [density, unfiltered]), key=rank)
    # Any threshold severs members that a wide filter left grey, so first let them turn solid.
    if task.aids.sharper is not None and rank(best) > (False, False, design.objective):
        sharper = task.spec.parse(task.aids.sharper(design.conditions))
        [hardened] = task.optimize_batch(density[None].clip(0, 1), sharper, 100, 1e-3)
        best = min([best, *_cuts(task, design, [hardened.design])], key=rank)
    return best


def thinnest_member(mask: Array) -> float:
    """In elements: twice the depth of erosion at which a piece splits or a hole opens."""
    if not mask.any():
        return 0.0
    # Sampled at corners, sides and centres, where the middle of a straight member lies.
    fine = np.pad(mask, 1).repeat(2, axis=0).repeat(2, axis=1)
    inside = fine[:-1, :-1] & fine[1:, :-1] & fine[:-1, 1:] & fine[1:, 1:]
    widths = ndimage.distance_transform_edt(inside)

    def topology(core: Array) -> tuple[int, int]:
        return ndimage.label(core, np.ones((3, 3)))[1], ndimage.label(~core)[1]

    whole = topology(inside)
    return float(next(w for w in np.unique(widths)[1:] if topology(widths > w) != whole))

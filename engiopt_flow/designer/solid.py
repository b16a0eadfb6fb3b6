"""Turns a design into a solid of the same volume, and judges whether that can be used."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.optimize import brentq
from scipy.special import logit

from engiopt_flow.core.grids import from_xyz, sampled, to_xyz
from engiopt_flow.core.task import Attachments, Task
from engiopt_flow.designer.analysis import Analysis, analyse
from engiopt_flow.designer.design import Design
from engiopt_flow.designer.outline import Outline, lattice_for
from engiopt_flow.parts.shapes import deepest
from engiopt_flow.parts.task import PartTask
from engiopt_flow.physics.equations.elasticity import free_motions
from engiopt_flow.system.arrays import Array

TOLERATED_LOSS, TOLERATED_PART_LOSS = 0.1, 0.05
"""A solid's objective may be this share worse than that of its densities."""
TOLERATED_VOLUME = 0.02
_LOGITS_IN_AN_ELEMENT = 4.75
"""How fast the logit of a projected density rises across its edge."""


@dataclass(frozen=True)
class Solid:
    outline: Outline
    """In mm for a part, and else in elements."""
    objective: float
    """The objective of this shape itself."""
    volume: float
    connected: bool
    """Whether it joins every load to the supports."""
    thinnest: float
    fault: str | None
    """Why it must not be made, with the remedy."""
    analysis: Analysis | None = None
    """For a part."""


class _Cutter:
    """Finds the surface through a design's grey edge that holds the volume."""

    def __init__(self, task: Task, design: Design, density: Array) -> None:
        self._nodal, self._support = task.nodal, task.support(design.conditions)
        setup = task.setup(design.conditions) if isinstance(task, PartTask) else None
        self._setup = setup
        self.counts = [size - task.nodal for size in to_xyz(density).shape]
        self._element = setup.element if setup else 1.0
        lattice = lattice_for(setup.part.size if setup else self.counts, self.counts)
        self.kept = deepest(setup.kept_shapes if setup else [], lattice)
        self._space = Outline(-deepest(setup.void_shapes if setup else [], lattice), lattice)
        self.space = float(self._space.filling().mean(dtype=np.float64))
        """The share of the box that is not void."""
        if setup and (exact := setup.kept | setup.void).any():
            # Exact shapes replace these elements' stair steps, so members run on into them.
            nearest = ndimage.distance_transform_edt(
                exact, return_distances=False, return_indices=True
            )
            density = np.ones(density.shape) if exact.all() else density[tuple(nearest)]
        depth = logit(to_xyz(density).clip(1e-4, 1 - 1e-4)).astype(np.float32)
        if setup:  # smooths the steps of the material under a load, and of those junctions
            depth = ndimage.gaussian_filter(depth, 0.6, mode="nearest")
        for axis, count in enumerate(self.counts):
            places = np.linspace(0, count, len(lattice[axis])) - 0.5 * (not task.nodal)
            depth = sampled(depth, axis, places)
        self._free = Outline(depth * np.float32(self._element / _LOGITS_IN_AN_ELEMENT), lattice)
        if design.conditions.get(task.aids.overhang or ""):
            self._free = self._free.printable()

    def cut(self, volume: float) -> Outline:
        outline = self._holding(volume)
        for _ in range(2):
            loose = (outline.labels > 0) & ~np.isin(outline.labels, self._wanted(outline))
            if not loose.any() or (outline.labels > 0).sum() == loose.sum():
                return outline
            self._free = replace(
                self._free,
                depth=np.where(loose, -4 * self._element, self._free.depth).astype(np.float32),
            )
            outline = self._holding(volume)
        keep = np.isin(outline.labels, self._wanted(outline))
        return replace(outline, depth=np.where(keep, outline.depth, -np.abs(outline.depth)))

    def volume(self, outline: Outline) -> float:
        return float(outline.measure() / outline.size.prod() / self.space)

    def _holding(self, volume: float) -> Outline:
        def shifted(shift: float) -> Outline:
            depth = np.maximum(self._free.depth + np.float32(shift * self._element), self.kept)
            return replace(self._free, depth=np.minimum(depth, self._space.depth, out=depth))

        @cache
        def excess(shift: float) -> float:
            return float(shifted(shift).filling().mean(dtype=np.float64)) - volume * self.space

        for reach in (0.2, 1.8):
            if excess(-reach) < 0 < excess(reach):
                return shifted(brentq(excess, -reach, reach, xtol=1e-3))
        return shifted(
            0.0 if excess(0) == 0 else min((-0.2, 0.2), key=lambda shift: abs(excess(shift)))
        )

    def _pieces_at(self, outline: Outline, nodes: Array) -> Array:
        """(nodes, some points): the pieces within half an element of each node, or 0."""
        between = outline.between(self.counts)
        reach = range(-((between + 1) // 2), (between + 1) // 2 + 1)
        offsets = np.array(list(product(reach, repeat=nodes.ndim)))
        points = between * np.argwhere(to_xyz(nodes))[:, None] + offsets
        return outline.labels[tuple(points.clip(0, np.subtract(outline.labels.shape, 1)).T)].T

    def _held(self, outline: Outline, support: Attachments) -> Array:
        return np.setdiff1d(self._pieces_at(outline, support.held_nodes), [0])

    def _wanted(self, outline: Outline) -> Array:
        """The pieces that carry a load, and those that the user asked to keep."""
        if self._support is None:
            return np.arange(1, outline.labels.max() + 1)
        loaded = self._support.loaded_nodes
        working = (
            self._held(outline, self._support)
            if loaded is None
            else self._pieces_at(outline, loaded)
        )
        return np.setdiff1d(np.union1d(working, outline.labels[self.kept > 0]), [0])

    def is_joined(self, outline: Outline) -> bool:
        if self._support is None:
            return bool(outline.labels.any())
        held, loaded = self._held(outline, self._support), self._support.loaded_nodes
        if loaded is None:
            return bool(len(held))
        pieces = self._pieces_at(outline, loaded)
        reached = pieces.any(axis=1)
        # A node at the rim of a hole can lie just inside it, where the exact shape has no solid.
        in_hole = self._pieces_at(self._space, loaded).min(axis=1) == 0
        return bool(
            reached.any() and (np.isin(pieces, held).any(axis=1) | (in_hole & ~reached)).all()
        )

    def free_motions(self, outline: Outline) -> list[str]:
        """How a loaded piece of a part can move, on those of the supports that it reaches."""
        if self._setup is None:
            return []
        supports = self._setup.held.sum(axis=-1) > 0
        pieces = self._pieces_at(outline, supports)
        for piece in np.setdiff1d(self._pieces_at(outline, self._setup.loaded), [0]):
            reached = np.zeros(to_xyz(supports).shape, bool)
            reached[to_xyz(supports)] = (pieces == piece).any(axis=1)
            if motions := free_motions(self._setup.held & from_xyz(reached)[..., None]):
                return motions
        return []

    def unseen_gap(self, filled: Array) -> list[float]:
        """Where a void that holds no element cuts a part's solid, in mm. Empty if none does."""
        if self._setup is None:
            return []
        hollow = replace(self._space, depth=np.where(self._space.depth < 0, 1e9, 0).astype("f4"))
        near = ndimage.binary_dilation(to_xyz(self._setup.void), iterations=3)
        unseen = (hollow.fractions(self.counts) > 0.501) & ~near & (to_xyz(filled) > 0.5)
        places = np.argwhere(unseen[(slice(1, -1),) * unseen.ndim]) + 1.5
        return (places[0] * self._setup.spacing).round(1).tolist() if len(places) else []

    def densities(self, outline: Outline) -> Array:
        """The solid's share of each element, or of the space around each node."""
        if self._setup:
            # Solid on both sides of a narrow slot shares elements, which must not join it.
            empty = from_xyz(self._space.fractions(self.counts)) < 1e-3
            wide = ndimage.maximum_filter(empty, 3)
            return from_xyz(outline.fractions(self.counts)) * (wide | ~self._setup.void)
        if not self._nodal:
            return from_xyz(outline.fractions(self.counts))
        between = outline.between(self.counts)
        nodes = outline.depth[(slice(None, None, between),) * outline.depth.ndim]
        return from_xyz((nodes > 0).astype(float))


def solidify(task: Task, design: Design) -> Solid:
    """The first solid that can be used, or else the best that was tried."""
    sharpen, tried = task.aids.sharpen, []
    for density in (
        sharpen(design.density.clip(0, 1), design.conditions) if sharpen else [design.density]
    ):
        tried.append(_checked_solid(task, design, density))
        if not tried[-1].fault:
            return tried[-1]
    return min(tried, key=lambda solid: solid.objective)


def _checked_solid(task: Task, design: Design, density: Array) -> Solid:
    row, aids = design.conditions, task.aids
    cutter = _Cutter(task, design, density)
    outline = cutter.cut(design.volume)
    # The cut only estimates its volume, which on a coarse grid can miss that of the surface.
    if TOLERATED_VOLUME < abs(miss := cutter.volume(outline) / design.volume - 1) < 0.5:
        outline = cutter.cut(design.volume / (1 + miss))
    filled, analysis = cutter.densities(outline), None
    if isinstance(task, PartTask):
        analysis = analyse(task.setup(row), filled)
        objective, tolerated = analysis.compliance, TOLERATED_PART_LOSS
    else:
        # An element that the surface cuts is as stiff as its solid share.
        stiffness = filled[None] ** (1 / aids.penalty)
        [objective] = (aids.simulate_solids or task.simulate_batch)(
            stiffness, task.spec.parse(row, rows=1)
        )
        tolerated = TOLERATED_LOSS
    volume = cutter.volume(outline)
    thinnest = (outline.mirrored() if aids.half else outline).thinnest_member(
        None if aids.half else cutter.kept > 0
    )
    connected, fault = cutter.is_joined(outline), None
    finer = "lower element" if analysis else "use a finer --shape"
    remedy = aids.remedy(row) if aids.remedy else ""
    remedy = remedy or f"Raise {task.spec.volume or 'volfrac'}, or {finer}."
    if volume <= 0:
        fault = f"The solid is empty. {remedy}"
    elif not connected:
        fault = f"The solid does not join every load to the supports. {remedy}"
    elif place := cutter.unseen_gap(filled):
        fault = (
            f"A void near {place} is thinner than an element, so the analysis cannot see that it "
            "cuts the solid. Widen or remove it, or lower element."
        )
    elif motions := cutter.free_motions(outline):
        fault = (
            f"The solid is free to {' and to '.join(motions)}, since these loads need only some of "
            "the supports. Add a load case that needs the others, or keep a link to them."
        )
    elif not objective <= design.objective + tolerated * abs(design.objective):
        sign = -1 if task.maximizes else 1
        fault = (
            f"The solid is weaker than its densities: its {task.maximizes or 'objective'} is "
            f"{sign * objective:.5g}, against {sign * design.objective:.5g}. {remedy}"
        )
    elif abs(volume / design.volume - 1) > TOLERATED_VOLUME:
        fault = f"The solid's volume is {volume:.3g}, and not {design.volume:.3g}. {remedy}"
    elif isinstance(task, PartTask) and design.volume < 1:
        setup = task.setup(row)
        if thinnest < setup.min_member - setup.element:
            fault = (
                f"The solid has a member of {thinnest:.3g} mm, under min_member "
                f"{setup.min_member:.3g}. Lower that, raise volfrac, or shrink a void."
            )
    return Solid(outline, float(objective), volume, connected, thinnest, fault, analysis)

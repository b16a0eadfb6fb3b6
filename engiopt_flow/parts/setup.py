"""Puts one case of a part on a grid, and refuses what cannot be built."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import ndimage

from engiopt_flow.core.conditions import Row
from engiopt_flow.core.grids import elements_at, from_xyz, nodes_of, over_corners, to_xyz
from engiopt_flow.core.regions import Regions
from engiopt_flow.parts.file import Entry, Part, value
from engiopt_flow.parts.shapes import Box, Mesh, Shape
from engiopt_flow.physics.equations.elasticity import Loading, Material, free_motions, structure_for
from engiopt_flow.physics.optimizers.projection import Projection, load_pads
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError, naming


class Setup:
    """Its arrays are in a design's order, as a `StructuralTask`'s are."""

    def __init__(self, part: Part, row: Row, counts: tuple[int, ...]) -> None:
        self.part, self._row, self._axes = part, row, len(counts)
        self._is_coarse = counts != part.counts
        self.nodes = [np.linspace(0, s, n + 1) for s, n in zip(part.size, counts, strict=True)]
        self.spacing = np.divide(part.size, counts)
        self.element = float(self.spacing.prod() ** (1 / self._axes))
        """The side of a square or cube as large as an element."""
        self.volfrac, self.thickness, self.min_member, self.density = value(
            (part.volfrac, part.thickness, part.min_member, part.density), row
        )
        self.modulus, poisson = value((part.modulus, part.poisson), row)
        self.material = Material(poisson, tuple((self.spacing / self.element).round(12)))
        self.stiffness = self.modulus * (self.thickness or self.element)
        """In N/mm. The solver's displacements are this many times the real ones."""
        self.kept_shapes, self.void_shapes = (
            [entry.shape(row) for entry in part.entries[kind]] for kind in ("keep", "void")
        )
        varied = ", ".join(f"{name} = {number:g}" for name, number in row.items())
        with naming(part.name + f" with {varied}" * bool(varied)):
            self.void = self._elements("void")
            if self.void.all():
                raise InputError("The void regions leave no space. Check them, and the domain.")
            self.kept = self._elements("keep") & ~self.void
            self.held = self._held()
            self.resultants: list[tuple[str, Array, Array]] = []
            """Each load's case, centre and total force."""
            self.forces = self._forces()
            self.loaded: Any = reduce(np.logical_or, (f.any(axis=-1) for f in self.forces.values()))
            self._refuse_mechanisms()
            self.regions = self._regions()

    def _elements(self, kind: str) -> Array:
        centres = [(axis[1:] + axis[:-1]) / 2 for axis in self.nodes]
        union = np.zeros(tuple(map(len, centres)), bool)
        for entry in self.part.entries[kind]:
            shape = entry.shape(self._row)
            inside = shape.depth(centres) > -1e-5 * self.element
            if isinstance(shape, Mesh) and entry.label == "domain" and inside.all():
                low, high = np.percentile(shape.triangles, (0, 100), axis=(0, 1)).round(4).tolist()
                raise InputError(
                    f"domain runs from {low} to {high}, and holds none of the part, which runs "
                    f"from 0 to {list(self.part.size)}. Export it in mm, and in the part's frame."
                )
            fault = (
                self._is_thin(shape, kind) and "is too thin" if inside.any() else "holds no element"
            )
            if fault and not (self._is_coarse or entry.label == "domain"):
                raise InputError(
                    f"{entry.label} {fault}. Move it into the part, make it at least as "
                    f"thick as an element, {self.element:.3g} mm, or lower element."
                )
            union |= inside
        return from_xyz(union)

    def _is_thin(self, shape: Shape, kind: str) -> bool:
        """Such a box would count as a whole element where it meets a centre, and else as none."""
        if not isinstance(shape, Box):
            return False
        ends = shape.at + np.multiply.outer((-0.5, 0.5), shape.size)
        low, high = ends.clip(0, self.part.size) if kind == "keep" else ends
        return bool((high - low < 0.999 * self.spacing).any())

    @cached_property
    def _share_of_space(self) -> Array:
        """For each node, the share of the elements around it that are not void."""
        around = over_corners(np.add, np.pad(~self.void, 1).astype(float))
        return around / over_corners(np.add, np.pad(np.ones(self.void.shape), 1))

    def _weights(self, entry: Entry) -> Array:
        """How much of a region each node stands for."""
        shape = entry.shape(self._row)
        if isinstance(shape, Box):
            lines = list(map(self._line_weights, self.nodes, shape.at, shape.size))
            weights = reduce(np.multiply.outer, lines)
        else:
            # On a coarser grid, which only makes a start, a region grows to keep its nodes.
            reach = self.element * (0.75 if self._is_coarse else 1e-4)
            lines = [self._line_weights(axis, axis[-1] / 2, axis[-1]) for axis in self.nodes]
            weights = reduce(np.multiply.outer, lines) * (shape.depth(self.nodes) >= -reach)
        if not weights.any():
            raise InputError(
                f"{entry.label} holds no node. Move it into the part, which runs from 0 to "
                f"{list(self.part.size)}, or make it larger than an element, {self.element:.3g} mm."
            )
        weights = from_xyz(weights) * self._share_of_space
        if not weights.any():
            raise InputError(f"{entry.label} lies wholly in a void. Move it, or make it larger.")
        return weights

    def _line_weights(self, nodes: Array, at: float, size: float) -> Array:
        """The length of an interval that is nearest to each of the nodes in it."""
        step, away = nodes[1], np.abs(nodes - at)
        inside = away <= size / 2 + 1e-6 * step
        if not size or (self._is_coarse and not inside.any()):
            return (np.arange(len(nodes)) == away.argmin()) * float(away.min() <= 0.5001 * step)
        weights, found = np.zeros(len(nodes)), nodes[inside]
        ends = max(at - size / 2, 0), min(at + size / 2, nodes[-1])
        weights[inside] = np.diff([ends[0], *(found[1:] + found[:-1]) / 2, ends[1]]).clip(
            1e-9 * step
        )
        return weights

    def _held(self) -> Array:
        held = np.zeros((*np.add(self.void.shape, 1), self._axes), bool)
        for entry in self.part.entries["support"]:
            held[..., list(entry.holds)] |= self._weights(entry)[..., None] > 0
        return held

    def _forces(self) -> dict[str, Array]:
        forces: dict[str, Array] = {}
        for entry in self.part.entries["load"]:
            weights, total = self._weights(entry), np.array(value(entry.force, self._row))
            force = np.multiply.outer(weights / weights.sum(), total) * ~self.held
            if not total.any() and not any(isinstance(number, str) for number in entry.force):
                raise InputError(f"{entry.label} has no force. Give it one, or remove it.")
            if total.any() and not force.any():
                raise InputError(
                    f"{entry.label} acts only on a support, so the part carries none of it. Move "
                    "one of them."
                )
            centre = np.array(ndimage.center_of_mass(to_xyz(weights))) * self.spacing
            self.resultants.append((entry.case, centre, total))
            forces[entry.case] = forces.get(entry.case, 0) + force
        # In a family, one case may pass through zero.
        idle = [case for case, force in forces.items() if not force.any()]
        if len(idle) == len(forces) or (idle and not self._row):
            raise InputError(
                f"The [[load]] entries of the case {idle[0]} add up to no force. Check their signs."
            )
        return {case: force for case, force in forces.items() if force.any()}

    def _refuse_mechanisms(self) -> None:
        """Each separate space that has a load must be held on its own."""
        labels, _ = ndimage.label(~self.void)
        spaces = np.unique(labels[elements_at(self.loaded) & ~self.void])
        for label in spaces:
            nodes = nodes_of(labels == label)
            if motions := free_motions(self.held & nodes[..., None]):
                entries = self.part.entries["load"]
                load = next(e for e in entries if (self._weights(e) * nodes).any())
                what = "the part" if labels.max() == 1 else f"the space that holds {load.label}"
                cut = " Or move the void that cuts the part in pieces." * bool(labels.max() > 1)
                raise InputError(
                    f"The [[support]] entries leave {what} free to {' and to '.join(motions)}. "
                    f"Add a support, make one larger, or hold more directions.{cut}"
                )

    @property
    def member(self) -> float:
        """The least width, in elements."""
        return self.min_member / self.element

    def _regions(self) -> Regions:
        given = Regions(self.kept, self.void)
        padded = Regions(
            self.kept | load_pads(elements_at(self.loaded), given, self.member), self.void
        )
        for regions, what in ((given, ""), (padded, " and the material under the loads")):
            if (needed := regions.fixed.sum() / regions.space) > self.volfrac + 1e-9:
                raise InputError(
                    f"volfrac is {self.volfrac:g}, but the [[keep]] regions{what} alone take "
                    f"{math.ceil(1000 * needed) / 1000:g}. Raise volfrac, or keep less."
                )
        return padded

    def loadings(self, residual: float) -> dict[str, Loading]:
        structure = structure_for(self.held, self.material)
        return {case: Loading(structure, force, residual) for case, force in self.forces.items()}

    def projection(self) -> Projection:
        attached = elements_at(self.held.sum(axis=-1) > 0)
        return Projection(self.regions, attached, self.volfrac, self.member)

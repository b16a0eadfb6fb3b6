"""A solid shape as a smooth surface: the zero level of a depth that is sampled on a lattice."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from engiopt_flow.core.grids import over_corners
from engiopt_flow.system.arrays import Array


def lattice_for(size: Sequence[float], counts: Sequence[int]) -> list[Array]:
    """The grid's nodes, and as many points between them as are cheap."""
    elements = math.prod(counts)
    if len(counts) == 2:
        between = min(max(round(math.sqrt(100_000 / elements)), 2), 4)
    else:
        between = 2 if elements <= 600_000 else 1
    return [np.linspace(0, s, between * n + 1) for s, n in zip(size, counts, strict=True)]


@dataclass(frozen=True)
class Outline:
    depth: Array
    """Indexed [x, y] or [x, y, z]. Positive inside, and near the surface about its distance."""
    lattice: Sequence[Array]

    @property
    def step(self) -> float:
        return float(np.mean([axis[1] for axis in self.lattice]))

    @property
    def size(self) -> Array:
        return np.array([axis[-1] for axis in self.lattice])

    def filling(self) -> Array:
        """The solid share of each cell of the lattice."""
        near = self.depth.clip(-3 * self.step, 3 * self.step)
        return (0.5 + over_corners(np.add, near) / (2**near.ndim * self.step)).clip(0, 1)

    def fractions(self, counts: Sequence[int]) -> Array:
        """The solid share of each element of a grid."""
        blocks = self.filling().reshape(
            [part for n in counts for part in (n, self.between(counts))]
        )
        return blocks.mean(axis=tuple(range(1, blocks.ndim, 2)), dtype=np.float64)

    def between(self, counts: Sequence[int]) -> int:
        """The lattice's steps in one element of a grid."""
        return (len(self.lattice[0]) - 1) // counts[0]

    def mirrored(self) -> "Outline":
        """With its mirror image before x = 0."""
        x, *others = self.lattice
        whole = np.linspace(0, 2 * x[-1], 2 * len(x) - 1)
        return Outline(np.concatenate([self.depth[:0:-1], self.depth]), [whole, *others])

    def scaled(self, factor: float) -> "Outline":
        return Outline(self.depth * np.float32(factor), [axis * factor for axis in self.lattice])

    def printable(self) -> "Outline":
        """What prints upward along y with no overhang past 45°."""
        depth = self.depth.copy()
        for layer in range(1, depth.shape[1]):
            below = ndimage.maximum_filter1d(depth[:, layer - 1], 3, axis=0)
            np.minimum(depth[:, layer], below, out=depth[:, layer])
        return replace(self, depth=depth)

    @cached_property
    def labels(self) -> Array:
        """Each point's piece, counted from 1, or 0 outside."""
        return ndimage.label(self.depth > 0)[0]

    def thinnest_member(self, exempt: Array | None = None) -> float:
        """The largest ball that can roll through every member, but for those in `exempt`.

        A member is missed by a ball if the places where that ball fits are cut in two there, or lie
        more than its diameter away. Sharp corners and tips are closer than that.
        """
        solid = self.depth > 0
        if not solid.any():
            return 0.0
        # The distance to the nearest outside point, less that point's own distance to the surface.
        # A member's middle lies up to half a step from the lattice, which the last term allows for.
        depth = np.pad((self.depth / np.float32(self.step)).clip(-1, 1), 1, constant_values=-1)
        away, nearest = ndimage.distance_transform_edt(depth > 0, return_indices=True)
        room = (2 * (away + depth[tuple(nearest)]) + 0.5)[(slice(1, -1),) * solid.ndim]
        del away, nearest
        room, around = room.astype(np.float32), np.ones((3,) * solid.ndim)
        exempt = solid & (np.zeros_like(solid) if exempt is None else exempt)

        def misses(width: float) -> bool:
            core = (room >= width) | exempt
            if not core.any():
                return True
            away = ndimage.distance_transform_edt(~core)
            if (solid & (away > 1.25 * width + 2)).any():
                return True
            rolled = solid & (away <= width / 2 + 1)
            return ndimage.label(rolled, around)[1] > ndimage.label(solid, around)[1]

        widths = np.arange(0.5, room[solid].max() + 0.5, 0.5)
        first = bisect_left(widths, True, key=misses)
        return float(min(widths[max(first - 1, 0)] * self.step, self.size.min()))

    def _padded(self) -> Array:
        """In steps, and never so near zero that two corners of the surface would coincide."""
        depth = (self.depth / np.float32(self.step)).clip(-4, 4)
        return np.pad(
            np.where(depth > 0, depth.clip(0.004), depth.clip(None, -0.004)), 1, constant_values=-1
        )

    def _coordinates(self, places: Array, inset: float) -> Array:
        """Of places in the padded lattice. Those in the padding lie on the box's faces."""
        points = np.empty(places.shape)
        for index, axis in enumerate(self.lattice):
            along = np.interp(
                places[:, index] - 1,
                np.arange(len(axis)),
                axis.clip(inset, axis[-1] - inset),
                0,
                axis[-1],
            )
            points[:, index] = along
        return points

    @cached_property
    def loops(self) -> list[Array]:
        """In 2D: closed polygons, anticlockwise around solid."""
        from skimage.measure import approximate_polygon, find_contours

        loops = []
        for contour in find_contours(self._padded(), 0, positive_orientation="high"):
            points = self._coordinates(contour, 0)[:-1]
            points = points[(points != np.roll(points, 1, axis=0)).any(axis=1)]
            # From a corner, since the first point is always kept.
            points = np.roll(points, -points.sum(axis=1).argmin(), axis=0)
            if len(points) > 2:
                loops.append(
                    approximate_polygon(np.vstack([points, points[:1]]), self.step / 200)[:-1]
                )
        return [loop for loop in loops if len(loop) > 2]

    @cached_property
    def _surface(self) -> tuple[Array, Array]:
        from skimage.measure import marching_cubes

        places, faces, *_ = marching_cubes(self._padded(), 0, gradient_direction="ascent")
        # The inset keeps the corners on two of the box's faces apart, also in float32.
        return self._coordinates(places, max(self.step / 200, 1e-6 * self.size.max())), faces

    def triangles(self, thickness: float = 1.0) -> Array:
        """(n, 3, 3): a closed surface that faces outward. A 2D one runs up to z = `thickness`."""
        if not (self.depth > 0).any():
            return np.empty((0, 3, 3))
        if self.depth.ndim == 3:
            return self._surface[0][self._surface[1]]
        from manifold3d import triangulate

        flat = np.concatenate(self.loops)
        cap, ends = (
            np.asarray(triangulate(self.loops)),
            np.cumsum([len(loop) for loop in self.loops]),
        )
        own, count = np.arange(len(flat)), len(flat)
        following = np.concatenate([np.roll(part, -1) for part in np.split(own, ends[:-1])])
        walls = [own, following, following + count], [own, following + count, own + count]
        faces = np.concatenate([cap[:, ::-1], cap + count, *map(np.column_stack, walls)])
        return np.vstack([np.insert(flat, 2, z, axis=1) for z in (0, thickness)])[faces]

    def measure(self) -> float:
        """The area or the volume inside the surface."""
        a, b, c = self.triangles().swapaxes(0, 1)
        return float((a * np.cross(b, c)).sum() / 6)

"""The regions of a part. Each gives its `depth` on a lattice: mm inside it, negative outside.

A lattice is one vector of coordinates for each of x, y and perhaps z.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

MAX_MESH_BYTES = 100_000_000
Lattice = Sequence[Array]


def _whole(values: Array, lattice: Lattice) -> Array:
    return np.broadcast_to(values.astype(np.float32), tuple(map(len, lattice)))


@dataclass(frozen=True)
class Box:
    at: tuple[float, ...]
    size: tuple[float, ...]

    def depth(self, lattice: Lattice) -> Array:
        sides = zip(np.ix_(*lattice), self.at, self.size, strict=True)
        return _whole(
            reduce(np.minimum, [size / 2 - abs(x - at) for x, at, size in sides]), lattice
        )


@dataclass(frozen=True)
class Round:
    """A disc or a ball, or a cylinder through the whole part along `axis`."""

    at: tuple[float, ...]
    radius: float
    axis: int | None = None

    def depth(self, lattice: Lattice) -> Array:
        sides = enumerate(zip(np.ix_(*lattice), self.at, strict=True))
        squares = [(x - at) ** 2 for axis, (x, at) in sides if axis != self.axis]
        return _whole(self.radius - np.sqrt(sum(squares)), lattice)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A closed surface. A 2D part takes its section at half its height."""

    triangles: Array
    is_oriented: bool
    inverted: bool = False
    """Whether the region is all that lies outside."""

    def depth(self, lattice: Lattice) -> Array:
        """Exact in sign, and in size beside the surface, which is all that a contour needs."""
        from engiopt_flow.parts.rays import cast

        heights = self.triangles[..., 2]
        axes = [*lattice, np.array([heights.min() + heights.max()]) / 2][:3]
        far = max(np.diff(axis).max() for axis in lattice)
        closeness = np.zeros(tuple(map(len, axes)), np.float32)
        for axis in range(len(lattice)):
            order = np.roll(range(3), 2 - axis)  # the rays run along the last
            turns, gaps = cast(self.triangles[..., order], *(axes[other] for other in order))
            closeness += gaps.clip(1e-6 * far).transpose(np.argsort(order)) ** -2
        windings = turns.cumsum(axis=2, dtype=np.int16).transpose(np.argsort(order))
        inside = (windings != 0 if self.is_oriented else windings % 2 == 1) != self.inverted
        distance = np.maximum(closeness, np.float32((4 * far) ** -2)) ** -0.5
        return np.where(inside, distance, -distance).reshape(tuple(map(len, lattice)))


Shape = Box | Round | Mesh


def deepest(shapes: Sequence[Shape], lattice: Lattice) -> Array:
    """The depth of their union."""
    nothing = _whole(np.array(-np.inf), lattice)
    return reduce(np.maximum, (_opened(shape, lattice) for shape in shapes), nothing)


def _opened(shape: Shape, lattice: Lattice) -> Array:
    """A face that is flush with the lattice's is no surface, so it takes the depth beside it."""
    depth = shape.depth(lattice).copy()
    for axis, places in enumerate(lattice):
        layers = np.moveaxis(depth, axis, 0)
        for face, inner in ((0, 1), (-1, -2)):
            is_flush = np.abs(layers[face]) < 1e-3 * (places[1] - places[0])
            np.copyto(layers[face], layers[inner], where=is_flush)
    return depth


def read_mesh(path: Path, inverted: bool = False) -> Mesh:
    import trimesh

    if not path.is_file():
        raise InputError(f"There is no file {path}. Give its path relative to the part's file.")
    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(
            f"{path.name} is past the limit of {MAX_MESH_BYTES // 10**6} MB. Export it coarser."
        )
    try:
        with path.open("rb") as file:
            mesh = trimesh.load_mesh(file, "stl")
        mesh.update_faces((mesh.faces != np.roll(mesh.faces, 1, axis=1)).all(axis=1))
        shared = np.unique(mesh.edges_sorted @ [len(mesh.vertices), 1], return_counts=True)[1]
    except Exception as error:
        raise InputError(
            f"{path.name} is no STL file that can be read. Export it again."
        ) from error
    if not len(mesh.faces):
        raise InputError(f"{path.name} holds no triangles. Export it again as an STL file.")
    if (shared % 2).any():
        raise InputError(
            f"{path.name} is an open mesh: {(shared % 2).sum()} of its edges border a hole, so it "
            "has no inside. Export it as a closed solid, or repair it."
        )
    return Mesh(np.array(mesh.triangles), bool(mesh.is_winding_consistent), inverted)

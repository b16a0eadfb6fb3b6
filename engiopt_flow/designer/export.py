"""Designs as files: densities as npy or PNG, and the solid shape as an SVG outline or an STL."""

import io
import struct
from dataclasses import dataclass

import numpy as np

from engiopt_flow.results.voxels import draw_voxels
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import require_within

DENSITY_FORMATS = ("npy", "png")
SOLID_FORMATS = ("svg", "stl")


@dataclass(frozen=True)
class Geometry:
    width: float = 100.0
    """The width in mm of an outline or solid, mirrored half included."""
    thickness: float = 5.0
    """The thickness in mm of a solid."""
    mirror: bool = False
    """Give the whole beam, not the half that is optimized. It carries the load on both sides."""

    def __post_init__(self) -> None:
        require_within(1e-3, 100_000, self, "width", "thickness")

    def whole(self, field: Array) -> Array:
        return np.hstack([field[:, ::-1], field]) if self.mirror else field


def render(kind: str, field: Array, geometry: Geometry) -> bytes:
    """The file's content. `field` is the density or the solid's mask."""
    field = geometry.whole(field)
    if kind in SOLID_FORMATS:
        return {"svg": _svg, "stl": _stl}[kind](field, geometry)
    buffer = io.BytesIO()
    if kind == "npy":
        np.save(buffer, field)
    elif field.ndim == 3:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 8), layout="constrained")
        draw_voxels(figure.add_subplot(xticks=[], yticks=[]), field, labels=True)
        figure.savefig(buffer, format="png", dpi=100)
    else:
        from matplotlib.image import imsave

        zoom = max(1, 800 // max(field.shape))
        pixels = field.astype(np.float32).repeat(zoom, axis=0).repeat(zoom, axis=1)
        imsave(buffer, pixels, cmap="gray_r", vmin=0, vmax=1, format="png")
    return buffer.getvalue()


def _boundary(mask: Array) -> Array:
    """(edges, 2, 2): the (x, y) ends of each side that faces void. y is up, solid on the left."""
    solid = np.pad(mask[::-1], 1)
    edges = []
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    for side, (up, right) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
        cells = np.argwhere(solid & ~np.roll(solid, (-up, -right), axis=(0, 1)))[:, ::-1] - 1
        edges.append(cells[:, None] + corners[side : side + 2])
    return np.concatenate(edges)


def _svg(mask: Array, geometry: Geometry) -> bytes:
    rows, columns = mask.shape
    # No two cells meet only at a corner, so one edge leaves each boundary point.
    following = {tuple(a): tuple(b) for a, b in _boundary(mask).tolist()}
    loops = []
    while following:
        points = [next(iter(following))]
        while points[-1] in following:
            points.append(following.pop(points[-1]))
        loop = np.array(points[:-1])
        turns = (np.roll(loop, 1, axis=0) + np.roll(loop, -1, axis=0) != 2 * loop).any(axis=1)
        loops.append("M" + "L".join(f"{x} {rows - y}" for x, y in loop[turns]) + "Z")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{geometry.width:g}mm" '
        f'height="{geometry.width * rows / columns:g}mm" viewBox="0 0 {columns} {rows}">\n'
        f'<path fill-rule="evenodd" d="{"".join(loops)}"/>\n</svg>\n'
    ).encode()


def _stl(mask: Array, geometry: Geometry) -> bytes:
    """Every face is a whole cell side, so neighbouring triangles share whole edges."""

    def at(points: Array, height: float) -> Array:
        scaled = points * (geometry.width / mask.shape[1])
        return np.concatenate([scaled, np.full((*points.shape[:2], 1), height)], axis=2)

    squares = np.argwhere(mask[::-1])[:, None, ::-1] + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    edges = _boundary(mask)
    walls = np.concatenate([at(edges, 0), at(edges[:, ::-1], geometry.thickness)], axis=1)
    quads = np.concatenate([at(squares, geometry.thickness), at(squares[:, ::-1], 0), walls])
    triangles = np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    facets = np.zeros(
        len(triangles), [("normal", "<f4", 3), ("points", "<f4", (3, 3)), ("", "<u2")]
    )
    facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    facets["points"] = triangles
    return struct.pack("<80sI", b"engiopt-flow design, in mm", len(facets)) + facets.tobytes()

"""Designs as files: densities as npy, a solid as SVG or STL, and fields for ParaView."""

import io
import re
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from engiopt_flow.core.grids import to_xyz
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import require_within

if TYPE_CHECKING:
    from engiopt_flow.designer.analysis import Analysis
    from engiopt_flow.designer.outline import Outline

SOLID_FORMATS = ("svg", "stl")
MESH_FORMATS = ("vtk", "vtu")
FORMATS = ("npy", "png", *SOLID_FORMATS, *MESH_FORMATS)


@dataclass(frozen=True)
class Geometry:
    """The size of a built-in problem's solid. A part has its own."""

    width: float = 100.0
    """The width in mm of an outline or solid, mirrored half included."""
    thickness: float = 5.0
    """The thickness in mm of a 2D problem's solid."""
    mirror: bool = False
    """Give the whole beam, not the half that is optimized. It carries the load on both sides."""

    def __post_init__(self) -> None:
        require_within(1e-3, 100_000, self, "width", "thickness")

    def whole(self, field: Array) -> Array:
        return np.hstack([field[:, ::-1], field]) if self.mirror else field

    def place(self, outline: "Outline") -> "Outline":
        """An outline in elements, in mm."""
        whole = outline.mirrored() if self.mirror else outline
        return whole.scaled(self.width / whole.size[0])


def to_npy(density: Array) -> bytes:
    np.save(buffer := io.BytesIO(), density)
    return buffer.getvalue()


def to_svg(outline: "Outline") -> bytes:
    width, height = outline.size
    loops = ("L".join(f"{x:.7g} {height - y:.7g}" for x, y in loop) for loop in outline.loops)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.7g}mm" height="{height:.7g}mm" '
        f'viewBox="0 0 {width:.7g} {height:.7g}">\n'
        f'<path fill-rule="evenodd" d="{"".join(f"M{loop}Z" for loop in loops)}"/>\n</svg>\n'
    ).encode()


def to_stl(triangles: Array) -> bytes:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    facets = np.zeros(
        len(triangles), [("normal", "<f4", 3), ("points", "<f4", (3, 3)), ("", "<u2")]
    )
    facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    facets["points"] = triangles
    return struct.pack("<80sI", b"engiopt-flow design, in mm", len(facets)) + facets.tobytes()


def to_vtk(kind: str, density: Array, spacing: Array, analysis: "Analysis | None") -> bytes:
    """The elements that hold material. For a part, with each case's stress and displacement."""
    import meshio

    axes, fields = density.ndim, {"density": density}
    moves: dict[str, Array] = {}
    if analysis is not None:
        fields["solid"] = analysis.filled
        for case, response in analysis.cases.items():
            name = re.sub(r"[^A-Za-z0-9]+", "_", case)
            name += f"_{len(moves) + 1}" * (f"displacement_{name}" in moves)
            fields[f"stress_{name}"], moves[f"displacement_{name}"] = (
                response.stress,
                response.displacement,
            )
    shown = to_xyz(analysis.filled >= 0.5 if analysis else density > 0.01)
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    corners = square if axes == 2 else [(*corner, z) for z in (0, 1) for corner in square]
    grid = np.add(shown.shape, 1)
    numbers = np.ravel_multi_index(tuple((np.argwhere(shown)[:, None] + corners).T), grid).T
    used, cells = np.unique(numbers, return_inverse=True)
    nodes = np.unravel_index(used, grid)

    def in_3d(vectors: Array) -> Array:
        return np.pad(vectors, ((0, 0), (0, 3 - axes))).astype(np.float32)

    mesh = meshio.Mesh(
        in_3d(np.column_stack(nodes) * spacing),
        [("quad" if axes == 2 else "hexahedron", cells.reshape(numbers.shape).astype(np.int32))],
        {name: in_3d(to_xyz(field, axes)[nodes]) for name, field in moves.items()},
        {name: [to_xyz(field)[shown].astype(np.float32)] for name, field in fields.items()},
    )
    with tempfile.TemporaryDirectory() as folder:
        mesh.write(file := Path(folder, f"design.{kind}"))
        return file.read_bytes()

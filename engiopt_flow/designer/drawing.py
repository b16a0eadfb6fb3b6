"""Pictures of one design: its densities, its solid, and a part's set-up and stress."""

import io
import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy import ndimage

from engiopt_flow.core.grids import to_xyz
from engiopt_flow.designer.analysis import Analysis
from engiopt_flow.designer.outline import Outline, lattice_for
from engiopt_flow.parts.shapes import deepest
from engiopt_flow.results.rows import number
from engiopt_flow.results.voxels import VIEW, draw_box, draw_voxels
from engiopt_flow.system.arrays import Array

if TYPE_CHECKING:
    from engiopt_flow.parts.setup import Setup

_SUPPORT, _LOAD, _KEPT, _SPACE = "#0a8f5a", "#d1242f", "#3d5a80", "#d9dee4"
_MOST_MARKS = 400


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return buffer.getvalue()


def _panels(size: Array, count: int) -> tuple[Figure, Any]:
    extent = size if len(size) == 2 else np.abs(VIEW[:2]) @ size
    ratio = min(max(extent[1] / extent[0], 0.25), 1.5)
    columns = 1 if count == 1 or (count == 2 and ratio < 0.4) else 2
    rows, width = math.ceil(count / columns), 8 if columns == 1 else 6.5
    figure = Figure((width * columns + 1, (0.85 * width * ratio + 1) * rows), layout="constrained")
    first = figure.add_subplot(rows, columns, 1)
    others = (
        figure.add_subplot(rows, columns, n + 1, sharex=first, sharey=first)
        for n in range(1, count)
    )
    return figure, [first, *others]


def draw_densities(density: Array) -> bytes:
    if density.ndim == 3:
        figure = Figure(figsize=(8, 8), layout="constrained")
        draw_voxels(figure.add_subplot(), density, labels=True)
        return _png(figure)
    from matplotlib.image import imsave

    zoom = max(1, 800 // max(density.shape))
    pixels = density.astype(np.float32).repeat(zoom, axis=0).repeat(zoom, axis=1)
    imsave(buffer := io.BytesIO(), pixels, cmap="gray_r", vmin=0, vmax=1, format="png")
    return buffer.getvalue()


def _patch(axis: Any, outline: Outline, **style: Any) -> PathPatch:
    loops = [Path(np.vstack([loop, loop[:1]]), closed=True) for loop in outline.loops]
    return axis.add_patch(PathPatch(Path.make_compound_path(*loops), **style))


def _surface(axis: Any, outline: Outline, colour_at: Any, alpha: float = 1.0) -> None:
    """A 3D outline, lit from the viewer's upper left. `colour_at` takes points."""
    triangles = outline.triangles()
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals = normals @ VIEW.T / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    triangles, normals = triangles[normals[:, 2] > 0], normals[normals[:, 2] > 0]
    order = np.argsort(triangles.mean(axis=1) @ VIEW[2])
    light = 0.4 + 0.6 * (normals[order] @ [-0.35, 0.55, 0.76]).clip(0)
    colours = light[:, None] * colour_at(triangles[order].mean(axis=1))
    polygons: Any = triangles[order] @ VIEW[:2].T
    axis.add_collection(
        PolyCollection(polygons, facecolors=colours, lw=0, antialiased=alpha < 1, alpha=alpha)
    )


def _fill(axis: Any, outline: Outline, colour: str, alpha: float = 1.0) -> None:
    if outline.depth.ndim == 2:
        _patch(axis, outline, facecolor=colour, lw=0)
    else:
        _surface(axis, outline, lambda _: np.array(to_rgb(colour)), alpha)


def _frame(axis: Any, size: Array) -> None:
    if len(size) == 3:
        return draw_box(
            axis, size, [f"{name} {side:g} mm" for name, side in zip("xyz", size, strict=True)]
        )
    axis.plot(*(np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * size).T, color="0.75", lw=0.6)
    axis.set(aspect="equal", xlabel="x, mm", ylabel="y, mm")
    axis.spines[["top", "right"]].set_visible(False)
    return None


def _marks(axis: Any, setup: "Setup", cases: list[str]) -> None:
    """Held and loaded nodes, and an arrow for each load."""
    view = np.eye(2) if setup.void.ndim == 2 else VIEW[:2]
    size = max(setup.part.size)

    def dots(nodes: Any, **style: Any) -> None:
        places = np.argwhere(to_xyz(nodes))
        places, offsets = places * setup.spacing, places - places.min(axis=0)
        for stride in itertools.count(1):
            if len(points := places[(offsets % stride == 0).all(axis=1)]) <= _MOST_MARKS:
                break
        size = 60 if len(points) < 4 else 9
        axis.scatter(*(points @ view.T).T, size, lw=0, zorder=3, **style)

    for pattern in np.unique(setup.held[setup.held.any(axis=-1)], axis=0):
        letters = "".join(letter for letter, held in zip("xyz", pattern, strict=False) if held)
        marker = "s" if pattern.all() else "^" if pattern[-1] else ">"
        dots(
            (setup.held == pattern).all(axis=-1),
            c=_SUPPORT,
            marker=marker,
            label=f"held in {letters}",
        )
    for case in cases:
        dots(setup.forces[case].any(axis=-1), c=_LOAD)
    for case, centre, force in setup.resultants:
        if case in cases and (strength := np.linalg.norm(force)):
            start, end = view @ centre, view @ (centre + force / strength * size / 7)
            axis.annotate(
                "",
                end,
                start,
                arrowprops={"color": _LOAD, "arrowstyle": "-|>", "lw": 2, "shrinkA": 0},
            )
            name = f"{case}: " * (len(cases) > 1)
            side = {"ha": "left", "va": "top" if end[1] < start[1] else "bottom"}
            axis.text(*end, f" {name}{strength:.4g} N", color=_LOAD, parse_math=False, **side)
            axis.update_datalim([end, end + np.array([size / 7, 0])])
    axis.autoscale_view()


def _legend(figure: Figure, axis: Any) -> None:
    figure.legend(
        *axis.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )


def draw_solid(outline: Outline) -> bytes:
    """`outline` is in mm."""
    figure, [axis] = _panels(outline.size, 1)
    _fill(axis, outline, "black" if outline.depth.ndim == 2 else "#6f9fd0")
    _frame(axis, outline.size)
    return _png(figure)


def draw_setup(setup: "Setup") -> bytes:
    counts = setup.part.counts
    lattice = setup.nodes if len(counts) == 3 else lattice_for(setup.part.size, counts)
    space = Outline(-deepest(setup.void_shapes, lattice), lattice)
    kept = Outline(np.minimum(deepest(setup.kept_shapes, lattice), space.depth), lattice)
    figure, [axis] = _panels(space.size, 1)
    if len(counts) == 2:
        _fill(axis, space, _SPACE)
    _fill(axis, kept, _KEPT)
    if len(counts) == 3:
        _fill(axis, space, "#9fb3c8", alpha=0.45)
    _frame(axis, space.size)
    _marks(axis, setup, list(setup.forces))
    axis.set_title(
        f"{setup.part.name}: {' × '.join(map(str, counts))} elements of {setup.element:.3g} mm\n"
        "Grey is free to design, dark blue is kept, the rest is void.",
        parse_math=False,
        size=10,
    )
    _legend(figure, axis)
    return _png(figure)


def draw_stress(outline: Outline, analysis: Analysis, warning: str = "") -> bytes:
    """One panel for each load case, on one scale."""
    setup, solid = analysis.setup, to_xyz(analysis.filled >= 0.5)
    figure, panels = _panels(outline.size, len(analysis.cases))
    # The surface passes through elements that have no stress of their own.
    nearest = tuple(
        ndimage.distance_transform_edt(~solid, return_distances=False, return_indices=True)
    )
    fields = [
        np.nan_to_num(to_xyz(case.stress), posinf=0)[nearest] for case in analysis.cases.values()
    ]
    # Peaks at point loads and supports would leave all else one colour.
    scale = ScalarMappable(
        Normalize(0, max(np.quantile(f, 0.995) for f in fields) or 1), colormaps["turbo"]
    )
    for axis, field, (name, case) in zip(panels, fields, analysis.cases.items(), strict=True):
        if solid.ndim == 2:
            box = (0, outline.size[0], 0, outline.size[1])
            image = axis.imshow(
                field.T,
                scale.cmap,
                scale.norm,
                extent=box,
                origin="lower",
                interpolation="bilinear",
            )
            image.set_clip_path(_patch(axis, outline, fill=False, lw=0.7))
            axis.use_sticky_edges = False
            axis.set_autoscale_on(True)
        else:

            def colour_at(points: Array, field: Array = field) -> Array:
                places = (points / setup.spacing - 0.5).T
                return scale.to_rgba(
                    ndimage.map_coordinates(field, places, order=1, mode="nearest")
                )[:, :3]

            _surface(axis, outline, colour_at)
        _frame(axis, outline.size)
        _marks(axis, setup, [name])
        found = case.summary()
        deflection, stress = number(found["deflection"]), number(found["stress"])
        title = f"{name}: deflection {deflection} mm, peak {stress} MPa"
        axis.set_title(title, parse_math=False, size=10)
    figure.colorbar(scale, ax=panels, label="von Mises stress, MPa", extend="max", shrink=0.8)
    figure.suptitle(
        warning or setup.part.name, color=_LOAD if warning else "black", parse_math=False, wrap=True
    )
    _legend(figure, panels[0])
    return _png(figure)

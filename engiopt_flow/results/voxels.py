"""Draws a 3D design as shaded cubes."""

from itertools import product
from typing import Any

import numpy as np

from engiopt_flow.system.arrays import Array

_TURN, _TILT = np.radians(28), np.radians(22)
# Rows: right, up, and toward the viewer, who stands at high x, low y and high z.
_RIGHT = np.array([np.cos(_TURN), np.sin(_TURN), 0])
_TOWARD = np.array([np.sin(_TURN) * np.cos(_TILT), -np.cos(_TURN) * np.cos(_TILT), np.sin(_TILT)])
_VIEW = np.array([_RIGHT, np.cross(_TOWARD, _RIGHT), _TOWARD])
_LIGHT = (0.62, 0.82, 1.0)  # on the faces across x, y and z
_DENSE, _THIN = np.array([0.33, 0.52, 0.74]), np.array([0.95, 0.95, 0.95])


def draw_voxels(axis: Any, design: Array, labels: bool = False) -> None:
    """The densest cells that would hold its material, paler where grey. `design` is [y, x, z]."""
    from matplotlib.collections import LineCollection, PolyCollection

    density = design.transpose(1, 0, 2).clip(0, 1)
    shown = density >= max(np.quantile(density, 1 - density.mean()), 0.01)
    faces, colours, depths = [], [], []
    for normal, light in enumerate(_LIGHT):
        step = int(np.sign(_TOWARD[normal]))
        covered = np.roll(np.pad(shown, 1), -step, normal)[1:-1, 1:-1, 1:-1]
        cells = np.argwhere(shown & ~covered)
        square = np.insert([(0, 0), (1, 0), (1, 1), (0, 1)], normal, step > 0, axis=1)
        faces.append((cells[:, None] + square) @ _VIEW[:2].T)
        depths.append(cells @ _TOWARD)
        colours.append(light * (_THIN + (_DENSE - _THIN) * density[tuple(cells.T)][:, None]))
    order = np.argsort(np.concatenate(depths), kind="stable")
    # Farther cells are darker, which tells members apart that overlap in the picture.
    nearness = np.linspace(0.8, 1.0, len(order))[:, None]
    colour = np.concatenate(colours)[order] * nearness
    corners = np.array(list(product(*((0, size) for size in density.shape))))
    ends = corners @ _VIEW[:2].T
    edges = [(ends[a], ends[a | bit]) for a in range(8) for bit in (1, 2, 4) if not a & bit]
    axis.add_collection(LineCollection(edges, colors="0.75", linewidths=0.6, zorder=0))
    polygons = list(np.concatenate(faces)[order])
    axis.add_collection(PolyCollection(polygons, facecolors=colour, edgecolors=colour, lw=0.3))
    if labels:
        offsets = (-6, -14), (12, -10), (-12, 0)
        for name, (a, b), offset in zip("xyz", ((0, 4), (4, 6), (0, 1)), offsets, strict=True):
            place = (ends[a] + ends[b]) / 2
            axis.annotate(f"{name}", place, offset, textcoords="offset points", ha="center")
    axis.set(aspect="equal", frame_on=False)
    axis.margins(0.06 if labels else 0.01)
    axis.autoscale_view()

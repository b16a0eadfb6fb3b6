"""Draws a 3D design as shaded cubes."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from engiopt_flow.system.arrays import Array

_TURN, _TILT = np.radians(28), np.radians(22)
# Rows: right, up, and toward the viewer, who stands at high x, low y and high z.
_RIGHT = np.array([np.cos(_TURN), np.sin(_TURN), 0])
_TOWARD = np.array([np.sin(_TURN) * np.cos(_TILT), -np.cos(_TURN) * np.cos(_TILT), np.sin(_TILT)])
VIEW = np.array([_RIGHT, np.cross(_TOWARD, _RIGHT), _TOWARD])
_LIGHT = (0.62, 0.82, 1.0)  # on the faces across x, y and z
_DENSE, _THIN = np.array([0.33, 0.52, 0.74]), np.array([0.95, 0.95, 0.95])


def draw_voxels(axis: Any, design: Array, labels: bool = False) -> None:
    """The densest cells that would hold its material, paler where grey. `design` is [y, x, z]."""
    from matplotlib.collections import PolyCollection

    density = design.transpose(1, 0, 2).clip(0, 1)
    shown = density >= max(np.quantile(density, 1 - density.mean()), 0.01)
    faces, colours, depths = [], [], []
    for normal, light in enumerate(_LIGHT):
        step = int(np.sign(_TOWARD[normal]))
        covered = np.roll(np.pad(shown, 1), -step, normal)[1:-1, 1:-1, 1:-1]
        cells = np.argwhere(shown & ~covered)
        square = np.insert([(0, 0), (1, 0), (1, 1), (0, 1)], normal, step > 0, axis=1)
        faces.append((cells[:, None] + square) @ VIEW[:2].T)
        depths.append(cells @ _TOWARD)
        colours.append(light * (_THIN + (_DENSE - _THIN) * density[tuple(cells.T)][:, None]))
    order = np.argsort(np.concatenate(depths), kind="stable")
    # Farther cells are darker, which tells members apart that overlap in the picture.
    nearness = np.linspace(0.8, 1.0, len(order))[:, None]
    colour = np.concatenate(colours)[order] * nearness
    polygons = list(np.concatenate(faces)[order])
    axis.add_collection(PolyCollection(polygons, facecolors=colour, edgecolors=colour, lw=0.3))
    draw_box(axis, density.shape, "xyz" if labels else "")


def draw_box(axis: Any, size: Any, labels: Sequence[str]) -> None:
    """The edges of the design space, behind all else, with a label for each axis or none."""
    from matplotlib.collections import LineCollection

    ends = np.array(list(product(*((0, side) for side in size)))) @ VIEW[:2].T
    edges = [(ends[a], ends[a | bit]) for a in range(8) for bit in (1, 2, 4) if not a & bit]
    axis.add_collection(LineCollection(edges, colors="0.75", linewidths=0.6, zorder=0))
    places = ((0, 4), (-8, -10), "right"), ((4, 6), (8, -10), "left"), ((0, 1), (-8, 0), "right")
    for label, (edge, offset, side) in zip(labels, places, strict=False):
        middle = ends[list(edge)].mean(axis=0)
        axis.annotate(label, middle, offset, textcoords="offset points", ha=side, va="top")
    axis.set(aspect="equal", frame_on=False, xticks=[], yticks=[])
    axis.margins(0.06 if labels else 0.01)
    axis.autoscale_view()

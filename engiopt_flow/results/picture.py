"""Draws rows of designs."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from engiopt_flow.results.metrics import Cases
from engiopt_flow.results.voxels import VIEW, draw_voxels
from engiopt_flow.system.arrays import Array, distinct_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = ("s", 50), (">", 36), ("^", 28), ("D", 10), ("o", 6)
"""Each is smaller than those under it."""


def draw_designs(*parts: Any) -> bytes:
    """`design_figure` as a PNG."""
    design_figure(*parts).savefig(
        buffer := io.BytesIO(), format="png", dpi=100, bbox_inches="tight"
    )
    return buffer.getvalue()


def design_figure(
    rows: Sequence[tuple[str, Sequence[Array]]],
    titles: Sequence[str],
    marks: Sequence[Mapping[str, Array]] = (),
    views: Sequence[Mapping[str, Array]] = (),
    zoom: float = 1.0,
) -> "Figure":
    """A labelled row for each set of designs, with each column's named masks on them.

    Each of a column's `views` is a field on its last design, and gets a row below.
    """
    from matplotlib.figure import Figure

    def flat(design: Array) -> Array:
        # Beyond three axes, a design is shown as its mean through all but the first two.
        design = np.atleast_2d(design)
        return design.reshape(*design.shape[:2], -1).mean(axis=2)

    first = np.array(rows[0][1])
    low, high = min(first.min(), 0), max(first.max(), 1)

    height, width = flat(rows[0][1][0]).shape
    is_3d = first.ndim == 4
    cell = 2.0 if is_3d else min(max(2.0 * height / width, 0.8), 2.0)
    count = len(rows) + len(views[0] if views else ())
    size = (2.0 * zoom * len(titles) + 1.3, cell * zoom * count + 0.7)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(count, len(titles), squeeze=False)
    for axes, (label, designs) in zip(grid, rows, strict=False):
        axes[0].set_ylabel(label, rotation=0, ha="right", va="center", size=9, parse_math=False)
        for axis, design in zip(axes, designs, strict=True):
            if is_3d:
                draw_voxels(axis, design)
            else:
                axis.imshow(flat(design), "gray_r", vmin=low, vmax=high, interpolation="nearest")
            axis.set(xticks=[], yticks=[])
        for axis, masks in zip(axes, marks, strict=False):
            for (name, mask), (marker, area) in zip(masks.items(), cycle(_MARKERS)):
                places = np.argwhere(mask)[:, [1, 0, *range(2, mask.ndim)]]
                places = (places + 0.5) @ VIEW[:2].T if is_3d else places
                axis.scatter(
                    *places.T[:2], s=area, marker=marker, label=name, clip_on=False, zorder=3
                )
    for column, fields in enumerate(views):
        for axis, (name, values) in zip(grid[len(rows) :, column], fields.items(), strict=True):
            axis.imshow(flat(values), "magma", vmin=0)
            axis.contour(flat(rows[-1][1][column]), [0.5], colors="w", linewidths=0.3, alpha=0.5)
            axis.set(xticks=[], yticks=[])
            axis.set_ylabel(
                name * (not column), rotation=0, ha="right", va="center", size=9, parse_math=False
            )
    if any(marks):
        handles = grid[0, 0].get_legend_handles_labels()
        figure.legend(
            *handles,
            loc="outside lower center",
            ncols=min(int(size[0] / 2), 5),
            frameon=False,
            fontsize=8,
        )
    for axis, title in zip(grid[0], titles, strict=True):
        axis.set_title(title, size=8, parse_math=False)
    return figure


def distinct_cases(cases: Cases, count: int = 5) -> Array:
    """The positions of the first cases that differ, since pairs are drawn with replacement."""
    return distinct_rows(cases.conditions, cases.references)[0][:count]


def short_names(names: Sequence[str]) -> list[str]:
    """Each name's first word, or its last where several share the first."""
    firsts = [name.split("_")[0] for name in names]
    short = [n.split("_")[-(firsts.count(f) > 1)] for n, f in zip(names, firsts, strict=True)]
    return short if len(set(short)) == len(short) else list(names)


def describe(names: Sequence[str], values: Sequence[float]) -> str:
    """A case's conditions as a short title, two to a line."""
    parts = [f"{name} {value:.4g}" for name, value in zip(short_names(names), values, strict=True)]
    return "\n".join(", ".join(parts[first : first + 2]) for first in range(0, len(parts), 2))

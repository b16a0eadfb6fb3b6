"""Finds where the lines of a lattice cross a mesh."""

import numpy as np

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.system.arrays import Array


@kernel()
def _cast(triangles: Array, us: Array, vs: Array, ws: Array, turns: Array, gaps: Array) -> None:
    for n in range(len(triangles)):
        (au, av, aw), (bu, bv, bw), (cu, cv, cw) = triangles[n, 0], triangles[n, 1], triangles[n, 2]
        area = (bu - au) * (cv - av) - (bv - av) * (cu - au)
        if area == 0:
            continue
        for i in range(np.searchsorted(us, min(au, bu, cu)), np.searchsorted(us, max(au, bu, cu))):
            for j in range(
                np.searchsorted(vs, min(av, bv, cv)), np.searchsorted(vs, max(av, bv, cv))
            ):
                b = ((us[i] - au) * (cv - av) - (vs[j] - av) * (cu - au)) / area
                c = ((bu - au) * (vs[j] - av) - (bv - av) * (us[i] - au)) / area
                if min(b, c, 1 - b - c) >= 0:
                    w = aw + b * (bw - aw) + c * (cw - aw)
                    after = np.searchsorted(ws, w)
                    if after < len(ws):
                        turns[i, j, after] += 1 if area > 0 else -1
                    for k in range(max(after - 3, 0), min(after + 3, len(ws))):
                        gaps[i, j, k] = min(gaps[i, j, k], abs(ws[k] - w))


def cast(triangles: Array, us: Array, vs: Array, ws: Array) -> tuple[Array, Array]:
    """Along `ws`: the signed crossings just before each point, and its gap to the nearest."""
    shape, size = (len(us), len(vs), len(ws)), np.ptp(ws) or 1.0
    turns, gaps = np.zeros(shape, np.int16), np.full(shape, np.inf, np.float32)
    # Lines pass a hair toward the middle, so none runs along an edge or in the lattice's own face.
    us, vs = (
        axis + size * hair * np.where(axis < axis.mean(), 1, -1)
        for axis, hair in ((us, 1e-7 * np.pi), (vs, 1e-7 * np.e))
    )
    _cast(np.ascontiguousarray(triangles), us, vs, np.ascontiguousarray(ws), turns, gaps)
    return turns, gaps

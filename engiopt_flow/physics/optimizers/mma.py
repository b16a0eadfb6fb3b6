"""Svanberg's method of moving asymptotes, for one limit on the mean density.

It gives the iterates of mmapy, which EngiBench calls. That solves each subproblem by an
interior-point method and stops at a barrier of 1e-7, which keeps fine grids grey. The same point is
found here directly: by a search for the limit's multiplier, with Newton's method in each density.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.system.arrays import Array

BARRIER = 1e-7
MAX_MULTIPLIER = 1e4
"""The cost of passing the limit."""
_NEWTON_STEPS = 5


@kernel(error_model="numpy", fastmath={"reassoc", "contract"})
def _minimize(terms: Array, slope: float, multiplier: float, out: Array) -> float:
    """Fill `out` with the best moves for a multiplier, and return the limit's modelled change.

    A function with gradient g is modelled by p / (above - move) + q / (below + move), with the
    distances to the asymptotes. `slope` is the limit's gradient.
    """
    gradient, to_lower, to_upper = terms[0], terms[1], terms[2]
    lowest, highest, floor = terms[3], terms[4], terms[5]
    change = 0.0
    for n in range(len(out)):
        g, below, above, low, high = gradient[n], to_lower[n], to_upper[n], lowest[n], highest[n]
        limit_q = below * below * (0.001 * slope + floor[n])
        limit_p = above * above * (1.001 * slope + floor[n])
        both = 0.001 * abs(g) + floor[n]
        p = above * above * (max(g, 0.0) + both) + multiplier * limit_p
        q = below * below * (max(-g, 0.0) + both) + multiplier * limit_q
        # Mirror the problem so that the bound nearer to the answer is the lower one.
        ratio = np.sqrt(q / p)
        free = (above * ratio - below) / (ratio + 1)
        side = 1.0 if 2 * free < low + high else -1.0
        near, ahead, behind = (low, p, q) if side > 0 else (-high, q, p)
        front, back = (above, below) if side > 0 else (below, above)
        width = high - low
        gap = max(side * free - near, 0.0)
        for _ in range(_NEWTON_STEPS):
            # All but the near bound's barrier is linearized, which leaves a quadratic.
            up, down, far = 1 / (front - near - gap), 1 / (back + near + gap), 1 / (width - gap)
            push, pull, wall = ahead * up * up, behind * down * down, BARRIER * far
            curvature = 2 * (push * up + pull * down) + wall * far
            linear = push - pull + wall - curvature * gap
            root = np.sqrt(linear * linear + 4 * curvature * BARRIER) + abs(linear)
            gap = min(2 * BARRIER / root if linear > 0 else root / (2 * curvature), width / 2)
        move = out[n] = side * (near + gap)
        change += move * (limit_p / (above * (above - move)) - limit_q / (below * (below + move)))
    return change


class MovingAsymptotes:
    """Call `update` with each design in turn. Densities stay in [`lowest`, 1].

    Without `remembers`, each step takes the bounds for the asymptotes of the step before.
    """

    def __init__(self, volume: float, lowest: float, remembers: bool = True) -> None:
        self._remembers = remembers
        self._volume, self._lowest, self._span = volume, lowest, 1 - lowest
        self._moves: list[Array] = []
        self._distance: Array | float = 0.01 * self._span
        self._logit = -8.0  # of the multiplier, as a share of its maximum

    def update(self, design: Array, gradient: Array) -> Array:
        x, span = design.ravel(), self._span
        if len(self._moves) == 2:
            if not self._remembers:
                before = x - self._moves[1]
                self._distance = np.array([before - self._lowest, 1 - before])
            trend = self._moves[0] * self._moves[1]
            factor = np.where(trend > 0, 1.2, np.where(trend < 0, 0.7, 1.0))
            self._distance = (self._distance * factor).clip(0.01 * span, 0.2 * span)
        terms = np.empty((6, len(x)))
        terms[0], terms[1:3], terms[5] = gradient.ravel(), self._distance, 1e-5 / span
        terms[3] = np.maximum(self._lowest - x, -0.9 * terms[1])
        terms[4] = np.minimum(1 - x, 0.9 * terms[2])
        excess, slope = x.mean() / self._volume - 1, 1 / (self._volume * len(x))
        move, known = np.empty(len(x)), {}

        def overshoot(logit: float) -> float:
            """Zero at the solution. It falls as the multiplier rises."""
            if logit not in known:
                multiplier, room = MAX_MULTIPLIER * expit([logit, -logit])
                modelled = excess + _minimize(terms, slope, multiplier, move)
                known[logit] = modelled + BARRIER / multiplier - BARRIER / room
            return known[logit]

        start = self._logit
        stride = 0.05 if overshoot(start) > 0 else -0.05
        while overshoot(start + stride) * stride > 0:
            start, stride = start + stride, 3 * stride
        self._logit = brentq(overshoot, start, start + stride, xtol=1e-9)
        _minimize(terms, slope, MAX_MULTIPLIER * expit(self._logit), move)
        self._moves = [*self._moves[-1:], move]
        return design + move.reshape(design.shape)

"""The optimality-criteria update."""

from collections.abc import Callable

import numpy as np

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.system.arrays import Array

# Densities below this are zero: their cubes would be denormal, and those are slow.
_VANISHED = 1e-80
_EPSILON = float(np.finfo(float).eps)


@kernel()
def _clamp(design: Array, wanted: Array, scale: float, move: float, lowest: float) -> Array:
    result = np.empty_like(design)
    current, target, flat = design.ravel(), wanted.ravel(), result.ravel()
    for index in range(len(flat)):
        value = min(target[index] * scale, current[index] + move, 1.0)
        value = max(value, current[index] - move, lowest)
        flat[index] = value if value > _VANISHED else 0.0
    return result


@kernel(fastmath={"reassoc", "contract"})
def weighted_sum(weights: Array, design: Array) -> float:
    """A dot product that, unlike BLAS's, does not change with the number of threads."""
    total = 0.0
    left, right = weights.ravel(), design.ravel()
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


class OptimalityCriteria:
    """Scales each density by the root of its benefit over a multiplier found by bisection."""

    def __init__(self, move: float, tolerance: float, lowest: float = 0.0) -> None:
        self._move, self._tolerance, self._lowest = move, tolerance, lowest
        self._multiplier = 0.0

    def update(self, design: Array, benefit: Array, too_heavy: Callable[[Array], bool]) -> Array:
        """The next design. `benefit` is the fall of the objective for each unit of volume."""
        wanted = design * np.sqrt(np.maximum(benefit, 0.0))
        known_low, known_high = 0.0, np.inf

        def at(multiplier: float) -> Array:
            return _clamp(design, wanted, multiplier**-0.5, self._move, self._lowest)

        def too_low(multiplier: float) -> bool:
            # Volume falls as the multiplier rises, so earlier answers settle most questions.
            nonlocal known_low, known_high
            if known_low < multiplier < known_high:
                if too_heavy(at(multiplier)):
                    known_low = multiplier
                else:
                    known_high = multiplier
            return multiplier <= known_low

        if self._multiplier:
            for factor in (1.01, 1 / 1.01, 1.3, 1 / 1.3):
                too_low(self._multiplier * factor)
        # EngiBench's sequence of multipliers, which shapes its iterates.
        low, high = 0.0, 1e9
        while (high - low) / (low + high) > self._tolerance and high - low >= _EPSILON:
            self._multiplier = 0.5 * (low + high)
            low, high = (
                (self._multiplier, high) if too_low(self._multiplier) else (low, self._multiplier)
            )
        return at(self._multiplier)

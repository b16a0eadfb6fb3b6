"""The cone density filter, its approximate inverse, and the overhang filter."""

from functools import lru_cache

import numpy as np

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.system.arrays import Array


@kernel(fastmath={"contract"})
def _convolve(image: Array, weights: Array) -> Array:
    """Zero-padded convolution, as one long shifted multiply-add for each tap."""
    height, width = image.shape
    reach = len(weights) // 2
    stride = width + reach
    padded = np.zeros((height + 2 * reach + 1) * stride + reach)
    for row in range(height):
        line = padded[(row + reach) * stride + reach :]
        for column in range(width):
            line[column] = image[row, column]
    total = np.zeros(height * stride)
    for down in range(len(weights)):
        for across in range(len(weights)):
            weight, shifted = weights[down, across], padded[down * stride + across :]
            if weight > 0:
                for index in range(len(total)):
                    total[index] += weight * shifted[index]
    return np.ascontiguousarray(total.reshape(height, stride)[:, :width])


class ConeFilter:
    """A weighted mean over a disc of `radius` elements, with weights that fall linearly."""

    def __init__(self, shape: tuple[int, ...], radius: float) -> None:
        offsets = np.arange(1 - np.ceil(radius), np.ceil(radius))
        self._kernel = np.maximum(0.0, radius - np.hypot(offsets[:, None], offsets))
        self._share = 1 / _convolve(np.ones(shape), self._kernel)
        self.volume_weights = self.adjoint(np.ones(shape))
        """The filtered volume is the dot product of these with the unfiltered design."""

    def __call__(self, design: Array) -> Array:
        return _convolve(design, self._kernel) * self._share

    def adjoint(self, gradient: Array) -> Array:
        """Carry a gradient back from the filtered design to the unfiltered one."""
        return _convolve(gradient * self._share, self._kernel)

    def undo(self, filtered: Array, steps: int = 40) -> Array:
        """A design in [0, 1] that filters to about `filtered`, by projected FISTA."""
        design = ahead = filtered
        momentum = 1.0
        for _ in range(steps):
            previous = design
            design = np.clip(ahead - self.adjoint(self(ahead) - filtered), 0.0, 1.0)
            momentum, before = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
            ahead = design + (before - 1) / momentum * (design - previous)
        return design


cone_filter = lru_cache(maxsize=32)(ConeFilter)

# Langelaar's additive-manufacturing filter (2017), with EngiBench's constants. An element is at
# most as dense as the densest of the three below it; both extremes are smoothed.
_POWER = 40
_ROOT = _POWER + np.log(3) / np.log(0.5)
_SHIFT = 100 * np.finfo(float).tiny ** (1 / _POWER)
_UNSHIFT = 0.95 * 3 ** (1 / _ROOT) * _SHIFT ** (_POWER / _ROOT)
_SMOOTHING = 1e-4


@kernel(error_model="numpy")
def print_layers(design: Array) -> tuple[Array, Array, Array]:
    """What prints from the last row upward, each element's support, and that support's sum."""
    height, width = design.shape
    printed, support, sums = design.copy(), np.ones_like(design), np.ones_like(design)
    powers = np.full(width + 2, _SHIFT**_POWER)
    for row in range(height - 2, -1, -1):
        for column in range(width):
            eighth = (((printed[row + 1, column] + _SHIFT) ** 2) ** 2) ** 2
            powers[column + 1] = (eighth**2) ** 2 * eighth
        for column in range(width):
            sums[row, column] = powers[column] + powers[column + 1] + powers[column + 2]
            support[row, column] = np.exp(np.log(sums[row, column]) / _ROOT) - _UNSHIFT
        for column in range(width):
            wanted, held = design[row, column], support[row, column]
            distance = np.sqrt((wanted - held) ** 2 + _SMOOTHING)
            printed[row, column] = 0.5 * (wanted + held - distance + np.sqrt(_SMOOTHING))
    return printed, support, sums


@kernel(error_model="numpy")
def print_layers_adjoint(design: Array, gradients: Array) -> Array:
    """Carry (k, height, width) gradients back from the printed design to `design`."""
    height, width = design.shape
    printed, support, sums = print_layers(design)
    result = gradients.copy()
    for row in range(height - 1):
        by_sum = np.zeros((len(result), width + 2))
        for column in range(width):
            gap = design[row, column] - support[row, column]
            own = 0.5 * (1 - gap / np.sqrt(gap**2 + _SMOOTHING))
            slope = _POWER / _ROOT * (support[row, column] + _UNSHIFT) / sums[row, column]
            for k in range(len(result)):
                by_sum[k, column + 1] = result[k, row, column] * (1 - own) * slope
                result[k, row, column] *= own
        for column in range(width):
            power = (printed[row + 1, column] + _SHIFT) ** (_POWER - 1)
            for k in range(len(result)):
                above = by_sum[k, column] + by_sum[k, column + 1] + by_sum[k, column + 2]
                result[k, row + 1, column] += power * above
    return result

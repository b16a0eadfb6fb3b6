"""The cone density filter, its approximate inverse, a disc's mean, and the overhang filter."""

from functools import cached_property, lru_cache, reduce

import numpy as np

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.system.arrays import Array

_MOST_DIRECT_TAPS = 250  # beyond this the FFT is faster


@kernel(fastmath={"contract"})
def _convolve(volume: Array, weights: Array) -> Array:
    """Zero-padded convolution in 3D: for each plane, one long shifted multiply-add for each tap."""
    depth, height, width = volume.shape
    back, up, left = weights.shape[0] // 2, weights.shape[1] // 2, weights.shape[2] // 2
    stride = width + left
    padded = np.zeros((depth, (height + 2 * up + 1) * stride + left))
    for plane in range(depth):
        for row in range(height):
            line = padded[plane, (row + up) * stride + left :]
            for column in range(width):
                line[column] = volume[plane, row, column]
    result = np.empty_like(volume)
    for plane in range(depth):
        total = np.zeros(height * stride)
        for other in range(max(plane - back, 0), min(plane + back + 1, depth)):
            for down in range(weights.shape[1]):
                for across in range(weights.shape[2]):
                    weight = weights[other - plane + back, down, across]
                    if weight > 0:
                        shifted = padded[other, down * stride + across :]
                        for index in range(len(total)):
                            total[index] += weight * shifted[index]
        for row in range(height):
            line = total[row * stride :]
            for column in range(width):
                result[plane, row, column] = line[column]
    return result


def disc_mean(values: Array, radius: int) -> Array:
    """The plain mean over a disc, with zeros outside the 2D grid. It is its own adjoint."""
    return _convolve(np.ascontiguousarray(values)[None], _disc(radius))[0]


@lru_cache
def _disc(radius: int) -> Array:
    offsets = np.arange(-radius, radius + 1.0)
    inside = np.hypot(offsets, offsets[:, None]) < radius + 0.1
    return inside[None] / inside.sum()


class ConeFilter:
    """A weighted mean over a disc or ball of `radius` elements, with weights that fall linearly."""

    def __init__(self, shape: tuple[int, ...], radius: float) -> None:
        radius = max(radius, 1.0)  # any smaller one also leaves a design as it is
        reaches = [min(int(np.ceil(radius)), size) - 1 for size in shape]
        offsets = np.ix_(*(np.arange(-reach, reach + 1.0) for reach in reaches))
        self._kernel = np.maximum(0.0, radius - reduce(np.hypot, offsets))
        self._spectrum = None
        if np.count_nonzero(self._kernel) > _MOST_DIRECT_TAPS:
            from scipy import fft

            sides = list(zip(shape, reaches, strict=True))
            self._padded = [fft.next_fast_len(size + reach, True) for size, reach in sides]
            self._window = tuple(slice(reach, reach + size) for size, reach in sides)
            self._spectrum = fft.rfftn(self._kernel, self._padded)
        self._share = 1 / self._convolve(np.ones(shape))

    @cached_property
    def volume_weights(self) -> Array:
        """The filtered volume is the dot product of these with the unfiltered design."""
        return self.adjoint(np.ones(self._share.shape))

    def _convolve(self, values: Array) -> Array:
        if self._spectrum is None:
            spare = (None,) * (3 - values.ndim)
            volume = np.ascontiguousarray(values[spare])
            return _convolve(volume, self._kernel[spare]).reshape(values.shape)
        from scipy import fft

        result = fft.irfftn(fft.rfftn(values, self._padded) * self._spectrum, self._padded)
        # Its round-off would turn void slightly negative.
        return result[self._window].clip(0 if values.min() >= 0 else None, None)

    def __call__(self, design: Array) -> Array:
        return self._convolve(design) * self._share

    def blur(self, values: Array) -> Array:
        """The mean with zeros outside the grid. It is its own adjoint."""
        return self._convolve(values) / self._kernel.sum()

    def adjoint(self, gradient: Array) -> Array:
        """Carry a gradient back from the filtered design to the unfiltered one."""
        return self._convolve(gradient * self._share)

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


cone_filter = lru_cache(maxsize=16)(ConeFilter)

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

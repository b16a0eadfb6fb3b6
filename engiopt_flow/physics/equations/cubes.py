"""The unit square or cube with linear edges, and heat conduction in it."""

import numpy as np

from engiopt_flow.system.arrays import Array


def _signs_and_factors(axes: int) -> tuple[Array, Array]:
    signs = 2 * np.array(list(np.ndindex((2,) * axes))) - 1
    return signs, (1 + signs[:, None] * signs / 3**0.5) / 2


def shape_values(axes: int) -> Array:
    """(Gauss points, corners). Corners are in C order, and all points weigh the same."""
    return _signs_and_factors(axes)[1].prod(axis=2)


def shape_gradients(axes: int = 3) -> Array:
    """(Gauss points, corners, axes)"""
    signs, factors = _signs_and_factors(axes)
    return signs * factors.prod(axis=2, keepdims=True) / factors


def cube_conduction(axes: int = 3) -> Array:
    """The element's matrix for a conductivity of one."""
    gradients = shape_gradients(axes)
    return np.einsum("pai,pbi->ab", gradients, gradients) / len(gradients)

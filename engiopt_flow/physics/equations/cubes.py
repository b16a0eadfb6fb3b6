"""The trilinear unit cube, and heat conduction on a box of them."""

import numpy as np

from engiopt_flow.system.arrays import Array


def shape_gradients() -> Array:
    """(Gauss points, corners, axes). Corners are in C order, and all points weigh the same."""
    signs = 2 * np.array(list(np.ndindex(2, 2, 2))) - 1
    factors = (1 + signs[:, None] * signs / 3**0.5) / 2
    return signs * factors.prod(axis=2, keepdims=True) / factors


def cube_conduction() -> Array:
    """The element's 8 x 8 matrix for a conductivity of one."""
    gradients = shape_gradients()
    return np.einsum("pai,pbi->ab", gradients, gradients) / len(gradients)

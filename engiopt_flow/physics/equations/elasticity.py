"""Plane-stress compliance on a grid of unit squares, with SIMP interpolation."""

from functools import lru_cache

import numpy as np

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.solvers.direct import GridSolver, Job
from engiopt_flow.system.arrays import Array

VOID_STIFFNESS = 1e-9
POISSON = 0.3
# An element's corners as (down, across), anticlockwise from the bottom left.
_CORNERS = np.array([(1, 0), (1, 1), (0, 1), (0, 0)])


def element_stiffness() -> Array:
    """The bilinear element's 8 x 8 matrix for E = 1, by Gauss quadrature. The y axis points up."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    x, y = 2 * _CORNERS[:, 1] - 1, 1 - 2 * _CORNERS[:, 0]
    matrix = np.zeros((8, 8))
    for point_x, point_y in zip(x / 3**0.5, y / 3**0.5, strict=True):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = x * (1 + y * point_y) / 2
        strain[1, 1::2] = strain[2, ::2] = y * (1 + x * point_x) / 2
        matrix += strain.T @ law @ strain / 4
    return matrix


@kernel(fastmath={"contract"})
def _energies(displacement: Array) -> Array:
    """u'Ku of each element, from the five deformation modes, so rigid motion cancels exactly."""
    height, width = displacement.shape[0] - 1, displacement.shape[1] - 1
    energy = np.empty((height, width))
    for row in range(height):
        top, bottom = displacement[row].ravel(), displacement[row + 1].ravel()
        for column in range(width):
            x, y = 2 * column, 2 * column + 1
            top_x, bottom_x = top[x + 2] - top[x], bottom[x + 2] - bottom[x]
            left_y, right_y = top[y] - bottom[y], top[y + 2] - bottom[y + 2]
            along, up = (top_x + bottom_x) / 2, (left_y + right_y) / 2
            shear = top[x] - bottom[x] + top[x + 2] - bottom[x + 2]
            shear = (shear + top[y + 2] - top[y] + bottom[y + 2] - bottom[y]) / 2
            bending = (top_x - bottom_x) ** 2 + (right_y - left_y) ** 2
            stretch = along**2 + up**2 + 2 * POISSON * along * up
            total = stretch + (1 - POISSON) / 2 * shear**2 + (3 - POISSON) / 24 * bending
            energy[row, column] = total / (1 - POISSON**2)
    return energy


class Structure:
    """A supported rectangle. Node arrays are (rows + 1, columns + 1, 2): x right, y up."""

    def __init__(self, held: Array) -> None:
        self.held = held
        self.shape = (held.shape[0] - 1, held.shape[1] - 1)
        cells = np.indices(self.shape).reshape(2, -1).T
        corners = cells[:, None] + _CORNERS
        dofs = np.arange(held.size).reshape(held.shape)[corners[..., 0], corners[..., 1]]
        self.solver = GridSolver(dofs.reshape(-1, 8), element_stiffness(), cells, ~held.ravel())

    def compliance(self, density: Array, force: Array) -> Job[tuple[float, Array]]:
        """The compliance of a design and its gradient, as a job for `self.solver.run`."""
        square = (1 - VOID_STIFFNESS) * density * density
        stiffness = VOID_STIFFNESS + square * density
        displacement = yield stiffness.ravel(), force.ravel()
        energy = _energies(displacement.reshape(self.held.shape))
        return float((stiffness * energy).sum()), -3 * square * energy


def structure_for(held: Array) -> Structure:
    """The structure with these supports. Recent ones are kept, with their solver's plan."""
    return _cached_structure(held.shape, held.astype(bool).tobytes())


@lru_cache(maxsize=2)
def _cached_structure(shape: tuple[int, ...], held: bytes) -> Structure:
    return Structure(np.frombuffer(held, bool).reshape(shape))

"""Heat conduction on the unit square, with linear triangles and nodal densities.

`density[i, j]` sits at (x, y) = (i, j) / cells. Each cell is cut from (i, j) to (i + 1, j + 1),
so its diagonal carries no heat and the matrix is a network of conductances along grid edges.
"""

from functools import lru_cache
from itertools import permutations

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.optimizers.converge import converge
from engiopt_flow.physics.optimizers.optimality import weighted_sum
from engiopt_flow.physics.solvers.direct import DirectSolver
from engiopt_flow.physics.solvers.jobs import Job, System
from engiopt_flow.system.arrays import Array

SOURCE = 1e-2
VOID_CONDUCTIVITY = 1e-3
SMOOTHNESS = 1e-8
MOVE_LIMIT = 0.1

# A quadrature rule has one row for each point: three barycentric coordinates and a weight.
_POINT = (0.659027622374092, 0.231933368553031, 0.109039009072877)
DEGREE_THREE = np.array([(*point, 1 / 6) for point in permutations(_POINT)])


@kernel()
def _conductances(density: Array, rule: Array) -> Array:
    """[0, i, j] joins node (i, j) to (i + 1, j), and [1, i, j] joins it to (i, j + 1)."""
    cells = len(density) - 1
    edges = np.zeros((2, cells + 1, cells + 1))
    for i in range(cells):
        for j in range(cells):
            # The triangle whose right angle is at (i + 1 - side, j + side).
            for side in range(2):
                a, b, c = density[i, j], density[i + 1 - side, j + side], density[i + 1, j + 1]
                mean = 0.0
                for q in range(len(rule)):
                    value = rule[q, 0] * a + rule[q, 1] * b + rule[q, 2] * c
                    mean += rule[q, 3] * value * (value * value) * (value * value)
                half = (VOID_CONDUCTIVITY + (1 - VOID_CONDUCTIVITY) * mean) / 2
                edges[0, i, j + side] += half
                edges[1, i + 1 - side, j] += half
    return edges


@kernel()
def _gradient(
    density: Array, temperature: Array, rule: Array, weight: float
) -> tuple[float, Array]:
    """The smoothness penalty, and the gradient of the whole objective."""
    cells = len(density) - 1
    gradient, penalty = np.zeros_like(density), 0.0
    for i in range(cells):
        for j in range(cells):
            for side in range(2):
                first, corner, last = (i, j), (i + 1 - side, j + side), (i + 1, j + 1)
                a, b, c = density[first], density[corner], density[last]
                middle = temperature[corner]
                flux = (middle - temperature[first]) ** 2 + (middle - temperature[last]) ** 2
                by_a, by_b, by_c = a - b, 2 * b - a - c, c - b
                by_a, by_b, by_c = weight * by_a, weight * by_b, weight * by_c
                penalty += weight * ((b - a) ** 2 + (b - c) ** 2) / 2
                for q in range(len(rule)):
                    square = (rule[q, 0] * a + rule[q, 1] * b + rule[q, 2] * c) ** 2
                    slope = 2.5 * (1 - VOID_CONDUCTIVITY) * rule[q, 3] * square * square * flux
                    by_a -= slope * rule[q, 0]
                    by_b -= slope * rule[q, 1]
                    by_c -= slope * rule[q, 2]
                gradient[first] += by_a
                gradient[corner] += by_b
                gradient[last] += by_c
    return penalty, gradient


def lumped_mass(nodes: int) -> Array:
    """Each node's share of the area: a third of each triangle that it touches."""
    triangles = np.zeros((nodes, nodes))
    triangles[:-1, :-1] += 2
    triangles[1:, 1:] += 2
    triangles[1:, :-1] += 1
    triangles[:-1, 1:] += 1
    return triangles / (6 * (nodes - 1) ** 2)


def sink_nodes(nodes: int, length: float) -> Array:
    """The nodes held at T = 0: the whole boundary but a centred strip of column 0."""
    # A strip can end exactly on a node, so float32's 0.7 must become the decimal 0.7 again.
    length = round(length, 6)
    x = np.arange(nodes) / (nodes - 1)
    held = np.zeros((nodes, nodes), bool)
    held[:, 0] = (x < 0.5 - length / 2) | (x > 0.5 + length / 2)
    held[0] = held[-1] = held[:, -1] = True
    return held


class Plate:
    """A square of `nodes` x `nodes` densities with an adiabatic strip of the given length."""

    def __init__(self, nodes: int, length: float) -> None:
        self.mass = lumped_mass(nodes)
        index = np.arange(nodes * nodes).reshape(nodes, nodes)
        self._is_edge = np.ones((2, nodes, nodes), bool)
        self._is_edge[0, -1] = self._is_edge[1, :, -1] = False
        ends = np.stack([index + nodes, index + 1])[self._is_edge]
        cells = np.argwhere(self._is_edge)[:, 1:]
        self.solver = DirectSolver(
            np.column_stack([index[tuple(cells.T)], ends]),
            np.array([[1.0, -1.0], [-1.0, 1.0]]),
            np.minimum(cells, nodes - 2),
            ~sink_nodes(nodes, length).ravel(),
        )

    def volume(self, density: Array) -> float:
        """The integral of the density."""
        return weighted_sum(self.mass, density)

    def analyse(
        self, density: Array, rule: Array = DEGREE_THREE, smoothness: float = SMOOTHNESS
    ) -> Job[tuple[float, Array]]:
        """The objective and its gradient, which is exact under the default `rule`."""
        heat = SOURCE * self.mass
        conductances = _conductances(density, DEGREE_THREE)[self._is_edge]
        flat = yield System(self.solver, conductances, heat.ravel())
        temperature = flat.reshape(density.shape)
        penalty, gradient = _gradient(density, temperature, rule, smoothness)
        return weighted_sum(heat, temperature) + penalty, gradient

    def analyse_solid(self, density: Array) -> Job[tuple[float, Array]]:
        """Without the smoothness penalty, which would only count a solid's edges."""
        return self.analyse(np.ascontiguousarray(density), smoothness=0.0)

    def optimize(
        self, start: Array | None, volume: float, max_iter: int, tolerance: float
    ) -> Job[Trajectory]:
        """The best feasible design met before the objective settles."""

        def benefits(density: Array) -> Job[tuple[float, Array, Array]]:
            objective, gradient = yield from self.analyse(density)
            return objective, -gradient / self.mass, density

        return converge(
            np.full(self.mass.shape, volume) if start is None else np.array(start),
            benefits,
            self.volume,
            volume,
            move=MOVE_LIMIT,
            max_iter=max_iter,
            tolerance=tolerance,
        )


plate = lru_cache(maxsize=4)(Plate)

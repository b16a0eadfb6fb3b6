"""Solves K u = f on a grid by factorization, for one case or for many side by side."""

import threading
from collections.abc import Sequence

import numpy as np

from engiopt_flow.physics.simd import NARROW, WIDE, WIDTH, aligned_zeros
from engiopt_flow.physics.solvers.cholesky import Lanes, factorize, substitute
from engiopt_flow.physics.solvers.jobs import System
from engiopt_flow.physics.solvers.plan import PIVOTS, SIZE, SLOT, Plan, make_plan
from engiopt_flow.system.arrays import Array

# Past this much storage for the factors, cases are solved one at a time.
MAX_WIDE_BYTES = 400e6


def _layout(plan: Plan, cell: int) -> tuple[Array, int]:
    """Where each front's panel and update begin, and the values that all of them take."""
    size, pivots, slot = plan.fronts[:, [SIZE, PIVOTS, SLOT]].T
    panels = np.cumsum(np.r_[0, pivots * ((size - 1) * cell + WIDTH)])
    slots = np.zeros(slot.max() + 2, np.int64)
    np.maximum.at(slots, slot + 1, (size - pivots) * ((size - pivots - 1) * cell + WIDTH))
    updates = panels[-1] + np.cumsum(slots)
    return np.column_stack([panels[:-1], updates[slot]]), int(updates[-1])


class DirectSolver:
    """A sparse Cholesky solver for one grid. The arguments are those of `make_plan`."""

    def __init__(self, element_dofs: Array, element_matrix: Array, cells: Array, free: Array):
        self._plan = make_plan(element_dofs, element_matrix, cells, free)
        self._elements, self._dofs = len(element_dofs), len(free)
        self._layouts = {lanes: _layout(self._plan, len(lanes)) for lanes in (NARROW, WIDE)}
        self.lanes = WIDTH if 8 * self._layouts[WIDE][1] <= MAX_WIDE_BYTES else 1
        self._per_thread = threading.local()

    def _solve(self, systems: Sequence[System], lanes: Lanes) -> list[Array]:
        cell = len(lanes)
        offsets, storage = self._layouts[lanes]
        buffers = vars(self._per_thread)
        if str(cell) not in buffers:
            rows = self._plan.fronts[:, SIZE].max(), self._elements, self._dofs, self._dofs
            buffers[str(cell)] = [aligned_zeros(storage), *(aligned_zeros(n * cell) for n in rows)]
        work, known, coefficients, loads, solution = buffers[str(cell)]
        for lane in range(cell):
            system = systems[lane % len(systems)]
            coefficients[lane::cell], loads[lane::cell] = system.coefficients, system.loads
        factorize(self._plan, offsets, work, coefficients, loads, lanes, ())
        substitute(self._plan, offsets, work, known, solution, lanes, lanes)
        return [solution[lane::cell].copy() for lane in range(len(systems))]

    def solve(self, systems: Sequence[System]) -> list[Array | None]:
        solutions = []
        for first in range(0, len(systems), self.lanes):
            group = systems[first : first + self.lanes]
            if 2 * len(group) > WIDTH:
                solutions += self._solve(group, WIDE)
            else:
                solutions += [self._solve([system], NARROW)[0] for system in group]
        return [found if np.isfinite(found).all() else None for found in solutions]


class Condenser:
    """Eliminates all but the `kept` unknowns of a symmetric matrix, which may be indefinite.

    It does not pivot, so its caller must check the residual. One serves one thread.
    """

    _SIDES = (0,) * 4

    def __init__(self, element_dofs: Array, matrix: Array, cells: Array, free: Array, kept: Array):
        self._plan = make_plan(element_dofs, matrix, cells, free, kept)
        self._offsets, storage = _layout(self._plan, 1)
        self._work, self._no_loads = aligned_zeros(storage), np.zeros(len(free))
        self._known = aligned_zeros(len(self._SIDES) * self._plan.fronts[:, SIZE].max())
        self._kept = np.flatnonzero(kept)

    def condense(self, coefficients: Array) -> Array:
        """What the others add to the kept unknowns' matrix. Only the upper triangle is set."""
        factorize(self._plan, self._offsets, self._work, coefficients, self._no_loads, NARROW, (0,))
        size = len(self._kept)
        update = self._work[self._offsets[-1, 1] :][: size * (size + WIDTH)]
        return update.reshape(size, -1)[:, :size]

    def extend(self, kept: Array) -> Array:
        """Two complex solutions with no loads, as columns, from their values at the kept."""
        solution = np.zeros((len(self._no_loads), 2), complex)
        solution[self._kept] = kept
        flat = solution.view(float).ravel()
        substitute(self._plan, self._offsets, self._work, self._known, flat, NARROW, self._SIDES)
        return solution


def element_dofs(shape: Sequence[int], components: int, corners: Array | None = None) -> Array:
    """Each element's degrees of freedom in a box, corner by corner. Nodes count in C order."""
    cells = np.indices(shape).reshape(len(shape), -1).T
    corners = np.array(list(np.ndindex((2,) * len(shape)))) if corners is None else corners
    nodes = np.ravel_multi_index(tuple((cells[:, None] + corners).T), np.add(shape, 1)).T
    return (nodes[..., None] * components + np.arange(components)).reshape(len(cells), -1)


def box_solver(held: Array, matrix: Array, corners: Array | None = None) -> DirectSolver:
    """The solver of a box whose `held` is (*nodes, components)."""
    shape = [size - 1 for size in held.shape[:-1]]
    cells = np.indices(shape).reshape(len(shape), -1).T
    return DirectSolver(element_dofs(shape, held.shape[-1], corners), matrix, cells, ~held.ravel())

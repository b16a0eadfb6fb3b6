"""Solve K u = f on a grid, for one case or for many side by side."""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from engiopt_flow.physics.simd import NARROW, WIDE, WIDTH
from engiopt_flow.physics.solvers.cholesky import Lanes, factorize, substitute
from engiopt_flow.physics.solvers.plan import PIVOTS, SIZE, SLOT, make_plan
from engiopt_flow.system.arrays import Array

T = TypeVar("T")
System = tuple[Array, Array]
"""One coefficient for each element, and one load for each degree of freedom."""
Job = Generator[System, Array, T]
"""A computation that yields each system it needs solved, and is sent the solution."""

# Past this much storage for the factors, cases are solved one at a time.
MAX_WIDE_BYTES = 400e6


def _aligned(count: int) -> Array:
    """Zeros that start on a cache line, so that no full register straddles two."""
    raw = np.zeros(count + 8)
    return raw[-raw.ctypes.data % 64 // 8 :][:count]


class GridSolver:
    """A sparse Cholesky solver for one grid. The arguments are those of `make_plan`."""

    def __init__(self, element_dofs: Array, element_matrix: Array, cells: Array, free: Array):
        self._plan = make_plan(element_dofs, element_matrix, cells, free)
        self._elements, self._dofs = len(element_dofs), len(free)
        self._layouts = {lanes: self._layout(len(lanes)) for lanes in (NARROW, WIDE)}
        self._width = WIDTH if 8 * self._layouts[WIDE][1] <= MAX_WIDE_BYTES else 1
        self._per_thread = threading.local()

    def _layout(self, cell: int) -> tuple[Array, int]:
        size, pivots, slot = self._plan.fronts[:, [SIZE, PIVOTS, SLOT]].T
        panels = np.cumsum(np.r_[0, pivots * ((size - 1) * cell + WIDTH)])
        slots = np.zeros(slot.max() + 2, np.int64)
        np.maximum.at(slots, slot + 1, (size - pivots) * ((size - pivots - 1) * cell + WIDTH))
        updates = panels[-1] + np.cumsum(slots)
        return np.column_stack([panels[:-1], updates[slot]]), int(updates[-1])

    def _solve(self, systems: Sequence[System], lanes: Lanes) -> list[Array]:
        cell = len(lanes)
        offsets, storage = self._layouts[lanes]
        buffers = vars(self._per_thread)
        if str(cell) not in buffers:
            rows = self._plan.fronts[:, SIZE].max(), self._elements, self._dofs, self._dofs
            buffers[str(cell)] = [_aligned(storage), *(_aligned(n * cell) for n in rows)]
        work, known, coefficients, loads, solution = buffers[str(cell)]
        for lane in range(cell):
            coefficients[lane::cell], loads[lane::cell] = systems[lane % len(systems)]
        factorize(self._plan, offsets, work, coefficients, loads, lanes)
        substitute(self._plan, offsets, work, known, solution, lanes)
        return [solution[lane::cell].copy() for lane in range(len(systems))]

    def solve(self, systems: Sequence[System]) -> list[Array]:
        """The solution of each system, zero where it is held."""
        solutions = []
        for first in range(0, len(systems), self._width):
            group = systems[first : first + self._width]
            if 2 * len(group) > WIDTH:
                solutions += self._solve(group, WIDE)
            else:
                solutions += [self._solve([system], NARROW)[0] for system in group]
        return solutions

    def run(self, jobs: Iterable[Job[T]]) -> list[T]:
        """Each job's result. A lane takes the next job as soon as its own ends."""
        waiting: Iterator[tuple[int, Job[T]]] = enumerate(jobs)
        running: dict[int, tuple[Job[T], System]] = {}
        results: dict[int, T] = {}

        def advance(index: int, job: Job[T], solution: Array | None) -> None:
            try:
                running[index] = job, next(job) if solution is None else job.send(solution)
            except StopIteration as finished:
                running.pop(index, None)
                results[index] = finished.value

        while True:
            while len(running) < self._width and (entry := next(waiting, None)):
                advance(*entry, None)
            if not running:
                return [results[index] for index in sorted(results)]
            solutions = self.solve([system for _, system in running.values()])
            for (index, (job, _)), solution in zip(list(running.items()), solutions, strict=True):
                advance(index, job, solution)

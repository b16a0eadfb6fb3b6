"""Conjugate gradients with a multigrid preconditioner, for elasticity or heat on a grid of cubes.

The iteration is in float64 and its V-cycle in float32. A coarse element takes the mean modulus of
its eight children. Supports reach the coarse grids as springs, so they may sit on any node.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.simd import aligned_zeros
from engiopt_flow.physics.solvers import bricks
from engiopt_flow.physics.solvers.direct import DirectSolver, box_solver, element_dofs
from engiopt_flow.physics.solvers.jobs import System
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.workers import spare_threads

MAX_ITERATIONS = 2000
FALLBACK_ITERATIONS = 400
"""On a grid that the direct solver can take, it takes over after this many."""
MAX_DIRECT_WORK = 1.4e12
"""Unknowns times the squared bandwidth: 32 x 32 x 32 in elasticity, which takes about 2 GB."""
_COARSEST_WORK = 600  # the coarsest grid's factorization, in operations for each fine unknown
_SMOOTHED_RANGE = 8  # the smoother damps eigenvalues down to the largest over this
_UNKNOWNS_FOR_A_THREAD = 100_000
_REGISTER = 16  # float32 values in the widest vector register

_helpers = cache(lambda: ThreadPoolExecutor(256, "multigrid"))
_libraries = cache(ThreadpoolController)


def _band_work(shape: Sequence[int], components: int) -> float:
    nodes = np.sort(shape) + 1.0
    return components**3 * nodes.prod() * nodes[:2].prod() ** 2


@kernel(nogil=True)
def _first_step(first: int, last: int, scale: Array, step: float, right: Array, x: Array) -> None:
    scales, loads, out = scale[first:last].ravel(), right[first:last].ravel(), x[first:last].ravel()
    for n in range(len(out)):
        out[n] = np.float32(step) * scales[n] * loads[n]


@kernel(nogil=True)
def _turn(first: int, last: int, direction: Array, kept: float, correction: Array) -> None:
    directions, corrections = direction[first:last].ravel(), correction[first:last].ravel()
    for n in range(len(directions)):
        directions[n] = corrections[n] + kept * directions[n]


@kernel(nogil=True, fastmath={"reassoc", "contract"})
def _advance(
    first: int, last: int, vectors: Array, step: float, narrow: Array, dots: Array
) -> None:
    """Step along the direction, and leave the residual in `narrow` and its square in `dots`."""
    for i in range(first, last):
        solution, residual = vectors[0, i].ravel(), vectors[1, i].ravel()
        direction, product, copy = vectors[2, i].ravel(), vectors[3, i].ravel(), narrow[i].ravel()
        square = 0.0
        for n in range(len(solution)):
            solution[n] += step * direction[n]
            value = residual[n] - step * product[n]
            residual[n], copy[n] = value, value
            square += value * value
        dots[i] = square


class _Level:
    """One grid's operator in one precision, with arrays in the layout of `bricks`."""

    def __init__(self, shape: Sequence[int], components: int, law: bricks.Law, dtype: Any) -> None:
        self.shape, self.components, self.law, self._dtype = shape, components, law, dtype
        self.planes, self.rows, self.row = (size + 1 for size in shape)
        self._slots = _REGISTER * math.ceil(self.rows * self.row / _REGISTER)
        self.coefficients, self.free = self.zeros(1), self.zeros(components)
        self.nodes(self.free)[...] = 1
        self.springs = np.zeros((0, 0, 0), dtype)
        self.dots = np.zeros(self.planes)
        self._scratch: dict[int, Array] = {}

    def zeros(self, components: int, *leading: int) -> Array:
        return aligned_zeros((*leading, self.planes + 2, components, self._slots), self._dtype)

    def nodes(self, array: Array) -> Array:
        """A view as (planes, components, rows, row)."""
        return array[: self.planes, :, : self.rows * self.row].reshape(
            self.planes, -1, self.rows, self.row
        )

    def elements(self, array: Array) -> Array:
        return self.nodes(array)[:-1, 0, :-1, :-1]

    def each_slab(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a kernel on all planes, in as many threads as pay."""
        count = min(spare_threads(), self.free.size // _UNKNOWNS_FOR_A_THREAD, self.planes // 4)
        if count < 2:
            return function(0, self.planes, *arguments)
        own, *others = pairwise(self.planes * n // count for n in range(count + 1))
        pending = [_helpers().submit(function, *slab, *arguments) for slab in others]
        try:
            return function(*own, *arguments)
        finally:
            for future in pending:
                future.result()

    def sweep(self, *arguments: Any) -> None:
        """`bricks.sweep`, from `x` to `out`."""
        self.each_slab(self._sweep_slab, *arguments)

    def _sweep_slab(self, first: int, last: int, *arguments: Any) -> None:
        if first not in self._scratch:
            line = self._slots + _REGISTER * (self.row // _REGISTER + 1)
            self._scratch[first] = aligned_zeros((self.components, 8, line), self._dtype)
        grid = self.coefficients, self.springs, self.row, self.law
        bricks.sweep(first, last, self._scratch[first], grid, *arguments, self.dots)


class _Cycle:
    """The V-cycle from one grid down: `solution` becomes about K⁻¹ `right`."""

    def __init__(self, level: _Level, matrix: Array, work: float):
        self.level, self._diagonal = level, matrix.diagonal()[: level.components, None, None]
        self.right, self.solution, self._spare, self._inverse = level.zeros(level.components, 4)
        # Two Jacobi steps at the roots of a Chebyshev polynomial. No design's largest eigenvalue,
        # relative to the diagonal, passes that of a single element.
        roots = np.sqrt(matrix.diagonal())
        largest = np.linalg.eigvalsh(matrix / np.outer(roots, roots))[-1]
        ends = largest * (1 + 1 / _SMOOTHED_RANGE) / 2, largest * (1 - 1 / _SMOOTHED_RANGE) / 2
        self._steps = [1 / (ends[0] + sign * ends[1] / math.sqrt(2)) for sign in (1, -1)]
        shape = [(size + 1) // 2 for size in level.shape]
        coarse = _Level(shape, level.components, level.law, np.float32)
        coarse.springs = coarse.zeros(level.components)
        self._coarse: _Cycle | _Coarsest
        if _band_work(shape, level.components) > work:
            self._coarse = _Cycle(coarse, matrix, work)
        else:
            self._coarse = _Coarsest(coarse, matrix)

    def update(self, moduli: Array) -> None:
        level, coarse = self.level, self._coarse.level
        level.elements(level.coefficients)[...] = moduli
        padded = np.zeros([size + 2 for size in moduli.shape], np.float32)
        padded[1:-1, 1:-1, 1:-1] = moduli
        sums = padded[1:] + padded[:-1]
        sums = sums[:, 1:] + sums[:, :-1]
        sums = sums[:, :, 1:] + sums[:, :, :-1]
        diagonal, free = self._diagonal.astype(np.float32) * sums[:, None], level.nodes(level.free)
        springs = level.springs if len(level.springs) else self._spare
        if springs is self._spare:
            np.multiply(1 - free, diagonal, out=level.nodes(springs))
        np.divide(free, diagonal + level.nodes(springs), out=level.nodes(self._inverse))
        coarse.each_slab(bricks.restrict, springs, level.rows, level.row, coarse.springs)
        # A node with odd indices touches just the eight children. Twice as long, twice as stiff.
        self._coarse.update(sums[1::2, 1::2, 1::2] / 4)

    def apply(self) -> None:
        level, coarse, right = self.level, self._coarse, self.right
        x, spare, inverse, (one, two) = self.solution, self._spare, self._inverse, self._steps
        level.each_slab(_first_step, inverse, one, right, spare)
        level.sweep(spare, right, inverse, (1.0, two, 1.0), x)
        level.sweep(x, right, level.free, (0.0, 1.0, 1.0), spare)
        coarse.level.each_slab(bricks.restrict, spare, level.rows, level.row, coarse.right)
        coarse.apply()
        level.each_slab(bricks.prolong, coarse.solution, level.rows, level.row, level.free, x)
        level.sweep(x, right, inverse, (1.0, two, 1.0), spare)
        level.sweep(spare, right, inverse, (1.0, one, 1.0), x)


class _Coarsest:
    """The last grid, by a banded Cholesky factorization."""

    def __init__(self, level: _Level, matrix: Array) -> None:
        self.level = level
        self.right, self.solution = level.zeros(level.components, 2)
        places = np.arange(self.right.size).reshape(self.right.shape)
        self._places = np.moveaxis(level.nodes(places), 1, -1).ravel()
        dofs = element_dofs(level.shape, level.components)
        below, beside = np.tril_indices(len(matrix))
        self._weights, offsets = matrix[below, beside], dofs[:, below] - dofs[:, beside]
        self._band = offsets.max() + 1
        self._entries = (dofs[:, beside] * self._band + offsets).ravel()

    def update(self, moduli: Array) -> None:
        values = np.outer(moduli, self._weights).ravel()
        band = np.bincount(self._entries, values, self._band * len(self._places))
        band = band.reshape(-1, self._band).T
        # The small excess keeps a loose island from making the matrix singular in round-off.
        band[0] = band[0] * (1 + 1e-12) + self.level.springs.ravel()[self._places]
        self._factor, _ = lapack.dpbtrf(band, lower=True, overwrite_ab=True)

    def apply(self) -> None:
        solution, _ = lapack.dpbtrs(self._factor, self.right.ravel()[self._places], lower=True)
        self.solution.ravel()[self._places] = solution


class MultigridSolver:
    """Solves on a box of equal elements. Component c of a displacement points along axis c.

    `held` is (*nodes, components), with one component for heat and three for elasticity. `matrix`
    is an element's, and `law` is what an elastic one was made from.
    """

    lanes = 1

    def __init__(self, held: Array, matrix: Array, law: bricks.Law = (0, 0, 1, 1, 1)) -> None:
        self._held, self._matrix, self._law = held, matrix, law
        self._shape, components = tuple(size - 1 for size in held.shape[:3]), held.shape[3]
        # The longest axis comes first: threads share it, and it leaves the narrowest band.
        self._axes = np.argsort(np.negative(self._shape), kind="stable")
        self._components = self._axes if components == 3 else np.zeros(1, int)
        self._allocate()
        self._busy = Lock()
        self.iterations = 0
        """Those of the latest solve."""

    def _allocate(self) -> None:
        held, components = self._held, len(self._components)
        law: Any = tuple(map(float, (*self._law[:2], *np.array(self._law[2:])[self._axes])))
        places = np.arange(8 * components).reshape(2, 2, 2, components).transpose(*self._axes, 3)
        order = places[..., self._components].ravel()
        matrix = self._matrix[np.ix_(order, order)]
        shape = [self._shape[axis] for axis in self._axes]
        self._exact, rough = (_Level(shape, components, law, t) for t in (np.float64, np.float32))
        self._put(~held, self._exact.free)
        rough.free[...] = self._exact.free
        self._cycle = _Cycle(rough, matrix, max(_COARSEST_WORK * held.size, 1e6))
        self._vectors = self._exact.zeros(components, 4)

    def solve(self, systems: Sequence[System]) -> list[Array | None]:
        # LAPACK's round-off would change with its threads.
        with self._busy, _libraries().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            return [self._solve(system) for system in systems]

    def energies(self, solution: Array) -> Array:
        """u'ku of each element, for a coefficient of one."""
        level = self._exact
        with self._busy:
            self._put(solution, self._vectors[0])
            bricks.energies(self._vectors[0], level.row, level.law, out := level.zeros(1))
        return np.ascontiguousarray(level.elements(out).transpose(np.argsort(self._axes)))

    @cached_property
    def _direct(self) -> DirectSolver:
        return box_solver(self._held, self._matrix)

    def _solve(self, system: System) -> Array | None:
        has_fallback = _band_work(self._shape, len(self._components)) <= MAX_DIRECT_WORK
        solution = self._iterate(system, FALLBACK_ITERATIONS if has_fallback else MAX_ITERATIONS)
        if solution is None and has_fallback:
            [solution] = self._direct.solve([system])
        return solution

    def _put(self, values: Array, array: Array) -> None:
        turned = values.reshape(self._held.shape).transpose(3, *self._axes)
        for place, component in enumerate(self._components):
            self._exact.nodes(array)[:, place] = turned[component]

    def _get(self, array: Array) -> Array:
        values = np.empty(self._held.shape)
        for place, component in enumerate(self._components):
            values.transpose(3, *self._axes)[component] = self._exact.nodes(array)[:, place]
        return values.ravel()

    def _iterate(self, system: System, limit: int) -> Array | None:
        level, cycle = self._exact, self._cycle
        solution, residual, direction, product = self._vectors
        # Sizes near one keep float32 in range, whatever the units.
        stiffest = system.coefficients.max()
        moduli = system.coefficients.reshape(self._shape).transpose(self._axes) / stiffest
        level.elements(level.coefficients)[...] = moduli
        cycle.update(moduli)
        solution[...] = direction[...] = 0
        self._put(system.loads, residual)
        residual *= level.free
        size = math.sqrt(np.einsum("ijk,ijk", residual, residual))
        if not size:
            return self._get(solution)
        residual /= size

        def step(descent: float) -> float:
            """Go to the lowest energy along the direction, and return the residual's norm."""
            level.sweep(direction, direction, level.free, (0.0, -1.0, 0.0), product)
            curvature = level.dots.sum()
            length = descent / curvature if curvature else 0.0
            level.each_slab(_advance, self._vectors, length, cycle.right, level.dots)
            return math.sqrt(level.dots.sum())

        if system.guess is not None:
            self._put(system.guess, direction)
        left, previous = step(np.einsum("ijk,ijk", residual, direction)), np.inf
        self.iterations = 0
        while left > system.tolerance and self.iterations < limit:
            cycle.apply()
            descent = cycle.level.dots.sum()
            level.each_slab(_turn, direction, descent / previous, cycle.solution)
            left, previous = step(descent), descent
            self.iterations += 1
        if not math.isfinite(left):
            self._allocate()  # NaN has reached the padding, where no solve would overwrite it
        return self._get(solution) * (size / stiffest) if left <= system.tolerance else None

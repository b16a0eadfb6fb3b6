"""Multifrontal Cholesky kernels, for one case or for one case in each lane of a register.

A matrix entry is a *cell* of `len(lanes)` float64 values. With full-width cells a register holds
one entry of several cases; with single cells it holds several entries of one row. Both do the
same operations on each entry in the same order, so a case's result does not depend on its
company, bit for bit. Fronts are upper triangles stored by rows, with 1 / pivot on the diagonal.

For an indefinite matrix, `signed` is a tuple that is not empty, and the diagonal also carries each
pivot's sign. Like a width, its length is known when a kernel is compiled.
"""

from typing import Any

import numpy as np
from numba import njit

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.simd import (
    WIDE,
    WIDTH,
    add,
    fill,
    inverse_root,
    less_product,
    load,
    multiply,
    prefetch,
    sign,
    store,
    widen,
)
from engiopt_flow.physics.solvers.plan import LEFT, PIVOTS, RIGHT, SIZE, START, Plan
from engiopt_flow.system.arrays import Array

Lanes = tuple[int, ...]
Four = tuple[Any, Any, Any, Any]
Block = tuple[int, int, int]  # a front's origin and row stride, and the row where the block stops

# These never allocate, and counting references on every call would cost more than their work.
_helper = njit(_nrt=False, forceinline=True, error_model="numpy")


@_helper
def _load_four(work: Array, offsets: Four, shift: int, width: Lanes) -> Four:
    return (
        load(work, offsets[0] + shift, width),
        load(work, offsets[1] + shift, width),
        load(work, offsets[2] + shift, width),
        load(work, offsets[3] + shift, width),
    )


@_helper
def _store_four(work: Array, offsets: Four, shift: int, values: Four) -> None:
    store(work, offsets[0] + shift, values[0])
    store(work, offsets[1] + shift, values[1])
    store(work, offsets[2] + shift, values[2])
    store(work, offsets[3] + shift, values[3])


@_helper
def _less_outer(totals: Four, factors: Four, vector: Any) -> Four:
    return (
        less_product(totals[0], widen(factors[0], WIDE), vector),
        less_product(totals[1], widen(factors[1], WIDE), vector),
        less_product(totals[2], widen(factors[2], WIDE), vector),
        less_product(totals[3], widen(factors[3], WIDE), vector),
    )


@_helper
def _factors(work: Array, at: Four, row: int, pivot: int, lanes: Lanes, signed: Lanes) -> Four:
    a, b, c, d = _load_four(work, at, row, lanes)
    if len(signed):
        unit = sign(load(work, row + pivot * len(lanes), lanes))
        return multiply(a, unit), multiply(b, unit), multiply(c, unit), multiply(d, unit)
    return a, b, c, d


@_helper
def _update(
    work: Array,
    rows: Four,
    at: Four,
    end: int,
    panel: int,
    stride: int,
    depth: int,
    lanes: Lanes,
    signed: Lanes,
) -> None:
    """Subtract the panel's first `depth` rows from four rows, whose diagonals lie `at`."""
    column = at[0]
    while column + 2 * WIDTH < end:
        first = _load_four(work, rows, column, WIDE)
        second = _load_four(work, rows, column + WIDTH, WIDE)
        third = _load_four(work, rows, column + 2 * WIDTH, WIDE)
        pivot_row = panel
        for pivot in range(depth):
            factors = _factors(work, at, pivot_row, pivot, lanes, signed)
            first = _less_outer(first, factors, load(work, pivot_row + column, WIDE))
            second = _less_outer(second, factors, load(work, pivot_row + column + WIDTH, WIDE))
            third = _less_outer(third, factors, load(work, pivot_row + column + 2 * WIDTH, WIDE))
            pivot_row += stride
        _store_four(work, rows, column, first)
        _store_four(work, rows, column + WIDTH, second)
        _store_four(work, rows, column + 2 * WIDTH, third)
        column += 3 * WIDTH
    # What is left is up to two registers wide. One at a time would wait on each multiply-add.
    if column + WIDTH < end:
        first = _load_four(work, rows, column, WIDE)
        second = _load_four(work, rows, column + WIDTH, WIDE)
        pivot_row = panel
        for pivot in range(depth):
            factors = _factors(work, at, pivot_row, pivot, lanes, signed)
            first = _less_outer(first, factors, load(work, pivot_row + column, WIDE))
            second = _less_outer(second, factors, load(work, pivot_row + column + WIDTH, WIDE))
            pivot_row += stride
        _store_four(work, rows, column, first)
        _store_four(work, rows, column + WIDTH, second)
    elif column < end:
        first = _load_four(work, rows, column, WIDE)
        pivot_row = panel
        for pivot in range(depth):
            factors = _factors(work, at, pivot_row, pivot, lanes, signed)
            first = _less_outer(first, factors, load(work, pivot_row + column, WIDE))
            pivot_row += stride
        _store_four(work, rows, column, first)


@_helper
def _factor_above(
    work: Array, place: int, up: int, stride: int, lanes: Lanes, signed: Lanes
) -> Any:
    """The entry `up` rows above a diagonal's `place`, with the sign of that row's pivot."""
    factor = load(work, place - up * stride, lanes)
    if len(signed):
        return multiply(factor, sign(load(work, place - up * (stride + len(lanes)), lanes)))
    return factor


@_helper
def _finish_pivot(
    work: Array, row: int, at: int, end: int, stride: int, above: int, lanes: Lanes, signed: Lanes
) -> None:
    """Subtract the `above` rows of the same block from a pivot row, and scale it."""
    diagonal = load(work, row + at, lanes)
    for back in range(above):
        factor = _factor_above(work, row + at, above - back, stride, lanes, signed)
        entry = load(work, row + (back - above) * stride + at, lanes)
        diagonal = less_product(diagonal, factor, entry)
    unit = sign(diagonal) if len(signed) else fill(1.0, lanes)
    scale = inverse_root(multiply(diagonal, unit))
    column = at + len(lanes)
    while column < end:
        total = load(work, row + column, WIDE)
        for back in range(above):
            earlier = row + (back - above) * stride
            spread = widen(_factor_above(work, row + at, above - back, stride, lanes, signed), WIDE)
            total = less_product(total, spread, load(work, earlier + column, WIDE))
        prefetch(work, row + column + 4 * stride)  # the factors do not fit in the cache
        store(work, row + column, multiply(total, widen(scale, WIDE)))
        column += WIDTH
    store(work, row + at, multiply(scale, unit))


@_helper
def _add_child(
    plan: Plan, work: Array, child: int, update: int, taken: int, block: Block, lanes: Lanes
) -> int:
    """Add the rows of a child's update that fall in a block; return how many are now taken."""
    cell = len(lanes)
    origin, stride, stop = block
    start = plan.fronts[child, START] + plan.fronts[child, PIVOTS]
    size = plan.fronts[child, SIZE] - plan.fronts[child, PIVOTS]
    while plan.in_parent[np.uint64(start + taken)] < stop:
        row = origin + np.int64(plan.in_parent[np.uint64(start + taken)]) * stride
        source = update + taken * (size * cell + WIDTH - cell)
        for column in range(taken, size):
            target = row + np.int64(plan.in_parent[np.uint64(start + column)]) * cell
            value = load(work, source + column * cell, lanes)
            store(work, target, add(load(work, target, lanes), value))
        taken += 1
    return taken


@_helper
def _add_entries(
    plan: Plan, work: Array, row: int, rank: int, coefficients: Array, lanes: Lanes
) -> None:
    for entry in range(np.uint64(plan.entry_start[rank]), np.uint64(plan.entry_start[rank + 1])):
        target = row + np.int64(plan.entry_column[entry]) * len(lanes)
        coefficient = load(coefficients, np.int64(plan.entry_element[entry]) * len(lanes), lanes)
        weight = fill(-plan.entry_weight[entry], lanes)
        store(work, target, less_product(load(work, target, lanes), weight, coefficient))


@kernel(_nrt=False, error_model="numpy")
def factorize(
    plan: Plan,
    offsets: Array,
    work: Array,
    coefficients: Array,
    loads: Array,
    lanes: Lanes,
    signed: Lanes,
) -> None:
    """Factorize into `work`. `offsets` holds where each front's panel and update begin."""
    cell = len(lanes)
    rank = 0
    for front in range(len(plan.fronts)):
        size, pivots = plan.fronts[front, SIZE], plan.fronts[front, PIVOTS]
        left, right = plan.fronts[front, LEFT], plan.fronts[front, RIGHT]
        end = size * cell
        panel, panel_stride = offsets[front, 0], end + WIDTH - cell
        first = from_left = from_right = 0
        while first < size - 1:
            if first < pivots:
                origin, stride, stop = panel, panel_stride, min(first + 4, pivots)
            else:
                stride, stop = panel_stride - pivots * cell, min(first + 4, size - 1)
                origin = offsets[front, 1] - pivots * (stride + cell)
            for row in range(first, stop):
                column = first * cell
                while column < end:
                    store(work, origin + row * stride + column, fill(0.0, WIDE))
                    column += WIDTH
                # Stale values in the padding could decay into slow denormals.
                store(work, origin + row * stride + end - cell, fill(0.0, WIDE))
            if left >= 0:
                block = (origin, stride, stop)
                from_left = _add_child(plan, work, left, offsets[left, 1], from_left, block, lanes)
                from_right = _add_child(
                    plan, work, right, offsets[right, 1], from_right, block, lanes
                )
            for row in range(first, min(stop, pivots)):
                _add_entries(plan, work, origin + row * stride, rank, coefficients, lanes)
                target = origin + row * stride + end - cell
                force = load(loads, plan.dofs[rank] * cell, lanes)
                store(work, target, add(load(work, target, lanes), force))
                rank += 1
            # A short block repeats its last row, which then gets the same value twice.
            a, b, c, d = first, min(first + 1, stop - 1), min(first + 2, stop - 1), stop - 1
            rows = (
                origin + a * stride,
                origin + b * stride,
                origin + c * stride,
                origin + d * stride,
            )
            at = a * cell, b * cell, c * cell, d * cell
            if min(first, pivots) > 0:
                _update(work, rows, at, end, panel, panel_stride, min(first, pivots), lanes, signed)
            for row in range(first, min(stop, pivots)):
                _finish_pivot(
                    work, origin + row * stride, row * cell, end, stride, row - first, lanes, signed
                )
            first = stop


@kernel(_nrt=False, error_model="numpy")
def substitute(
    plan: Plan,
    offsets: Array,
    work: Array,
    known: Array,
    solution: Array,
    lanes: Lanes,
    sides: Lanes,
) -> None:
    """Back-substitute into `solution`, whose cells hold `len(sides)` values for each unknown.

    Those are one for each lane, or several solutions of a single case. `known` is scratch.
    """
    cell, count = len(lanes), len(sides)
    for front in range(len(plan.fronts) - 1, -1, -1):
        start, pivots = plan.fronts[front, START], plan.fronts[front, PIVOTS]
        last = plan.fronts[front, SIZE] - 1
        for column in range(pivots, last):
            dof = plan.dofs[plan.columns[start + column]]
            store(known, column * count, load(solution, dof * count, sides))
        for pivot in range(pivots - 1, -1, -1):
            row = offsets[front, 0] + pivot * (last * cell + WIDTH)
            # Two running sums hide the latency of the multiply-add.
            even, odd = widen(load(work, row + last * cell, lanes), sides), fill(0.0, sides)
            for column in range(last - 1, pivot, -1):
                entry = widen(load(work, row + column * cell, lanes), sides)
                even, odd = odd, less_product(even, entry, load(known, column * count, sides))
            value = multiply(add(even, odd), widen(load(work, row + pivot * cell, lanes), sides))
            store(known, pivot * count, value)
            store(solution, plan.dofs[plan.columns[start + pivot]] * count, value)

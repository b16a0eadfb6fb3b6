"""How optimizers meet solvers.

An optimizer is a Python generator, a *job*. It yields each linear system that it needs solved and
is sent the solution, so that one solver can serve several cases at once.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from engiopt_flow.system.arrays import Array

T = TypeVar("T")


class NotConvergedError(Exception):
    """Raised inside a job in place of a solution that could not be trusted."""


class Solver(Protocol):
    """Solves K u = loads on one grid, where K sums a coefficient times each element's matrix."""

    lanes: int
    """How many systems it solves best at once."""

    def solve(self, systems: Sequence["System"]) -> Sequence[Array | None]:
        """The solution of each system, zero where it is held. None if it was not found."""


class System(NamedTuple):
    solver: Solver
    coefficients: Array
    """One for each element, flat."""
    loads: Array
    """One for each degree of freedom, flat."""
    guess: Array | None = None
    """Where an iterative solver starts."""
    tolerance: float = 1e-6
    """Its largest residual, as a share of the loads."""


Job = Generator[System, Array, T]


def run(jobs: Iterable[Job[T]]) -> list[T]:
    """Each job's result. A lane takes the next job as soon as its own ends."""
    waiting = enumerate(jobs)
    running: dict[int, tuple[Job[T], System]] = {}
    results: dict[int, T] = {}

    def advance(index: int, job: Job[T], solution: Array | None) -> None:
        try:
            if index not in running:
                system = next(job)
            elif solution is None:
                system = job.throw(NotConvergedError("the linear solver did not converge"))
            else:
                system = job.send(solution)
            running[index] = job, system
        except StopIteration as finished:
            running.pop(index, None)
            results[index] = finished.value

    def has_room() -> bool:
        return all(len(running) < system.solver.lanes for _, system in running.values())

    while True:
        while has_room() and (entry := next(waiting, None)):
            advance(*entry, None)
        if not running:
            return [results[index] for index in sorted(results)]
        for solver in dict.fromkeys(system.solver for _, system in running.values()):
            due = [index for index, (_, system) in running.items() if system.solver is solver]
            solutions = solver.solve([running[index][1] for index in due])
            for index, solution in zip(due, solutions, strict=True):
                advance(index, running[index][0], solution)


def or_nan(job: Job[T]) -> Job[T | float]:
    """The job's result, or NaN if one of its solves does not converge."""
    try:
        return (yield from job)
    except NotConvergedError:
        return math.nan

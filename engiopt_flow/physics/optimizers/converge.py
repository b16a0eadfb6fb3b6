"""The optimizer for real designs: it keeps a warm start and scores the design it returns."""

from collections.abc import Callable

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.optimizers.optimality import OptimalityCriteria
from engiopt_flow.physics.solvers.jobs import Job, NotConvergedError
from engiopt_flow.system import progress
from engiopt_flow.system.arrays import Array

FEASIBLE_EXCESS = 1e-4
"""A design is feasible up to this share over its volume."""
WINDOW = 3
"""The objective has settled when its mean relative fall over this many steps is small."""
STALE_STEPS = 15


def has_converged(objectives: list[float], tolerance: float, window: int = WINDOW) -> bool:
    if len(objectives) <= window:
        return False
    recent, best = objectives[-window - 1 :], min(objectives)
    flat = max(recent) - min(recent) <= window * tolerance * abs(best)
    # An iteration that only oscillates never turns flat, so a stale record also ends it.
    earlier = objectives[: 1 - STALE_STEPS] if len(objectives) > STALE_STEPS else [np.inf]
    return flat or min(earlier) <= best + tolerance * abs(best)


def converge(
    variables: Array,
    analyse: Callable[[Array], Job[tuple[float, Array, Array]]],
    volume_of: Callable[[Array], float],
    volume: float,
    *,
    move: float,
    max_iter: int,
    tolerance: float,
    lowest: float = 0.0,
    window: int = WINDOW,
) -> Job[Trajectory]:
    """Run optimality criteria. `analyse` gives the objective, the benefits and the design."""

    def too_heavy(candidate: Array) -> bool:
        return volume_of(candidate) > volume

    precision = FEASIBLE_EXCESS / 10
    rule = OptimalityCriteria(move, precision, lowest)
    if too_heavy(variables):
        # With equal benefits the update is a plain rescaling, which makes the start feasible.
        variables = OptimalityCriteria(1.0, precision, lowest).update(
            variables, np.ones_like(variables), too_heavy
        )
    objectives: list[float] = []
    volumes = []
    best, best_design = np.inf, variables
    failure: str | None = (
        f"The objective had not settled after {max_iter} solver calls. Raise --max-iter"
    )
    for _ in range(max_iter):
        try:
            objective, benefit, design = yield from analyse(variables)
        except NotConvergedError as error:
            failure = f"After {len(objectives)} calls, {error}. Allow more material"
            break
        objectives.append(objective)
        volumes.append(volume_of(variables))
        if objective < best and volumes[-1] <= volume * (1 + FEASIBLE_EXCESS):
            best, best_design = objective, design
        progress.detail(f"call {len(objectives)}")
        if has_converged(objectives, tolerance, window) and np.isfinite(best):
            failure = None
            break
        benefit = benefit.clip(0)  # heat can make material a burden
        variables = rule.update(variables, benefit / max(benefit.max(), 1e-300), too_heavy)
    return Trajectory(np.array(objectives), np.array(volumes), best_design, best, failure)

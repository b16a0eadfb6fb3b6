"""EngiBench's HeatConduction2D: four quirks over the correct physics of `heat`.

The paper's numbers include all four, so the benchmark keeps them. `engiopt design` does not.
"""

from functools import lru_cache

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.equations.heat import Plate, lumped_mass
from engiopt_flow.physics.optimizers.ipopt import Ipopt
from engiopt_flow.physics.solvers.jobs import run
from engiopt_flow.system.arrays import Array

# Quirk 4: the gradient is integrated with this rule, and the objective with another.
DEGREE_FOUR = np.array(
    [
        (*np.roll([1 - 2 * point, point, point], turn), weight)
        for point, weight in [
            (0.091576213509771, 0.109951743655322),
            (0.445948490915965, 0.223381589678011),
        ]
        for turn in range(3)
    ]
)


def misread(design: Array) -> Array:
    """Quirk 1: `int(x / h)` rounds down, so a few rows and columns repeat the one before."""
    cells = len(design) - 1
    index = (np.arange(cells + 1) / cells / (1.0 / cells)).astype(int)
    return design[np.ix_(index, index)]


def push_inside(density: Array) -> Array:
    """Quirk 2: simulating is IPOPT with no iterations, which moves a start off its bounds."""
    return np.clip(density, 0.00999999, 0.9900000099)


def analyse(plate: Plate, density: Array) -> tuple[float, Array]:
    """The objective, and the inexact gradient of quirk 4."""
    return run([plate.analyse(density, DEGREE_FOUR)])[0]


def simulate(plate: Plate, design: Array) -> float:
    """What EngiBench's `simulate` returns."""
    return analyse(plate, push_inside(misread(design)))[0]


@lru_cache(maxsize=2)
def _ipopt(nodes: int, max_iter: int, stop_early: bool) -> Ipopt:
    return Ipopt(lumped_mass(nodes), max_iter, stop_early)


def refine(
    plate: Plate, start: Array | None, volume: float, max_iter: int, stop_early: bool = True
) -> Trajectory:
    """What EngiBench's `optimize` does. Its dataset was made without the early stop."""
    start = np.full(plate.mass.shape, volume) if start is None else misread(start)
    # Quirk 3: a gradient belongs to the last design scored, whichever design it is asked for.
    # IPOPT asks for the first one before it has scored the pushed start.
    _, gradient = analyse(plate, start)
    volume_by_objective: dict[float, float] = {}

    def objective(density: Array) -> float:
        nonlocal gradient
        value, gradient = analyse(plate, density)
        volume_by_objective[value] = plate.volume(density)
        return value

    solver = _ipopt(len(start), max_iter, stop_early)
    design, objectives, failure = solver.minimize(objective, lambda _: gradient, start, volume)
    volumes = [volume_by_objective.get(value, np.nan) for value in objectives]
    return Trajectory(np.array(objectives), np.array(volumes), design, failure=failure)

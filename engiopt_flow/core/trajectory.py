"""What an optimizer did with one start."""

from dataclasses import dataclass

from engiopt_flow.system.arrays import Array


@dataclass(frozen=True)
class Trajectory:
    objectives: Array
    """One value for each solver call; `objectives[0]` is the start's."""
    volumes: Array
    """The volume fraction at each of those steps."""
    design: Array
    """The optimizer's result."""
    objective: float | None = None
    """The objective of `design` itself. `Task.optimize` knows it; `Task.refine` does not."""
    failure: str | None = None
    """Why the optimizer gave up, if it did."""

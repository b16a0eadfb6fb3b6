"""What an optimizer did with one start."""

from collections.abc import Mapping
from dataclasses import dataclass, field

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
    components: Mapping[str, Array] = field(default_factory=dict)
    """What the objective is made of at each step, under EngiBench's names and with its signs."""

"""What a part's solid does under each load case, in mm, N and MPa."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from engiopt_flow.core.grids import nodes_of
from engiopt_flow.system.arrays import Array

if TYPE_CHECKING:
    from engiopt_flow.parts.setup import Setup


@dataclass(frozen=True)
class Response:
    compliance: float
    displacement: Array
    """At each node that touches solid, and zero elsewhere."""
    stress: Array
    """Von Mises, at the centre of each element that is at least half solid, and zero elsewhere."""

    def summary(self) -> dict[str, float]:
        deflection = float(np.linalg.norm(self.displacement, axis=-1).max())
        return {
            "compliance": self.compliance,
            "deflection": deflection,
            "stress": float(self.stress.max()),
        }


@dataclass(frozen=True)
class Analysis:
    setup: "Setup"
    filled: Array
    """The solid's share of each element."""
    cases: dict[str, Response]

    @property
    def compliance(self) -> float:
        return sum(case.compliance for case in self.cases.values())


def analyse(setup: "Setup", filled: Array) -> Analysis:
    """An element that the surface cuts is as stiff as its solid share."""
    from engiopt_flow.physics.equations.elasticity import VOID_STIFFNESS, von_mises
    from engiopt_flow.physics.solvers.jobs import or_nan, run

    solid, cases = filled >= 0.5, {}
    for name, loading in setup.loadings(1e-6).items():
        [found] = run([or_nan(loading.analyse(filled.clip(VOID_STIFFNESS)))])
        if not isinstance(found, tuple):
            cases[name] = Response(
                np.inf, np.full(setup.held.shape, np.inf), np.full(solid.shape, np.inf)
            )
            continue
        displacement = loading.displacement() / setup.stiffness
        stress = von_mises(displacement, setup.material) * setup.modulus / setup.element
        moved = displacement * nodes_of(solid)[..., None]
        cases[name] = Response(found[0] / setup.stiffness, moved, stress * solid)
    return Analysis(setup, filled, cases)

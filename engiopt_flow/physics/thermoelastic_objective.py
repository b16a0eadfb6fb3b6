"""The weighted sum of a heated body's structural and thermal compliance, and its gradient."""

from dataclasses import dataclass, field

import numpy as np

from engiopt_flow.core.grids import over_corners
from engiopt_flow.physics.equations.thermoelastic import HEAT, HeatedBody
from engiopt_flow.physics.solvers.jobs import Job
from engiopt_flow.system.arrays import Array

_VOID_CONDUCTOR = {2: 0.02, 3: 0.0}
"""By the number of axes: added to a density before it is raised to a conductivity."""


@dataclass(frozen=True)
class _State:
    stiffness: Array
    conductivity: Array
    temperature: Array
    flows: Array
    pushes: Array
    displacement: Array
    energy: Array
    structural: float


@dataclass(frozen=True)
class Thermoelastic:
    """The correct physics. At a `weight` of one, heat strains nothing."""

    body: HeatedBody
    weight: float
    penalty: float
    compliances: list[tuple[float, float]] = field(default_factory=list)
    """The structural and the thermal one, of each solve so far."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.body.shape

    @property
    def _expansion(self) -> float:
        return float(self.weight < 1)

    def objective(self, design: Array) -> Job[float]:
        return self._total((yield from self._solve(design.ravel())))

    def benefits(self, design: Array) -> Job[tuple[float, Array]]:
        x = design.ravel()
        state = yield from self._solve(x)
        falls = yield from self._falls(x, state)
        return self._total(state), falls.reshape(self.shape)

    def pictures(self, design: Array) -> Job[Array]:
        """(4, *shape) fields of about unit size: benefit, strain energy, heat flux, temperature."""
        x = design.ravel()
        state = yield from self._solve(x)
        falls = yield from self._falls(x, state)
        flux = self.body.dots(state.flows, state.temperature)
        # These span decades, and only their ratios within a case matter.
        spread = [
            np.arcsinh(10 * f / np.abs(f).mean()) / 2 - 1 for f in (falls, state.energy, flux)
        ]
        nodes = state.temperature.reshape(np.add(self.shape, 1))
        warmth = over_corners(np.add, nodes).ravel()
        return np.reshape([*spread, warmth / warmth.max()], (-1, *self.shape))

    def _solve(self, x: Array) -> Job[_State]:
        body, base = self.body, x + _VOID_CONDUCTOR[len(self.shape)]
        stiffness, conductivity = (
            (x * x * x, base * base * base)
            if self.penalty == 3
            else (x**self.penalty, base**self.penalty)
        )
        temperature = yield from body.conduct(conductivity, np.full(len(body.sinks), HEAT), "heat")
        pushes = body.pushes(temperature)
        loads = (self.weight > 0) * body.force + self._expansion * body.assembled(pushes, stiffness)
        displacement, energy = yield from body.deform(stiffness, loads)
        # Equal to u'Ku for an exact solution. This form's error is an iterative one's squared.
        structural = float(2 * (loads * displacement).sum() - (stiffness * energy).sum())
        flows = body.flows(temperature)
        return _State(
            stiffness, conductivity, temperature, flows, pushes, displacement, energy, structural
        )

    def _total(self, state: _State) -> float:
        self.compliances.append((state.structural, thermal := self._thermal(state)))
        return self.weight * state.structural + (1 - self.weight) * thermal

    def _thermal(self, state: _State) -> float:
        return HEAT * float(state.temperature.sum())

    def _strain_sources(self, state: _State) -> Array:
        """How the structural compliance changes with each temperature, if heat strains the body."""
        return 2 * self.body.assembled(self.body.swellings(state.displacement), state.stiffness)

    def _falls(self, x: Array, state: _State) -> Job[Array]:
        body, weight, coupled = self.body, self.weight, self.weight * self._expansion
        sources = coupled * self._strain_sources(state) + (1 - weight) * HEAT
        adjoint = yield from body.conduct(state.conductivity, sources, "adjoint")
        strain = weight * state.energy - 2 * coupled * body.dots(state.pushes, state.displacement)
        heat = body.dots(state.flows, adjoint) * x / (x + _VOID_CONDUCTOR[len(self.shape)])
        return self.penalty * (state.stiffness * strain + state.conductivity * heat)


class EngiBenchThermoelastic(Thermoelastic):
    """With EngiBench's departures, which its iterates and scores need.

    In 2D, heat strains the body twice as much as it should, and the thermal compliance leaves out
    what void conducts. The gradient leaves out both that and the thermal load's own derivative,
    and weights the coupling as a thermal term.
    """

    @property
    def _expansion(self) -> float:
        return self._doubling * (self.weight < 1)

    @property
    def _doubling(self) -> float:
        return 2.0 if len(self.shape) == 2 else 1.0

    def _thermal(self, state: _State) -> float:
        if len(self.shape) == 3:
            return super()._thermal(state)
        return float((state.stiffness * self.body.dots(state.flows, state.temperature)).sum())

    def _falls(self, x: Array, state: _State) -> Job[Array]:
        body, falls = self.body, self.weight * state.energy
        if self.weight < 1:
            sources = self._doubling * self._strain_sources(state)
            # At a sink, its adjoint is not zero but that node's source.
            at_sinks = sources * body.sinks
            sources += HEAT - body.assembled(body.flows(at_sinks), state.conductivity)
            adjoint = at_sinks + (yield from body.conduct(state.conductivity, sources, "adjoint"))
            falls += (1 - self.weight) * body.dots(state.flows, adjoint)
        return self.penalty * state.stiffness * falls

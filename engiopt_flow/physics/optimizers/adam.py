"""Photonic design: Adam on a blurred density, under a projection that sharpens step by step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.equations.waves import FREE, Wave, splitter, wave
from engiopt_flow.physics.filters import disc_mean
from engiopt_flow.system import progress
from engiopt_flow.system.arrays import Array

OVERLAP = "total_overlap"


class Adam:
    """Call `direction` with each gradient in turn."""

    def __init__(self) -> None:
        self._count = 0
        self._mean: Array | float = 0.0
        self._square: Array | float = 0.0

    def direction(self, gradient: Array) -> Array:
        self._count += 1
        self._mean = 0.9 * self._mean + (1 - 0.9) * gradient
        self._square = 0.999 * self._square + (1 - 0.999) * gradient * gradient
        spread = np.sqrt(self._square / (1 - 0.999**self._count))
        return self._mean / (1 - 0.9**self._count) / (spread + 1e-8)


@dataclass(frozen=True)
class Demultiplexer:
    """One problem, as EngiBench's version 1 has it. Scores are to be maximized."""

    shape: tuple[int, ...]
    lambda1: float
    lambda2: float
    blur_radius: int
    penalty_weight: float = 1e-3
    step_size: float = 0.1
    eta: float = 0.5
    initial_beta: float = 1.0
    max_beta: float = 300.0

    def fields(self, design: Array) -> list[Array]:
        """Ez at each wavelength."""
        return [light.field(design) for light in self._waves()]

    def simulate(self, design: Array) -> float:
        return self._overlap(design)[0] - self._penalty(design)[0]

    def refine(self, start: Array | None, steps: int) -> Trajectory:
        """EngiBench's iterates: the start's score, then those of `steps` steps."""
        design = variables = self._variables(start)
        history = [(self.simulate(variables), variables.mean())]
        for score, design in self._ascend(variables, steps, lambda _: 1.0):
            history.append((score, design.mean()))
        return _trajectory(history, design)

    def optimize(self, start: Array | None, steps: int) -> Trajectory:
        """The best design of the last quarter, where it is nearly binary.

        Steps shrink as the projection sharpens, since full ones can wreck a finished design.
        """
        history: list[tuple[float, float]] = []
        best = -np.inf, self._variables(start)
        for score, design in self._ascend(best[1], steps, lambda beta: min(1, 10 / beta)):
            history.append((score, design.mean()))
            progress.detail(f"call {len(history)}")
            if len(history) > 0.75 * steps and score > best[0]:
                best = score, design
        return _trajectory(history, best[1], -best[0])

    def _ascend(
        self, variables: Array, steps: int, damping: Callable[[float], float]
    ) -> Iterator[tuple[float, Array]]:
        adam, variables = Adam(), variables.copy()
        for step in range(1, steps + 1):
            beta = self._beta(step / steps)
            design, pull_back = self.project(variables, beta)
            (overlap, rise), (penalty, cost) = self._overlap(design), self._penalty(design)
            gradient = pull_back(rise - cost * design[FREE])
            yield overlap - penalty, design
            move = self.step_size * damping(beta) * adam.direction(gradient)
            variables[FREE] = np.clip(variables[FREE] + move, 0, 1)

    def project(self, variables: Array, beta: float) -> tuple[Array, Callable[[Array], Array]]:
        """The physical design, and what carries a gradient on its free cells back."""
        design, radius = splitter(self.shape).regions.impose(variables), self.blur_radius
        near = np.s_[30 - radius : radius - 30, 30 - radius : radius - 30]
        blurred = disc_mean(design[near], radius)[radius:, radius:]
        rows, columns = design[FREE].shape
        step = np.tanh(beta * (blurred[:rows, :columns] - self.eta))
        low = np.tanh(beta * self.eta)
        span = low + np.tanh(beta * (1 - self.eta))
        design[FREE] = (low + step) / span
        return design, lambda rise: disc_mean(rise * (beta / span) * (1 - step * step), radius)

    def _variables(self, start: Array | None) -> Array:
        if start is not None:
            return start
        grey = 0.5 + 0.001 * np.random.default_rng(0).standard_normal(self.shape)
        return (grey * splitter(self.shape).regions.free).astype(np.float32).astype(np.float64)

    def _beta(self, done: float) -> float:
        return self.initial_beta + (self.max_beta - self.initial_beta) * done**2

    def _waves(self) -> list[Wave]:
        return [wave(self.shape, self.lambda1, 1), wave(self.shape, self.lambda2, 2)]

    def _overlap(self, design: Array) -> tuple[float, Array]:
        """The product of both ports' readings, and its gradient on the free cells."""
        (first, by_first), (second, by_second) = (light.overlap(design) for light in self._waves())
        overlap = 1e12 * first * second
        return overlap, overlap * (by_first + by_second)

    def _penalty(self, values: Array) -> tuple[float, float]:
        """The penalty, and its gradient as a multiple of the values."""
        norm = float(np.sqrt((values * values).sum()))
        return self.penalty_weight * norm, self.penalty_weight / (norm or 1)


class FirstDemultiplexer(Demultiplexer):
    """EngiBench's version 0: it filters what it simulates, and thresholds what it returns."""

    def fields(self, design: Array) -> list[Array]:
        return super().fields(self.project(design, self.max_beta)[0])

    def simulate(self, design: Array) -> float:
        return self._overlap(self.project(design, self.max_beta)[0])[0] - self._penalty(design)[0]

    def refine(self, start: Array | None, steps: int) -> Trajectory:
        """The start's score twice, then those of all steps but the last."""
        adam, variables = Adam(), self._variables(start)
        history: list[tuple[float, float]] = []
        for step in range(steps):
            design, pull_back = self.project(variables, self._beta(step / steps if step else 1))
            (overlap, rise), (penalty, cost) = self._overlap(design), self._penalty(variables)
            history += [(overlap - penalty, design.mean())] * (1 if step else 2)
            gradient = -cost * variables
            gradient[FREE] += pull_back(rise)
            variables = variables + self.step_size * adam.direction(gradient)
        beta = self._beta((steps - 1) / steps if steps > 1 else 1)
        rising = np.tanh(beta * self.eta) + 2 * np.tanh(beta * (variables - self.eta))
        return _trajectory(history[:-1], 1.0 * (rising > np.tanh(beta * (1 - self.eta))))


def _trajectory(
    history: list[tuple[float, float]], design: Array, objective: float | None = None
) -> Trajectory:
    scores, volumes = np.transpose(history)
    return Trajectory(-scores, volumes, design, objective, components={OVERLAP: scores})

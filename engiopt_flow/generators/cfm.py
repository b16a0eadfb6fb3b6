"""Independent conditional flow matching (section 3.1). t = 0 is noise, and t = 1 a design."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torchdiffeq import odeint

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.generators.denoising import Denoising, DenoisingOptions, DenoisingSampling
from engiopt_flow.networks.backbone import Level
from engiopt_flow.system.errors import require_within


class FlowMatching(Denoising):
    """Conditional flow matching: regress a velocity along straight paths, then integrate it."""

    @dataclass(frozen=True)
    class Options(DenoisingOptions):
        noise_scale: float = 8.0
        """Compact and conv: the deviation of the noise at t = 0. The U-Net's is 1."""

        def __post_init__(self) -> None:
            super().__post_init__()
            require_within(1e-3, 1e3, self, "noise_scale")

    @dataclass(frozen=True)
    class Sampling(DenoisingSampling):
        solver: Literal["euler", "midpoint", "rk4"] = "euler"
        """The ODE solver. rk4 is torchdiffeq's 3/8 rule."""
        steps: int = 32
        """Fixed steps from t = 0 to t = 1."""

    def prepare(self, train: Pairs, total_steps: int) -> None:
        if train.designs.min() < train.designs.max():
            self.scaling.low.fill_(train.designs.min())
            self.scaling.high.fill_(train.designs.max())
        super().prepare(train, total_steps)

    def train_step(self, batch: Pairs) -> Tensor:
        x1, conditions = self.tensors(batch)
        x0 = self._noise_scale * torch.randn_like(x1)
        t = self.signal_levels(len(x1))
        xt = torch.lerp(x0, x1, t.view(-1, *[1] * len(self.spec.shape)))
        return self.regress(xt, self._level(t), conditions, target=x1 - x0, design=x1)  # equation 2

    def generate(self, conditions: Tensor, rng: torch.Generator) -> Tensor:
        predict = self.predictor(conditions)
        x0 = self._noise_scale * self.noise(rng, len(conditions), *self.spec.shape)
        latest = x0

        def velocity(t: Tensor, x: Tensor) -> Tensor:
            nonlocal latest
            output = predict(x, self._level(t[None]))
            if not self.network.predicts_design:
                return output
            found = output.sub_(x).div_(1 - t)
            # At t = 1, which RK4 reaches, the quotient is 0/0; the stage before gives its limit.
            latest = found.where(1 - t > 1e-6, latest) if self.sampling.solver == "rk4" else found
            return latest

        return integrate(velocity, x0, self.sampling.solver, self.sampling.steps)  # equation 1

    @property
    def evaluations(self) -> int:
        return self.sampling.steps * {"euler": 1, "midpoint": 2, "rk4": 4}[self.sampling.solver]

    @property
    def _noise_scale(self) -> float:
        return self.options.noise_scale if self.network.predicts_design else 1.0

    def _level(self, t: Tensor) -> Level:
        return Level(t * (self.options.timesteps - 1), t, (1 - t) * self._noise_scale)


def integrate(
    velocity: Callable[[Tensor, Tensor], Tensor], x0: Tensor, solver: str, steps: int
) -> Tensor:
    """Exactly `steps` steps, keeping only the ends. A step size would round to one step more."""
    grid = torch.linspace(0, 1, steps + 1, device=x0.device)
    options = {"grid_constructor": lambda *_: grid}
    return odeint(velocity, x0, grid[[0, -1]], method=solver, options=options)[-1]

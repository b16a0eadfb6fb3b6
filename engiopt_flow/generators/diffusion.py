"""The paper's diffusion baseline (section 3.2)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.generators.denoising import Denoising, DenoisingOptions, DenoisingSampling
from engiopt_flow.networks.backbone import Level
from engiopt_flow.system.errors import InputError


class Diffusion(Denoising):
    """A denoising diffusion model (DDPM) on the same backbone as cfm."""

    @dataclass(frozen=True)
    class Options(DenoisingOptions):
        noise_schedule: Literal["linear", "cosine", "exp"] = "linear"
        """How β grows. The paper's is linear from 1e-4 to 0.02."""
        clamp: bool = True
        """Clamp the predicted clean design at every step."""

    @dataclass(frozen=True)
    class Sampling(DenoisingSampling):
        solver: Literal["ddpm", "ddim", "engiopt"] = "ddpm"
        """Ancestral, deterministic, or ancestral with EngiOpt's round-off (U-Net only)."""
        steps: int | None = None
        """Reverse steps. None takes every timestep."""

    presets = {**Denoising.presets, "smoke": {**Denoising.presets["smoke"], "steps": 10}}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        from engiopt_flow.generators import schedulers  # diffusers loads slowly

        super().__init__(*args, **kwargs)
        options, sampling = self.options, self.sampling
        if self.evaluations > options.timesteps:
            raise InputError(f"steps must be at most timesteps, which is {options.timesteps}.")
        if sampling.solver == "engiopt" and (sampling.steps or self.network.predicts_design):
            raise InputError(
                "The solver engiopt takes every step of a U-Net. Use --solver ddpm or ddim."
            )
        prediction = "sample" if self.network.predicts_design else "epsilon"
        betas = schedulers.noise_schedule(options.noise_schedule, options.timesteps)
        self.scheduler, self.times = schedulers.make_scheduler(
            sampling.solver, betas, self.evaluations, prediction, options.clamp
        )
        kept = (1 - betas).cumprod(0).to(self.device)
        times = torch.arange(options.timesteps, device=self.device)
        self._levels = Level(times, kept.sqrt(), (1 - kept).sqrt())

    def train_step(self, batch: Pairs) -> Tensor:
        design, conditions = self.tensors(batch)
        noise = torch.randn_like(design)
        t = (
            self.options.timesteps
            - 1
            - (self.signal_levels(len(design)) * self.options.timesteps).long()
        )
        _, signal, spread = (
            column[t].view(-1, *[1] * len(self.spec.shape)) for column in self._levels
        )
        x = signal * (2 * design - 1) + spread * noise
        return self.regress(*self._view(x, t), conditions, target=noise, design=design)

    def generate(self, conditions: Tensor, rng: torch.Generator) -> Tensor:
        predict = self.predictor(conditions)
        x = self.noise(rng, len(conditions), *self.spec.shape)
        for step, t in reversed(list(enumerate(self.times))):
            output = predict(*self._view(x, slice(t, t + 1)))
            if self.network.predicts_design:
                output = output.mul_(2).sub_(1)
            x = self.scheduler.step(output, step, x, generator=rng).prev_sample
        return (x + 1) / 2

    @property
    def evaluations(self) -> int:
        return self.sampling.steps or self.options.timesteps

    def _view(self, x: Tensor, t: Tensor | slice) -> tuple[Tensor, Level]:
        """What the backbone sees. One that predicts designs works in [0, 1], not in [-1, 1]."""
        level = Level(*(column[t] for column in self._levels))
        if not self.network.predicts_design:
            return x, level
        offset = level.signal.view(-1, *[1] * len(self.spec.shape))
        return (x + offset).div_(2), level._replace(noise=level.noise / 2)

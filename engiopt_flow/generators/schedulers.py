"""diffusers' schedulers, set up as the paper and EngiOpt set theirs."""

from typing import Any

import torch
from diffusers import DDIMScheduler, DDPMScheduler
from diffusers.schedulers.scheduling_ddpm import DDPMSchedulerOutput
from torch import Tensor


class EngiOptScheduler(DDPMScheduler):
    """The same DDPM step in EngiOpt's float32 arithmetic, so that its samples are reproduced.

    diffusers recovers β from two cumulative products, where EngiOpt reads it from the table. Near
    t = 0 their round-off differs by 2e-4.
    """

    def step(  # type: ignore[override]
        self, model_output: Tensor, timestep: int, sample: Tensor, generator: torch.Generator
    ) -> DDPMSchedulerOutput:
        beta, alpha, kept = (
            self.betas[timestep],
            self.alphas[timestep],
            self.alphas_cumprod[timestep],
        )
        kept_before = self.alphas_cumprod[timestep - 1] if timestep else self.one
        if self.config["clip_sample"]:
            clean = ((sample - (1 - kept).sqrt() * model_output) / kept.sqrt()).clamp(-1, 1)
            mean = beta * kept_before.sqrt() / (1 - kept) * clean
            mean = mean + (1 - kept_before) * alpha.sqrt() / (1 - kept) * sample
        else:
            mean = (1 / alpha).sqrt() * (sample - beta * model_output / (1 - kept).sqrt())
        noise = torch.randn(sample.shape, generator=generator, device=sample.device)
        return DDPMSchedulerOutput(mean + (beta * (1 - kept_before) / (1 - kept)).sqrt() * noise)


def noise_schedule(name: str, timesteps: int) -> Tensor:
    """β for each timestep."""
    if name == "cosine":
        return DDPMScheduler(timesteps, beta_schedule="squaredcos_cap_v2").betas
    betas = torch.linspace(1e-4, 0.02, timesteps)
    return betas * torch.exp(-torch.linspace(0, 1, timesteps)).flip(0) if name == "exp" else betas


def make_scheduler(
    solver: str, betas: Tensor, steps: int, prediction: str, clamp: bool
) -> tuple[Any, list[int]]:
    """A scheduler with exactly `steps` steps, and the training timestep that each stands for.

    diffusers' own shortened chains start before pure noise, and its DDIM steps to the wrong level
    unless `steps` divides T. A chain with its own β, ending on the last timestep, does neither.
    """
    times = [(step + 1) * len(betas) // steps - 1 for step in range(steps)]
    if steps < len(betas):
        kept = (1 - betas.double()).cumprod(0)[times]
        # Short of 1, so that some signal survives in float32.
        betas = (1 - kept / torch.cat([kept.new_ones(1), kept[:-1]])).clamp(max=1 - 1e-6)
    kind = {"ddpm": DDPMScheduler, "ddim": DDIMScheduler, "engiopt": EngiOptScheduler}[solver]
    scheduler = kind(
        steps, trained_betas=betas.tolist(), prediction_type=prediction, clip_sample=clamp
    )
    scheduler.set_timesteps(steps)
    return scheduler, times

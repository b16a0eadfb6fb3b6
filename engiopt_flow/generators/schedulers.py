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


def make_scheduler(
    solver: str, steps: int | None, schedule: str, timesteps: int, prediction: str, clamp: bool
) -> Any:
    betas = torch.linspace(1e-4, 0.02, timesteps)
    if schedule == "cosine":
        betas = DDPMScheduler(timesteps, beta_schedule="squaredcos_cap_v2").betas
    elif schedule == "exp":
        betas = betas * torch.exp(-torch.linspace(0, 1, timesteps)).flip(0)
    kind = {"ddpm": DDPMScheduler, "ddim": DDIMScheduler, "engiopt": EngiOptScheduler}[solver]
    scheduler = kind(
        timesteps,
        trained_betas=betas.tolist(),
        prediction_type=prediction,
        clip_sample=clamp,
        # The default spacing would start a short chain well before pure noise.
        timestep_spacing="trailing",
    )
    if steps is not None:
        scheduler.set_timesteps(steps)
        # Float round-off in diffusers' spacing can append a step -1.
        scheduler.timesteps = scheduler.timesteps[:steps]
    return scheduler

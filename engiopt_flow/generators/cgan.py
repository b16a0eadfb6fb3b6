"""The paper's adversarial baseline (section 3.2)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.generators.neural import Neural, NeuralOptions, descend
from engiopt_flow.networks.backbone import split_fields
from engiopt_flow.networks.cgan import GanDiscriminator, GanGenerator
from engiopt_flow.networks.fourier import fourier_features
from engiopt_flow.system.errors import InputError, require_within


class ConditionalGan(Neural):
    """EngiOpt's convolutional conditional GAN, which samples in one pass."""

    @dataclass(frozen=True)
    class Options(NeuralOptions):
        latent: int = 32
        """The length of the noise vector."""
        filters: int = 256
        """The generator's channels on its coarsest level, a multiple of 16."""
        critic_filters: int = 256
        """The same for the discriminator."""
        activation: Literal["sigmoid", "tanh"] = "sigmoid"
        """The paper's sigmoid, or the tanh of EngiOpt's older models."""
        learning_rate: float = 1e-4
        """The generator's."""
        critic_learning_rate: float = 4e-4
        """The discriminator's."""
        reconstruction: float = 0.0
        """The weight of the squared error to the paired design. The paper has none."""
        standardize: bool = False
        """Standardize the conditions. The paper feeds them raw."""
        octaves: int = 0
        """Frequencies in the embedding of each condition. The paper has none."""
        anneal: bool = False
        """Let both learning rates fall to zero along a cosine. The paper's are constant."""

        def __post_init__(self) -> None:
            require_within(1, 4096, self, "latent")
            require_within(0, 24, self, "octaves")
            require_within(16, 2048, self, "filters", "critic_filters")
            require_within(0, 1e15, self, "learning_rate", "critic_learning_rate", "reconstruction")
            if self.filters % 16 or self.critic_filters % 16:
                raise InputError("filters and critic_filters must be multiples of 16.")

    presets = {
        # In a CPU's few thousand steps the adversarial loss alone learns next to nothing.
        "quick": {
            "epochs": 80,
            "batch_size": 32,
            "check_every": 5,
            "eligible_from": 60,
            "latent": 1,
            "filters": 128,
            "critic_filters": 32,
            "learning_rate": 8e-3,
            "octaves": 3,
            "reconstruction": 3000.0,
            "standardize": True,
            "anneal": True,
        },
        "smoke": {"filters": 16, "critic_filters": 16},
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if len(self.spec.shape) not in (2, 3):
            raise InputError("cgan needs 2D or 3D designs. Use cfm or diffusion.")
        options = self.options
        conditions = len(self.inputs) * (1 + 2 * options.octaves)
        sizes = options.latent, options.filters, options.activation, self.field_channels
        self.generator = GanGenerator(self.spec.shape, conditions, *sizes).to(self.device)
        self.discriminator = GanDiscriminator(
            self.spec.shape, conditions, options.critic_filters, self.field_channels
        ).to(self.device)

    def prepare(self, train: Pairs, total_steps: int) -> None:
        options = self.options
        if options.standardize:
            columns = torch.tensor([train.conditions[name].tolist() for name in self.inputs])
            deviation = columns.std(dim=1, correction=0)
            self.scaling.mean.copy_(columns.mean(dim=1))
            self.scaling.deviation.copy_(torch.where(deviation > 1e-6, deviation, 1.0))
        super().prepare(train, total_steps)
        self.optimizer, self.critic_optimizer = (
            torch.optim.Adam(network.parameters(), rate, betas=(0.5, 0.999))
            for network, rate in (
                (self.generator, options.learning_rate),
                (self.discriminator, options.critic_learning_rate),
            )
        )
        self.schedule, self.critic_schedule = (
            torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total_steps)
            for optimizer in (self.optimizer, self.critic_optimizer)
        )

    def train_step(self, batch: Pairs) -> dict[str, Tensor]:
        real, conditions = self.tensors(batch)
        given = self._given(conditions)
        noise = torch.randn(len(real), self.options.latent, device=self.device)
        fake = self.generator.train()(noise, *given)
        # softplus(-logit) is the cross-entropy for "real", and softplus(logit) for "generated".
        judged = self.discriminator(fake, *given)
        loss = functional.softplus(-judged).mean()
        loss = loss + self.options.reconstruction * functional.mse_loss(fake, real)
        # The generator's step leaves the discriminator as it was, so its verdict is reused.
        critic_loss = functional.softplus(-self.discriminator(real, *given)).mean()
        critic_loss = (critic_loss + functional.softplus(judged).mean()) / 2
        losses = {
            "generator": descend(self.optimizer, loss, keep_graph=True),
            "discriminator": descend(self.critic_optimizer, critic_loss),
        }
        if self.options.anneal:
            self.schedule.step()
            self.critic_schedule.step()
        return losses

    def generate(self, conditions: Tensor, rng: torch.Generator) -> Tensor:
        noise = self.noise(rng, len(conditions), self.options.latent)
        return self.generator.eval()(noise, *self._given(conditions))

    def _given(self, conditions: Tensor) -> tuple[Tensor, Tensor | None]:
        scalars, fields = split_fields(conditions, len(self.inputs), self.spec.shape)
        return fourier_features(
            scalars, self.options.octaves
        ), fields if self.field_channels else None

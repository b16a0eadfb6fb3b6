"""What flow matching and diffusion share: the backbone, and how it is optimized and called."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.core.spec import Shape, Spec
from engiopt_flow.core.task import MAX_STEPS
from engiopt_flow.generators.neural import Neural, NeuralOptions, Precision, descend
from engiopt_flow.networks.backbone import Backbone, Level, Predictor
from engiopt_flow.networks.compact import Compact
from engiopt_flow.networks.convolutional import Convolutional
from engiopt_flow.networks.graphs import Replay
from engiopt_flow.networks.unet import UNet
from engiopt_flow.system.errors import InputError, require_within

_LEARNING_RATES = {"unet": 4e-4, "compact": 3e-3, "conv": 3e-3}
LARGE_GRID = 100_000
"""Above this many elements the compact head, with its weights for each element, is too large."""
MAX_WEIGHTS = 200_000_000


@dataclass(frozen=True)
class DenoisingOptions(NeuralOptions):
    backbone: Literal["auto", "compact", "conv", "unet"] = "auto"
    """unet is the paper's. The others train on a CPU; auto is conv for fields and large grids."""
    learning_rate: float | None = None
    """None is a constant 4e-4 for the U-Net, and a one-cycle peak of 3e-3 for the others."""
    timesteps: int = 1000
    """Diffusion's T. A flow's time is scaled to the same range."""
    train_precision: Precision = "float32"
    """bfloat16 is faster on processors that have it."""
    layers: int = 2
    """U-Net: layers in each block."""
    width: int = 384
    """Compact: hidden units."""
    depth: int = 3
    """Compact: residual blocks."""
    directions: int = 64
    """Compact: principal components through which it sees the noisy design."""
    channels: int = 16
    """Conv: channels on its finest level."""
    octaves: int = 3
    """Compact and conv: frequencies in the embedding of each condition."""
    state_gain: float = 0.3
    """Compact and conv: the weight of the noisy design beside the conditions, at its input."""
    noise_bias: float = 2.0
    """Compact and conv: above 1, noisy levels are trained more often than clean ones."""

    def __post_init__(self) -> None:
        require_within(1, 16, self, "layers")
        require_within(1, 16_384, self, "width", "directions")
        require_within(1, 256, self, "channels")
        require_within(0, 64, self, "depth")
        require_within(0, 24, self, "octaves")
        require_within(0, 1e15, self, "learning_rate", "state_gain")
        require_within(2, MAX_STEPS, self, "timesteps")
        require_within(0.1, 100, self, "noise_bias")

    def compact_weights(self, shape: Shape) -> int:
        return (self.width + self.directions) * math.prod(shape) + 2 * self.depth * self.width**2


@dataclass(frozen=True)
class NetworkSampling:
    precision: Precision = "float32"
    """bfloat16 is faster on processors that have it, and changes samples by about 1e-2."""
    compiled: bool = False
    """U-Net: sample through torch.compile. It is meant for GPUs: on a CPU it is slower."""


@dataclass(frozen=True)
class _Steps:
    solver: str
    steps: int | None

    def __post_init__(self) -> None:
        require_within(1, MAX_STEPS, self, "steps")


@dataclass(frozen=True)
class DenoisingSampling(NetworkSampling, _Steps):
    pass


class Denoising(Neural):
    presets = {"paper": {"backbone": "unet"}, "smoke": {"width": 32, "directions": 4}}

    @classmethod
    def complete_options(cls, options: Any, spec: Spec, seed: int) -> Any:
        if options.backbone != "auto":
            return options
        needs_conv = spec.fields or spec.solved or math.prod(spec.shape) > LARGE_GRID
        return replace(options, backbone="conv" if needs_conv else "compact")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        options = self.options = self.complete_options(self.options, self.spec, 0)
        conditions = len(self.inputs)
        self.network: Backbone
        if self.field_channels and options.backbone != "conv":
            raise InputError(
                f"The {options.backbone} backbone cannot read fields. Use --backbone conv, or "
                f"leave them out with --inputs {' '.join(self.inputs)}."
            )
        if options.backbone == "compact":
            if (weights := options.compact_weights(self.spec.shape)) > MAX_WEIGHTS:
                raise InputError(
                    f"This compact backbone would have {weights:,} weights, past the limit of "
                    f"{MAX_WEIGHTS:,}. Lower --width, or use --backbone conv."
                )
            sizes = options.width, options.depth, options.directions, options.octaves
            self.network = Compact(self.scaling.low.numel(), conditions, *sizes, options.state_gain)
        elif options.backbone == "conv":
            sizes = options.channels, options.octaves, options.state_gain, self.field_channels
            self.network = Convolutional(self.spec.shape, conditions, *sizes)
        elif len(self.spec.shape) == 2:
            self.network = UNet(self.spec.shape, conditions, options.layers)
            if self.sampling.compiled:
                self.network.compile_pass()
        else:
            raise InputError("The U-Net needs 2-D designs. Use --backbone compact or conv.")
        self.network.to(self.device)
        self._replay = Replay() if self.device.startswith("cuda") else None

    def prepare(self, train: Pairs, total_steps: int) -> None:
        super().prepare(train, total_steps)
        self.network.prepare(self._designs, self._conditions)
        compact, rate = self.network.predicts_design, self.options.learning_rate
        rate = _LEARNING_RATES[self.options.backbone] if rate is None else rate
        betas = (0.9, 0.99 if compact else 0.999)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), rate, betas, fused=True)
        self.schedule = None
        if compact:
            self.schedule = torch.optim.lr_scheduler.OneCycleLR(
                self.optimizer, rate, max(total_steps, 20), pct_start=0.1, cycle_momentum=False
            )

    def signal_levels(self, count: int) -> Tensor:
        """Training levels in [0, 1), where 0 is pure noise. The U-Net's are uniform."""
        bias = self.options.noise_bias if self.network.predicts_design else 1.0
        return torch.rand(count, device=self.device) ** bias

    def regress(
        self, x: Tensor, level: Level, conditions: Tensor, target: Tensor, design: Tensor
    ) -> Tensor:
        """One step toward `target`, or toward the clean design if the backbone predicts that."""
        with _autocast(x, self.options.train_precision):
            output = self.network.given(conditions)(x, level).float()
        if self.network.predicts_design:
            # Cross-entropy has the squared error's minimizer, and does not saturate.
            loss = functional.binary_cross_entropy_with_logits(output, design.clamp(0, 1))
        else:
            loss = functional.mse_loss(output, target)
        loss = descend(self.optimizer, loss)
        if self.schedule is not None:
            self.schedule.step()
        return loss

    def predictor(self, conditions: Tensor) -> Predictor:
        """The network for sampling."""
        given = partial(_sampling_network, self.network, self.sampling.precision)
        return self._replay.predictor(given, conditions) if self._replay else given(conditions)


def _sampling_network(backbone: Backbone, precision: Precision, conditions: Tensor) -> Predictor:
    with _autocast(conditions, precision):
        network = backbone.given(conditions)

    def predict(x: Tensor, level: Level) -> Tensor:
        with _autocast(x, precision):
            output = network(x, level).float()  # so that the solver's state stays float32
        return output.sigmoid_() if backbone.predicts_design else output

    return predict


def _autocast(values: Tensor, precision: Precision) -> AbstractContextManager[Any]:
    if precision == "float32":
        return nullcontext()
    # A cached cast would outlive the CUDA graph that made it.
    return torch.autocast(values.device.type, torch.bfloat16, cache_enabled=values.is_cpu)

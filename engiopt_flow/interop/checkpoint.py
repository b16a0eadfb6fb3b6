"""What an EngiOpt checkpoint means. What neither its weights nor its settings say is asked for."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from engiopt_flow.core.spec import Spec
from engiopt_flow.interop.checkpoint_files import (
    read_checkpoint,
    read_settings,
    weight_files,
)
from engiopt_flow.plugins.registry import task_class
from engiopt_flow.system.errors import InputError

# Our settings that the weights do not reveal, with EngiOpt's names for them.
_RECORDED = {
    "cfm": {"timesteps": "num_train_timesteps", "steps": "integration_steps", "solver": "method"},
    "diffusion": {"timesteps": "num_timesteps", "noise_schedule": "noise_schedule"},
    "cgan": {"activation": "generator_output_activation"},
}
_UNET_INPUT, _GAN_INPUT = "encoder_hid_proj.weight", "c_path.0.weight"


def _state(content: dict[str, Any]) -> dict[str, Tensor]:
    return content.get("model", content.get("generator", content))


class Package:
    trained_on = "hub"
    ranges = None

    def __init__(self, address: str | Path, path: Path, generator: str | None = None) -> None:
        self._address = address
        self.files = weight_files(path)
        last = self.files[max(self.files)]
        self._content = read_checkpoint(last)
        self._metadata = read_settings(last.with_name("metadata.json"))
        self._config = {
            **self._content.get("model_config", {}),
            **self._content.get("args", {}),
            **read_settings(last.with_name("run_config.json")),
        }
        self.generator = self._kind(generator)

    @cached_property
    def digest(self) -> str:
        state = hashlib.sha256(repr(self._metadata.get("condition_stats")).encode())
        for epoch, file in self.files.items():
            state.update(f"{epoch}".encode() + file.read_bytes())
        return state.hexdigest()[:16]

    def _kind(self, named: str | None) -> str:
        state, algorithm = _state(self._content), str(self._config.get("algo", ""))
        if not isinstance(state, Mapping) or not {_UNET_INPUT, _GAN_INPUT} & state.keys():
            raise InputError(
                f"{self._address} is none of EngiOpt's flow_matching_2d_cond, diffusion_2d_cond "
                "and cgan_cnn_2d. For its other models, use --generator engiopt:NAME."
            )
        possible = ["cgan"] if _GAN_INPUT in state else ["cfm", "diffusion"]
        if len(possible) > 1:
            by_name = [
                k for k, word in (("cfm", "flow"), ("diffusion", "diffusion")) if word in algorithm
            ]
            by_keys = [k for k in possible if self._config.keys() & _RECORDED[k].values()]
            possible = by_name or by_keys or possible
        if named is not None and named not in possible:
            raise InputError(f"{self._address} holds a {' or '.join(possible)} model, not {named}.")
        if named is None and len(possible) > 1:
            raise InputError(
                f"{self._address} does not say whether it is a flow or a diffusion model, and "
                "their weights look alike. Add --generator cfm or --generator diffusion, or put "
                "its run_config.json beside it."
            )
        return named or possible[0]

    def settings(self, problem: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a run for this model. Those `given` by the caller win."""
        config, state = self._config, _state(self._content)
        recorded = config.get("problem_id", self._metadata.get("problem_id"))
        if problem and recorded and task_class(problem).default_spec.name != recorded:
            raise InputError(
                f"{self._address} was trained on {recorded}, not on {problem}. Use "
                f"--problem {recorded}."
            )
        names = _RECORDED[self.generator]
        found = {ours: config[theirs] for ours, theirs in names.items() if theirs in config}
        if problem or recorded:
            found["problem"] = problem or recorded
        if self.generator == "cgan":
            latent, half = state["z_path.0.weight"].shape[:2]
            found |= {"latent": latent, "filters": 2 * half, "octaves": 0}
            if config:  # settings from before the paper's sigmoid do not name their tanh
                found.setdefault("activation", "tanh")
        else:
            blocks = {
                key.split(".")[3] for key in state if key.startswith("down_blocks.0.resnets.")
            }
            found |= {"backbone": "unet", "layers": len(blocks)}
        if self.generator == "diffusion":
            # Of the two kinds, only the newer one records a range, and only it clamps.
            found |= {"clamp": "design_min" in self._content, "solver": "engiopt", "steps": None}
        found |= {
            "seed": config.get("seed", 1),
            "inputs": self._metadata.get("condition_keys") or None,
        }
        found |= given
        missing = [
            f"--{name.replace('_', '-')}" for name in ("problem", *names) if name not in found
        ]
        if missing:
            raise InputError(
                f"{self._address} does not record all its settings. Give {', '.join(missing)}, or "
                "put its run_config.json beside it."
            )
        return found

    def check_fits(self, spec: Spec) -> None:
        state = _state(self._content)
        gan = self.generator == "cgan"
        has = state[_GAN_INPUT].shape[0] if gan else state[_UNET_INPUT].shape[1]
        needs = len(self._metadata.get("condition_keys") or spec.names)
        shape = tuple(self._content.get("design_shape", spec.shape))
        if (has, shape) != (needs, spec.shape):
            raise InputError(
                f"{self._address} holds weights for another problem: {has} conditions"
                f"{f' and designs of {shape}' * (shape != spec.shape)}, where {spec.name} has "
                f"{needs} and {spec.shape}. Check --problem and --shape."
            )

    def weights(self, file: Path, spec: Spec) -> dict[str, Tensor]:
        """One file's weights, under the names that our generator gives them."""
        content = read_checkpoint(file)
        prefix = "generator." if self.generator == "cgan" else "network.model."
        weights = {prefix + key: value for key, value in _state(content).items()}
        # EngiOpt's flows and GANs are only clipped. Its older diffusion never scaled to [-1, 1].
        low, high = 0.0, 1.0
        if self.generator == "diffusion":
            low, high = content.get("design_min", -1.0), content.get("design_max", 1.0)
        for name, bound in (("low", low), ("high", high)):
            weights[f"scaling.{name}"] = torch.as_tensor(bound).float().expand(spec.shape)
        if statistics := self._metadata.get("condition_stats"):
            weights["scaling.mean"] = torch.tensor(statistics["mean"]).float()
            weights["scaling.deviation"] = torch.tensor(statistics["std"]).float().clamp(min=1e-8)
        return weights

"""Fourier features."""

import torch
from torch import Tensor


def fourier_features(values: Tensor, octaves: int) -> Tensor:
    """Values with their sines and cosines, without which a network learns sharp changes slowly."""
    angles = (values[:, :, None] * 2 ** torch.arange(octaves, device=values.device)).flatten(1)
    return torch.cat([values, angles.sin(), angles.cos()], dim=1)

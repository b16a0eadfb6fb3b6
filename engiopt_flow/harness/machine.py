"""What a result records of the machine that made it."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

_LIBRARIES = ("torch", "diffusers", "torchdiffeq", "numpy", "numba", "casadi", "engibench")


@cache
def library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


def hardware_name(device: str) -> str:
    """The model of the GPU or CPU, as far as the system tells."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return models[0] if models else platform.processor() or platform.machine()

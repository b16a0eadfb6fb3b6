"""Checkpoints and training state on disk. Neither format can run code when it is loaded."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import DamagedFileError, EngioptError


def portable(weights: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """CPU copies, because safetensors refuses tensors that share memory or have other strides."""
    return {
        name: torch.as_tensor(value).detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in weights.items()
    }


def serialize(weights: Mapping[str, Any]) -> bytes:
    return safetensors.torch.save(portable(weights), {"engiopt_flow_format": str(storage.FORMAT)})


def write_weights(path: Path, weights: Mapping[str, Any]) -> str:
    """Save a checkpoint and return its digest."""
    content = serialize(weights)
    storage.write_bytes(path, content)
    return storage.checksum(content)


def is_intact(path: Path, digest: str) -> bool:
    return path.exists() and storage.checksum(path.read_bytes()) == digest


def read_weights(path: Path, digest: str) -> dict[str, torch.Tensor]:
    if not is_intact(path, digest):
        raise DamagedFileError(
            f"The checkpoint {path} is damaged or missing. Repeat the command that made this run, "
            "and it is made again."
        )
    return safetensors.torch.load(path.read_bytes())


def serialize_state(state: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": storage.FORMAT, **state}, buffer)
    return buffer.getvalue()


def parse_state(content: bytes) -> dict[str, Any]:
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        raise EngioptError(
            "The generator's training state holds more than tensors, numbers, text, lists and "
            "dicts, so it cannot be loaded safely. Change its training_state()."
        ) from error


def read_state(path: Path) -> dict[str, Any] | None:
    """The saved training state, or None if it is absent or damaged."""
    if not path.exists():
        return None
    try:
        # torch does not verify its archive's checksums.
        with zipfile.ZipFile(path) as archive:
            whole = archive.testzip() is None
    except Exception:
        whole = False
    if not whole:
        progress.log.warning("%s was damaged. Training again from the start.", path)
        return None
    state = parse_state(path.read_bytes())
    storage.check_format(path, state["format"])
    return state

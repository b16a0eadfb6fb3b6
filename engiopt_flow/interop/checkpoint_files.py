"""Finds and safely reads the files of an EngiOpt checkpoint package."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import torch

from engiopt_flow.interop import hub
from engiopt_flow.system.errors import InputError


def locate(address: str | Path) -> Path:
    """A local path. hf://OWNER/REPOSITORY[@REVISION]/FOLDER is downloaded first."""
    path = hub.checkpoint(str(address)) or Path(address).expanduser()
    if not path.exists():
        raise InputError(
            f"There is nothing at {address}. Give a run folder, an EngiOpt checkpoint, or "
            "hf://OWNER/REPOSITORY/FOLDER."
        )
    return path


def weight_files(path: Path) -> dict[int, Path]:
    """The files to choose among, by epoch. A single file has the epoch 0."""
    if path.is_file():
        return {0: path}
    files = sorted(file for file in path.iterdir() if file.suffix in hub.WEIGHT_ENDINGS)
    files = [file for file in files if "discriminator" not in file.name]
    numbered = [(re.search(r"epoch[_-]?(\d+)", file.stem), file) for file in files]
    epochs = sorted((int(found[1]), file) for found, file in numbered if found)
    if epochs and len(dict(epochs)) == len(epochs):
        return dict(epochs)
    if len(files) == 1:
        return {0: files[0]}
    raise InputError(
        f"{path} is neither a run nor one checkpoint package: it holds {len(files)} weight files. "
        "Name one file, or a folder with model.pth, generator.pth or epoch_N.pth files."
    )


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{path} is a pickle that holds code, and loading it could run that code. Ask its "
                "author for a file with only tensors and plain values."
            ) from error
        raise InputError(
            f"{path} is truncated, damaged or no PyTorch checkpoint. Copy or download it again."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no named weights. Give one of EngiOpt's checkpoints.")
    return content


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON file beside the weights, or nothing if there is none."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}. Copy or download it again.") from error

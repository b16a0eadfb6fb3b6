"""Writes a run's model as a folder that stands alone."""

import io
import json
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

import torch

from engiopt_flow.core.generator import Trainable
from engiopt_flow.core.settings import plain
from engiopt_flow.core.spec import shape_text
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.load import find_run
from engiopt_flow.harness.select import load_selected
from engiopt_flow.interop.exported import CARD
from engiopt_flow.interop.hub import EXPORTED_WEIGHTS
from engiopt_flow.results import tensors
from engiopt_flow.results.folder import Record, RunFolder
from engiopt_flow.results.listing import describe_run
from engiopt_flow.results.rows import figure
from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import InputError, unknown

_UNSCALED = 1e-3
"""EngiOpt does not undo the scaling of designs, so it must be about none."""


def export(
    run: str | Path,
    folder: str | Path,
    *,
    format: Literal["safetensors", "engiopt"] = "safetensors",
    overwrite: bool = False,
    problem: Any = None,
    generator: Any = None,
) -> Path:
    """Write the selected weights of a run, with their card. Nothing is uploaded.

    The format "engiopt" is EngiOpt's own package, for a flow with the paper's U-Net.
    """
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    if (source := find_run(run)) is None:
        raise InputError(f"There is no run in {run}. `engiopt runs` lists them.")
    experiment = Experiment.recorded(source, problem, generator, device="cpu", workers=1)
    if not issubclass(experiment.choice.cls, Trainable):
        raise InputError(
            f"{experiment.choice.name} trains no weights, so there is nothing to export. Share its "
            "code and data."
        )
    files = _FORMATS[format](experiment, source, load_selected(experiment, source))
    out = Path(folder).expanduser()
    if (format != "safetensors" and (out / CARD).exists()) or (out / "run.json").exists():
        raise InputError(f"{out} holds another kind of model. Choose another folder.")
    for name, content in files.items():
        if (out / name).exists() and not overwrite and (out / name).read_bytes() != content:
            raise InputError(f"{out / name} exists. Choose another folder, or add --overwrite.")
    storage.make_folder(out, "the command's second path")
    for name, content in files.items():
        storage.write_bytes(out / name, content)
    return out


def _is_path(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_path, value.values() if isinstance(value, dict) else value))
    kinds = PurePosixPath, PureWindowsPath
    return isinstance(value, str) and any(kind(value).is_absolute() for kind in kinds)


def _card(experiment: Experiment, source: RunFolder, weights: bytes) -> Record:
    run = storage.read_json(source.record_file)
    kept = ("problem", "shape", "generator", "options", "sampling")
    settings = {name: run["settings"][name] for name in kept}
    settings["problem_options"] = plain(experiment.task.options)
    settings["protocol"] = plain(experiment.protocol)
    for group in ("options", "sampling", "problem_options"):
        for name in (name for name, value in settings[group].items() if _is_path(value)):
            raise InputError(
                f"The option {name} is a path on this machine, which an export must not hold. "
                "Make a run in which it is relative."
            )
    origin = experiment.trained_on if experiment.imported else run["data"]["source"]
    data = {name: run["data"][name] for name in ("train_rows", "ranges", "train_digest")}
    summary = describe_run(source)
    return {
        "settings": settings,
        **{
            f"{kind}_reference": choice.name if choice.reference == choice.name else None
            for kind, choice in (("generator", experiment.choice), ("problem", experiment.problem))
        },
        **{name: run[name] for name in ("seed", "preset", "conditions", "hardware", "versions")},
        "data": data | {"source": origin if origin in ("local", "hub") else "own"},
        "scores": {name: summary[name] for name in ("split", "metrics") if name in summary},
        "weights": storage.checksum(weights),
    }


def _readme(card: Record) -> str:
    settings, data, scores = card["settings"], card["data"], card["scores"]
    origin = {"local": "the problem's recipe", "hub": "the published dataset"}
    lines = [
        "---\nlibrary_name: engiopt-flow\ntags:\n- topology-optimization\n---\n",
        f"# `{settings['generator']}` for `{settings['problem']}`\n",
        f"It proposes starts for an optimizer, on a grid of {shape_text(settings['shape'])}. It "
        f"was trained on {data['train_rows']:,} rows of {origin.get(data['source'], 'own data')}, "
        f"with seed {card['seed']}. Outside these ranges its starts may be poor:\n",
        "| condition | lowest | highest |\n|---|--:|--:|",
        *(f"| `{name}` | {low:g} | {high:g} |" for name, (low, high) in data["ranges"].items()),
    ]
    if scores:
        shown = [
            name for name in ("cog", "fog", "reached_target", "mmd") if name in scores["metrics"]
        ]
        lines.append(f"\nIts scores on {settings['protocol']['pairs']} {scores['split']} pairs:\n")
        lines.append("| metric | value |\n|---|--:|")
        lines += [f"| `{name}` | {figure(name, scores['metrics'][name])} |" for name in shown]
    unnamed = [kind for kind in ("problem", "generator") if not card[f"{kind}_reference"]]
    flags = "".join(f" --{kind} ITS_FILE" for kind in unnamed)
    lines.append(f"\n```sh\nengiopt design --model FOLDER{flags} --out design.png")
    lines.append(f"engiopt evaluate FOLDER{flags}{' --data DATA' * (data['source'] == 'own')}\n```")
    lines.append(f"\n`FOLDER` is this one, or its `hf://` address. `{CARD}` has every setting.\n")
    return "\n".join(lines)


def _own_files(experiment: Experiment, source: RunFolder, model: Any) -> dict[str, bytes]:
    weights = tensors.serialize(model.weights())
    card = _card(experiment, source, weights)
    return {
        EXPORTED_WEIGHTS: weights,
        "README.md": _readme(card).encode(),
        CARD: f"{storage.to_json({'format': storage.FORMAT, **card})}\n".encode(),
    }


def _engiopt_files(experiment: Experiment, _: RunFolder, model: Any) -> dict[str, bytes]:
    options, sampling, spec = experiment.options, experiment.sampling, experiment.task.spec
    if experiment.choice.reference != "cfm" or options.backbone != "unet":
        raise InputError(
            "EngiOpt has a network only for cfm with the paper's U-Net. Train one with --preset "
            "paper, or remove --format engiopt."
        )
    low, high = model.scaling.low.min().item(), model.scaling.high.max().item()
    if max(abs(low), abs(high - 1)) > _UNSCALED or model.scaling.mean.any():
        raise InputError(
            f"This flow scales its designs to the range from {low:.3g} to {high:.3g}, or scales "
            "its conditions, and EngiOpt would do neither. Train on designs that span 0 to 1, or "
            "remove --format engiopt."
        )
    if sampling.solver == "rk4":
        progress.log.warning("EngiOpt's rk4 is the classical rule, so its samples differ slightly.")
    identity = {"problem_id": spec.name.removeprefix("engibench:"), "seed": experiment.seed}
    identity["algo"] = "flow_matching_2d_cond"
    config = identity | {
        "layers_per_block": options.layers,
        "num_train_timesteps": options.timesteps,
        "integration_steps": sampling.steps,
        "method": sampling.solver,
        "clip_min": 1e-3,
        "clip_max": 1.0,
    }
    content = {
        "model": tensors.portable(model.network.model.state_dict()),
        "args": config,
        "design_shape": spec.shape,
        "encoder_hid_dim": len(model.inputs),
    }
    torch.save(content, buffer := io.BytesIO())
    metadata = identity | {"condition_keys": model.inputs, "primary_files": ["model.pth"]}
    return {
        "model.pth": buffer.getvalue(),
        "run_config.json": json.dumps(config, indent=2).encode(),
        "metadata.json": json.dumps(metadata, indent=2).encode(),
    }


_FORMATS = {"safetensors": _own_files, "engiopt": _engiopt_files}

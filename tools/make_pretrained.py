"""Remakes a model that ships in the package, with its card.

    python tools/make_pretrained.py beams2d
    python tools/make_pretrained.py beams3d
    python tools/make_pretrained.py heatconduction2d

It trains on the whole training split and selects on validation pairs. The card's scores are those
of the shipped 8-bit weights, over the draws of seeds 1 to 10. Try settings with `--split val`.
"""

import argparse
from dataclasses import asdict
from typing import Any

import numpy as np

import engiopt_flow as ef
from engiopt_flow.cli.display import working
from engiopt_flow.generators.pretrained import MODELS, quantize
from engiopt_flow.harness.evaluate import Evaluator
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.select import ensure_selected, load_selected
from engiopt_flow.harness.train import train
from engiopt_flow.harness.trial import Trial
from engiopt_flow.report.statistics import centre
from engiopt_flow.results import tensors
from engiopt_flow.results.rows import Row
from engiopt_flow.system import storage

SETTINGS: dict[str, dict[str, Any]] = {
    "beams2d": {
        "train_rows": None,
        "width": 512,
        "octaves": 4,
        "epochs": 240,
        "check_every": 10,
        "eligible_from": 220,
        "train_precision": "bfloat16",
        "steps": 8,
    },
    "beams3d": {"train_rows": None, "steps": 8},
    "heatconduction2d": {
        "noise_scale": 4.0,
        "epochs": 1500,
        "check_every": 50,
        "eligible_from": 1400,
        "train_precision": "bfloat16",
    },
}
SEEDS = {"test": range(1, 11), "val": range(1, 4)}
SCORED = (Row("model"), Row("model", True), Row("nearest", True))


def scores(problem: str, split: str, out: str, workers: int | None) -> dict[str, Any]:
    found: dict[str, list[dict[str, float]]] = {row.key: [] for row in SCORED}
    for seed in SEEDS[split]:
        experiment = Experiment.plan(
            "pretrained", problem, seed=seed, device="cpu", workers=workers
        )
        folder = experiment.folder(out)
        with folder.locked():
            ensure_selected(experiment, folder, train)
            evaluator = Evaluator(experiment, folder, Trial(split))
            for row in SCORED:
                found[row.key].append(evaluator.ensure(row).record()["metrics"])
    return {
        key: {name: centre(np.array([m[name] for m in seeds]), name) for name in seeds[0]}
        for key, seeds in found.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("problem", choices=SETTINGS)
    parser.add_argument("--split", choices=["test", "val"], default="test")
    parser.add_argument("--out", default="runs")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    problem, workers = arguments.problem, arguments.workers
    experiment = Experiment.plan(
        "cfm", problem, device="cpu", workers=workers, shipped_rows=False, **SETTINGS[problem]
    )
    folder = experiment.folder(arguments.out)
    with folder.locked():
        ensure_selected(experiment, folder, train)
    model = load_selected(experiment, folder)
    assert isinstance(model, ef.Trainable)
    tensors.write_weights(MODELS / f"{problem}.safetensors", quantize(model.weights()))
    record = storage.read_json(folder.record_file)
    card = {
        "command": f"python tools/make_pretrained.py {problem}",
        "shape": experiment.task.shape,
        "options": asdict(experiment.options),
        "steps": experiment.sampling.steps,
        "protocol": asdict(experiment.protocol),
        "seed": experiment.seed,
        "data": record["data"] | {"identity": experiment.dataset.identity},
        **{name: record[name] for name in ("hardware", "versions")},
    }
    storage.write_json(MODELS / f"{problem}.json", card)
    card["scores"] = {
        "method": f"{arguments.split} draws of seeds 1 to {len(SEEDS[arguments.split])}; "
        "COG is the median, all else the mean",
        **scores(problem, arguments.split, arguments.out, workers),
    }
    storage.write_json(MODELS / f"{problem}.json", card)
    print(storage.to_json(card["scores"]))


if __name__ == "__main__":
    with working():
        main()

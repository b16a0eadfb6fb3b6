"""Does the flow beat the regressor and the nearest neighbour with little data, or across a gap?

    python tools/generalization.py

A band's pairs come from the training split, with that whole band kept out of training.
"""

from pathlib import Path
from typing import Any

import numpy as np

import engiopt_flow as ef
from engiopt_flow.datasets.sources import open_dataset
from engiopt_flow.harness.evaluate import Evaluator
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.select import ensure_selected
from engiopt_flow.harness.train import train
from engiopt_flow.harness.trial import Trial
from engiopt_flow.results.rows import Row

OUT = Path("runs/generalization")
BANDS = {"volfrac": (0.25, 0.2875), "forcedist": (0.45, 0.55)}


def without_band(name: str) -> Path:
    pairs = open_dataset(ef.load_task("beams2d")).pairs("train", np.arange(1300))
    low, high = BANDS[name]
    inside = (low <= pairs.conditions[name]) & (pairs.conditions[name] <= high)
    split = np.where(inside, np.resize(["val", "test"], len(pairs)), "train")
    OUT.mkdir(parents=True, exist_ok=True)
    np.savez(OUT / f"{name}.npz", designs=pairs.designs, split=split, **pairs.conditions)
    return OUT / f"{name}.npz"


def compare(generator: str, label: str, **settings: Any) -> None:
    experiment = Experiment.plan(generator, shortlist=1, **settings)
    folder = experiment.folder(OUT)
    with folder.locked():
        ensure_selected(experiment, folder, train)
        for row in (Row("model", polished=True), Row("nearest", polished=True)):
            found = Evaluator(experiment, folder, Trial()).ensure(row).record()["metrics"]
            print(
                f"{label:26} {row.label(generator):28} COG {found['cog']:8.3g}   calls to target "
                f"{found['calls_to_target']:5.2f} ({found['reached_target']:.0%})",
                flush=True,
            )


if __name__ == "__main__":
    # Four times the epochs on a quarter of the rows: the preset's number of steps.
    few = {"train_rows": 256, "epochs": 960, "check_every": 80, "eligible_from": 800}
    for generator in ("cfm", "regressor"):
        compare(generator, "256 training rows", **few)
        for condition, (first, last) in BANDS.items():
            compare(generator, f"{condition} {first} to {last}", data=without_band(condition))

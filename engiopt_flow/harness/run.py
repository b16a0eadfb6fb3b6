"""The two entry points: `run` a generator, and `evaluate` a finished model."""

from pathlib import Path
from typing import Any

from engiopt_flow.core.generator import Generator
from engiopt_flow.core.settings import build
from engiopt_flow.core.spec import Shape
from engiopt_flow.core.task import Task
from engiopt_flow.harness.estimate import duration, refuse_unsupported, training_seconds
from engiopt_flow.harness.evaluate import Evaluator, Result
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.load import find_run, import_checkpoints, plan_import
from engiopt_flow.harness.select import ensure_selected
from engiopt_flow.harness.train import train
from engiopt_flow.harness.trial import Trial
from engiopt_flow.system import progress
from engiopt_flow.system.errors import InputError


def run(
    generator: str | type[Generator] = "cfm",
    problem: str | type[Task] = "beams2d",
    preset: str = "quick",
    seed: int = 1,
    *,
    out: str | Path = "runs",
    data: str | Path | None = None,
    backend: str = "native",
    device: str = "auto",
    workers: int | None = None,
    shape: Shape | str | None = None,
    polish: bool = False,
    split: str = "test",
    **overrides: Any,
) -> Result:
    """Train, select and score a generator. Repeating a call resumes it.

    `overrides` are fields of `Protocol`, of the generator's `Options` and `Sampling`, and of the
    task's `Options`. Pass `split="val"` while tuning, and the test split is never opened.
    """
    trial = Trial(split)
    experiment = Experiment.plan(
        generator, problem, preset, seed, data, backend, device, workers, shape, **overrides
    )
    folder = experiment.folder(out)
    if (overrides.get("train_rows") or 0) > (rows := len(experiment.train_positions)):
        progress.log.warning("The data has only %d training rows, so all of those are used.", rows)
    with experiment.working_in(folder, split):
        if not folder.selection_file.exists():
            refuse_unsupported(experiment)
            if preset == "paper":
                _announce_duration(experiment)
        ensure_selected(experiment, folder, train)
        return Evaluator(experiment, folder, trial).result(polish)


def _announce_duration(experiment: Experiment) -> None:
    seconds = training_seconds(experiment)
    if seconds:
        advice = " The paper preset is meant for a GPU; --preset quick takes minutes."
        progress.log.warning(
            "Training will take about %s on this %s if it runs all %d epochs.%s",
            duration(seconds),
            "CPU" if experiment.device == "cpu" else "GPU",
            experiment.protocol.epochs,
            advice if experiment.device == "cpu" and seconds > 3600 else "",
        )


def evaluate(
    path: str | Path,
    problem: str | type[Task] | None = None,
    *,
    polish: bool = False,
    split: str = "test",
    cases: str | Path | None = None,
    pairs: int | str | None = None,
    samples: int = 1,
    out: str | Path | None = None,
    **settings: Any,
) -> Result:
    """Score a finished run or EngiOpt's checkpoints, without training.

    `cases`, `pairs` and `samples` are as in `Trial`.
    For a run, `settings` are its generator's `Sampling` fields, `generator`, `data`, `device` and
    `workers`. Checkpoints take every argument of `run`, and get a run folder under `out`.
    """
    asked = {"split": split, "cases": cases and str(cases), "pairs": pairs, "samples": samples}
    trial = build(Trial, asked)
    folder = find_run(path)
    if folder is not None:
        if out is not None:
            raise InputError("A run's evaluations are kept in its own folder. Remove --out.")
        experiment = Experiment.recorded(folder, problem, **settings)
        with experiment.working_in(folder):
            return Evaluator(experiment, folder, trial).result(polish)
    settings |= {"pairs": pairs} if isinstance(trial.pairs, int) else {}
    experiment, package = plan_import(path, problem, **settings)
    folder = experiment.folder(out or "runs")
    with experiment.working_in(folder):
        ensure_selected(experiment, folder, lambda *args: import_checkpoints(package, *args))
        return Evaluator(experiment, folder, trial).result(polish)

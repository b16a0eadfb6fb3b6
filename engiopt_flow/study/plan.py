"""What a study still has to do, and roughly what that will cost."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.core.settings import build, field_names, plain
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.harness import settings
from engiopt_flow.harness.estimate import training_seconds
from engiopt_flow.harness.evaluate import Evaluator
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.select import is_selected
from engiopt_flow.harness.trial import Trial
from engiopt_flow.plugins.choice import Choice
from engiopt_flow.results.folder import RunFolder, recover
from engiopt_flow.results.rows import ROWS, Row
from engiopt_flow.study.file import RunRequest
from engiopt_flow.system import progress
from engiopt_flow.system.errors import DamagedFileError, InputError, unknown
from engiopt_flow.system.workers import in_own_process


def variants(experiment: Experiment, job: RunRequest) -> list[Experiment]:
    """The experiment under each of the job's sampling settings, its own first."""
    found = [experiment]
    for changes in job.sampling:
        sampling = settings.resample(experiment.choice, plain(experiment.sampling), changes)
        if all(sampling != other.sampling for other in found):
            found.append(replace(experiment, sampling=sampling))
    return found


def trials(job: RunRequest) -> list[Trial]:
    """What the job's run is scored on, the protocol's own first."""
    for name in {name for trial in job.trials for name in trial} - set(field_names(Trial)):
        raise unknown("key of evaluate", name, field_names(Trial))
    further = [({} if "cases" in t else {"split": job.split}) | t for t in job.trials]
    return list(dict.fromkeys([Trial(job.split), *(build(Trial, trial) for trial in further)]))


@dataclass(frozen=True)
class Planned:
    job: RunRequest
    folder: RunFolder
    finished: bool
    timed: bool
    seconds: float
    """An estimate of the time left, on one core of this machine or on its GPU."""


def _is_finished(experiments: list[Experiment], folder: RunFolder, job: RunRequest) -> bool:
    try:
        own = [Evaluator(experiments[0], folder, trial) for trial in trials(job)]
        others = [Evaluator(experiment, folder, Trial(job.split)) for experiment in experiments[1:]]
    except (FileNotFoundError, DamagedFileError):
        return False
    rows_done = all(evaluator.is_done(row) for evaluator in own for row in ROWS)
    return rows_done and all(e.is_done(Row("model")) for e in others) and is_selected(folder)


def _training_seconds(job: RunRequest) -> float:
    return training_seconds(Experiment.plan(**job.arguments, workers=1))


def _refinement_seconds(experiment: Experiment) -> float:
    """One refinement from a good start, as most of a run's are."""
    task = experiment.task
    conditions = experiment.dataset.conditions("train").take(slice(min(task.batch_size, 8)))
    budget = experiment.protocol.max_iter
    starts = np.array([run.design for run in task.refine_batch(None, conditions, budget)])
    started = time.perf_counter()
    task.refine_batch(starts, conditions, budget)
    return (time.perf_counter() - started) / len(starts)


class _Costs:
    """Measures each kind of training and refinement once."""

    def __init__(self, on_this_machine: bool) -> None:
        self._on_this_machine = on_this_machine
        self._seconds: dict[object, float] = {}

    def left(self, experiments: list[Experiment], folder: RunFolder, job: RunRequest) -> float:
        experiment, protocol = experiments[0], experiments[0].protocol
        physics = experiment.task.spec, experiment.task.backend, protocol.max_iter
        if physics not in self._seconds:
            self._seconds[physics] = _refinement_seconds(experiment)
        training, batches = 0.0, len(ROWS) * len(trials(job)) + len(experiments) - 1
        if not folder.selection_file.exists():
            if folder.path.parent not in self._seconds:
                # A context left on the GPU would keep the jobs off it, in exclusive mode.
                self._seconds[folder.path.parent] = (
                    in_own_process(_training_seconds, job)
                    if self._on_this_machine and experiment.device != "cpu"
                    else training_seconds(replace(experiment, device="cpu"))
                )
            training = self._seconds[folder.path.parent]
            batches += protocol.shortlist * bool(training)
        return training + batches * protocol.pairs * self._seconds[physics]


def plan_study(jobs: list[RunRequest], out: Path, on_this_machine: bool) -> list[Planned]:
    """Check every job, then see which are finished. Jobs for one folder become one."""
    merged: dict[Path, RunRequest] = {}
    datasets: dict[object, Dataset] = {}
    choices: dict[Choice, Choice] = {}

    def plan(job: RunRequest) -> Experiment:
        # A login node need not have the GPU that its jobs will get.
        remote = not on_this_machine and job.arguments["device"].startswith("cuda")
        arguments: dict[str, Any] = {**job.arguments, "device": "cpu"} if remote else job.arguments
        experiment = Experiment.plan(**arguments, workers=1)
        experiment.device = "cuda" if remote else experiment.device
        # One choice for each class, so that its digest is taken once and before it has run.
        experiment.choice = choices.setdefault(experiment.choice, experiment.choice)
        experiment.problem = choices.setdefault(experiment.problem, experiment.problem)
        task, origin = experiment.task, experiment.choice.cls.trained_on
        key = experiment.problem, task.shape, repr(task.options), experiment.data, origin
        if key not in datasets:
            datasets[key] = experiment.dataset
        experiment.dataset = datasets[key]
        return experiment

    for job in jobs:
        try:
            experiment = plan(job)
            variants(experiment, job)
            for trial in trials(job)[1:]:
                trial.prepare(experiment)
            key = experiment.folder(out).path
        except InputError as error:
            shared = str(error).startswith("Unknown option")
            hint = " Give one generator's own options in a [[grid]] of its own." * shared
            raise InputError(f"In the study's {job}: {error}{hint}") from None
        earlier = merged.get(key, replace(job, sampling=[], trials=[]))
        merged[key] = replace(
            earlier, sampling=earlier.sampling + job.sampling, trials=earlier.trials + job.trials
        )

    planned, costs = [], _Costs(on_this_machine)
    with progress.stage("Planning", len(merged)) as advance:
        for job in merged.values():
            experiment = plan(job)
            folder, experiments = experiment.folder(out), variants(experiment, job)
            finished = _is_finished(experiments, folder, job)
            timed = finished and all(
                recover(
                    Evaluator(variant, folder, Trial(job.split)).place(Row("model")).timing_file
                )
                for variant in experiments
            )
            seconds = 0.0
            # A generator that fails here fails again in its own job, which the study survives.
            with suppress(Exception):
                seconds = 0.0 if finished else costs.left(experiments, folder, job)
            planned.append(Planned(job, folder, finished, timed, seconds))
            advance(1)
    return planned

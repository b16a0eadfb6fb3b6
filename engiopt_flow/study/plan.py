"""What a study still has to do, and roughly what that will cost."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow import progress
from engiopt_flow.errors import DamagedFileError, InputError
from engiopt_flow.harness import settings
from engiopt_flow.harness.estimate import training_seconds
from engiopt_flow.harness.evaluate import Evaluator
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.select import is_selected
from engiopt_flow.runs.folder import RunFolder, recover
from engiopt_flow.runs.rows import ROWS, Row
from engiopt_flow.study.file import Job


def variants(experiment: Experiment, job: Job) -> list[Experiment]:
    """The experiment under each of the job's sampling settings, its own first."""
    found = [experiment]
    for changes in job.sampling:
        sampling = settings.resample(
            experiment.choice, settings.plain(experiment.sampling), changes
        )
        if all(sampling != other.sampling for other in found):
            found.append(replace(experiment, sampling=sampling))
    return found


@dataclass(frozen=True)
class Planned:
    job: Job
    folder: RunFolder
    finished: bool
    timed: bool
    seconds: float
    """An estimate of the time left, on one core of this machine or on its GPU."""


def _is_finished(experiments: list[Experiment], folder: RunFolder, split: str) -> bool:
    try:
        own, *others = (Evaluator(experiment, folder, split) for experiment in experiments)
    except (FileNotFoundError, DamagedFileError):
        return False
    rows_done = all(map(own.is_done, ROWS)) and all(e.is_done(Row("model")) for e in others)
    return rows_done and is_selected(folder)


def _refinement_seconds(experiment: Experiment) -> float:
    """One refinement from the cold start. Warm ones are shorter, so estimates err high."""
    task = experiment.task
    conditions = experiment.dataset.conditions("train").take(np.arange(1))
    task.refine_batch(None, conditions, 2)
    started = time.perf_counter()
    task.refine_batch(None, conditions, experiment.protocol.max_iter)
    return time.perf_counter() - started


def make_plan(jobs: list[Job], out: Path, on_this_machine: bool) -> list[Planned]:
    """Check every job, then see which are finished. Jobs for one folder become one."""
    merged: dict[tuple[Path, str], Job] = {}
    datasets = {}

    def plan(job: Job) -> Experiment:
        # A login node need not have the GPU that its jobs will get.
        remote = not on_this_machine and job.arguments["device"].startswith("cuda")
        arguments: dict[str, Any] = {**job.arguments, "device": "cpu"} if remote else job.arguments
        experiment = Experiment.plan(**arguments, workers=1)
        experiment.device = "cuda" if remote else experiment.device
        key = experiment.task.spec, experiment.data
        if key not in datasets:
            datasets[key] = experiment.dataset
        experiment.dataset = datasets[key]
        return experiment

    for job in jobs:
        try:
            experiment = plan(job)
            variants(experiment, job)
            key = experiment.folder(out).path, job.split
        except InputError as error:
            raise InputError(f"In the study's {job}: {error}") from None
        earlier = merged.get(key, replace(job, sampling=[]))
        merged[key] = replace(earlier, sampling=earlier.sampling + job.sampling)

    planned, training, refining = [], {}, {}
    with progress.stage("Planning", len(merged)) as advance:
        for (path, split), job in merged.items():
            experiment, folder = plan(job), RunFolder(path)
            experiments, seconds = variants(experiment, job), 0.0
            finished = _is_finished(experiments, folder, split)
            if not finished:
                protocol = experiment.protocol
                physics = experiment.task.spec, experiment.task.backend, protocol.max_iter
                if physics not in refining:
                    refining[physics] = _refinement_seconds(experiment)
                batches = len(ROWS) + len(experiments) - 1
                if not folder.selection_file.exists():
                    if path.parent not in training:
                        here = experiment.device if on_this_machine else "cpu"
                        training[path.parent] = training_seconds(replace(experiment, device=here))
                    seconds += training[path.parent]
                    batches += protocol.shortlist * bool(seconds)
                seconds += batches * protocol.pairs * refining[physics]
            timed = finished and all(
                recover(Evaluator(variant, folder, split).place(Row("model")).timing_file)
                for variant in experiments
            )
            planned.append(Planned(job, folder, finished, timed, seconds))
            advance(1)
    return planned

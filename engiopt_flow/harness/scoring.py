"""Refines starts on one split's pairs and measures them against the references."""

from functools import cached_property

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.results.metrics import Cases
from engiopt_flow.system import progress
from engiopt_flow.system.arrays import Array, distinct_rows


def _padded(histories: list[Array]) -> Array:
    table = np.full((len(histories), max(2, *map(len, histories))), np.nan)
    for row, history in zip(table, histories, strict=True):
        row[: len(history)] = history
    return table


def _failure(trajectory: Trajectory) -> str:
    if trajectory.failure:
        return trajectory.failure
    if not (np.isfinite(trajectory.objectives).all() and np.isfinite(trajectory.design).all()):
        return "the optimizer gave NaN or infinity"
    return "" if len(trajectory.objectives) else "the optimizer recorded no step"


class Scorer:
    """Pairs are drawn with replacement, so equal work is done only once."""

    def __init__(self, experiment: Experiment, split: str) -> None:
        self._experiment, self._split = experiment, split

    @cached_property
    def _reference_objectives(self) -> Array:
        pairs = self._experiment.pairs(self._split)
        first, inverse = distinct_rows(*pairs.arrays())
        task = self._experiment.task
        with progress.shown_by(progress.silent):
            return task.simulate(pairs.designs[first], pairs.conditions.take(first))[inverse]

    def score(self, starts: Array, label: str, cold: bool = False) -> Cases:
        """With `cold`, the optimizer takes its own start, which `starts` only depicts."""
        task, pairs = self._experiment.task, self._experiment.pairs(self._split)
        first, inverse = distinct_rows(*pairs.conditions.arrays(), starts)
        refined = task.refine(
            None if cold else starts[first],
            pairs.conditions.take(first),
            self._experiment.protocol.max_iter,
            label,
        )
        trajectories = [refined[place] for place in inverse]
        objectives = _padded([trajectory.objectives for trajectory in trajectories])
        volumes = task.spec.target_volumes(pairs.conditions)
        return Cases(
            conditions=pairs.conditions.matrix(),
            references=pairs.designs,
            starts=starts,
            designs=np.stack([trajectory.design for trajectory in trajectories]),
            objectives=objectives,
            volumes=_padded([trajectory.volumes for trajectory in trajectories]),
            reference_objectives=self._reference_objectives,
            target_volumes=np.full(len(pairs), np.nan) if volumes is None else volumes,
            failures=np.array([_failure(trajectory) for trajectory in trajectories]),
        )

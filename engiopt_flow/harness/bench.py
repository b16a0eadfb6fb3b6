"""Some pairs, with the physics and yardsticks that any model is scored against. It needs no torch.

Whatever needs no model is shared among runs through the cache.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.fields import nearest
from engiopt_flow.core.generator import start_bounds, uniform_designs
from engiopt_flow.core.symmetry import Folding, are_among, folded
from engiopt_flow.core.task import Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.results import metrics
from engiopt_flow.results.folder import Evaluation, Record, recover
from engiopt_flow.results.metrics import Cases
from engiopt_flow.results.rows import Row
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array, digest, distinct_rows
from engiopt_flow.system.errors import EngioptError
from engiopt_flow.system.workers import stopwatch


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


@dataclass
class Bench:
    task: Task
    dataset: Dataset
    """The one that models train on, in its first `train_rows`."""
    train_rows: int
    source: Dataset
    """The one that holds the pairs, at `positions` of `split`."""
    split: str
    positions: Array
    max_iter: int
    physics: str
    """A digest of all that the task's results depend on."""
    _latest: dict[str, tuple[Cases, float]] = field(default_factory=dict, init=False)

    @cached_property
    def conditions(self) -> Conditions:
        return self.source.conditions(self.split).take(self.positions)

    @cached_property
    def pairs(self) -> Pairs:
        return self.source.pairs(self.split, self.positions)

    @cached_property
    def _train_conditions(self) -> Conditions:
        return self.dataset.conditions("train").take(slice(self.train_rows))

    @cached_property
    def _reference_objectives(self) -> Array:
        pairs, task = self.pairs, self.task
        first, inverse = distinct_rows(*pairs.arrays())
        with progress.shown_by(progress.silent):
            objectives = task.simulate(pairs.designs[first], pairs.conditions.take(first))
            task.warm_up(pairs.conditions.take(first[: task.workers]))
        return objectives[inverse]

    def trained_on(self) -> Array:
        """For each pair, whether its case, or a mirror image of it, is among the training rows."""
        return are_among(self.task.spec, self.conditions, self._train_conditions)

    def _solver_seconds(self, watch: Any) -> float:
        # Another program may work in a container, whose processor time is not ours.
        is_ours = self.task.backend == "native" and not self.task.is_foreign
        return watch.cpu_seconds if is_ours else watch.seconds

    def simulate(self, starts: Array) -> tuple[Array, float]:
        """Each start's objective, or NaN, and the seconds of all on one core."""
        _ = self._reference_objectives  # loads the kernels
        with stopwatch() as watch, progress.shown_by(progress.silent):
            objectives = self.task.simulate_or_nan(starts, self.conditions)
        return objectives, self._solver_seconds(watch)

    def _check_first_step(self, start: Array, recorded: float) -> None:
        [own] = self.task.simulate_or_nan(start[None], self.conditions.take([0]))
        if abs(recorded - own) > 0.01 * abs(own):
            progress.log.warning(
                "The history of %s begins with %.4g, and its start simulates to %.4g. COG and the "
                "calls take the first entry for the start's: record it before the first update.",
                *(self.task.name, recorded, own),
            )

    def refine(self, starts: Array, label: str, cold: bool = False) -> tuple[Cases, float]:
        """The cases, and the seconds of one solver call on one core. Equal work is done once.

        With `cold`, the optimizer takes its own start, which `starts` only depicts.
        """
        if (key := f"{cold} {digest(starts)}") in self._latest:
            return self._latest[key]
        task, pairs, references = self.task, self.pairs, self._reference_objectives
        first, inverse = distinct_rows(*pairs.conditions.arrays(), starts)
        with stopwatch() as watch:
            given = None if cold else starts[first]
            refined = task.refine(given, pairs.conditions.take(first), self.max_iter, label)
        trajectories = [refined[place] for place in inverse]
        volumes = task.spec.target_volumes(pairs.conditions)
        cases = Cases(
            conditions=pairs.conditions.matrix(),
            references=pairs.designs,
            starts=starts,
            designs=np.stack([trajectory.design for trajectory in trajectories]),
            objectives=_padded([trajectory.objectives for trajectory in trajectories]),
            volumes=_padded([trajectory.volumes for trajectory in trajectories]),
            reference_objectives=references,
            target_volumes=np.full(len(pairs), np.nan) if volumes is None else volumes,
            failures=np.array([_failure(trajectory) for trajectory in trajectories]),
        )
        calls = max(sum(len(trajectory.objectives) for trajectory in refined), 1)
        self._latest = {key: (cases, self._solver_seconds(watch) / calls)}
        if cold and task.is_foreign and not cases.failed[0]:
            self._check_first_step(starts[0], cases.objectives[0, 0])
        return self._latest[key]

    def score(
        self, starts: Array, label: str, seconds: float, calls: Any = 0.0, cold: bool = False
    ) -> tuple[Cases, Record]:
        """The cases, with their metrics and costs. Making the starts took `seconds` and `calls`."""
        cases, call_seconds = self.refine(starts, f"Refining: {label}", cold)
        cases = replace(cases, start_calls=np.broadcast_to(calls, len(starts)).astype(float))
        volumes = self.task.volumes(starts, self.conditions)
        return cases, {
            "metrics": metrics.summarize(cases, self.task.bandwidth, self.max_iter, volumes),
            "costs": metrics.costs(cases, seconds / len(starts), call_seconds),
        }

    def polish(self, starts: Array) -> tuple[Array, float]:
        """The polished starts, and the seconds that they took."""
        self.task.polish(starts[:1], self.conditions.take([0]))  # loads the kernels, off the clock
        with stopwatch() as watch:
            polished = self.task.polish(starts, self.conditions)
        return polished, watch.seconds

    def yardstick(self, row: Row) -> tuple[Cases, Record]:
        """`score` of a row that needs no model."""
        starts = self._baseline(row.source)
        key = [self.max_iter, self.task.bandwidth, row.key, digest(*self.pairs.arrays(), starts)]
        with self._shared(key) as folder:
            place = Evaluation(folder)
            with suppress(OSError):
                if place.is_whole():
                    return place.cases(), place.record()
            given, seconds = self.polish(starts) if row.polished else (starts, 0.0)
            cases, record = self.score(given, row.label(""), seconds, cold=row.source == "cold")
            with suppress(EngioptError, OSError):
                place.write(cases, record)
        return cases, record

    def dataset_seconds(self) -> float:
        """What computing the training rows costs on one core, judged by up to 16 of them."""
        conditions, task = self._train_conditions, self.task.native()
        with self._shared(["row", digest(*conditions.take(slice(16)).arrays())]) as folder:
            found = None
            with suppress(OSError):
                found = recover(folder / "cost.json")
            if found is None:
                task.refine_batch(None, conditions.take([0]), 2)
                done, seconds, step = 0, 0.0, max(task.batch_size // 8, 1)
                while done < min(len(conditions), 16) and seconds < 1:
                    with stopwatch() as watch:
                        done += len(task.reference_batch(conditions.take(slice(done, done + step))))
                    seconds += watch.cpu_seconds
                found = {"row_seconds": seconds / done}
                with suppress(EngioptError, OSError):
                    storage.write_json(folder / "cost.json", found)
        return found["row_seconds"] * len(conditions)

    @contextmanager
    def _shared(self, key: list[Any]) -> Iterator[Path]:
        folder = (
            storage.cache_folder() / "yardsticks" / storage.fingerprint([self.physics, key], 16)
        )
        with ExitStack() as held:
            with suppress(OSError):  # a cache that cannot be written costs only time
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(folder / ".lock"))
            yield folder

    def _baseline(self, source: str) -> Array:
        task, spec, conditions = self.task, self.task.spec, self.conditions
        if source == "cold":
            designs = uniform_designs(spec, conditions)
            if (regions := task.regions(conditions.rows()[0])) is not None:
                has_volume = spec.target_volumes(conditions) is not None
                designs = (
                    task.polish(designs, conditions) if has_volume else regions.impose(designs)
                )
        elif source == "nearest":
            asked = Folding(spec, conditions)
            known = Folding(spec, self._train_conditions).conditions
            found = self.dataset.pairs("train", nearest(spec, known, asked.conditions))
            designs = asked.unfold(folded(spec, found).designs)
        else:
            designs = self.pairs.designs
        return np.clip(designs, *start_bounds(spec))

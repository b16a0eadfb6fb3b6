"""Proposes a start with a model, and optimizes it on the correct physics."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import ELEMENTS, Conditions
from engiopt_flow.core.fields import at_grid
from engiopt_flow.core.generator import Model, uniform_designs
from engiopt_flow.core.grids import resize
from engiopt_flow.core.settings import plain
from engiopt_flow.core.spec import Shape, shape_text
from engiopt_flow.core.task import MAX_STEPS, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.generators.coarse import coarse_starts
from engiopt_flow.generators.shipped import has_shipped_model
from engiopt_flow.parts.task import MAX_ITER, TOLERANCE, PartTask
from engiopt_flow.plugins.identity import task_digest
from engiopt_flow.plugins.origin import PACKAGE, top_level
from engiopt_flow.plugins.registry import task_class
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import EngioptError, InputError, check_seed, require_within

_COLD_COMPETED = "so the cold start was optimized too and the better one kept."
MAX_CANDIDATES = 64
BATCH_ELEMENTS = 1_000_000
"""Cases are optimized in batches of about this many elements, which bounds the memory."""


@dataclass(frozen=True)
class Search:
    model: str = "pretrained"
    """pretrained, coarse, a run or an export. Where no model ships, pretrained means coarse."""
    generator: str | None = None
    """The ./file.py:Class of that run, if it is someone else's."""
    candidates: int = 1
    """Optimize this many samples and keep the best."""
    compare: bool = False
    """Also optimize from the cold start, and show the calls and time saved."""
    seed: int = 0
    """Seeds the model's noise."""
    tolerance: float = TOLERANCE
    """Stop when the objective changes by less than this share in a step."""
    max_iter: int = MAX_ITER
    """The most solver calls for each start."""
    device: str = "cpu"
    """Where the model samples. Also auto, cuda, cuda:N or mps."""

    def __post_init__(self) -> None:
        require_within(1, MAX_CANDIDATES, self, "candidates")
        require_within(1, MAX_STEPS, self, "max_iter")
        require_within(0, 1, self, "tolerance")
        check_seed(self.seed, bits=63)


@dataclass(frozen=True)
class Design:
    """One optimized design."""

    conditions: dict[str, Any]
    density: Array
    objective: float
    """The objective of `density` itself."""
    volume: float
    iterations: int
    """Solver calls, over all candidates. One on a coarser grid counts by its share of elements."""
    seconds: float
    """Sampling, polishing and optimizing; for a batch, this case's share."""
    notes: tuple[str, ...] = ()
    cold: "Design | None" = None
    """With `compare`, the same problem from the cold start."""
    solid: dict[str, Any] | None = None
    """From `design`, where it made a solid: what the check found, as in the command's JSON."""


class Designer:
    """A task with the model that proposes its starts. `options` are the task's."""

    def __init__(
        self,
        problem: Any,
        shape: Shape | str | None,
        search: Search,
        workers: int | None,
        **options: Any,
    ) -> None:
        kind = task_class(problem)
        self._problem, self._search, self._is_warm = problem, search, kind.is_foreign
        if search.model not in ("pretrained", "coarse") and self._model:
            options = {**self._model.problem_options, **options}
            if shape is None and not issubclass(kind, PartTask):
                shape = self._model.spec.shape
        self.task = kind(shape, "native", workers, **options)
        spec = self.task.spec
        is_tied = spec.fields or any(c.whole and c.unit == ELEMENTS for c in spec.conditions)
        if is_tied and self._model and spec.shape != self._model.spec.shape:
            raise InputError(f"A model of {spec.name} serves only its own grid. Remove --shape.")

    @property
    def batch_size(self) -> int:
        cases = BATCH_ELEMENTS // (math.prod(self.task.shape) * self._search.candidates)
        return max(1, min(cases, self.task.workers * self.task.batch_size // 2))

    @cached_property
    def _model(self) -> Model | None:
        """None for a start from coarser grids."""
        model, generator = self._search.model, self._search.generator
        if model == "coarse" or (model == "pretrained" and not has_shipped_model(self.task)):
            return None
        from engiopt_flow.harness.load import load_generator, shipped_model

        if model == "pretrained":
            return shipped_model(self._problem, self._search.device)
        return load_generator(model, self._problem, generator=generator, device=self._search.device)

    def check(self, conditions: Conditions) -> None:
        """Refuse any case that cannot be set up, before one is solved."""
        for row in conditions.rows():
            self.task.regions(row)

    def settings(self) -> dict[str, Any]:
        """All that changes a design but its conditions."""
        task, model = self.task, self._model
        settings = {"problem": task.name, "shape": list(task.shape), **vars(self._search)}
        del settings["generator"], settings["device"]
        if isinstance(task, PartTask) or top_level(type(task).__module__) != PACKAGE:
            settings["task"] = task_digest(task)
        if model is not None:  # what it proposes identifies it, wherever it is stored
            settings["model"] = digest(model.sample(model.ranges or {}, 0).round(2))
        return settings | plain(task.options)

    def _warm_up(self, conditions: Conditions) -> None:
        """Load the kernels and plan the grids, which is no part of a design's time."""
        task: Task | None = self.task
        while task is not None and not self._is_warm:
            with suppress(InputError):
                one = at_grid(self.task.spec, conditions.take([0]), task.shape)
                task.optimize_batch(task.polish(uniform_designs(task.spec, one), one), one, 1, 0.0)
            task = task.coarser() if len(task.shape) == 3 and self._model else None
        self._is_warm = True

    def _propose(self, model: Model, case: Conditions) -> tuple[Array, float, list[str]]:
        """One case's starts, what they cost in solver calls, and any reason to doubt them."""
        task, trained = self.task, Conditions(model.ranges or {})
        asked = at_grid(task.spec, case, model.spec.shape)
        # A model outside its range gives nonsense, so it is asked for the nearest case it knows.
        known = Conditions({**asked, **{n: asked[n].clip(*trained[n]) for n in trained}})
        repeated = np.zeros(self._search.candidates, int)
        starts = model.sample(known.take(repeated), self._search.seed).astype(np.float64)
        calls = float(np.broadcast_to(model.generator.solver_calls, len(starts)).sum())
        # In 3D, a call on a grid between the model's and this one costs an eighth.
        if starts.ndim == 4 and (found := coarse_starts(task, case.take(repeated), starts)):
            starts, calls = found[0], found[1].sum()
        if task.aids.finer_is_fine:
            lengths = [item.name for item in task.spec.conditions if item.unit == ELEMENTS]
            asked = Conditions({**asked, **{n: np.maximum(asked[n], known[n]) for n in lengths}})
        notes = _proportion_notes(task.shape, model.spec.shape) + _range_notes(asked, trained, case)
        return (
            task.polish(resize(starts, task.shape, task.nodal), case.take(repeated)),
            calls,
            notes,
        )

    def design(self, conditions: Conditions) -> list[Design]:
        """One design for each row, which does not depend on the other rows."""
        model, cases = self._model, list(range(len(conditions)))
        self._warm_up(conditions)
        started = time.perf_counter()
        if model is not None:
            proposals, spent, notes = zip(
                *(self._propose(model, conditions.take([n])) for n in cases), strict=True
            )
            starts: Array | None = np.concatenate(proposals)
            owners = [case for case in cases for _ in range(self._search.candidates)]
        else:
            starts, spent, owners, notes = (
                *self._coarse(conditions),
                list(cases),
                ([],) * len(cases),
            )
        results = self._optimize(starts, conditions.take(owners), self._search.tolerance)
        # Outside its range the model's start may be a poor one, so the cold start competes.
        if doubted := [case for case in cases if notes[case]]:
            results += self._optimize(None, conditions.take(doubted), self._search.tolerance / 10)
            owners += doubted
        designs = [
            replace(d, notes=(*doubts, *d.notes), iterations=d.iterations + math.ceil(calls))
            for d, doubts, calls in zip(
                _best(conditions, owners, results, time.perf_counter() - started),
                notes,
                spent,
                strict=True,
            )
        ]
        if self._search.compare:
            started = time.perf_counter()
            results = self._optimize(None, conditions, self._search.tolerance)
            colds = _best(conditions, cases, results, time.perf_counter() - started)
            designs = [replace(d, cold=cold) for d, cold in zip(designs, colds, strict=True)]
        return designs

    def _coarse(self, conditions: Conditions) -> tuple[Array | None, Any]:
        """Starts and their cost. None is the cold start, on a grid that cannot be halved."""
        found = coarse_starts(self.task, conditions)
        if found is None:
            return None, np.zeros(len(conditions))
        return self.task.polish(found[0], conditions), found[1]

    def _optimize(
        self, starts: Array | None, conditions: Conditions, tolerance: float
    ) -> list[Trajectory]:
        return self.task.optimize(starts, conditions, self._search.max_iter, tolerance)


def _proportion_notes(shape: tuple[int, ...], trained: tuple[int, ...]) -> list[str]:
    factors = np.divide(shape, trained)
    note = f"The model's grid, {shape_text(trained)}, has other proportions, {_COLD_COMPETED}"
    return [note] if factors.max() > 1.05 * factors.min() else []


def _range_notes(asked: Conditions, trained: Conditions, given: Conditions) -> list[str]:
    notes = []
    for name in trained:
        value, low, high = asked[name][0], trained[name].min(), trained[name].max()
        if not low - 1e-9 <= value <= high + 1e-9:
            scale = given[name][0] / value if value else 1.0
            notes.append(
                f"{name} {given[name][0]:g} is outside the trained range, {low * scale:.4g} to "
                f"{high * scale:.4g}{' on this grid' * bool(scale != 1)}, {_COLD_COMPETED}"
            )
    return notes


def _best(
    conditions: Conditions, owners: list[int], results: list[Trajectory], seconds: float
) -> list[Design]:
    designs, all_calls = [], sum(len(result.objectives) for result in results)
    for case, row in enumerate(conditions.rows()):
        own = [result for owner, result in zip(owners, results, strict=True) if owner == case]
        best = min(own, key=lambda result: result.objective)  # type: ignore[arg-type,return-value]
        if best.objective is None or not np.isfinite(best.objective):
            raise EngioptError(f"No feasible design was found for {row}. {best.failure or ''}.")
        calls = sum(len(result.objectives) for result in own)
        volume = best.volumes[np.flatnonzero(best.objectives == best.objective)[-1]]
        notes = (f"{best.failure}.",) if best.failure else ()
        share = seconds * calls / all_calls
        designs.append(Design(row, best.design, best.objective, float(volume), calls, share, notes))
    return designs

"""Proposes a start with a model, and optimizes it on the correct physics."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import ELEMENTS, Columns, Conditions
from engiopt_flow.core.generator import Model, uniform_designs
from engiopt_flow.core.settings import plain, take
from engiopt_flow.core.spec import Shape, Spec, shape_text
from engiopt_flow.core.task import MAX_STEPS, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.plugins.identity import code_digest
from engiopt_flow.plugins.origin import PACKAGE, top_level
from engiopt_flow.plugins.registry import load_task, task_class
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import EngioptError, InputError, check_seed, require_within, unknown

_COLD_COMPETED = "so the cold start was optimized too and the better one kept."
MAX_CANDIDATES = 64
BATCH_ELEMENTS = 1_000_000
"""Cases are optimized in batches of about this many elements, which bounds the memory."""


@dataclass(frozen=True)
class Search:
    model: str = "pretrained"
    """pretrained, or the folder of a finished run."""
    generator: str | None = None
    """The ./file.py:Class of that run, if it is someone else's."""
    candidates: int = 1
    """Optimize this many samples and keep the best."""
    compare: bool = False
    """Also optimize from the cold start, and show the calls and time saved."""
    seed: int = 0
    """Seeds the model's noise."""
    tolerance: float = 5e-4
    """Stop when the objective changes by less than this share in a step."""
    max_iter: int = 300
    """The most solver calls for each start."""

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
    """Solver calls, over all candidates."""
    seconds: float
    """Sampling, polishing and optimizing; for a batch, this case's share."""
    notes: tuple[str, ...] = ()
    cold: "Design | None" = None
    """With `compare`, the same problem from the cold start."""


def resize(designs: Array, shape: tuple[int, ...], nodal: bool) -> Array:
    """(n, *any) designs on another grid, by linear interpolation."""
    if designs.shape[1:] == shape:
        return designs
    from scipy.ndimage import zoom

    factors = np.divide(shape, designs.shape[1:])
    return np.stack(
        [zoom(d, factors, order=1, mode="nearest", grid_mode=not nodal) for d in designs]
    )


def at_grid(spec: Spec, conditions: Conditions, shape: Shape) -> Conditions:
    """The same cases on another grid, where a length has another number of elements."""
    scale = (math.prod(shape) / math.prod(spec.shape)) ** (1 / len(shape))
    lengths = [item.name for item in spec.conditions if item.unit == ELEMENTS]
    return Conditions({**conditions, **{name: conditions[name] * scale for name in lengths}})


class Designer:
    """A task with the model that proposes its starts. `options` are the task's."""

    def __init__(
        self,
        problem: str | type[Task],
        shape: Shape | str | None,
        search: Search,
        workers: int | None,
        **options: Any,
    ) -> None:
        self._problem, self._search = problem, search
        if search.model != "pretrained":
            shape = self._model.spec.shape if shape is None else shape
            options = {**self._model.problem_options, **options}
        self.task = load_task(problem, shape, workers=workers, **options)
        if self.task.spec.fields and self.task.shape != self._model.spec.shape:
            raise InputError("A problem with fields stays on its model's grid. Remove --shape.")

    @property
    def batch_size(self) -> int:
        cases = BATCH_ELEMENTS // (math.prod(self.task.shape) * self._search.candidates)
        return max(1, min(cases, self.task.workers * self.task.batch_size // 2))

    @cached_property
    def _model(self) -> Model:
        from engiopt_flow.harness.load import load_generator, shipped_model

        model, generator = self._search.model, self._search.generator
        if model == "pretrained":
            return shipped_model(self._problem)
        return load_generator(model, self._problem, generator=generator, device="cpu")

    @cached_property
    def _ready(self) -> tuple[Model, Conditions]:
        """The model, and the extremes of its training conditions."""
        model, task = self._model, self.task
        extremes = Conditions(model.ranges or {})
        # Loading kernels and planning the grid happen once, and are no part of a design's time.
        with suppress(InputError):  # the defaults need not make a valid case
            warm = task.spec.parse({})
            task.optimize_batch(task.polish(uniform_designs(task.spec, warm), warm), warm, 2, 0.0)
        return model, extremes

    def settings(self) -> dict[str, Any]:
        """All that changes a design but its conditions."""
        task, (model, trained) = self.task, self._ready
        settings = {"problem": task.name, "shape": list(task.shape), **vars(self._search)}
        del settings["generator"]
        if top_level(type(task).__module__) != PACKAGE:
            settings["task"] = code_digest(type(task))
        # What the model proposes identifies it, wherever it is stored.
        proposals = model.sample(trained.take([0, -1]), 0)
        return settings | plain(task.options) | {"model": digest(proposals.round(2))}

    def design(self, conditions: Conditions) -> list[Design]:
        """One design for each row, which does not depend on the other rows."""
        model, trained = self._ready
        started = time.perf_counter()
        task, count = self.task, self._search.candidates
        asked = at_grid(task.spec, conditions, model.spec.shape)
        # A model outside its range gives nonsense, so it is asked for the nearest case it knows.
        known = Conditions({**asked, **{n: asked[n].clip(*trained[n]) for n in trained}})
        starts, owners, notes = [], [], []
        for case in range(len(conditions)):
            repeated = np.full(count, case)
            proposals = model.sample(known.take(repeated), self._search.seed).astype(np.float64)
            proposals = resize(proposals, task.shape, task.nodal)
            starts += list(task.polish(proposals, conditions.take(repeated)))
            owners += [case] * count
            outside = _range_notes(asked.take([case]), trained, conditions.take([case]))
            notes.append([*_proportion_notes(task.shape, model.spec.shape), *outside])
        results = self._optimize(np.stack(starts), conditions.take(owners), self._search.tolerance)
        # Outside its range the model's start may be a poor one, so the cold start competes.
        doubted = [case for case, found in enumerate(notes) if found]
        if doubted:
            results += self._optimize(None, conditions.take(doubted), self._search.tolerance / 10)
            owners += doubted
        designs = _best(conditions, owners, results, time.perf_counter() - started)
        designs = [replace(d, notes=(*n, *d.notes)) for d, n in zip(designs, notes, strict=True)]
        if self._search.compare:
            started = time.perf_counter()
            results = self._optimize(None, conditions, self._search.tolerance)
            cases = list(range(len(conditions)))
            colds = _best(conditions, cases, results, time.perf_counter() - started)
            designs = [replace(d, cold=cold) for d, cold in zip(designs, colds, strict=True)]
        return designs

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
        volume = best.volumes[np.flatnonzero(best.objectives == best.objective)[0]]
        notes = (f"{best.failure}.",) if best.failure else ()
        share = seconds * calls / all_calls
        designs.append(Design(row, best.design, best.objective, float(volume), calls, share, notes))
    return designs


def design(
    problem: str | type[Task] = "beams2d",
    conditions: Columns | None = None,
    *,
    shape: Shape | str | None = None,
    workers: int | None = 1,
    **settings: Any,
) -> list[Design]:
    """An optimized design for each row of conditions.

    `settings` are the fields of `Search` and of the task's `Options`. Conditions may also be given
    by name, as in `design("beams2d", volfrac=0.3)`.
    """
    kind = task_class(problem)
    spec, options = kind.default_spec, take(kind.Options, settings)
    named = {name: settings.pop(name) for name in list(settings) if name in spec.spellings}
    for name in settings.keys() - vars(Search()):
        raise unknown("setting or condition", name, [*vars(Search()), *spec.names])
    designer = Designer(problem, shape, Search(**settings), workers, **options)
    parsed = designer.task.spec.parse({**(conditions or {}), **named} if named else conditions)
    size = designer.batch_size
    batches = [parsed.take(slice(first, first + size)) for first in range(0, len(parsed), size)]
    return [result for batch in batches for result in designer.design(batch)]

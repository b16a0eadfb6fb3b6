"""Proposes a start with a model, and optimizes it on the correct physics."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engiopt_flow.core.generator import Sampler, uniform_designs
from engiopt_flow.core.spec import Columns, Conditions, shape_text
from engiopt_flow.core.task import Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.plugins.registry import generator_class, load_task, task_class
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import EngioptError, InputError, require_at_least, unknown

_COLD_COMPETED = "so the cold start was optimized too and the better one kept."
MAX_CANDIDATES = 64
BATCH_ELEMENTS = 1_000_000
"""Cases are optimized in batches of about this many elements, which bounds the memory."""


@dataclass(frozen=True)
class Search:
    model: str = "pretrained"
    """pretrained, or the folder of a finished run."""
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
        require_at_least(1, self, "candidates", "max_iter")
        require_at_least(0, self, "seed", "tolerance")
        if self.candidates > MAX_CANDIDATES:
            raise InputError(f"candidates must be at most {MAX_CANDIDATES}, not {self.candidates}.")


@dataclass(frozen=True)
class Design:
    """One optimized design."""

    conditions: dict[str, float]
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


def _run_record(model: str) -> dict[str, Any] | None:
    """The `run.json` of a model that has one."""
    if model == "pretrained":
        return None
    from engiopt_flow.harness.load import find_run

    folder = find_run(model)
    return storage.read_json(folder.record_file) if folder else None


def _trained_conditions(task: Task, record: dict[str, Any] | None) -> Conditions:
    """The conditions that a model has seen: those of its run, or of the whole recipe."""
    if record is not None and not record["trained_elsewhere"]:
        return Conditions(record["data"]["ranges"])
    return task.spec.parse(task.recipe().conditions)


class Designer:
    """A task with the model that proposes its starts."""

    def __init__(
        self, problem: str, shape: tuple[int, ...] | None, search: Search, workers: int | None
    ) -> None:
        self._run = _run_record(search.model)
        if shape is None and self._run and self._run["settings"]["problem"] == problem:
            shape = tuple(self._run["settings"]["shape"])
        self.task, self._search = load_task(problem, shape, workers=workers), search
        self._loaded: tuple[Sampler, Conditions] | None = None

    @property
    def batch_size(self) -> int:
        cases = BATCH_ELEMENTS // (int(np.prod(self.task.shape)) * self._search.candidates)
        return max(1, min(cases, self.task.workers * self.task.batch_size // 2))

    def _load(self) -> tuple[Sampler, Conditions]:
        """The model and the extremes of its training conditions."""
        if self._loaded is None:
            if self._search.model == "pretrained":
                sampler = Sampler(
                    generator_class("pretrained")(self.task.default_spec), "pretrained"
                )
            else:
                from engiopt_flow.harness.load import load_generator

                sampler = load_generator(self._search.model, self.task.name, device="cpu")
            self._loaded = sampler, _trained_conditions(self.task, self._run)
            # Loading kernels and planning the grid happen once, and are no part of a design's time.
            warm = self.task.spec.parse({})
            start = self.task.polish(uniform_designs(self.task.spec, warm), warm)
            self.task.optimize_batch(start, warm, 2, 0.0)
        return self._loaded

    def settings(self) -> dict[str, Any]:
        """All that changes a design but its conditions."""
        settings = {"problem": self.task.name, "shape": list(self.task.shape), **vars(self._search)}
        # What the model proposes identifies it, wherever it is stored.
        sampler, trained = self._load()
        return settings | {"model": digest(sampler.sample(trained.take([0, -1]), 0).round(2))}

    def design(self, conditions: Conditions) -> list[Design]:
        """One design for each row, which does not depend on the other rows."""
        sampler, trained = self._load()
        started = time.perf_counter()
        task, count = self.task, self._search.candidates
        asked = task.at_grid(conditions, sampler.spec.shape)
        # A model outside its range gives nonsense, so it is asked for the nearest case it knows.
        known = Conditions({n: asked[n].clip(trained[n].min(), trained[n].max()) for n in asked})
        starts, owners, notes = [], [], []
        for case in range(len(conditions)):
            repeated = np.full(count, case)
            proposals = sampler.sample(known.take(repeated), self._search.seed).astype(np.float64)
            proposals = resize(proposals, task.shape, task.nodal)
            starts += list(task.polish(proposals, conditions.take(repeated)))
            owners += [case] * count
            outside = _range_notes(asked.take([case]), trained, conditions.take([case]))
            notes.append([*_proportion_notes(task.shape, sampler.spec.shape), *outside])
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
    for name in asked:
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
            raise EngioptError(f"No feasible design was found for {row}. Raise --max-iter.")
        calls = sum(len(result.objectives) for result in own)
        volume = best.volumes[np.flatnonzero(best.objectives == best.objective)[0]]
        notes = (f"{best.failure}. Raise --max-iter.",) if best.failure else ()
        share = seconds * calls / all_calls
        designs.append(Design(row, best.design, best.objective, float(volume), calls, share, notes))
    return designs


def design(
    problem: str = "beams2d",
    conditions: Columns | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    workers: int | None = 1,
    **settings: Any,
) -> list[Design]:
    """An optimized design for each row of conditions.

    `settings` are the fields of `Search`. Conditions may also be given by name, as in
    `design("beams2d", volfrac=0.3)`.
    """
    spec = task_class(problem).default_spec
    named = {name: settings.pop(name) for name in list(settings) if name in spec.spellings}
    for name in settings.keys() - vars(Search()):
        raise unknown("setting or condition", name, [*vars(Search()), *spec.names])
    designer = Designer(problem, shape, Search(**settings), workers)
    parsed = spec.parse({**(conditions or {}), **named} if named else conditions)
    size = designer.batch_size
    batches = [parsed.take(slice(first, first + size)) for first in range(0, len(parsed), size)]
    return [result for batch in batches for result in designer.design(batch)]

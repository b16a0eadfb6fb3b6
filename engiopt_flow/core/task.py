"""What a task plugin implements, and the checked, parallel interface that callers get."""

import copy
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from engiopt_flow.core import settings
from engiopt_flow.core.conditions import Columns, Conditions, Row
from engiopt_flow.core.fields import at_grid
from engiopt_flow.core.generator import Generator, start_bounds
from engiopt_flow.core.regions import Regions, meet_volume, volume_fraction
from engiopt_flow.core.spec import Shape, Spec, parse_shape
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.system import progress
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError, InputError, unknown
from engiopt_flow.system.workers import compute, split, worker_count

SPLITS = ("train", "val", "test")
MAX_ELEMENTS = {2: 400 * 800, 3: 128**3}
"""The largest grid, by its number of axes. Solving on it takes one or two GB."""
MAX_STEPS = 100_000
_SHORTEST_FILTER = 1.2  # in elements: a narrower one would let checkerboards in


@dataclass(frozen=True)
class Recipe:
    """The conditions of a task's dataset, and the rows of each split in their order."""

    conditions: Columns
    splits: Mapping[str, Array]
    note: str = "computed from the task's recipe"
    """What reports say of this data."""
    published_splits: bool = False
    """Whether the published dataset has these very rows in each split."""


@dataclass(frozen=True)
class Attachments:
    """What a solid shape must join."""

    loaded_nodes: Array | None
    """A mask of nodes, each of which must touch the shape. None where the load is everywhere."""
    held_nodes: Array
    """Every piece must touch one of these."""


@dataclass(frozen=True)
class DesignAids:
    """What `design` can use of a task beside `optimize_batch`. All of it is optional."""

    simulate_solids: Callable[[Array, Conditions], list[float]] | None = None
    """In place of `simulate_batch`, where that has the benchmark's quirks."""
    sharpen: Callable[[Array, Row], Iterator[Array]] | None = None
    """Optimizes a design on to solid and void, in one way after another."""
    penalty: float = 1.0
    """The power of the density that an element's stiffness follows."""
    finer_is_fine: bool = False
    """Whether a model's start still serves for a filter narrower than any that it saw."""
    overhang: str | None = None
    """The flag that asks for a shape that prints from its last row upward."""
    half: bool = False
    """Whether a design is one half of a part that mirrors about column 0."""
    remedy: Callable[[Row], str] | None = None
    """What to do about a solid that cannot be used, where more material would not help."""


class Backend(Protocol):
    """What simulates and refines: a task itself, or another program in its place."""

    batch_size: int

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]: ...

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]: ...


class Task(ABC):
    """A design problem with its simulator and optimizer. Lower objectives are better.

    Plugins implement the `*_batch` methods, which get checked input inside a worker process.
    """

    default_spec: ClassVar[Spec]
    bandwidth: ClassVar[float] = 1.0
    """The kernel's σ in MMD and DPP."""
    Options: ClassVar[type[Any]] = settings.NoSettings
    """A frozen dataclass of settings that change the problem. Its fields become flags."""
    backends: ClassVar[Mapping[str, Callable[[Any], Backend]]] = {}
    """Makes, from the task, each back end beside "native"."""
    presets: ClassVar[Mapping[str, Mapping[str, Mapping[str, Any]]]] = {}
    """presets[preset][generator or "*"] holds the settings that this task changes."""
    batch_size: int = 64
    """The most cases that a worker gets at once."""
    revision: ClassVar[int | None] = None
    """Names the cached dataset. With None, any edit of the task's source rebuilds it."""
    nodal: ClassVar[bool] = False
    """Whether densities sit on the grid's nodes and not in its elements."""
    is_foreign: ClassVar[bool] = False
    """Whether its physics and data are another program's, whose every call may be slow."""
    maximizes: str | None = None
    """If the objective is a negated score, that score's name. Tables then show the score."""

    def __init__(
        self,
        shape: Shape | str | None = None,
        backend: str = "native",
        workers: int | None = None,
        **options: Any,
    ) -> None:
        default = self.default_spec
        self.spec = replace(default, shape=_checked_shape(default, shape))
        for name in options.keys() - settings.field_names(self.Options):
            raise unknown(f"option of {default.name}", name, settings.field_names(self.Options))
        self.options = settings.build(self.Options, options) if options else self.Options()
        if backend not in ("native", *self.backends):
            raise unknown(f"back end of {default.name}", backend, ["native", *self.backends])
        self.backend, self.workers = backend, worker_count(workers)
        self._substitute = None if backend == "native" else self.backends[backend](self)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def aids(self) -> DesignAids:
        return DesignAids()

    def native(self) -> "Task":
        """The same task on this package's own physics."""
        native = copy.copy(self)
        native.backend, native._substitute = "native", None
        return native

    @classmethod
    def restored(cls, shape: Shape, backend: str, workers: int | None, **options: Any) -> "Task":
        """The task on a grid that this package chose or recorded, and not the caller."""
        return cls(shape, backend, workers, **options)

    def coarser(self) -> "Task | None":
        """The same task with half as many elements along each axis, if there is one."""
        shape = tuple((size + 1) // 2 for size in self.shape)
        if min(shape) < 3:
            return None
        try:
            return self.restored(shape, "native", self.workers, **settings.plain(self.options))
        except InputError:
            return None

    def coarser_conditions(self, conditions: Conditions, coarse: "Task") -> Conditions:
        """The same cases for the task that `coarser` gave."""
        return at_grid(self.spec, conditions, coarse.shape, _SHORTEST_FILTER)

    def simulate(self, designs: Any, conditions: Columns | Conditions | None = None) -> Array:
        """The objective of each of (n, *shape) designs."""
        objectives = self.simulate_or_nan(designs, conditions)
        for case in np.flatnonzero(np.isnan(objectives)):
            raise EngioptError(
                f"The simulation of case {case} did not converge, so it has no objective. Check "
                "that its material joins the load to the supports."
            )
        return objectives

    def simulate_or_nan(self, designs: Any, conditions: Columns | Conditions | None) -> Array:
        """The same, with NaN where a simulation does not converge."""
        method = (self._substitute or self).simulate_batch
        designs = self.spec.check_designs(designs)
        return np.array(self._map("Simulating", method, designs, conditions), float)

    def refine(
        self,
        starts: Any,
        conditions: Columns | Conditions | None = None,
        max_iter: int = 100,
        label: str = "Refining",
    ) -> list[Trajectory]:
        """Run the benchmark's optimizer from each of (n, *shape) starts, or cold from None."""
        method = (self._substitute or self).refine_batch
        return self._map(label, method, starts, conditions, _budget(max_iter))

    def optimize(
        self,
        starts: Any,
        conditions: Columns | Conditions | None = None,
        max_iter: int = 300,
        tolerance: float = 1e-3,
        label: str = "Optimizing",
    ) -> list[Trajectory]:
        """Optimize for use: the best feasible design met before the objective settles."""
        budget = _budget(max_iter)
        return self._map(label, self.optimize_batch, starts, conditions, budget, tolerance)

    def warm_up(self, conditions: Conditions) -> None:
        """Load the optimizer's kernels in a worker for each case, so that no timing holds that."""
        if self._substitute is None and not self.is_foreign:
            self._map("Loading", self.refine_batch, None, conditions, 2)

    def references(self, conditions: Conditions) -> list[Trajectory]:
        """What the dataset holds for these cases."""
        return self._map("Optimizing", self._references, None, conditions)

    def _references(self, _: None, conditions: Conditions) -> list[Trajectory]:
        return self.reference_batch(conditions)

    def polish(self, starts: Any, conditions: Columns | Conditions | None = None) -> Array:
        """Undo the optimizer's filter and meet the volume, with no simulator call."""
        starts, parsed = self.check(starts, conditions)
        polished, volumes = np.empty(starts.shape), self.spec.target_volumes(parsed)
        for case, row in enumerate(parsed.rows()):
            start = np.clip(self.unfilter(starts[case], row), *start_bounds(self.spec))
            if volumes is not None:
                start = meet_volume(
                    start, volumes[case], start_bounds(self.spec), self.regions(row)
                )
            polished[case] = start
        return polished

    def lend_to(self, generator: Generator) -> None:
        """Give a generator `first_solve`, so that each use of it is counted."""
        owner = weakref.proxy(generator)

        def solved_fields(conditions: Conditions) -> Array:
            owner.solver_calls = 1.0
            with progress.shown_by(progress.silent):
                return np.array(self._map("", self._first_solves, None, conditions))

        generator.solved_fields = solved_fields
        if generator.needs_task:
            vars(generator)["task"] = self

    def _first_solves(self, _: None, conditions: Conditions) -> list[Array]:
        return [self.first_solve(row).astype(np.float32) for row in conditions.rows()]

    def volumes(self, designs: Array, conditions: Conditions) -> Array:
        """Each design's material, as a share of the space that is not void."""
        cases = zip(designs, conditions.rows(), strict=True)
        return np.array([volume_fraction(design, self.regions(row)) for design, row in cases])

    def check(self, designs: Any, conditions: Any, source: str = "The designs") -> Any:
        """Float64 designs within the bounds, and their parsed conditions."""
        designs = self.spec.check_designs(designs, source).astype(np.float64, copy=False)
        parsed = self.spec.parse(conditions, rows=len(designs))
        low, high = self.spec.bounds
        for case, (design, row) in enumerate(zip(designs, parsed.rows(), strict=True)):
            # Optimizers leave their bounds by round-off.
            if design.min() < low - 1e-6 or design.max() > high + self.overshoot(row) + 1e-6:
                raise InputError(
                    f"{source} run from {design.min():g} to {design.max():g} in case {case}. "
                    f"Densities must lie in [{low:g}, {high:g}]: rescale them if they have another "
                    "scale, such as 0 to 255, and else clip them."
                )
        return designs, parsed

    def _map(
        self, label: str, method: Callable[..., Any], designs: Any, conditions: Any, *rest: Any
    ) -> list[Any]:
        if designs is None:
            parsed = self.spec.parse(conditions)
        else:
            designs, parsed = self.check(designs, conditions)
        chunks = split(len(parsed), self.workers, (self._substitute or self).batch_size)
        calls = [(None if designs is None else designs[c], parsed.take(c), *rest) for c in chunks]
        results: list[Any] = [None] * len(parsed)
        with progress.stage(label, len(parsed)) as advance:
            for index, batch in compute(method, calls, self.workers):
                if len(batch) != len(results[chunks[index]]):
                    raise EngioptError(f"Task {self.name!r} must return one result for each case.")
                results[chunks[index]] = batch
                advance(len(batch))
        return results

    @abstractmethod
    def recipe(self) -> Recipe:
        """The dataset's conditions and splits."""

    @abstractmethod
    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]: ...

    @abstractmethod
    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]: ...

    def reference_batch(self, conditions: Conditions) -> list[Trajectory]:
        """How the dataset's designs are made."""
        return self.refine_batch(None, conditions, 100)

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        raise InputError(f"Task {self.name!r} cannot design parts: it has no optimize_batch.")

    def unfilter(self, design: Array, row: Row) -> Array:
        """The start that the optimizer's own filter would turn into `design`."""
        return design

    def regions(self, row: Row) -> Regions | None:
        """The elements that stay solid or void, if any do."""
        return None

    def overshoot(self, row: Row) -> float:
        """How far the optimizer's own results can pass the upper bound."""
        return 0.0

    def support(self, row: Row) -> Attachments | None:
        """What a solid shape must join, if the task has such a rule."""
        return None

    def views(self, design: Array, row: Row) -> dict[str, Array]:
        """Named fields of a design's shape, which pictures show beside it."""
        return {}

    def first_solve(self, row: Row) -> Array:
        """(len(spec.solved), *shape): those fields, from one solve of the uniform design."""
        raise NotImplementedError(f"{self.name} lists solved fields, so it needs first_solve().")

    def published(self) -> Any:
        """The published dataset: a mapping from each split to its columns."""
        raise InputError(f"{self.name} has no published dataset. Use --data local.")


def _checked_shape(default: Spec, shape: Any) -> Shape:
    shape = default.shape if shape is None else shape
    shape = parse_shape(shape) if isinstance(shape, str) else shape
    axes = len(default.shape)
    if np.shape(shape) != (axes,) or not all(
        isinstance(size, int | np.integer) and size >= 3 for size in shape
    ):
        raise InputError(
            f"A shape of {default.name} is {axes} whole numbers of at least 3, "
            f"such as {default.shape}, not {shape}."
        )
    shape, limit = tuple(map(int, shape)), MAX_ELEMENTS.get(axes, MAX_ELEMENTS[2])
    if math.prod(shape) > limit:
        raise InputError(
            f"The grid {shape} is past the limit of {limit:,} elements. Choose a coarser one."
        )
    return shape


def _budget(max_iter: int) -> int:
    if not isinstance(max_iter, int | np.integer) or not 1 <= max_iter <= MAX_STEPS:
        raise InputError(
            f"max_iter must be a whole number from 1 to {MAX_STEPS:,}, not {max_iter}."
        )
    return int(max_iter)

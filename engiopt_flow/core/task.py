"""What a task plugin implements, and the checked, parallel interface that callers get."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from engiopt_flow.core.generator import start_bounds
from engiopt_flow.core.spec import Columns, Conditions, Spec
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.system import progress
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError, InputError, unknown
from engiopt_flow.system.workers import compute, split, worker_count

SPLITS = ("train", "val", "test")
MAX_ELEMENTS = 400 * 800
"""The largest grid. Its factorization takes about 1 GB."""


@dataclass(frozen=True)
class Recipe:
    """The conditions of a task's dataset, and the rows of each split in their order."""

    conditions: Columns
    splits: Mapping[str, Array]
    note: str = "computed from the task's recipe"
    """What reports say of this data."""


@dataclass(frozen=True)
class Support:
    """Where a solid shape must be joined, as masks on the design grid."""

    load: Array | None
    """None where the load is everywhere, so that every part carries some."""
    anchors: tuple[Array, ...]
    """The part that carries the load must touch each of these."""


class Task(ABC):
    """A design problem with its simulator and optimizer. Lower objectives are better.

    Plugins implement the `*_batch` methods, which get checked input inside a worker process.
    """

    default_spec: ClassVar[Spec]
    bandwidth: ClassVar[float] = 1.0
    """The kernel's σ in MMD and DPP."""
    backends: ClassVar[tuple[str, ...]] = ("native",)
    presets: ClassVar[Mapping[str, Mapping[str, Mapping[str, Any]]]] = {}
    """presets[preset][generator or "*"] holds the settings that this task changes."""
    batch_size: int = 64
    """The most cases that a worker gets at once."""
    revision: ClassVar[int | None] = None
    """Names the cached dataset. With None, any edit of the task's source rebuilds it."""
    nodal: ClassVar[bool] = False
    """Whether densities sit on the grid's nodes and not in its elements."""
    symmetric: ClassVar[bool] = False
    """Whether a design is one half of a part that mirrors about column 0."""

    def __init__(
        self,
        shape: tuple[int, ...] | None = None,
        backend: str = "native",
        workers: int | None = None,
    ) -> None:
        default = self.default_spec
        shape = default.shape if shape is None else shape
        if np.shape(shape) != (len(default.shape),) or not all(
            isinstance(size, int | np.integer) and size >= 3 for size in shape
        ):
            raise InputError(
                f"A shape of {default.name} is {len(default.shape)} whole numbers of at least 3, "
                f"such as {default.shape}, not {shape}."
            )
        if np.prod(shape, dtype=float) > MAX_ELEMENTS:
            raise InputError(
                f"The grid {shape} is past the limit of {MAX_ELEMENTS:,} elements. "
                "Choose a coarser one."
            )
        if backend not in self.backends:
            raise unknown(f"back end of {default.name}", backend, self.backends)
        self.spec = replace(default, shape=tuple(int(size) for size in shape))
        self.backend, self.workers = backend, worker_count(workers)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    def native(self) -> "Task":
        """The same task on this package's own physics."""
        return type(self)(self.shape, "native", self.workers)

    def simulate(self, designs: Any, conditions: Columns | Conditions | None = None) -> Array:
        """The objective of each of (n, *shape) designs."""
        designs = self.spec.check_designs(designs)
        return np.array(self._map("Simulating", self.simulate_batch, designs, conditions), float)

    def refine(
        self,
        starts: Any,
        conditions: Columns | Conditions | None = None,
        max_iter: int = 100,
        label: str = "Refining",
    ) -> list[Trajectory]:
        """Run the benchmark's optimizer from each of (n, *shape) starts, or cold from None."""
        return self._map(label, self.refine_batch, starts, conditions, _budget(max_iter))

    def optimize(
        self,
        starts: Any,
        conditions: Columns | Conditions | None = None,
        max_iter: int = 300,
        tolerance: float = 1e-3,
    ) -> list[Trajectory]:
        """Optimize for use: the best feasible design met before the objective settles."""
        budget = _budget(max_iter)
        return self._map("Optimizing", self.optimize_batch, starts, conditions, budget, tolerance)

    def polish(self, starts: Any, conditions: Columns | Conditions | None = None) -> Array:
        """Undo the optimizer's filter and meet the volume, with no simulator call."""
        starts, parsed = self.check(starts, conditions)
        polished = np.empty(starts.shape)
        for case, row in enumerate(parsed.rows()):
            start = np.clip(self.unfilter(starts[case], row), *start_bounds(self.spec))
            if self.spec.volume is not None:
                start = meet_volume(start, row[self.spec.volume], start_bounds(self.spec))
            polished[case] = start
        return polished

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
        chunks = split(len(parsed), self.workers, self.batch_size)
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

    def exact_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        """The objective that `optimize` minimizes, where the benchmark's `simulate` has quirks."""
        return self.simulate_batch(designs, conditions)

    def unfilter(self, design: Array, row: Mapping[str, float]) -> Array:
        """The start that the optimizer's own filter would turn into `design`."""
        return design

    def sharper(self, row: Mapping[str, float]) -> Mapping[str, float] | None:
        """The same case with a narrower filter, if the task has one."""
        return None

    def overshoot(self, row: Mapping[str, float]) -> float:
        """How far the optimizer's own results can pass the upper bound."""
        return 0.0

    def at_grid(self, conditions: Conditions, shape: tuple[int, ...]) -> Conditions:
        """The same problem on another grid, for conditions that are counted in elements."""
        return conditions

    def support(self, row: Mapping[str, float]) -> Support | None:
        """What a solid shape must join, if the task has such a rule."""
        return None

    def published(self) -> Any:
        """The published dataset: a mapping from each split to its columns."""
        raise InputError(f"{self.name} has no published dataset. Use --data local.")


def _budget(max_iter: int) -> int:
    if not isinstance(max_iter, int | np.integer) or max_iter < 1:
        raise InputError(f"max_iter must be a whole number of at least 1, not {max_iter}.")
    return int(max_iter)


def meet_volume(design: Array, volume: float, bounds: tuple[float, float]) -> Array:
    """Shift the logits until the mean is `volume`, which moves edges and spares solid and void."""
    from scipy.optimize import brentq

    low, high = bounds
    share = np.clip((design - low) / (high - low), 1e-4, 1 - 1e-4)
    odds_against = (1 - share) / share

    def shifted(shift: float) -> Array:
        return low + (high - low) / (1 + odds_against * np.exp(-shift))

    target = np.clip(volume, low + 1e-9, high - 1e-9)
    return shifted(brentq(lambda shift: shifted(shift).mean() - target, -40, 40, xtol=1e-10))

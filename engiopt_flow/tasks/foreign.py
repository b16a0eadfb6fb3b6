"""Any problem with EngiBench's interface, on its own physics and data."""

import dataclasses
import importlib
import inspect
import pkgutil
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from engiopt_flow.core.conditions import Condition, Conditions, Field, Row
from engiopt_flow.core.generator import uniform_designs
from engiopt_flow.core.spec import Shape, Spec, shape_text
from engiopt_flow.core.task import Recipe, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop import engibench, hub
from engiopt_flow.interop.extras import import_without_extras
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError, unknown

_VOLUMES = ("volfrac", "volume", "volume_fraction_target")
_BUDGETS = ("max_iter", "num_optimization_steps")


class ForeignTask(Task):
    """Any installed problem of EngiBench, on EngiBench's own physics and data."""

    @dataclasses.dataclass(frozen=True)
    class Options:
        objective: str | None = None
        """Which of several to score. None takes the only one, or mixes two by `weight`."""

    is_foreign = True
    bandwidth = 10.0
    batch_size = 2
    wrapped: ClassVar[Any]

    @classmethod
    def variant(cls, name: str) -> type[Task]:
        problems = importlib.import_module("engibench.problems")
        names = [module.name for module in pkgutil.iter_modules(problems.__path__)]
        if name not in names:
            raise unknown("problem of EngiBench", name, names)
        try:
            module = import_without_extras(f"{problems.__name__}.{name}")
        except ImportError as error:
            raise InputError(
                f"EngiBench's {name} lacks a package ({error}). Install it."
            ) from error
        kind = next(filter(engibench.is_problem, vars(module).values()))
        return _task_of(engibench.original(kind), f"engibench:{name}")

    @classmethod
    def wrapping(cls, kind: Any) -> type[Task]:
        return _task_of(kind, kind.__name__)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.shape != self.default_spec.shape:
            raise InputError(
                f"{self.name} sets its own grid, {shape_text(self.default_spec.shape)}. Remove "
                "--shape, or subclass the problem."
            )
        self._weights(self.spec.parse({}).rows()[0])
        chosen = [o for o in self._objectives if self.options.objective in (None, o[0])]
        if len(chosen) == 1 and chosen[0][1].name == "MAXIMIZE":
            self.maximizes = chosen[0][0]
        self._engibench = engibench.EngiBenchBackend(self)

    def __reduce__(self) -> Any:
        # Through an instance, since that is how a worker finds a class in a user's file.
        return _blank, (object.__new__(self.wrapped), self.name), vars(self)

    def coarser(self) -> None:
        """Its grid is its own."""

    def _weights(self, row: Row) -> list[float]:
        names = [name for name, _ in self._objectives]
        if self.options.objective is not None:
            if self.options.objective not in names:
                raise unknown(f"objective of {self.name}", self.options.objective, names)
            shares = [float(name == self.options.objective) for name in names]
        elif len(names) == 1:
            shares = [1.0]
        elif "weight" in row:
            shares = [row["weight"], 1 - row["weight"], *[0.0] * (len(names) - 2)]
        else:
            raise InputError(
                f"{self.name} has several objectives, and no condition `weight` that mixes them. "
                f"Choose one with --objective: {', '.join(names)}."
            )
        signs = [-1 if way.name == "MAXIMIZE" else 1 for _, way in self._objectives]
        return np.multiply(shares, signs).tolist()

    @cached_property
    def _objectives(self) -> Any:
        return self.engibench_problem().objectives

    def engibench_problem(self, config: Row | None = None) -> Any:
        # Some problems read a condition only when they are constructed.
        takes_config = config and "config" in inspect.signature(self.wrapped).parameters
        with engibench.silenced():
            return self.wrapped(config=dict(config or {})) if takes_config else self.wrapped()

    def engibench_call(self, row: Row, design: Array | None, steps: int) -> engibench.Call:
        usual = _defaults(self.engibench_problem())
        config = {name: _as(usual[name], value) for name, value in row.items()}
        problem = self.engibench_problem(config)
        if design is None:
            design = uniform_designs(self.spec, self.spec.parse(row, rows=1))[0]
        settings = getattr(getattr(problem, "Config", None), "__dataclass_fields__", ())
        budget = {name: steps for name in _BUDGETS if name in settings}
        design = design.astype(problem.design_space.dtype)
        return engibench.Call(problem, design, config, budget, self._weights(row))

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        return self._engibench.simulate_batch(designs, conditions)

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        return self._engibench.refine_batch(starts, conditions, max_iter)

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        """Its optimizer has its own stopping rule. One more call scores the result."""
        runs = self.refine_batch(starts, conditions, max_iter)
        ends = self.simulate_batch(np.array([run.design for run in runs]), conditions)
        return [
            Trajectory(
                np.r_[run.objectives, end], np.r_[run.volumes, run.design.mean()], run.design, end
            )
            for run, end in zip(runs, ends, strict=True)
        ]

    def recipe(self) -> Recipe:
        raise InputError(
            f"{self.name} has no recipe, since its data is its own. Give --data a file, or "
            "leave it out if the problem has a dataset for these settings."
        )

    def published(self) -> Any:
        problem = self.engibench_problem()
        is_usual = type(problem).dataset is importlib.import_module("engibench").Problem.dataset
        if not is_usual or problem._dataset is not None:
            return problem.dataset
        if not getattr(problem, "dataset_id", None):
            raise InputError(f"{self.name} names no dataset. Give one with --data FILE.")
        if Path(problem.dataset_id).exists():
            return problem.dataset
        return hub.dataset(problem.dataset_id, "give a dataset with --data FILE")


def _as(usual: Any, value: Any) -> Any:
    """A value in the type of the problem's default. An integer default may stand for a float."""
    if np.ndim(value):
        narrow = value.astype(np.asarray(usual).dtype)
        return narrow if np.array_equal(narrow, value) else np.array(value)
    return type(usual)(value) if isinstance(usual, int) and value % 1 == 0 else value


def _defaults(problem: Any) -> dict[str, Any]:
    conditions = getattr(problem, "conditions", None) or problem.Conditions()
    return {field.name: getattr(conditions, field.name) for field in dataclasses.fields(conditions)}


def _constant(values: Array, _: Shape) -> Array:
    return values


def _spec(name: str, space: Any, defaults: dict[str, Any]) -> Spec:
    from gymnasium.spaces import Box

    if not isinstance(space, Box):
        raise InputError(
            f"its designs are a {type(space).__name__}, and generators make one array."
        )
    if not space.is_bounded() or np.ptp(space.low) or np.ptp(space.high):
        raise InputError("its design space needs one finite range for all entries. Rescale it.")
    conditions, fields = [], []
    for key, value in defaults.items():
        array = np.asarray(value)
        is_nodal = array.shape == tuple(size + 1 for size in space.shape)
        if array.dtype.kind not in "biuf" or not (array.shape in ((), space.shape) or is_nodal):
            raise InputError(f"its condition {key} is neither a number nor an array on its grid.")
        if array.ndim:
            is_mask = array.dtype.kind != "f" and bool(np.isin(array, (0, 1)).all())
            low, high = (0, 1) if is_mask else (-np.inf, np.inf)
            fields.append(Field(key, partial(_constant, array), low, high, is_mask, is_nodal))
        else:
            is_flag = array.dtype.kind == "b"
            low, high = (0, 1) if is_flag else (-1e300, 1e300)
            conditions.append(Condition(key, float(array), low, high, flag=is_flag))
    bounds = float(space.low.min()), float(space.high.max())
    volume = next((item.name for item in conditions if item.name in _VOLUMES), None)
    return Spec(name, tuple(space.shape), tuple(conditions), bounds, volume, tuple(fields))


@cache
def _task_of(kind: Any, name: str) -> type[Task]:
    try:
        if inspect.unwrap(kind.optimize).__code__.co_names == ("NotImplementedError",):
            raise InputError("it has no optimizer, so there is no start to improve on.")
        with engibench.silenced():
            problem = kind()
        spec = _spec(name, problem.design_space, _defaults(problem))
        _ = problem.objectives
    except InputError as error:
        raise InputError(f"{name} cannot be scored: {error}") from None
    except Exception as error:
        raise InputError(
            f"{name} cannot be set up with no arguments ({type(error).__name__}: {error}). It "
            "needs defaults, objectives, a design_space, and its conditions as a dataclass."
        ) from error
    members = {"default_spec": spec, "wrapped": kind, "__module__": __name__}
    return type(kind.__name__, (ForeignTask,), members)


def _blank(problem: Any, name: str) -> Task:
    return object.__new__(_task_of(problem.__class__, name))

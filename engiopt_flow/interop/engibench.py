"""The `engibench` back end: EngiBench's own solvers in place of this package's."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from engiopt_flow.core.conditions import Conditions, Row
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop.extras import import_without_extras
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError, InputError


def problem_class(module: str, name: str, remedy: str = "Install what it lacks") -> Any:
    """EngiBench's own class, also where ours has taken its place."""
    try:
        # From its own module: EngiBench's list of all problems needs every extra installed.
        kind = getattr(import_without_extras(f"engibench.problems.{module}"), name)
    except ImportError as error:
        raise InputError(
            f"The installed EngiBench has no working {name} ({error}). {remedy}, or use "
            "--backend native."
        ) from error
    return original(kind)


def is_problem(item: Any) -> bool:
    """Whether it is a class with EngiBench's interface."""
    core = sys.modules.get("engibench.core")
    return bool(core and isinstance(item, type) and core.Problem in item.__mro__[1:])


def original(kind: Any) -> Any:
    return vars(kind).get("replaces") or kind


@dataclass(frozen=True)
class Call:
    """One case as EngiBench takes it."""

    problem: Any
    """A fresh one, since a used one keeps the load of its first case."""
    design: Array | None
    config: Row
    budget: Row
    """What `optimize` takes beside `config`."""
    weights: Sequence[float] = (1,)
    """They sum its objectives to the one that is minimized."""

    def simulate(self) -> float:
        return float(np.dot(self.problem.simulate(self.design, dict(self.config)), self.weights))

    def refine(self) -> Trajectory:
        found = self.problem.optimize(self.design, {**self.config, **self.budget})
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise InputError(
                f"{type(self.problem).__name__}.optimize must return the design and its list of "
                "OptiStep."
            )
        design, steps = found
        values = np.reshape([step.obj_values for step in steps], (len(steps), len(self.weights)))
        # The heat templates keep no iterates, so their volumes are not known.
        iterates = [getattr(step, "design", getattr(step, "x", None)) for step in steps]
        volumes = [np.nan if iterate is None else np.mean(iterate) for iterate in iterates]
        return Trajectory(
            values @ np.array(self.weights, float),
            np.array(volumes),
            np.array(design, float),
            components=dict(zip(self.problem.objectives_keys, values.T, strict=True)),
        )


class EngiBenchBackend:
    """For a task with `engibench_problem()`, and `engibench_call(row, design, steps) -> Call`."""

    batch_size = 2

    def __init__(self, task: Any) -> None:
        from engibench.utils import container

        self._task, self._image = task.native(), task.engibench_problem().container_id
        self._advice = " --backend native gives the same numbers without it." * (
            not task.is_foreign
        )
        self._users_folder, self._cache = Path.cwd(), storage.cache_folder()
        if self._image and container.RUNTIME is None:
            raise EngioptError(
                "EngiBench runs this problem in a container, and no running Docker, Podman or "
                f"Apptainer was found. Start one.{self._advice}"
            )

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        return self._each(Call.simulate, designs, conditions, 1)

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        return self._each(Call.refine, starts, conditions, max_iter)

    def _each(
        self, work: Callable[[Call], Any], designs: Array | None, conditions: Conditions, steps: int
    ) -> list[Any]:
        results = []
        for index, row in enumerate(conditions.rows()):
            with self._alone():
                design = None if designs is None else designs[index]
                results.append(work(self._task.engibench_call(row, design, steps)))
        return results

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """So that a case shares no file and no container name with a case beside it."""
        from engibench.utils import container

        run = container.run
        with (
            tempfile.TemporaryDirectory(prefix="engibench-", ignore_cleanup_errors=True) as folder,
            contextlib.chdir(folder),
            mock.patch.object(container, "run", lambda *a, **k: run(*a, **k | {"name": None})),
            _output_on_stderr(),
            np.printoptions(),  # photonics changes them
        ):
            try:
                if self._image and container.RUNTIME is container.Apptainer:
                    # It looks for the image in the working folder, and else pulls it there.
                    name = container.Apptainer.sif_filename(self._image)
                    Path(name).symlink_to(self._image_file(name))
                yield
            except ImportError as error:
                raise InputError(f"EngiBench lacks a package. {error}") from error
            except (RuntimeError, subprocess.CalledProcessError) as error:
                raise EngioptError(
                    f"EngiBench failed.{' Check the container engine.' * bool(self._image)}"
                    f"{self._advice}\n"
                    f"{error}"
                ) from error

    def _image_file(self, name: str) -> Path:
        """The user's own, or else the one in the cache, which is pulled once."""
        from engibench.utils import container
        from filelock import FileLock

        if (self._users_folder / name).exists():
            return self._users_folder / name
        images = self._cache / "images"
        storage.make_folder(images, "ENGIOPT_FLOW_CACHE")
        with FileLock(images / ".lock"):
            if not (images / name).exists():
                with tempfile.TemporaryDirectory(dir=images) as folder, contextlib.chdir(folder):
                    container.pull(self._image)
                    os.replace(name, images / name)
        return images / name


@contextlib.contextmanager
def _output_on_stderr() -> Iterator[None]:
    """EngiBench and its containers print, also from workers, and stdout is for results."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def silenced() -> contextlib.AbstractContextManager[Any]:
    """For a constructor that prints its settings."""
    return contextlib.redirect_stdout(io.StringIO())

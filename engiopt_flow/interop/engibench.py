"""The `engibench` back end and its published datasets: the one module that imports EngiBench."""

import contextlib
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from engiopt_flow.core.spec import Conditions
from engiopt_flow.core.task import Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError


# Each problem comes from its own module: EngiBench's list of all needs every extra installed.
def beams_problem(shape: tuple[int, ...]) -> Any:
    from engibench.problems.beams2d import Beams2D

    return Beams2D(config={"nely": shape[0], "nelx": shape[1]})


def heat_problem(nodes: int) -> Any:
    from engibench.problems.heatconduction2d import HeatConduction2D

    return HeatConduction2D(resolution=nodes)


def require_container_engine() -> None:
    from engibench.utils import container

    if container.RUNTIME is None:
        raise EngioptError(
            "EngiBench runs this problem in a container, and no running Docker, Podman or "
            "Apptainer was found. Start one, or use --backend native, which gives the same numbers."
        )


@contextlib.contextmanager
def _own_folder() -> Iterator[None]:
    """EngiBench writes into the working folder, where parallel cases would share files."""
    with (
        tempfile.TemporaryDirectory(prefix="engibench-", ignore_cleanup_errors=True) as folder,
        contextlib.chdir(folder),
    ):
        try:
            yield
        except RuntimeError as error:
            raise EngioptError(
                f"EngiBench failed. Check the container engine, or use --backend native.\n{error}"
            ) from error


class WithEngiBench(Task):
    """Sends `simulate` and `refine` to EngiBench itself when that back end is chosen."""

    backends = ("native", "engibench")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.backend == "engibench":
            self.batch_size = 2

    @abstractmethod
    def engibench_problem(self) -> Any:
        """A fresh problem. A used one would keep the load of its first case."""

    @abstractmethod
    def engibench_config(self, row: Mapping[str, float]) -> dict[str, Any]:
        """The configuration under which EngiBench solves the case that `row` means."""

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        if self.backend == "native":
            return super().simulate_batch(designs, conditions)  # type: ignore[safe-super]
        objectives = []
        for design, row in zip(designs, conditions.rows(), strict=True):
            with _own_folder():
                [objective] = self.engibench_problem().simulate(design, self.engibench_config(row))
            objectives.append(float(objective))
        return objectives

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        if self.backend == "native":
            return super().refine_batch(starts, conditions, max_iter)  # type: ignore[safe-super]
        return [
            self._refine(None if starts is None else starts[index], row, max_iter)
            for index, row in enumerate(conditions.rows())
        ]

    def _refine(self, start: Array | None, row: Mapping[str, float], max_iter: int) -> Trajectory:
        # The constructor ignores max_iter.
        config = {**self.engibench_config(row), "max_iter": max_iter}
        with _own_folder():
            design, steps = self.engibench_problem().optimize(start, config)
        objectives = np.array([step.obj_values[0] for step in steps], float)
        # The heat templates keep no iterates, so their volumes are not known.
        volumes = [step.design.mean() if hasattr(step, "design") else np.nan for step in steps]
        return Trajectory(objectives, np.array(volumes), np.array(design))

    def published(self) -> Any:
        import datasets
        from huggingface_hub import HfApi

        problem = self.engibench_problem()
        offline = datasets.config.HF_HUB_OFFLINE
        try:
            # The loader retries a dead network for minutes. Offline, it reads only its own cache.
            HfApi().dataset_info(problem.dataset_id, timeout=5)
        except Exception:
            datasets.config.HF_HUB_OFFLINE = True
        try:
            return problem.dataset
        except Exception as error:
            raise EngioptError(
                f"Cannot get {problem.dataset_id} from the Hugging Face Hub "
                f"({type(error).__name__}). Check the network, or use --data local, which "
                "computes the dataset here."
            ) from error
        finally:
            datasets.config.HF_HUB_OFFLINE = offline

"""Runs calls as Slurm job arrays, through submitit."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from engiopt_flow.system.errors import EngioptError, InputError

DEFAULT_ARRAY_SIZE = 1001
"""Slurm's own default, for a cluster that does not tell its limit."""
_EXTRA = "slurm_additional_parameters"
_KINDS: dict[str, tuple[Any, str]] = {
    "setup": (list, 'a list of commands, such as ["module load python"]'),
    "teardown": (list, "a list of commands"),
    "srun_args": (list, "a list of arguments"),
    "additional_parameters": (dict, 'a table, such as { gpus = "rtx_4090:1" }'),
}
_MEMORY = ("mem", "mem_gb", "mem_per_cpu", "mem_per_gpu")


def _asked(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting under sbatch's own name, with underscores."""
    extra = parameters.get(_EXTRA)
    both = {**parameters, **(extra if isinstance(extra, dict) else {})}
    return {key.removeprefix("slurm_").replace("-", "_"): value for key, value in both.items()}


def asks_for_gpu(parameters: Mapping[str, Any]) -> bool:
    return any(
        (value and re.match("(num_)?gpus", key)) or (key == "gres" and "gpu" in str(value))
        for key, value in _asked(parameters).items()
    )


def _completed(parameters: Mapping[str, Any], gpu: bool) -> dict[str, Any]:
    """The user's parameters, with each default that contradicts none of them."""
    given = dict(parameters)
    for key, value in parameters.items():
        kind, words = _KINDS.get(key.removeprefix("slurm_"), (str | int | float, "a single value"))
        if kind is list and isinstance(value, str):
            value = given[key] = [value]
        if not isinstance(value, kind) or (kind is list and {type(v) for v in value} - {str}):
            raise InputError(f"In the [slurm] table, {key} must be {words}.")
    asked = _asked(given)
    if len(memory := [key for key in _MEMORY if key in asked]) > 1:
        raise InputError(f"Slurm takes only one of {' and '.join(memory)}. Remove the other.")
    defaults = {"name": "engiopt", "timeout_min": 720}
    defaults |= {} if memory else {"mem_gb": 6}
    defaults |= {} if "cpus_per_gpu" in asked else {"cpus_per_task": 1}
    defaults |= {"gpus_per_node": 1} if gpu and not asks_for_gpu(given) else {}
    if _EXTRA in given:  # so that each replaces submitit's own, which has underscores
        given[_EXTRA] = {key.replace("-", "_"): value for key, value in given[_EXTRA].items()}
    return defaults | given


def _array_size() -> int:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["scontrol", "show", "config"]
        config = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
        sizes = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
        return max(min(map(int, sizes), default=DEFAULT_ARRAY_SIZE), 1)
    return DEFAULT_ARRAY_SIZE


class _Requeued:
    """A call that submitit puts back in the queue when it is pre-empted. It then resumes itself."""

    def __call__(self, function: Callable[..., None], *arguments: Any) -> None:
        function(*arguments)

    def checkpoint(self, *arguments: Any) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self, *arguments)


class Cluster:
    """`parameters` are submitit's. With `gpu`, each job gets one unless they ask for some."""

    def __init__(
        self, logs: Path, parameters: Mapping[str, Any], gpu: bool = False, kind: str = "slurm"
    ) -> None:
        try:
            import submitit
        except ImportError as error:
            raise InputError(
                "Slurm needs submitit. Install it with: pip install submitit"
            ) from error
        completed = _completed(parameters, gpu)
        try:
            self._executor = submitit.AutoExecutor(logs, kind, slurm_max_num_timeout=20)
            self._executor.update_parameters(**completed)
        except (NameError, ValueError, TypeError, AssertionError) as error:
            raise InputError(
                f"In the [slurm] table: {str(error).splitlines()[0]} Any other flag of sbatch goes "
                f"under {_EXTRA}."
            ) from error
        except RuntimeError as error:
            raise InputError(
                f"There is no Slurm here ({error}). Run on a login node, or use --executor local."
            ) from error

    def run(
        self, function: Callable[..., None], calls: Sequence[tuple[Any, ...]], alone: bool = False
    ) -> Iterator[tuple[int, str | None]]:
        """Each call's position and failure, as it ends. `alone` gives each a node to itself."""
        if alone:
            self._executor.update_parameters(slurm_array_parallelism=1, slurm_exclusive=True)
        size = _array_size()
        pending: dict[int, Any] = {}
        try:
            for first in range(0, len(calls), size):
                pending |= dict(
                    enumerate(self._submit(function, calls[first : first + size]), first)
                )
            while pending:
                time.sleep(1)
                for index in [index for index, handle in pending.items() if handle.done()]:
                    handle = pending.pop(index)
                    error = handle.exception()
                    yield index, error and f"{_last_error(str(error))} Log: {handle.paths.stderr}"
        finally:
            for handle in pending.values():
                handle.cancel(check=False)

    def _submit(self, function: Callable[..., None], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            with self._executor.batch():
                return [self._executor.submit(_Requeued(), function, *call) for call in calls]
        except RuntimeError as error:
            raise EngioptError(
                f"Slurm refused the jobs. Check the [slurm] table. {error}"
            ) from error


def _last_error(report: str) -> str:
    """The line of submitit's long report that says what went wrong."""
    lines = [line for line in report.splitlines() if "Error: " in line]
    return lines[-1].strip() if lines else report.strip().partition("\n")[0]

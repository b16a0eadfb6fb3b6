"""Idle cores compute references and yardsticks while one core trains. It needs no torch."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.harness.bench import Bench
from engiopt_flow.results.rows import YARDSTICKS, Row
from engiopt_flow.system.workers import in_background


def _compute_ahead(validation: Bench, scored: Bench, rows: list[Row]) -> None:
    """Fill the cache with what a run will ask for once it has trained."""
    _ = validation.pairs
    for row in rows:
        scored.yardstick(row)
    scored.dataset_seconds()


class Helpers:
    def __init__(self) -> None:
        self._running, self._split = ExitStack(), ""
        self._count = 0

    @contextmanager
    def allowed(self, split: str) -> Iterator[None]:
        """They work only inside this. `split` is the one that will be scored."""
        self._split = split
        try:
            with self._running:
                yield
        finally:
            self._split = ""

    def start(self, bench_of: Callable[[str], Bench]) -> Callable[[], bool]:
        """What it returns tells whether the validation references are still to come."""
        validation = bench_of("val")
        task, data = copy.copy(validation.task), copy.copy(validation.dataset)
        self._count = min(task.workers - 1, len(YARDSTICKS))
        is_native = task.backend == "native"
        if not (self._count and self._split and is_native and isinstance(data, LocalDataset)):
            return lambda: False
        task.workers, data.task = 1, task
        benches = [
            replace(bench, task=task, dataset=data, source=data)
            for bench in (validation, bench_of(self._split))
        ]
        calls = [(*benches, [*YARDSTICKS[n:], *YARDSTICKS[:n]]) for n in range(self._count)]
        is_busy = self._running.enter_context(in_background(_compute_ahead, calls))
        return lambda: is_busy() and len(data.missing("val", validation.positions)) > 0

    def stop_if_many(self) -> None:
        """With more than two cores, all of them together finish sooner than each helper alone."""
        if self._count > 1:
            self._running.close()

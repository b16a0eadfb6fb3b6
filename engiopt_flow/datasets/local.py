"""A dataset whose rows are computed on first use and cached, one small file each."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.settings import plain
from engiopt_flow.core.spec import shape_text
from engiopt_flow.core.task import Recipe, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.datasets.base import SPLIT_WORDS, Dataset
from engiopt_flow.plugins.identity import task_digest
from engiopt_flow.plugins.origin import PACKAGE, top_level
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import DamagedFileError, EngioptError
from engiopt_flow.system.workers import compute, split

SHIPPED = Path(__file__).parent / "shipped"
"""The first training designs of some datasets, as 8-bit levels."""


def _row_file(folder: Path, row: int) -> Path:
    return folder / f"{row:06d}.npz"


def _arrays(result: Trajectory) -> dict[str, Array]:
    return {**result.components, "design": result.design, "objectives": result.objectives}


def _build_rows(task: Task, folder: Path, rows: Array, conditions: Conditions) -> None:
    """Compute those of the rows that no other process has finished or is working on."""
    with ExitStack() as locks:
        mine = []
        for index, row in enumerate(rows):
            with suppress(Timeout):
                locks.enter_context(FileLock(folder / "locks" / f"{row}.lock", timeout=0))
                if not _row_file(folder, row).exists():
                    mine.append(index)
        claimed = conditions.take(np.array(mine, int))
        results = task.reference_batch(claimed) if mine else []
        for row, case, result in zip(rows[mine], claimed.rows(), results, strict=True):
            if result.failure or not np.isfinite(result.design).all():
                raise EngioptError(
                    f"Task {task.name!r} could not compute the dataset's row {case}: "
                    f"{result.failure or 'its design is not finite'}. Check the task's recipe."
                )
            storage.write_arrays(_row_file(folder, row), _arrays(result))


class LocalDataset(Dataset):
    source = "local"

    def __init__(
        self, task: Task, code: str | None = None, shipped: bool = False, own: Recipe | None = None
    ) -> None:
        """`shipped` takes the package's rounded training designs. `own` replaces the recipe."""
        # Both back ends give the same rows, so they share one dataset.
        self.task = task.native()
        recipe = own or task.recipe()
        self._conditions = task.spec.parse(recipe.conditions)
        self._splits = {name: np.asarray(rows) for name, rows in recipe.splits.items()}
        revision = vars(type(task)).get("revision") or code or task_digest(task)
        self.identity = f"{storage.slug(task.name)}-{shape_text(task.shape)}-r{revision}"
        if options := plain(task.options):
            self.identity += f"-{storage.fingerprint(options)}"
        if own:
            self.identity += f"-cases-{digest(*self._conditions.arrays())}"
        file, is_ours = (
            SHIPPED / f"{self.identity}.npz",
            top_level(type(task).__module__) == PACKAGE,
        )
        self._shipped = file if shipped and is_ours and file.exists() else None
        self.note = recipe.note + "; training designs rounded to 8 bits" * bool(self._shipped)
        self.folder = storage.cache_folder() / "datasets" / self.identity

    def conditions(self, split: str) -> Conditions:
        return self._conditions.take(self._splits[split])

    def ready(self, split: str) -> Iterator[tuple[int, Array]]:
        for position, row in enumerate(self._splits[split]):
            if self._read(row, design := np.empty(self.task.shape)):
                yield position, design

    def designs(self, split: str, positions: Array) -> Array:
        rows = self._splits[split][positions]
        designs = np.empty((len(rows), *self.task.shape))
        unread = list(range(len(rows)))
        if self._shipped and split == "train":
            levels = storage.read_arrays(self._shipped, "designs")["designs"]
            ships = positions < len(levels)
            designs[ships], unread = levels[positions[ships]] / 255, np.flatnonzero(~ships).tolist()
        for _ in range(2):
            self._build(rows[unread], f"Computing {SPLIT_WORDS[split]} data")
            unread = [index for index in unread if not self._read(rows[index], designs[index])]
        if unread:
            raise EngioptError(f"New files in {self.folder} do not read back. Check that disk.")
        return designs

    def results(self, split: str, positions: Array) -> list[dict[str, Array]]:
        """Each row's exact `design`, with the `objectives` and components on the way to it."""
        self.build(split, positions)
        rows = self._splits[split][positions]
        found = [storage.read_arrays(_row_file(self.folder, row)) for row in rows]
        # An earlier release kept no histories.
        if len(old := np.flatnonzero(["objectives" not in arrays for arrays in found])):
            again = self.task.references(self._conditions.take(rows[old]))
            for index, result in zip(old, again, strict=True):
                found[index] = _arrays(result) | found[index]
                storage.write_arrays(_row_file(self.folder, rows[index]), found[index])
        return found

    def build(self, split: str, positions: Array) -> None:
        """Compute and check the rows, without holding them all in memory."""
        rows, spare = self._splits[split][positions], np.empty(self.task.shape)
        unread = np.array([row for row in rows if not self._read(row, spare)], int)
        self._build(unread, f"Computing {SPLIT_WORDS[split]} data")

    def missing(self, split: str, positions: Array) -> Array:
        """Those of the positions whose rows are not cached."""
        rows = self._splits[split][positions]
        return positions[np.isin(rows, self._missing(rows))]

    def _read(self, row: int, out: Array) -> bool:
        path = _row_file(self.folder, row)
        try:
            out[...] = storage.read_arrays(path, "design")["design"]
        except FileNotFoundError:
            return False
        except DamagedFileError:
            progress.log.warning("The cached row %s was damaged. It will be computed again.", path)
            path.unlink(missing_ok=True)
            return False
        return True

    def _missing(self, rows: Array) -> Array:
        absent = [row for row in np.unique(rows) if not _row_file(self.folder, row).exists()]
        return np.array(absent, int)

    def _build(self, rows: Array, label: str) -> None:
        missing = self._missing(rows)
        if not len(missing):
            return
        storage.make_folder(self.folder / "locks", "ENGIOPT_FLOW_CACHE")
        task = self.task
        with progress.stage(label, len(missing)) as advance:
            while len(missing):
                chunks = [missing[c] for c in split(len(missing), task.workers, task.batch_size)]
                calls = [(task, self.folder, c, self._conditions.take(c)) for c in chunks]
                for index, _ in compute(_build_rows, calls, task.workers):
                    left = self._missing(chunks[index])
                    advance(len(chunks[index]) - len(left))
                    chunks[index] = left
                missing = np.concatenate(chunks)
                if len(missing):
                    time.sleep(0.5)  # another process holds these rows

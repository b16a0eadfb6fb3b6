"""One run on disk. Reading it needs neither torch nor any plugin."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.results.metrics import Cases
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import DamagedFileError

Record = dict[str, Any]
_IMAGES = ("references", "starts", "designs")


def recover(path: Path) -> Record | None:
    """A record that can be made again: None if it is absent or damaged."""
    try:
        return storage.read_json(path)
    except FileNotFoundError:
        return None
    except DamagedFileError:
        progress.log.warning("Ignoring the damaged %s.", path)
        return None


@dataclass(frozen=True)
class Evaluation:
    """One row of a table: a set of starts, refined and scored."""

    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def cases_file(self) -> Path:
        return self.path / "cases.npz"

    @property
    def timing_file(self) -> Path:
        return self.path / "timing.json"

    @property
    def picture_file(self) -> Path:
        return self.path / "designs.png"

    def record(self) -> Record:
        record = storage.read_json(self.record_file)
        for group in ("metrics", "costs"):
            record[group] = {name: float(value) for name, value in record.get(group, {}).items()}
        return record

    def cases(self) -> Cases:
        return Cases(**storage.read_arrays(self.cases_file))

    def histories(self) -> Cases:
        """The cases without their images, which is far less to read."""
        arrays = storage.read_arrays(self.cases_file, but=(*_IMAGES, "marks"))
        return Cases(**arrays, **dict.fromkeys(_IMAGES, np.empty(0)))

    def is_whole(self) -> bool:
        try:
            return recover(self.record_file) is not None and self.cases() is not None
        except (FileNotFoundError, DamagedFileError, TypeError):
            progress.log.warning("%s was damaged. Making it again.", self.cases_file)
            return False

    def write(self, cases: Cases, record: Record) -> None:
        for stale in (self.record_file, self.picture_file, self.timing_file):
            stale.unlink(missing_ok=True)
        images: dict[str, Array] = {name: getattr(cases, name).astype("f4") for name in _IMAGES}
        storage.write_arrays(self.cases_file, vars(cases) | images)
        # Last, so that its presence means the evaluation is finished.
        storage.write_json(self.record_file, record)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def resume_file(self) -> Path:
        return self.path / "resume.pt"

    @property
    def shortlist_file(self) -> Path:
        return self.path / "shortlist.json"

    @property
    def selection_file(self) -> Path:
        return self.path / "selection.json"

    def history(self) -> list[Record]:
        """Each epoch so far. It is only shown, so a damaged one counts as none."""
        try:
            return [json.loads(line) for line in self.history_file.read_bytes().splitlines()]
        except (FileNotFoundError, ValueError):
            return []

    def checkpoint_file(self, epoch: int) -> Path:
        return self.path / "checkpoints" / f"epoch-{epoch:04d}.safetensors"

    def evaluation(self, label: str) -> Evaluation:
        return Evaluation(self.path / "eval" / label)

    def evaluations(self) -> list[Evaluation]:
        return [Evaluation(file.parent) for file in sorted(self.path.glob("eval/*/metrics.json"))]

    def current_evaluations(self) -> list[Evaluation]:
        """A run that was trained again may still hold others, of its earlier weights."""
        winner = self.selection_file.exists() and storage.read_json(self.selection_file)["winner"]
        own = None, winner and winner["digest"]
        return [place for place in self.evaluations() if place.record()["weights"] in own]

    def inputs(self) -> dict[str, str]:
        """The checksum of each file that the generator read, under any seed."""
        records = filter(None, map(recover, self.path.parent.glob(".inputs/*.json")))
        return {record["file"]: record["checksum"] for record in records}

    def note_input(self, file: str, checksum: str | None) -> None:
        """A file that the generator also writes, which None says, is no input."""
        place = self.path.parent / ".inputs" / f"{storage.fingerprint(file, 16)}.json"
        if checksum is None:
            place.unlink(missing_ok=True)
        elif not place.exists():
            storage.write_json(place, {"file": file, "checksum": checksum})

    @contextmanager
    def locked(self) -> Iterator[None]:
        storage.make_folder(self.path, "--out")
        with storage.exclusive(self.path, self.path):
            storage.remove_partial_files(self.path)
            yield


def find_runs(root: Path) -> list[RunFolder]:
    """Every run at or below a folder."""
    return [RunFolder(file.parent) for file in sorted(root.rglob("run.json"))]

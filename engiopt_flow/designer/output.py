"""Writes one design or a resumable batch. A file that is not ours is never replaced unasked."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow import progress, storage
from engiopt_flow.designer.design import Design, Designer
from engiopt_flow.designer.export import DENSITY_FORMATS, SOLID_FORMATS, Geometry, render
from engiopt_flow.designer.solid import solidify
from engiopt_flow.errors import InputError, unknown
from engiopt_flow.runs.folder import Record, recover
from engiopt_flow.runs.rows import csv_text
from engiopt_flow.spec import Conditions
from engiopt_flow.task import Task


def check_formats(task: Task, kinds: Sequence[str], geometry: Geometry) -> None:
    for kind in kinds:
        if kind not in (*DENSITY_FORMATS, *SOLID_FORMATS):
            raise unknown("file type", kind, (*DENSITY_FORMATS, *SOLID_FORMATS))
        if kind != "npy" and len(task.shape) != 2:
            raise InputError(f"Only 2-D designs can be written as {kind}. Use npy.")
    if geometry.mirror and not task.symmetric:
        raise InputError(f"A design of {task.name} is no half of a part. Remove --mirror.")


def _finish(
    task: Task, design: Design, kinds: Sequence[str], geometry: Geometry
) -> tuple[Record, dict[str, bytes]]:
    """A design's record, and the content of each kind of file."""
    measures = ("objective", "volume", "iterations", "seconds")
    record: Record = {"conditions": design.conditions, "notes": list(design.notes)}
    record |= {name: getattr(design, name) for name in measures}
    if design.cold is not None:
        record["cold"] = {name: getattr(design.cold, name) for name in measures}
    fields = dict.fromkeys(kinds, design.density)
    if solid_kinds := [kind for kind in kinds if kind in SOLID_FORMATS]:
        solid = solidify(task, design)
        fields |= dict.fromkeys(solid_kinds, solid.mask)
        record["solid"] = {name: value for name, value in vars(solid).items() if name != "mask"}
        if not solid.connected:
            record["notes"].append(
                "The solid shape does not join the load to the supports. Allow more material, "
                "or use a finer --shape."
            )
        elif solid.objective > 2 * design.objective:
            record["notes"].append(
                "The solid shape is far worse than the densities, since thin members were lost. "
                "Allow more material."
            )
    return record, {kind: render(kind, field, geometry) for kind, field in fields.items()}


def _kind(path: Path) -> str:
    return path.suffix[1:].lower()


def _refuse_overwriting(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")


def write_one(
    designer: Designer, row: Conditions, paths: Sequence[Path], geometry: Geometry, overwrite: bool
) -> Record:
    check_formats(designer.task, [_kind(path) for path in paths], geometry)
    _refuse_overwriting([] if overwrite else paths)
    for path in paths:
        storage.make_folder(path.parent, "--out")
    [design] = designer.design(row)
    record, contents = _finish(designer.task, design, [_kind(path) for path in paths], geometry)
    for path in paths:
        storage.write_bytes(path, contents[_kind(path)])
    return record | {"files": [str(path) for path in paths]}


class Batch:
    """A folder of designs. Hidden records say which files are ours, and what made them."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._records = folder / ".engiopt"

    def _record(self, stem: str) -> Record:
        return recover(self._records / f"{stem}.json") or {"digests": {}}

    def _is_ours(self, file: str, record: Record) -> bool:
        path = self._folder / file
        return path.exists() and storage.checksum(path.read_bytes()) in record["digests"].get(
            file, []
        )

    def _write(self, stem: str, record: Record, contents: Mapping[str, bytes]) -> None:
        """Claim the files first and vouch for them last, so that a kill between is harmless."""
        earlier = self._record(stem)
        # Files made for other settings are from now on only the user's.
        same = earlier.get("request", record.get("request")) == record.get("request")
        digests = earlier["digests"] if same else {}
        new = {file: [storage.checksum(content)] for file, content in contents.items()}
        claimed = {file: [*digests.get(file, []), *new[file]] for file in new}
        storage.write_json(self._records / f"{stem}.json", {"digests": digests | claimed})
        for file, content in contents.items():
            storage.write_bytes(self._folder / file, content)
        storage.write_json(self._records / f"{stem}.json", {**record, "digests": digests | new})

    def run(
        self,
        designer: Designer,
        conditions: Conditions,
        names: Sequence[str],
        kinds: Sequence[str],
        geometry: Geometry,
    ) -> list[Record]:
        """Design the cases that are not finished, and write results.csv."""
        check_formats(designer.task, kinds, geometry)
        storage.make_folder(self._folder, "--out")
        storage.make_folder(self._records, "--out")
        with storage.exclusive(self._records, self._folder):
            storage.remove_partial_files(self._folder)
            labels = [re.sub(r"[^\w.-]+", "_", name)[:40] or "case" for name in names]
            stems = [f"{number:04d}-{label}" for number, label in enumerate(labels, 1)]
            settings = {**designer.settings(), **vars(geometry)}
            requests = [{**settings, "conditions": row} for row in conditions.rows()]
            todo = [n for n, stem in enumerate(stems) if self._is_due(stem, requests[n], kinds)]
            table = self._record("results")
            # A table may grow, but never lose the rows of another batch.
            grows = set(table.get("cases", [])) <= set(stems)
            if not self._overwrite and not (grows and self._is_ours("results.csv", table)):
                _refuse_overwriting([self._folder / "results.csv"])
            with progress.stage("Designing", len(stems), len(stems) - len(todo)) as advance:
                for first in range(0, len(todo), designer.batch_size):
                    cases = todo[first : first + designer.batch_size]
                    with progress.shown_by(progress.silent):
                        designs = designer.design(conditions.take(np.array(cases)))
                    for case, design in zip(cases, designs, strict=True):
                        result, contents = _finish(designer.task, design, kinds, geometry)
                        files = {f"{stems[case]}.{kind}": data for kind, data in contents.items()}
                        record = {"request": requests[case], "result": result, "files": list(files)}
                        self._write(stems[case], record, files)
                        advance(1)
            results = [
                {
                    "name": name,
                    **self._record(stem)["result"],
                    "files": [f"{stem}.{k}" for k in kinds],
                }
                for name, stem in zip(names, stems, strict=True)
            ]
            self._write("results", {"cases": stems}, {"results.csv": _results_table(results)})
        return [r | {"files": [str(self._folder / f) for f in r["files"]]} for r in results]

    def _is_due(self, stem: str, request: Record, kinds: Sequence[str]) -> bool:
        record, files = self._record(stem), [f"{stem}.{kind}" for kind in kinds]
        ours = [file for file in files if self._is_ours(file, record)]
        same = record.get("request", request) == request
        if not self._overwrite:
            # A design made for other settings is the user's result too.
            guarded = [f for f in files if f not in ours] + [*record["digests"]] * (not same)
            _refuse_overwriting([self._folder / file for file in guarded])
        return not (same and ours == files and set(files) <= set(record.get("files", [])))


def _results_table(results: Sequence[Record]) -> bytes:
    rows: list[dict[str, Any]] = []
    for result in results:
        row = {"name": result["name"], **result["conditions"], "objective": result["objective"]}
        # One task has a condition that is also called volume.
        row |= {"design_volume": result["volume"], "iterations": result["iterations"]}
        row["seconds"] = round(result["seconds"], 4)
        for group in ("solid", "cold"):
            row |= {f"{group}_{name}": value for name, value in result.get(group, {}).items()}
        rows.append(row | {"files": " ".join(result["files"]), "notes": " ".join(result["notes"])})
    headings = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text(
        [headings, *([row.get(name, "") for name in headings] for row in rows)]
    ).encode()

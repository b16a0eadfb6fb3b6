"""A resumable folder of designs. A file that is not ours is never replaced unasked."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.designer.design import Designer
from engiopt_flow.designer.export import SOLID_FORMATS, Geometry
from engiopt_flow.designer.output import check_formats, finish_all, makes_solid
from engiopt_flow.results.folder import Record, recover
from engiopt_flow.results.rows import records_csv
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import digest
from engiopt_flow.system.errors import InputError


class Batch:
    """A folder of designs. Hidden records say which files are ours, and what made them."""

    def __init__(
        self,
        designer: Designer,
        folder: Path,
        kinds: Sequence[str],
        geometry: Geometry,
        overwrite: bool,
    ) -> None:
        check_formats(designer.task, kinds, geometry)
        self._designer, self._kinds, self._geometry = designer, kinds, geometry
        self._folder, self._overwrite = folder, overwrite
        self._records = folder / ".engiopt"

    def run(self, conditions: Conditions, names: Sequence[str]) -> list[Record]:
        """Design the cases that are not finished, and write results.csv."""
        self._designer.check(conditions)
        labels = [re.sub(r"[^\w.-]+", "_", name)[:40] or "case" for name in names]
        stems = [f"{number:04d}-{label}" for number, label in enumerate(labels, 1)]
        storage.make_folder(self._folder, "--out")
        storage.make_folder(self._records, "--out")
        with storage.exclusive(self._records, self._folder):
            storage.remove_partial_files(self._folder)
            settings = {**self._designer.settings(), **vars(self._geometry)}
            scalars = Conditions(conditions.scalars(), rows=len(conditions)).rows()
            if fields := conditions.take([0]).arrays()[1:]:  # a table's cases all share them
                settings["fields"] = digest(*fields)
            requests = [{**settings, "conditions": row} for row in scalars]
            due = [case for case, stem in enumerate(stems) if self._is_due(stem, requests[case])]
            self._guard_table(stems)
            self._remove_other_cases(stems)
            with progress.stage("Designing", len(stems), len(stems) - len(due)) as advance:
                for case, result, contents in self._design(conditions, due):
                    files = {f"{stems[case]}.{kind}": data for kind, data in contents.items()}
                    record = {"request": requests[case], "result": result, "files": list(files)}
                    record["asked"] = self._files(stems[case])
                    self._write(stems[case], record, files)
                    advance(1)
            results = [self._result(name, stem) for name, stem in zip(names, stems, strict=True)]
            self._write("results", {"cases": stems}, {"results.csv": _results_table(results)})
        return [r | {"files": [str(self._path(f)) for f in r["files"]]} for r in results]

    def _design(
        self, conditions: Conditions, due: list[int]
    ) -> Iterator[tuple[int, Record, dict[str, bytes]]]:
        designer = self._designer
        for first in range(0, len(due), designer.batch_size):
            cases = due[first : first + designer.batch_size]
            with progress.shown_by(progress.silent):
                designs = designer.design(conditions.take(np.array(cases)))
            for index, finished in finish_all(designer.task, designs, self._kinds, self._geometry):
                yield cases[index], *finished

    def _result(self, name: str, stem: str) -> Record:
        record = self._record(stem)
        result = {"name": name, **record["result"]}
        if not makes_solid(self._designer.task, self._kinds):
            result.pop("solid", None)
        return result | {"files": [file for file in self._files(stem) if file in record["files"]]}

    def _path(self, file: str) -> Path:
        # As UTF-8 under any locale, so that no name fails and a folder resumes under another.
        return self._folder / os.fsdecode(file.encode())

    def _record_file(self, stem: str) -> Path:
        return self._path(f"{self._records.name}/{stem}.json")

    def _remove_other_cases(self, stems: list[str]) -> None:
        """The files of cases that the table no longer has, or has under another number."""
        for file in set(self._records.glob("*-*.json")) - set(map(self._record_file, stems)):
            record = recover(file) or {"digests": {}}
            self._refuse_replacing(
                [name for name in record["digests"] if self._is_ours(name, record)]
            )
            self._remove(record["digests"], record)
            file.unlink()

    def _remove(self, files: Iterable[str], record: Record) -> None:
        """An edited file is the user's, and stays."""
        for file in files:
            if file == Path(file).name and self._is_ours(file, record):
                self._path(file).unlink()

    def _guard_table(self, stems: list[str]) -> None:
        """A table may grow, but never lose the rows of another batch."""
        table = self._record("results")
        grows = set(table.get("cases", [])) <= set(stems)
        if not (grows and self._is_ours("results.csv", table)):
            self._refuse_replacing(["results.csv"])

    def _is_due(self, stem: str, request: Record) -> bool:
        record, files = self._record(stem), self._files(stem)
        foreign = [file for file in files if not self._is_ours(file, record)]
        same = record.get("request", request) == request
        # A design made for other settings is the user's result too.
        self._refuse_replacing(foreign if same else [*foreign, *record["digests"]])
        # A record with no "asked" is from a release that wrote solids unchecked.
        has_solid = "solid" in record.get("result", {})
        asked = record.get("asked") or ([] if has_solid else record.get("files", []))
        lost = set(foreign) & set(record.get("files", []))
        return not same or bool(lost) or not set(files) <= set(asked)

    def _refuse_replacing(self, files: Sequence[str]) -> None:
        for path in [] if self._overwrite else map(self._path, files):
            if path.exists():
                raise InputError(
                    f"{path} exists, and is not what this command wrote: it was edited, damaged or "
                    "made for other settings. Choose another --out, or add --overwrite, which "
                    "remakes only such files."
                )

    def _files(self, stem: str) -> list[str]:
        return [f"{stem}.{kind}" for kind in self._kinds]

    def _record(self, stem: str) -> Record:
        return recover(self._record_file(stem)) or {"digests": {}}

    def _is_ours(self, file: str, record: Record) -> bool:
        path, digests = self._path(file), record["digests"].get(file, [])
        return path.exists() and storage.checksum(path.read_bytes()) in digests

    def _write(self, stem: str, record: Record, contents: Mapping[str, bytes]) -> None:
        """Claim the files first and vouch for them last, so that a kill between is harmless."""
        earlier = self._record(stem)
        same = earlier.get("request", record.get("request")) == record.get("request")
        is_unusable = record.get("result", {}).get("solid", {}).get("fault")
        withheld = [f"{stem}.{kind}" for kind in SOLID_FORMATS if is_unusable]
        self._remove(withheld if same else earlier["digests"], earlier)
        digests = earlier["digests"] if same else {}
        new = {file: [storage.checksum(content)] for file, content in contents.items()}
        claimed = {file: [*digests.get(file, []), *new[file]] for file in new}
        storage.write_json(
            self._record_file(stem),
            {"request": record.get("request"), "digests": digests | claimed},
        )
        for file, content in contents.items():
            storage.write_bytes(self._path(file), content)
        storage.write_json(self._record_file(stem), {**record, "digests": digests | new})


def _results_table(results: Sequence[Record]) -> bytes:
    rows: list[dict[str, Any]] = []
    for result in results:
        row = {"name": result["name"], **result["conditions"], "objective": result["objective"]}
        if score := result.get("maximizes"):
            row[score] = result[score]
        # One task has a condition that is also called volume.
        row |= {"design_volume": result["volume"], "iterations": result["iterations"]}
        row["seconds"] = round(result["seconds"], 4)
        for group in ("solid", "cold"):
            row |= {f"{group}_{name}": value for name, value in result.get(group, {}).items()}
        for case, found in row.pop("solid_cases", {}).items():
            row |= {f"{case}_{name}": value for name, value in found.items()}
        rows.append(row | {"files": " ".join(result["files"]), "notes": " ".join(result["notes"])})
    return records_csv(rows).encode()

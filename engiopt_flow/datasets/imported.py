"""Datasets made elsewhere: checked, split if need be, and kept in the cache on request."""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.settings import plain
from engiopt_flow.core.spec import shape_text
from engiopt_flow.core.task import SPLITS, Task
from engiopt_flow.datasets import readers
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.conventions import refuse_other_conventions
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array, digest, distinct_rows
from engiopt_flow.system.errors import DamagedFileError, InputError

DESIGN_COLUMNS = ("optimal_design", "designs", "design")
_OUR_SPLIT = "; split 80/10/10 by this package"


class ImportedDataset(Dataset):
    def __init__(self, splits: dict[str, Pairs], source: str, note: str) -> None:
        self.splits, self.source, self.note = splits, source, note
        self.has_users_splits = _OUR_SPLIT not in note and source != "hub"
        parts = [splits[name].arrays() for name in SPLITS if name in splits]
        self.identity = f"imported-{digest(*(array for part in parts for array in part))}"

    def conditions(self, split: str) -> Conditions:
        return self.splits[split].conditions

    def designs(self, split: str, positions: Array) -> Array:
        return self.splits[split].designs[positions]


def stored_path(task: Task, name: str) -> Path:
    folder = f"{storage.slug(task.name)}-{shape_text(task.shape)}"
    return storage.cache_folder() / "imports" / folder / f"{name}.npz"


def stored_elsewhere(name: str) -> list[str]:
    """The flags under which an import of this name exists."""
    folders = sorted((storage.cache_folder() / "imports").glob("*"))
    places = [f.name.rpartition("-") for f in folders if (f / f"{name}.npz").exists()]
    return [f"--problem {problem} --shape {shape}" for problem, _, shape in places]


def store(task: Task, dataset: ImportedDataset, name: str) -> None:
    """Keep a copy that `--data NAME` opens. Other data under that name is never replaced."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name a dataset. Give another --name, such as my-data.")
    path = stored_path(task, name)
    try:
        if path.exists() and open_stored(task, name).identity != dataset.identity:
            raise InputError(
                f"Other data is stored as {name!r}. Give another --name, or delete {path}."
            )
    except DamagedFileError:
        progress.log.warning("Replacing the damaged %s.", path)
    storage.make_folder(path.parent, "ENGIOPT_FLOW_CACHE")
    arrays = {"note": np.array(dataset.note)}
    for split, pairs in dataset.splits.items():
        arrays[f"{split}/designs"] = pairs.designs
        arrays |= {f"{split}/{key}": pairs.conditions[key] for key in pairs.conditions}
    storage.write_arrays(path, arrays)


def open_stored(task: Task, name: str) -> ImportedDataset:
    path = stored_path(task, name)
    try:
        arrays = storage.read_arrays(path)
    except DamagedFileError as error:
        raise DamagedFileError(f"{path} is damaged. Repeat its `engiopt data import`.") from error
    for absent in (key for key in task.spec.parse({}) if f"train/{key}" not in arrays):
        raise InputError(
            f"The import {name!r} has no {absent}, which {task.name} now needs. Delete {path}, and "
            "import data that has it."
        )
    splits = {
        split: Pairs(
            Conditions({key: arrays[f"{split}/{key}"] for key in task.spec.parse({})}),
            arrays.pop(f"{split}/designs"),
        )
        for split in SPLITS
    }
    return ImportedDataset(splits, name, str(arrays["note"]))


def _wanted(task: Task) -> tuple[str, ...]:
    return (*DESIGN_COLUMNS, *task.spec.spellings, *(field.name for field in task.spec.fields))


def open_path(task: Task, path: Path) -> ImportedDataset:
    if not path.exists():
        raise InputError(f"There is no dataset at {path}. Check the path.")
    columns = readers.read_path(path, _wanted(task))
    return _checked(task, columns, str(path.resolve()), f"imported from {path.resolve().name}")


def open_test_rows(task: Task, path: Path) -> ImportedDataset:
    """Only a test split: the dataset's own, or all its rows if it has no splits."""
    columns = readers.read_path(path, _wanted(task))
    try:
        name = "test" if "test" in columns else readers.UNSPLIT
        if name not in columns or not len(pairs := _pairs(task, name, columns[name])):
            raise InputError("It has no test rows. Add some, or remove its splits.")
        refuse_other_conventions(task.native(), {"test": pairs})
    except InputError as error:
        raise InputError(f"Cannot use the cases in {path}. {error}") from None
    return ImportedDataset({"test": pairs}, str(path.resolve()), f"from {path.resolve().name}")


def open_hub(task: Task) -> ImportedDataset:
    """The published dataset, which needs the network only once."""
    options = plain(task.options)
    name = "hub" + f"-{storage.fingerprint(options)}" * bool(options)
    if not task.is_foreign:  # whose data may be edited, and so is never kept
        with suppress(FileNotFoundError, DamagedFileError):
            return ImportedDataset((kept := open_stored(task, name)).splits, "hub", kept.note)
    columns = readers.read_hugging_face(task.native().published(), _wanted(task))
    for found in columns.values():  # the published 3D designs may be flat, in C order
        designs = found.get(DESIGN_COLUMNS[0])
        if designs is not None and designs.shape[1:] == (math.prod(task.shape),):
            found[DESIGN_COLUMNS[0]] = designs.reshape(-1, *task.shape)
    if task.is_foreign:
        return _checked(task, columns, "hub", "the problem's own dataset")
    dataset = _checked(task, columns, "hub", "the published dataset, from the Hugging Face Hub")
    store(task, dataset, name)
    return dataset


def _checked(task: Task, columns: readers.Splits, source: str, note: str) -> ImportedDataset:
    try:
        splits = {name: _pairs(task, name, columns.pop(name)) for name in list(columns)}
        if set(splits) == {readers.UNSPLIT}:
            splits = _split(splits[readers.UNSPLIT])
            note += _OUR_SPLIT
        absent = [name for name in SPLITS if not splits.get(name)]
        if absent:
            raise InputError(
                f"It has no {' or '.join(absent)} rows. Give all three splits, or none."
            )
        _refuse_shared_rows(splits)
        refuse_other_conventions(task.native(), splits)
    except InputError as error:
        raise InputError(f"Cannot use the dataset {source}. {error}") from None
    return ImportedDataset({name: splits[name] for name in SPLITS}, source, note)


def _pairs(task: Task, split: str, found: dict[str, Array | None]) -> Pairs:
    where = f"The {split} split" if split else "It"
    columns = {name: _squeezed(column) for name, column in found.items() if column is not None}
    conditions = {name: _decimal(columns[name]) for name in columns if name not in DESIGN_COLUMNS}
    present = {item.name for name, item in task.spec.spellings.items() if name in conditions}
    missing = [c.name for c in task.spec.conditions if c.name not in present and not c.flag]
    missing += [field.name for field in task.spec.fields if field.name not in conditions]
    missing += [DESIGN_COLUMNS[0]] * columns.keys().isdisjoint(DESIGN_COLUMNS)
    if missing:
        raise InputError(
            f"{where} is missing the columns: {', '.join(missing)}. It has: "
            f"{', '.join(found) or 'none'}. Rename or add columns, or choose the --problem that "
            f"the data belongs to in place of {task.name}."
        )
    designs = next(columns[name] for name in DESIGN_COLUMNS if name in columns)
    shape, counts = designs.shape[1:], {len(c) for c in conditions.values() if c.ndim == 1}
    if designs.ndim > 2 and counts == {designs.shape[-1]} != {len(designs)}:
        raise InputError(
            f"Its designs are {designs.shape}, with the rows stacked along the last axis. Save "
            "them as numpy.moveaxis(designs, -1, 0)."
        )
    if len(shape) == len(task.shape) and task.shape not in (shape, shape[::-1]):
        raise InputError(
            f"Its designs are {shape}, and {task.name} is set to {task.shape}. "
            f"Add --shape {shape_text(shape)}."
        )
    designs, parsed = task.check(designs, conditions, f"The {split} designs".replace("  ", " "))
    for number, row in enumerate(parsed.rows() if task.spec.fields else ()):
        try:
            task.support(row)  # masks can each be valid, and together describe no problem
        except InputError as error:
            raise InputError(f"In row {number}{f' of {split}' * bool(split)}, {error}") from None
    return Pairs(parsed, designs)


def _squeezed(column: Array) -> Array:
    """Without the unit axes of a channel or a column vector. No grid has one."""
    return column.squeeze(tuple(axis for axis in range(1, column.ndim) if column.shape[axis] == 1))


def _decimal(column: Array) -> Array:
    """A float64 column that was once float32, as float32, which parses to its decimals."""
    narrow = (
        column.astype(np.float32) if column.dtype == np.float64 and column.ndim == 1 else column
    )
    return narrow if np.array_equal(narrow, column) else column


def _split(pairs: Pairs) -> dict[str, Pairs]:
    """A tenth each for validation and test. Rows with equal conditions stay together."""
    scalars, *fields = pairs.conditions.arrays()
    keys = np.column_stack([scalars, *(distinct_rows(field)[1] for field in fields)])
    _, group = np.unique(keys, axis=0, return_inverse=True)
    count = group.max(initial=-1) + 1
    if count < 3:
        raise InputError("It needs at least 3 different conditions, to fill three splits.")
    rng = np.random.RandomState(42)
    place = np.minimum(rng.permutation(count)[group.ravel()] // max(count // 10, 1), 2)
    # Shuffled, because a preset may train on only the first rows.
    order = rng.permutation(len(pairs))
    return {name: pairs.take(order[place[order] == n]) for n, name in enumerate(SPLITS[::-1])}


def _refuse_shared_rows(splits: dict[str, Pairs]) -> None:
    first_seen: dict[str, tuple[str, int]] = {}
    for split in SPLITS:
        pairs = splits[split]
        for row, arrays in enumerate(zip(*pairs.arrays(), strict=True)):
            other, other_row = first_seen.setdefault(digest(*arrays), (split, row))
            if other != split:
                raise InputError(
                    f"Rows are shared between splits: row {row} of {split} is row {other_row} of "
                    f"{other}. Remove such rows from one split, or the scores will flatter."
                )

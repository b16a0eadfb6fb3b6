"""Reads users' dataset files into plain columns for each split. Nothing here judges the values."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError, unknown

Splits = dict[str, dict[str, Array | None]]
"""Each split's columns. One that is not wanted is not read, and holds None."""
UNSPLIT = ""
"""The key of rows that came with no split."""
MAX_VALUES = 250_000_000
"""The most numbers in a dataset, which take 2 GB."""
MAX_ROWS = 1_000_000

_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}


def _plain(name: object) -> str:
    return (name.decode() if isinstance(name, bytes) else str(name)).strip().lower()


def _column_name(name: str, wanted: Collection[str]) -> str:
    """The wanted name that differs at most in letter case. An exact match comes first."""
    matches = [known for known in wanted if _plain(known) == _plain(name)]
    return name.strip() if name.strip() in matches else next(iter(matches), _plain(name))


def _check_size(values: float, rows: int) -> None:
    if values > MAX_VALUES or rows > MAX_ROWS:
        raise InputError(
            f"The dataset has {values:,.0f} numbers in {rows:,} rows, past the limit of "
            f"{MAX_VALUES:,} numbers and {MAX_ROWS:,} rows. Keep fewer rows, or use a coarser grid."
        )


def _declared(archive: Any, key: str) -> tuple[float, int]:
    """An entry's size in float64 values and its rows, from its header alone."""
    with archive.zip.open(f"{key}.npy") as entry:
        is_short = np.lib.format.read_magic(entry) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(entry)
    return math.prod(shape) * max(dtype.itemsize / 8, 1), max(shape, default=1)


def _split_name(name: object) -> str:
    if _plain(name) not in _SPLIT_NAMES:
        raise unknown("split", _plain(name), set(_SPLIT_NAMES.values()))
    return _SPLIT_NAMES[_plain(name)]


def read_path(path: Path, wanted: Collection[str]) -> Splits:
    """The `wanted` columns of an npz file, or of a folder from `datasets`' `save_to_disk`."""
    if path.is_dir():
        import datasets

        try:
            loaded = datasets.load_from_disk(str(path))
        except Exception as error:
            raise InputError(
                f"{path} is not a dataset saved with save_to_disk: {error} Save it again, or "
                "give an npz file."
            ) from error
        return read_hugging_face(loaded, wanted)
    splits: Splits = {}
    try:
        with path.open("rb") as file, np.load(file) as archive:
            keys: dict[tuple[str, str], str] = {}
            for key in archive:
                prefixed = re.fullmatch(f"(?i)({'|'.join(_SPLIT_NAMES)})[/_.](.+)", key.strip())
                split, name = (
                    (_split_name(prefixed[1]), prefixed[2]) if prefixed else (UNSPLIT, key)
                )
                name = _column_name(name, wanted)
                splits.setdefault(split, {})[name] = None
                if name in (*wanted, "split") and keys.setdefault((split, name), key) != key:
                    raise InputError(f"{keys[split, name]} and {key} are one column. Remove one.")
            sizes = [_declared(archive, key) for key in keys.values()]
            _check_size(sum(size for size, _ in sizes), max((n for _, n in sizes), default=0))
            for (split, name), key in keys.items():
                splits[split][name] = archive[key]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is not a whole npz file of plain arrays ({type(error).__name__}). Save it "
            "again with numpy.savez, with no object arrays: those could run code."
        ) from error
    return _by_split_column(splits or {UNSPLIT: {}})


def read_field(path: Path) -> Array:
    """One array from an npy file."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Save one array with numpy.save."
        ) from error
    _check_size(array.size, 1)
    return np.array(array)


def read_hugging_face(loaded: Any, wanted: Collection[str]) -> Splits:
    """The `wanted` columns of a `Dataset` or a `DatasetDict`."""
    tables = loaded if isinstance(loaded, Mapping) else {UNSPLIT: loaded}
    splits: Splits = {}
    values, rows = 0, sum(map(len, tables.values()))
    for split, table in tables.items():
        names = {name: _column_name(name, wanted) for name in table.column_names}
        read = [name for name in names if names[name] in (*wanted, "split")]
        first = table.select_columns(read)[0] if read and len(table) else {}
        values += len(table) * sum(map(_count, first.values()))
        _check_size(values, rows)
        columns = {names[name]: _column(table, name) for name in read}
        splits[split and _split_name(split)] = dict.fromkeys(names.values()) | columns
    return _by_split_column(splits)


def _count(value: Any) -> int:
    return len(value) * _count(value[0]) if isinstance(value, list) and value else 1


def _column(table: Any, name: str) -> Array:
    # Not the numpy format: it narrows to float32, and fails to import beside a recent torchvision.
    column = table.select_columns(name)
    first = column[0][name] if len(column) else None
    if not isinstance(first, list):
        return np.asarray(column[:][name])
    values = column.with_format("arrow")[:][name].combine_chunks()
    try:
        for _ in np.shape(first):
            values = getattr(values, "storage", values).flatten()
        return np.array(values, np.float64).reshape(len(column), *np.shape(first))
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in shape. Give them all one.") from error


def _by_split_column(splits: Splits) -> Splits:
    # An ignored key such as test_notes, or notes beside prefixed keys, makes no split.
    used = {s: found for s, found in splits.items() if any(c is not None for c in found.values())}
    splits = used or splits
    columns = splits.get(UNSPLIT, {})
    given = columns.pop("split", None)
    if given is None:
        return splits
    spellings, places = np.unique(np.ravel(given), return_inverse=True)
    labels = np.array([_split_name(label) for label in spellings], str)[places]
    for name, column in columns.items():
        if column is not None and column.shape[:1] != labels.shape:
            stacked = " Its rows look stacked along the last axis: use moveaxis(designs, -1, 0)."
            raise InputError(
                f"{name} needs one entry for each of the {len(labels)} rows of split."
                + stacked * (column.shape[-1:] == labels.shape)
            )
    return {
        str(split): {n: None if c is None else c[labels == split] for n, c in columns.items()}
        for split in np.unique(labels)
    }

"""Reads users' dataset files into plain columns for each split. Nothing here judges the values."""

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
            for key in archive:
                prefixed = re.fullmatch(f"({'|'.join(_SPLIT_NAMES)})[/_.](.+)", _plain(key))
                split, name = (
                    (_split_name(prefixed[1]), prefixed[2]) if prefixed else (UNSPLIT, key)
                )
                read = _plain(name) in (*wanted, "split")
                splits.setdefault(split, {})[_plain(name)] = archive[key] if read else None
    except Exception as error:
        raise InputError(
            f"{path} is not a whole npz file of plain arrays ({type(error).__name__}). Save it "
            "again with numpy.savez, with no object arrays: those could run code."
        ) from error
    return _by_split_column(splits or {UNSPLIT: {}})


def read_hugging_face(loaded: Any, wanted: Collection[str]) -> Splits:
    """The `wanted` columns of a `Dataset` or a `DatasetDict`."""
    tables = loaded if isinstance(loaded, Mapping) else {UNSPLIT: loaded}
    return _by_split_column(
        {
            split and _split_name(split): {
                _plain(name): _column(table, name) if _plain(name) in (*wanted, "split") else None
                for name in table.column_names
            }
            for split, table in tables.items()
        }
    )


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
    labels = np.array([_split_name(label) for label in np.ravel(given)])
    for name, column in columns.items():
        if column is not None and column.shape[:1] != labels.shape:
            raise InputError(f"{name} needs one entry for each of the {len(labels)} rows of split.")
    return {
        str(split): {n: None if c is None else c[labels == split] for n, c in columns.items()}
        for split in np.unique(labels)
    }

"""Reads users' dataset files into plain columns for each split. Nothing here judges the values."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.arrays import Array
from engiopt_flow.errors import InputError, unknown

Splits = dict[str, dict[str, Array]]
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
                if _plain(name) in (*wanted, "split"):
                    splits.setdefault(split, {})[_plain(name)] = archive[key]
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
                _plain(name): _column(table, name)
                for name in table.column_names
                if _plain(name) in (*wanted, "split")
            }
            for split, table in tables.items()
        }
    )


def _column(table: Any, name: str) -> Array:
    column = table.select_columns(name)
    if len(column) and isinstance(column[0][name], list):
        # The numpy format narrows to float32 unless told otherwise.
        return np.asarray(column.with_format("numpy", dtype=np.float64)[:][name])
    return np.asarray(column[:][name])


def _by_split_column(splits: Splits) -> Splits:
    columns = splits.get(UNSPLIT, {})
    if "split" not in columns:
        return splits
    labels = np.array([_split_name(label) for label in np.atleast_1d(columns.pop("split"))])
    for name, column in columns.items():
        if column.shape[:1] != labels.shape:
            raise InputError(f"{name} needs one entry for each of the {len(labels)} rows of split.")
    return {
        str(split): {name: column[labels == split] for name, column in columns.items()}
        for split in np.unique(labels)
    }

"""Opens the dataset that `--data` names. It never falls back to another source."""

from pathlib import Path

import numpy as np

from engiopt_flow.core.task import Recipe, Task
from engiopt_flow.datasets import imported
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.datasets.table import read_table
from engiopt_flow.system.errors import InputError


def open_dataset(
    task: Task, source: str | Path = "local", code: str | None = None, shipped: bool = False
) -> Dataset:
    """`source` is "local", "hub", a path, or the name of an import. `code` is the task's digest."""
    if source == "local":
        return LocalDataset(task, code, shipped)
    if source == "hub":
        return imported.open_hub(task)
    path = Path(source).expanduser()
    is_name = path.name == str(source)
    if is_name and imported.stored_path(task, path.name).exists():
        dataset = imported.open_stored(task, path.name)
        if path.exists() and imported.open_path(task, path).identity != dataset.identity:
            raise InputError(
                f"{path} is both an import and a path here, and their data differ. Write ./{path} "
                "for the path, or import it again under another --name."
            )
        return dataset
    if not path.exists():
        if is_name and (places := imported.stored_elsewhere(path.name)):
            raise InputError(f"The import {path.name!r} is for {' or '.join(places)}. Add that.")
        raise InputError(
            f"There is no dataset {str(source)!r}. --data takes local, hub, the path of an npz "
            "file or a saved Hugging Face dataset, or a name from `engiopt data import`."
        )
    return imported.open_path(task, path)


def open_cases(task: Task, path: Path, code: str | None = None) -> tuple[Dataset, list[str]]:
    """A dataset whose test split is a user's cases, and their names.

    A table's references are computed. Of a dataset with splits, the test split is taken.
    """
    if not path.exists():
        raise InputError(
            f"There is no file {path}. --cases takes a CSV of conditions, or a dataset."
        )
    dataset: Dataset
    if path.is_dir() or path.suffix.lower() == ".npz":
        dataset, names = imported.open_test_rows(task, path), []
    else:
        table = read_table(path, task.spec)
        recipe = Recipe(table.columns, {"test": np.arange(len(table.names))})
        dataset, names = LocalDataset(task, code, own=recipe), table.names
    names = names or [""] * len(dataset.conditions("test"))
    return dataset, [name or f"case {number}" for number, name in enumerate(names, 1)]

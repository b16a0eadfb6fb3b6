"""Opens the dataset that `--data` names. It never falls back to another source."""

from pathlib import Path

from engiopt_flow.core.task import Task
from engiopt_flow.datasets import imported
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.system.errors import InputError


def open_dataset(task: Task, source: str | Path = "local", code: str | None = None) -> Dataset:
    """`source` is "local", "hub", a path, or the name of an import. `code` is the task's digest."""
    if source == "local":
        return LocalDataset(task, code)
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

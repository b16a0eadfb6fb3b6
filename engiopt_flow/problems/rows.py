"""A recipe's dataset as Hugging Face's, with EngiBench's columns. Reading a row computes it."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from engiopt_flow.core.task import SPLITS, Task
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.system.arrays import Array

Result = Mapping[str, Array]


def _entry(name: str, index: Any, result: Result) -> Any:
    return result[name][index]


def whole(name: str) -> Callable[[Result], Any]:
    return partial(_entry, name, ...)


def last(name: str) -> Callable[[Result], Any]:
    return partial(_entry, name, -1)


HISTORY = "optimization_history"
DESIGN = {"optimal_design": whole("design")}
COMPLIANCE = {**DESIGN, "c": last("objectives"), HISTORY: whole("objectives")}
_BLOCK = 128


@dataclass(frozen=True)
class Layout:
    """The columns of a published dataset, beside its conditions."""

    computed: Mapping[str, Callable[[Result], Any]]
    sizes: Sequence[str] = ()
    """Names for the sides of the grid."""


def _arrow(values: Any) -> pa.Array:
    """Nested lists, without a Python object for each number."""
    if isinstance(values, list):  # histories differ in length
        return pa.array(values)
    array = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


@dataclass(frozen=True)
class _View:
    """Some rows and columns of one split."""

    source: LocalDataset
    split: str
    layout: Layout
    given: Mapping[str, Array]
    positions: Array
    columns: Sequence[str]
    format: Mapping[str, Any]

    def read(self, places: Any = slice(None), columns: Sequence[str] | None = None) -> Any:
        """As an ordinary dataset."""
        positions, names = self.positions[places], self.columns if columns is None else columns
        computed = {name: read for name, read in self.layout.computed.items() if name in names}
        found: dict[str, Any] = {n: self.given[n][positions] for n in names if n not in computed}
        if computed.keys() == DESIGN.keys():
            found |= dict.fromkeys(DESIGN, self.source.designs(self.split, positions))
        elif computed:
            results = self.source.results(self.split, positions)
            for name, read in computed.items():
                found[name] = (list if name == HISTORY else np.array)(list(map(read, results)))
        table = pa.table({name: _arrow(found[name]) for name in names})
        rows = datasets.Dataset(table, split=self.split, fingerprint=uuid.uuid4().hex[:16])
        if self.format:
            shown = self.format["columns"] if columns is None else None
            rows.set_format(
                **{**self.format, "columns": shown and [n for n in shown if n in names]}
            )
        return rows


def _places(key: Any) -> Any:
    return key if isinstance(key, slice) else np.atleast_1d(np.asarray(key, int))


def _within(key: Any) -> Any:
    """The same key among the rows that it chose."""
    return 0 if isinstance(key, Integral) or getattr(key, "ndim", 1) == 0 else slice(None)


class _Column(Sequence[Any]):
    def __init__(self, view: _View, name: str) -> None:
        self._view, self._name = view, name

    def __len__(self) -> int:
        return len(self._view.positions)

    def __getitem__(self, key: Any) -> Any:
        return self._view.read(_places(key), [self._name])[_within(key)][self._name]

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _BLOCK):
            yield from self[first : first + _BLOCK]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getattr__(self, name: str) -> Any:
        """Before datasets 4, a column was the whole list or tensor."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)


class LazyRows(datasets.Dataset):
    """Reading, selecting and formatting stay lazy. Any other use first computes all its rows."""

    def __init__(self, view: _View) -> None:
        self._view = view

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_ipython", "_repr")) or "_view" not in vars(self):
            raise AttributeError(name)
        rows = self._view.read()
        self.__class__, self.__dict__ = datasets.Dataset, dict(vars(rows))
        return getattr(self, name)

    def __del__(self) -> None:
        """It has no table to free, and looking for one would compute it."""

    def __reduce__(self) -> Any:
        return LazyRows, (self._view,)

    def __deepcopy__(self, _: Any) -> "LazyRows":
        return LazyRows(self._view)

    def __repr__(self) -> str:
        return f"Dataset({{\n    features: {self.column_names},\n    num_rows: {len(self)}\n}})"

    @property
    def num_rows(self) -> int:
        return len(self._view.positions)

    @property
    def column_names(self) -> list[str]:
        return list(self._view.columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.column_names)

    @property
    def features(self) -> Any:
        return self._view.read(slice(1)).features

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._view.read(_places(key))[_within(key)]
        self._known(key)
        if key in self._view.layout.computed:
            return _Column(self._view, key)
        return self._view.read(columns=[key])[key]

    def __iter__(self) -> Iterator[Any]:
        view = self._view
        for first in range(0, len(self), _BLOCK):
            yield from view.read(slice(first, first + _BLOCK))

    def _known(self, asked: Any) -> list[str]:
        names = [asked] if isinstance(asked, str) else list(asked)
        if absent := [name for name in names if name not in self._view.columns]:
            raise ValueError(f"The dataset has no column {absent}. It has: {self.column_names}.")
        return names

    def _with(self, **changes: Any) -> Any:
        view = replace(self._view, **changes)
        return LazyRows(view) if view.layout.computed.keys() & view.columns else view.read()

    def select(self, indices: Any, *_: Any, **__: Any) -> Any:
        return self._with(positions=self._view.positions[_places(list(indices))])

    def shuffle(self, seed: int | None = None, generator: Any = None, **_: Any) -> Any:
        return self.select((generator or np.random.default_rng(seed)).permutation(len(self)))

    def select_columns(self, column_names: Any, *_: Any, **__: Any) -> Any:
        return self._with(columns=self._known(column_names))

    def remove_columns(self, column_names: Any, *_: Any, **__: Any) -> Any:
        names = self._known(column_names)
        return self._with(columns=[name for name in self.column_names if name not in names])

    def set_format(
        self, type: Any = None, columns: Any = None, output_all_columns: bool = False, **more: Any
    ) -> None:
        chosen = {"type": type, "columns": columns and self._known(columns)}
        chosen["output_all_columns"] = output_all_columns
        self._view = replace(self._view, format=chosen | more)


def local_dataset(task: Task, layout: Layout) -> Any:
    source, splits = LocalDataset(task), {}
    integers = [item.name for item in task.spec.conditions if item.flag or item.whole]
    integers += [field.name for field in task.spec.fields if field.mask]
    for split in SPLITS:
        conditions = source.conditions(split)
        given = {n: conditions[n].astype(int if n in integers else float) for n in conditions}
        sides = zip(layout.sizes, task.shape, strict=False)
        given |= {name: np.full(len(conditions), side) for name, side in sides}
        columns = list(dict.fromkeys([*DESIGN, *given, *layout.computed]))
        view = _View(source, split, layout, given, np.arange(len(conditions)), columns, {})
        splits[split] = LazyRows(view)
    return datasets.DatasetDict(splits)

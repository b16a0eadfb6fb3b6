"""Reads a part file. Every fault names its entry. Lengths are mm, forces N and moduli MPa."""

import keyword
import math
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engiopt_flow.core.conditions import Row
from engiopt_flow.core.task import MAX_ELEMENTS
from engiopt_flow.parts.shapes import Box, Mesh, Round, Shape, read_mesh
from engiopt_flow.system.errors import InputError, naming, unknown
from engiopt_flow.system.text import read_toml

USUAL_ELEMENTS = {2: 20_000, 3: 60_000}
MAX_ENTRIES, MAX_CASES, MAX_PARAMETERS = 500, 20, 12
FLAGS = {
    *("problem", "out", "conditions", "format", "shape", "workers", "overwrite", "json", "preview"),
    *("model", "generator", "candidates", "compare", "seed", "tolerance", "max_iter", "width"),
    *("thickness", "mirror", "help", "h", "name", "case", "id", "split", "device"),
    *("objective", "design_volume", "iterations", "seconds", "files", "notes"),
}
"""The flags of `design` and the special columns of its tables, which no parameter may be called."""
MAIN_CASE = "main"
_REGION_KEYS = ("at", "size", "radius", "axis", "stl")
_ENTRY_KEYS = {"support": ("holds",), "load": ("force", "case"), "keep": (), "void": ()}
_KEYS = ("size", "thickness", "element", "volfrac", "min_member", "material", "domain")
_UNITS = {"force": "N", "modulus": "MPa", "density": "g/cm³", "volfrac": "", "poisson": ""}

Number = float | str
"""A value, or the name of the parameter that stands for it."""


def value(number: Any, row: Row) -> Any:
    """A `Number`, or a tuple of them, in one case."""
    if isinstance(number, tuple):
        return tuple(value(item, row) for item in number)
    return row[number] if isinstance(number, str) else number


@dataclass(frozen=True)
class Entry:
    """A support, a load, or a kept or void region."""

    label: str
    at: tuple[Number, ...] = ()
    size: tuple[Number, ...] = ()
    radius: Number | None = None
    axis: int | None = None
    mesh: Mesh | None = None
    holds: tuple[int, ...] = ()
    force: tuple[Number, ...] = ()
    case: str = MAIN_CASE

    def shape(self, row: Row) -> Shape:
        if self.mesh is not None:
            return self.mesh
        if self.radius is not None:
            return Round(value(self.at, row), value(self.radius, row), self.axis)
        return Box(value(self.at, row), value(self.size, row))


@dataclass(frozen=True)
class Part:
    name: str
    size: tuple[float, ...]
    counts: tuple[int, ...]
    """The elements along x, y and perhaps z."""
    thickness: Number | None
    volfrac: Number
    min_member: Number
    modulus: Number
    poisson: Number
    density: Number | None
    parameters: Mapping[str, tuple[float, float]]
    units: Mapping[str, str]
    """Each parameter's, from the first number that it stands for."""
    entries: Mapping[str, list[Entry]]
    """Under "support", "load", "keep" and "void"."""


def _table(given: Any, keys: tuple[str, ...], required: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError(f"It must be a table with the keys {', '.join(keys)}.")
    table: dict[str, Any] = {}
    for key, item in given.items():
        name = re.sub(r"[ -]", "_", key.strip().lower())
        if name not in keys:
            error = unknown("key", key, keys)
            is_late = name in _KEYS and "volfrac" not in keys
            raise InputError(f"{error}{' Move it above the first [table].' * is_late}")
        if name in table and not (name in _ENTRY_KEYS and isinstance(item, list)):
            raise InputError(f"{name} is given twice. Remove one.")
        table[name] = [*_listed(table[name]), *item] if name in table else item
    for name in [name for name in required if name not in table]:
        raise InputError(f"{name} is missing. Add it.")
    return table


def _listed(item: Any) -> list[Any]:
    return item if isinstance(item, list) else [item]


@dataclass
class _Reader:
    folder: Path
    axes: int = 0
    parameters: dict[str, tuple[float, float]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def ends(self, number: Number) -> tuple[float, float]:
        return self.parameters[number] if isinstance(number, str) else (number, number)

    def number(self, key: str, given: Any, low: float = -1e12, high: float = 1e12) -> Number:
        found: Number | None = None
        if isinstance(given, str | int | float) and not isinstance(given, bool):
            names = [name for name in self.parameters if name.lower() == str(given).strip().lower()]
            with suppress(ValueError, OverflowError):
                found = names[0] if names else float(given)
            self.units = dict.fromkeys(names, _UNITS.get(key, "mm")) | self.units
        if found is None:
            names_text = f" or one of the parameters ({', '.join(self.parameters)})"
            raise InputError(
                f"{key} must be a plain number{names_text * bool(self.parameters)}, not "
                f"{reprlib.repr(given)}. Units are mm, N and MPa, and are not written."
            )
        for end in self.ends(found):
            if not low <= end <= high:
                unit = f" {_UNITS[key]}".rstrip() if key in _UNITS else ""
                raise InputError(f"{key} must be from {low:g} to {high:g}{unit}, not {end:g}.")
        return found

    def fixed(self, key: str, given: Any) -> float:
        found = self.number(key, given, 1e-6, 1e9)
        if isinstance(found, str):
            raise InputError(f"{key} sets the grid, so it cannot be a parameter. Give a number.")
        return found

    def vector(self, key: str, given: Any, low: float = -1e12) -> tuple[Number, ...]:
        if not isinstance(given, list) or len(given) != self.axes:
            raise InputError(
                f"{key} needs {self.axes} numbers, for {', '.join('xyz'[: self.axes])}, not "
                f"{reprlib.repr(given)}."
            )
        return tuple(self.number(key, item, low) for item in given)

    def directions(self, key: str, given: Any) -> tuple[int, ...]:
        letters, known = re.sub(r"[\s,]", "", "".join(map(str, _listed(given))).lower()), "xyz"
        if not letters or set(letters) - set(known[: self.axes]):
            raise InputError(f"{key} takes the letters {known[: self.axes]}, not {given!r}.")
        return tuple(sorted({known.index(letter) for letter in letters}))

    def mesh(self, given: Any, inverted: bool = False) -> Mesh:
        if not isinstance(given, str):
            raise InputError('A mesh is a file\'s name in quotes, such as "shape.stl".')
        return read_mesh(self.folder / Path(given.replace("\\", "/")).expanduser(), inverted)

    def read_parameters(self, given: Any) -> None:
        if not isinstance(given, dict) or len(given) > MAX_PARAMETERS:
            raise InputError(f"It takes up to {MAX_PARAMETERS} lines such as height = [10, 50].")
        ranges: dict[str, tuple[float, float]] = {}
        for name, ends in given.items():
            plain = name.lower().removeprefix("no_")
            if plain in FLAGS or name.lower() in map(str.lower, ranges):
                raise InputError(f"{name} is the name of a flag or of another column. Rename it.")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or keyword.iskeyword(name):
                raise InputError(f"{name!r} cannot be a flag. Use letters, digits and _.")
            numbers = [float(self.number(name, end)) for end in _listed(ends)]
            if len(numbers) != 2 or numbers[0] >= numbers[1]:
                raise InputError(f"{name} must be a range, [lowest, highest], not {ends}.")
            ranges[name] = numbers[0], numbers[1]
        self.parameters = ranges

    def entry(self, kind: str, label: str, given: Any) -> Entry:
        table = _table(given, (*_REGION_KEYS, *_ENTRY_KEYS[kind]), ("force",) * (kind == "load"))
        keys = table.keys() & set(_REGION_KEYS)
        if keys not in (
            {"at"},
            {"at", "size"},
            {"at", "radius"},
            {"at", "radius", "axis"},
            {"stl"},
        ):
            raise InputError(
                "A region is at with size, at with radius (and axis for a cylinder), or stl. This "
                f"one has {' and '.join(sorted(keys)) or 'none of them'}."
            )
        found: dict[str, Any] = {"mesh": self.mesh(table["stl"])} if "stl" in table else {}
        if "axis" in table and (self.axes == 3 or str(table["axis"]).lower() != "z"):
            if self.axes == 2 or len(axis := self.directions("axis", table["axis"])) > 1:
                raise InputError('axis is one of "x", "y" and "z", and is for 3D parts.')
            found["axis"] = axis[0]
        if "at" in table:
            found["at"] = self.vector("at", table["at"])
            found["size"] = self.vector("size", table.get("size", [0] * self.axes), low=0)
        if "radius" in table:
            found["radius"] = self.number("radius", table["radius"], low=0)
        if kind == "support":
            found["holds"] = self.directions("holds", table.get("holds", "xyz"[: self.axes]))
        if kind == "load":
            found["force"] = self.vector("force", table["force"])
            found["case"] = str(table.get("case", "")).strip() or MAIN_CASE
        return Entry(label, **found)

    def grid(
        self, table: dict[str, Any], size: tuple[float, ...]
    ) -> tuple[tuple[int, ...], Number]:
        """The elements along each axis, and the thinnest member."""
        member = (
            self.number("min_member", table["min_member"], 1e-6) if "min_member" in table else None
        )
        if "element" in table:
            element = self.fixed("element", table["element"])
            counts = [math.ceil(side / element - 1e-6) for side in size]
        else:
            element = (math.prod(size) / USUAL_ELEMENTS[self.axes]) ** (1 / self.axes)
            element = min(element, min(size) / 4)
            finest = self.ends(member)[0] / 2 if member is not None else math.inf
            counts = [max(round(s / element), math.ceil(s / finest - 1e-6)) for s in size]
            element = max(side / count for side, count in zip(size, counts, strict=True))
        if math.prod(counts) > MAX_ELEMENTS[self.axes]:
            cause = (
                "element" if "element" in table else "min_member" if member else "the thinnest size"
            )
            raise InputError(
                f"The grid would have {math.prod(counts):,} elements, past the limit of "
                f"{MAX_ELEMENTS[self.axes]:,}. Raise {cause}."
            )
        if min(counts) < 3:
            raise InputError(f"element must be at most {min(size) / 3:.4g}, a third of each size.")
        if member is None:
            return tuple(counts), min(3 * element, *size)
        if self.ends(member)[0] < 2 * element * (1 - 1e-6):
            raise InputError(
                f"min_member is {self.ends(member)[0]:g}, under two elements of {element:g} mm. "
                "Raise min_member, or lower element."
            )
        if self.ends(member)[1] > min(size):
            raise InputError(f"min_member must be at most the smallest size, {min(size):g}.")
        return tuple(counts), member

    def entries(self, table: dict[str, Any]) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {kind: [] for kind in _ENTRY_KEYS}
        for kind, entries in found.items():
            listed = _listed(table.get(kind, []))
            if len(listed) > MAX_ENTRIES:
                raise InputError(f"It is past the limit of {MAX_ENTRIES} [[{kind}]] entries.")
            if not listed and kind in ("support", "load"):
                raise InputError(f"It has no [[{kind}]]. Add one.")
            for number, given in enumerate(listed, 1):
                with naming(label := f"[[{kind}]] {number}"):
                    entries.append(self.entry(kind, label, given))
        spellings: dict[str, str] = {}
        found["load"] = [
            replace(load, case=spellings.setdefault(load.case.lower(), load.case))
            for load in found["load"]
        ]
        if len(spellings) > MAX_CASES:
            raise InputError(f"It is past the limit of {MAX_CASES} load cases. Merge some.")
        if "domain" in table:
            with naming("domain"):
                found["void"].append(
                    Entry("domain", mesh=self.mesh(table["domain"], inverted=True))
                )
        return found

    def part(self, name: str, document: dict[str, Any]) -> Part:
        table = _table(document, (*_KEYS, "parameters", *_ENTRY_KEYS))
        with naming("[parameters]"):
            self.read_parameters(table.get("parameters", {}))
        if not isinstance(table.get("size"), list) or len(table["size"]) not in (2, 3):
            raise InputError("size needs two lengths, or three for 3D, as in size = [120, 60].")
        size = tuple(self.fixed("size", side) for side in table["size"])
        self.axes = len(size)
        entries = self.entries(table)
        _table(table, tuple(table), ("volfrac", "material", *["thickness"] * (self.axes == 2)))
        if self.axes == 3 and "thickness" in table:
            raise InputError("thickness is for 2D parts, and size has three lengths. Remove it.")
        with naming("material"):
            material = _table(table["material"], ("modulus", "poisson", "density"), ("modulus",))
            modulus = self.number("modulus", material["modulus"], 1e-6, 1e7)
            poisson = self.number("poisson", material.get("poisson", 0.3), 0, 0.49)
            density = material.get("density")
            density = density if density is None else self.number("density", density, 0, 30)
        counts, member = self.grid(table, size)
        thickness = self.number("thickness", table["thickness"], 1e-6) if self.axes == 2 else None
        volfrac = self.number("volfrac", table["volfrac"], 0.001, 1)
        for unused in self.parameters.keys() - self.units.keys():
            raise InputError(f'[parameters]: {unused} is not used. Put "{unused}" for a number.')
        numbers = thickness, volfrac, member, modulus, poisson, density
        return Part(name, size, counts, *numbers, self.parameters, self.units, entries)


def read_part(path: Path) -> Part:
    document = read_toml(path)
    with naming(path.name):
        return _Reader(path.parent).part(path.stem, document)

"""Reads a CSV of conditions as spreadsheets save it. Every fault is named by line and column."""

import csv
import difflib
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from engiopt_flow.core.conditions import ELEMENTS, Condition
from engiopt_flow.core.spec import Spec
from engiopt_flow.system import progress
from engiopt_flow.system.errors import InputError, naming
from engiopt_flow.system.text import read_text

MAX_BYTES = 10_000_000
MAX_CASES = 100_000
NAME_COLUMNS = ("name", "case", "id")
MAX_COLUMNS = 16_384
_UNIT = re.compile(r"\[[^][]*\]$|\([^()]*\)$|%$")
_NO_UNITS = re.compile(
    r"|[-–1]|fraction|ratio|share|relative|dimensionless|unitless|target|optional|[xyz]/[lhw]"
    r"|bool(ean)?|true/false|t/f|yes/no|y/n|on/off|[<>≤≥]=?\s*[\d.]+"
)
_GRID_UNITS = re.compile(r"(el|elem|element|cell|px|pixel|voxel)s?")
_RANGE = re.compile(r"[\d.]+?\s*(?:-|–|to|\.\.+|/|,|or)\s*([\d.]+)")
_SUMMARY = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|average|avg|mean|median)[.:]?( ?\(.*\))?"
)


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[float]]
    names: list[str]
    """Each case's entry in a name column, or an empty string."""
    ignored: list[str]
    """The headings that are no condition."""


def _heading(cell: str, spec: Spec) -> str:
    """In the spec's spelling, if only case, spaces or a unit set it apart."""
    bare = _UNIT.sub("", cell.lstrip("# ")).strip()
    plain = re.sub(r"[\s_-]+", "", bare.lower())
    spellings = {name.lower().replace("_", ""): name for name in spec.spellings}
    return bare if bare in spec.spellings else spellings.get(plain, plain)


def _is_percent(cell: str, condition: Condition) -> bool:
    """Whether the heading's unit is %. Any other unit must be the condition's own."""
    found = _UNIT.search(cell)
    unit = found[0].strip("()[] ") if found else ""
    word = unit.lower().removeprefix("in ").rstrip(".")
    span = None if word.startswith("1/1") else _RANGE.fullmatch(word)
    is_share = not condition.unit and not condition.flag
    if is_share and (
        word in ("%", "percent") or (span and span[1] == "100" and condition.high <= 1)
    ):
        return True
    own = condition.unit == ELEMENTS
    if span or unit == condition.unit or _NO_UNITS.fullmatch(word):
        return False
    if own and _GRID_UNITS.fullmatch(word):
        return False
    hint = " An element is --width over the number of columns, halved with --mirror." * own
    raise InputError(
        f"{condition.name} is {f'in {condition.unit}' if condition.unit else 'a pure number'}, not "
        f"in {unit}. Convert the column, and remove the unit from its heading.{hint}"
    )


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(map(str.strip, cells)):
            if len(cells) > MAX_COLUMNS:
                raise InputError(
                    f"Line {reader.line_num} is past the limit of {MAX_COLUMNS:,} columns. Remove "
                    "some."
                )
            yield reader.line_num, [cell.strip() for cell in cells]


def _from_header(text: str, spec: Spec) -> tuple[Iterator[tuple[int, list[str]]], str]:
    """The lines from the header on. The header and separator are those naming most conditions."""
    best = (0, 0, "")
    for separator in ",;\t|":
        # A wrong separator makes a whole line one cell, which may be too long to be one.
        with suppress(csv.Error):
            for index, (_, cells) in enumerate(islice(_lines(text, separator), 50)):
                headings = [_heading(cell[:200], spec) for cell in cells if cell]
                score = sum(heading in (*spec.spellings, *NAME_COLUMNS) for heading in headings)
                if score > best[0] and not spec.spellings.keys().isdisjoint(headings):
                    best = score, index, separator
    if not best[0]:
        raise InputError(
            f"No line names the columns. Add a header, such as: {','.join(spec.names)}"
        )
    return islice(_lines(text, best[2]), best[1], None), best[2]


def _number(cell: str, condition: Condition, separator: str, is_percent: bool) -> float:
    text = cell.replace("\N{MINUS SIGN}", "-")
    if not text:
        raise InputError(f"The cell is empty. Enter {condition.allowed}.")
    # No condition reaches a thousand, so a comma can only be a decimal mark.
    if condition.high < 1000 or separator != ",":
        text = text.replace(",", ".")
    if is_percent or (text.endswith("%") and not condition.unit):
        with suppress(ArithmeticError):
            text = str(Decimal(text.removesuffix("%").strip()).scaleb(-2))
    return condition.parse(text)


def read_table(path: Path, spec: Spec, supplied: Collection[str] = ()) -> Table:
    """`supplied` names the conditions that have a value from elsewhere."""
    text = read_text(path, MAX_BYTES, "CSV UTF-8")
    try:
        with naming(path):
            table = _parse(text, spec, supplied)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from error
    if table.ignored:
        progress.log.info("Ignoring the columns: %s.", ", ".join(table.ignored))
    return table


def _parse(text: str, spec: Spec, supplied: Collection[str]) -> Table:
    lines, separator = _from_header(text, spec)
    header_line, header = next(lines)
    headings = [_heading(cell[:200], spec) for cell in header]
    conditions = {n: spec.spellings[h] for n, h in enumerate(headings) if h in spec.spellings}
    given = [condition.name for condition in conditions.values()]
    absent = [name for name, item in spec.spellings.items() if item.name not in given]
    name_column = next((n for n, heading in enumerate(headings) if heading in NAME_COLUMNS), None)
    ignored, percents = [], set()
    for column, heading in enumerate(headings):
        where = f"Line {header_line}, column {column + 1} ({header[column]})"
        if column in conditions:
            if given.count(conditions[column].name) > 1:
                raise InputError(f"{where}: this condition has two columns. Remove one.")
            with naming(where):
                percents.update([column] * _is_percent(header[column], conditions[column]))
        elif heading and column != name_column:
            # Ignoring a misspelt condition would silently give it its default.
            close = difflib.get_close_matches(heading, absent, n=1, cutoff=0.5)
            if close:
                raise InputError(
                    f"{where}: {spec.name} has no such condition. Did you mean {close[0]}? "
                    "Rename or remove the column."
                )
            for item in spec.conditions:
                if not item.flag and item.name not in (*given, *supplied):
                    raise InputError(
                        f"{where} is no condition, and {item.name} has no column. Rename it if it "
                        f"holds {item.name}; else add that column, or the flag --{item.name}."
                    )
            ignored.append(header[column])
    # Under a name column, "#2" is a name if the rest of its row is filled.
    cases = (
        (line, cells)
        for line, cells in lines
        if cells != header
        and not (cells[0].startswith("#") and (0 in conditions or not any(cells[1:])))
    )
    rows = list(islice(cases, MAX_CASES + 1))
    if not 0 < len(rows) <= MAX_CASES:
        count = f"over {MAX_CASES:,} cases, which is the limit" if rows else "0 cases"
        raise InputError(f"It has {count}. Give from 1 to {MAX_CASES:,}.")
    if any("\n" in cell for _, cells in rows for cell in cells) and text.count('"') % 2:
        line = text.count("\n", 0, text.rindex('"')) + 1
        raise InputError(f"Line {line} opens a quote that is never closed. Close or remove it.")
    columns: dict[str, list[float]] = {name: [] for name in given}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} has {len(cells)} values under {len(header)} headings. If commas are "
                "decimal marks, separate the columns with semicolons."
            )
        for label in filter(_SUMMARY.fullmatch, (cells[0], _cell(cells, name_column))):
            raise InputError(
                f"Line {line} is called {label!r}, so it looks like a summary of the other rows. "
                "Remove it, or rename it if it is a case."
            )
        for column, condition in conditions.items():
            try:
                value = _number(_cell(cells, column), condition, separator, column in percents)
                columns[condition.name].append(value)
            except InputError as error:
                raise InputError(
                    f"Line {line}, column {column + 1} ({header[column]}): {error}"
                ) from None
    for column in percents:
        bare = not any("%" in cells[column] for _, cells in rows)
        if bare and 0 < max(columns[conditions[column].name]) <= 0.01:
            raise InputError(
                f"Column {column + 1} ({header[column]}) is in percent, but all its values are "
                "at most 1. Multiply them by 100, or remove the % from the heading."
            )
    return Table(columns, [_cell(cells, name_column) for _, cells in rows], ignored)


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""

"""Reads a CSV of conditions as spreadsheets save it. Every fault is named by line and column."""

import csv
import difflib
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from engiopt_flow.core.spec import Condition, Spec
from engiopt_flow.system.errors import InputError

MAX_BYTES = 10_000_000
MAX_CASES = 100_000
NAME_COLUMNS = ("name", "case", "id")
Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[float]]
    names: list[str]
    """Each case's entry in a name column, or an empty string."""
    ignored: list[str]
    """The headings that are no condition."""


def _heading(cell: str, spec: Spec) -> str:
    """In the spec's spelling, if only case, spaces or a unit in brackets set it apart."""
    plain = re.sub(r"[\s_-]+|\[[^]%]*\]$|\([^)%]*\)$", "", cell.lstrip("# ").lower())
    return {name.lower().replace("_", ""): name for name in spec.spellings}.get(plain, plain)


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield reader.line_num, [cell.strip() for cell in cells]


def _from_header(text: str, spec: Spec) -> tuple[Lines, str]:
    """The lines from the header on. The header and separator are those naming most conditions."""
    best: tuple[int, Lines, str] = (0, [], "")
    for separator in ",;\t|":
        lines = list(_lines(text, separator))
        for index, (_, cells) in enumerate(lines[:50]):
            score = sum(_heading(cell, spec) in (*spec.spellings, *NAME_COLUMNS) for cell in cells)
            if score > best[0] and any(_heading(cell, spec) in spec.spellings for cell in cells):
                best = score, lines[index:], separator
    if not best[0]:
        raise InputError(
            f"No line names the columns. Add a header, such as: {','.join(spec.names)}"
        )
    return best[1:]


def _number(cell: str, condition: Condition, separator: str) -> float:
    text = cell.replace("\N{MINUS SIGN}", "-")
    if not text:
        raise InputError(f"The cell is empty. Enter {condition.allowed}.")
    # No condition reaches a thousand, so a comma can only be a decimal mark.
    if condition.high < 1000 or separator != ",":
        text = text.replace(",", ".")
    if percent := re.fullmatch(r"(\d*\.?\d+)\s*%", text):
        text = f"{percent[1]}e-2"
    return condition.parse(text)


def read_table(path: Path, spec: Spec, supplied: Collection[str] = ()) -> Table:
    """`supplied` names the conditions that have a value from elsewhere."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"It is past the limit of {MAX_BYTES // 10**6} MB. Split it.")
        return _parse(path.read_text(encoding="utf-8-sig"), spec, supplied)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from error
    except UnicodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(text: str, spec: Spec, supplied: Collection[str]) -> Table:
    ((header_line, header), *rows), separator = _from_header(text, spec)
    headings = [_heading(cell, spec) for cell in header]
    conditions = {n: spec.spellings[h] for n, h in enumerate(headings) if h in spec.spellings}
    given = [condition.name for condition in conditions.values()]
    absent = [name for name, item in spec.spellings.items() if item.name not in given]
    name_column = next((n for n, heading in enumerate(headings) if heading in NAME_COLUMNS), None)
    ignored = []
    for column, heading in enumerate(headings):
        where = f"Line {header_line}, column {column + 1} ({header[column]})"
        if column in conditions:
            if given.count(conditions[column].name) > 1:
                raise InputError(f"{where}: this condition has two columns. Remove one.")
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
    if any("\n" in cell for _, cells in rows for cell in cells) and text.count('"') % 2:
        line = text.count("\n", 0, text.rindex('"')) + 1
        raise InputError(f"Line {line} opens a quote that is never closed. Close or remove it.")
    # Under a name column, "#2" is a name if the rest of its row is filled.
    rows = [
        (line, cells)
        for line, cells in rows
        if cells != header
        and not (cells[0].startswith("#") and (0 in conditions or not any(cells[1:])))
    ]
    if not 0 < len(rows) <= MAX_CASES:
        raise InputError(f"It has {len(rows):,} cases. Give from 1 to {MAX_CASES:,}.")
    columns: dict[str, list[float]] = {name: [] for name in given}
    names = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} has {len(cells)} values under {len(header)} headings. If commas are "
                "decimal marks, separate the columns with semicolons."
            )
        cells += [""] * (len(header) - len(cells))
        for column, condition in conditions.items():
            try:
                columns[condition.name].append(_number(cells[column], condition, separator))
            except InputError as error:
                raise InputError(
                    f"Line {line}, column {column + 1} ({header[column]}): {error}"
                ) from None
        names.append("" if name_column is None else cells[name_column])
    return Table(columns, names, ignored)

"""The rows of a results table, and how their numbers are written."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

_BASELINES = {"cold": "cold start", "nearest": "nearest neighbour", "reference": "reference"}
ENDLESS = ("median_calls", "seconds_to_target", "break_even")
OVERWEIGHT_SHARE = 0.25
"""A row is flagged when this share of its starts has excess material, which flatters COG."""


class Row(NamedTuple):
    source: str
    """"model", or the key of a baseline."""
    polished: bool = False

    @property
    def key(self) -> str:
        return self.source + "+polish" * self.polished

    def label(self, model: str) -> str:
        return _BASELINES.get(self.source, model) + " + polish" * self.polished


ROWS = (
    Row("model"),
    Row("model", polished=True),
    Row("cold"),
    Row("nearest"),
    Row("nearest", polished=True),
    Row("reference"),
)
YARDSTICKS = ROWS[2:]


def number(value: float) -> str:
    """Three significant digits, or the whole part of a larger number."""
    if math.isnan(value):
        return "n/a"
    if value == 0:
        return "0"
    if 1e-3 <= abs(value) < 1e6 or math.isinf(value):
        return f"{value:.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    mantissa, exponent = f"{value:.2e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def figure(metric: str, value: float) -> str:
    """The same, where an infinite cost means that the goal is never met."""
    return "never" if math.isinf(value) and metric in ENDLESS else number(value)


def describe_pairs(split: str, trial: Mapping[str, Any], usual: int) -> str:
    """Such as "50 test pairs"."""
    if "cases" in trial:
        return f"the {trial['pairs']} case{'s' * (trial['pairs'] > 1)} of {trial['cases']}"
    kind = "validation" if split == "val" else "test"
    if trial.get("all"):
        return f"all {trial['pairs']} {kind} rows"
    return f"{trial.get('pairs', usual)} {kind} pairs"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """CSV in which text stays text.

    An apostrophe keeps a spreadsheet from running a formula. Excel reads letters beyond ASCII as
    UTF-8 only after a byte-order mark.
    """

    def inert(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(inert, row) for row in rows)
    return "\ufeff" * (not buffer.getvalue().isascii()) + buffer.getvalue()


def records_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """One column for each key that any of the records has."""
    header = list(dict.fromkeys(name for record in records for name in record))
    return csv_text([header, *([record.get(name, "") for name in header] for record in records)])

"""The rows of a results table, and how their numbers are written."""

import csv
import io
import math
from collections.abc import Iterable
from typing import NamedTuple

_BASELINES = {"cold": "cold start", "nearest": "nearest neighbour", "reference": "reference"}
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

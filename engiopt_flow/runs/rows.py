"""The rows of a results table, and how their numbers are written."""

import math
from typing import NamedTuple

_BASELINES = {"cold": "cold start", "nearest": "nearest neighbour", "reference": "reference"}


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
    if abs(value) < 1e-12:
        return "0" if value == 0 else f"{value:.0e}"
    if 1e-3 <= abs(value) < 1e6 or math.isinf(value):
        return f"{value:.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    mantissa, exponent = f"{value:.2e}".split("e")
    return f"{mantissa}e{int(exponent)}"

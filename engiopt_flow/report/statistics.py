"""Statistics over seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from engiopt_flow.results.rows import ENDLESS
from engiopt_flow.system.arrays import Array

RESAMPLES = 5000
MIN_SEEDS = 3


def is_median(metric: str) -> bool:
    """Over seeds the paper takes COG's median. A cost that may be endless needs that too."""
    return metric.startswith("cog") or metric in ENDLESS


def _statistic(metric: str) -> Callable[..., Any]:
    return np.median if is_median(metric) else np.mean


def centre(values: Array, metric: str) -> float:
    return float(_statistic(metric)(values))


def deviation(values: Array) -> float:
    """The sample standard deviation, or NaN where there is none."""
    if len(values) < 2 or not np.isfinite(values).all():
        return np.nan
    return float(np.std(values - values[0], ddof=1))  # exactly zero for equal values


def interval(values: Array, metric: str) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the centre, or NaN with too few seeds."""
    if len(values) < MIN_SEEDS or not np.isfinite(values).all():
        return np.nan, np.nan
    if np.ptp(values) == 0:
        return float(values[0]), float(values[0])
    low, high = stats.bootstrap(
        [values], _statistic(metric), n_resamples=RESAMPLES, method="percentile", rng=0
    ).confidence_interval
    return float(low), float(high)


@dataclass(frozen=True)
class Difference:
    """Of two generators, over the seeds that they share, and so on the same pairs."""

    centre: float
    low: float
    high: float
    clear: bool | None
    """Whether it stands out from the noise. None where that cannot be judged."""


def paired_difference(first: Array, second: Array, metric: str) -> Difference:
    if not len(first):
        return Difference(np.nan, np.nan, np.nan, None)
    with np.errstate(invalid="ignore"):
        differences = first - second
    low, high = interval(differences, metric)
    clear = None
    if np.isfinite(low):
        # With three seeds a bootstrap interval excludes zero one time in four by chance alone,
        # so a paired t-test has to agree.
        error = deviation(differences) / np.sqrt(len(differences))
        bar = stats.t.ppf(0.975, len(differences) - 1) * error
        clear = bool((low > 0 or high < 0) and abs(differences.mean()) > bar)
    elif metric in ENDLESS and len(first) >= MIN_SEEDS:  # one always gets there, the other never
        clear = bool(np.isinf(differences).all() and len(set(differences)) == 1) or None
    return Difference(centre(differences, metric), low, high, clear)


def holds_across_cases(first: Array, second: Array, sign: float) -> bool:
    """Whether a sign test at 5% finds the first higher (or for a negative `sign`, lower)."""
    higher, lower = int((first > second).sum()), int((first < second).sum())
    agreeing, opposed = (higher, lower) if sign > 0 else (lower, higher)
    return agreeing > opposed and stats.binomtest(agreeing, agreeing + opposed).pvalue < 0.05

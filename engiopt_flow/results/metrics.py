"""The paper's metrics (section 3.3), EngiOpt's further ones, and what reaching the target costs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from engiopt_flow.system.arrays import Array

METRICS = ("cog", "cog_with_start", "fog", "mmd", "dpp", "violation", "calls_to_target")
"""Those that every release has recorded."""
TARGET_GAP = 0.01
"""A step reaches the target within this share of the reference's objective..."""
VOLUME_SLACK = 0.01
"""...and with at most this much extra volume, or a solid block would win."""


def squared_distances(a: Array, b: Array) -> Array:
    """Between each design of `a` and each of `b`."""
    # Unlike a matrix product, cdist's result does not depend on the number of BLAS threads.
    from scipy.spatial.distance import cdist

    return cdist(a.reshape(len(a), -1), b.reshape(len(b), -1), "sqeuclidean")


def nearest_distances(designs: Array, known: Array) -> Array:
    """The root mean square distance from each design to the nearest known one."""
    return np.sqrt(squared_distances(designs, known).min(axis=1) / designs[0].size)


def mean_distance(first: Array, second: Array) -> float:
    """The root mean square distance between matching designs, averaged over them."""
    return float(np.sqrt(((first - second).reshape(len(first), -1) ** 2).mean(axis=1)).mean())


def _kernel(a: Array, b: Array, bandwidth: float) -> Array:
    return np.exp(-squared_distances(a, b) / (2 * bandwidth**2))


def mmd(generated: Array, references: Array, bandwidth: float) -> float:
    """The biased estimate of the squared maximum mean discrepancy."""
    within = sum(_kernel(batch, batch, bandwidth).mean() for batch in (generated, references))
    return float(within - 2 * _kernel(generated, references, bandwidth).mean())


def log_dpp(generated: Array, bandwidth: float) -> float:
    """The logarithm of the batch's diversity, det(K + 1e-6 I)."""
    kernel = _kernel(generated, generated, bandwidth) + 1e-6 * np.eye(len(generated))
    return float(np.linalg.slogdet(kernel)[1])


def vendi(generated: Array, bandwidth: float) -> float:
    """The effective number of distinct designs (Friedman and Dieng, 2023)."""
    shares = np.linalg.eigvalsh(_kernel(generated, generated, bandwidth) / len(generated))
    shares = shares[shares > 1e-12]
    return float(np.exp(-(shares * np.log(shares)).sum()).round(9))


@dataclass(frozen=True)
class Cases:
    """One row for each pair. Histories are padded with NaN after their last step."""

    conditions: Array
    references: Array
    starts: Array
    designs: Array
    objectives: Array
    volumes: Array
    reference_objectives: Array
    target_volumes: Array
    """NaN where the task has no volume condition."""
    failures: Array
    """Why each refinement failed, or an empty string."""
    start_calls: Array = field(default_factory=lambda: np.zeros(1))
    """The solver calls that making each start took."""
    marks: Array = field(default_factory=lambda: np.zeros(0, bool))
    """(masks, pairs, *shape): the masks among the conditions, for pictures."""

    def marks_of(self, case: int, names: Sequence[str]) -> dict[str, Array]:
        return {name: masks[case] for name, masks in zip(names, self.marks, strict=True)}

    @property
    def failed(self) -> Array:
        return self.failures != ""

    @property
    def gaps(self) -> Array:
        return self.objectives - self.reference_objectives[:, None]

    def cumulative_gaps(self, first_step: int = 1) -> Array:
        """Equation 3's sum. A failed case is infinitely bad: its short history is no merit."""
        return np.where(self.failed, np.inf, np.nansum(self.gaps[:, first_step:], axis=1))

    def gaps_until(self, steps: int) -> Array:
        """(pairs, steps). A run that has stopped keeps its last gap."""
        last = np.maximum(np.isfinite(self.objectives).sum(axis=1) - 1, 0)
        held = np.take_along_axis(self.gaps, np.minimum(np.arange(steps), last[:, None]), axis=1)
        return np.where(self.failed[:, None], np.inf, held)

    def final_gaps(self) -> Array:
        """Equation 4's gap, at the last recorded step."""
        return self.gaps_until(self.objectives.shape[1])[:, -1]

    def calls_to_target(self) -> Array:
        """The first step t >= 1 that reaches the target, or NaN."""
        close = self.gaps <= TARGET_GAP * np.abs(self.reference_objectives)[:, None]
        heavy = self.volumes > self.target_volumes[:, None] + VOLUME_SLACK
        reached = close & ~heavy & ~self.failed[:, None]
        reached[:, 0] = False
        return np.where(reached.any(axis=1), reached.argmax(axis=1), np.nan)


def case_metrics(cases: Cases) -> dict[str, Array]:
    """Each pair's own value, for the metrics that are a mean or a median over pairs."""
    early, calls = cases.gaps_until(10), cases.calls_to_target()
    return {
        "cog": cases.cumulative_gaps(),
        "cog_with_start": cases.cumulative_gaps(first_step=0),
        "fog": cases.final_gaps(),
        "iog": early[:, 0],
        **{f"gap_after_{count}_calls": early[:, count - 1] for count in (1, 2, 5, 10)},
        "objective": cases.final_gaps() + cases.reference_objectives,
        "reached_target": np.isfinite(calls).astype(float),
        "median_calls": np.nan_to_num(calls, nan=np.inf) + cases.start_calls,
    }


def history_metrics(cases: Cases) -> dict[str, float]:
    """Those that need no design, so that a report can add them to an earlier release's rows."""
    values = {
        name: np.median(found) if name.startswith("cog") else found.mean()
        for name, found in case_metrics(cases).items()
        if name != "median_calls"
    }
    values |= {"start_calls": cases.start_calls.mean(), "failed": cases.failed.sum()}
    return {name: float(value) for name, value in values.items()}


def summarize(
    cases: Cases, bandwidth: float, budget: int, start_volumes: Array | None = None
) -> dict[str, float]:
    """Every metric of one set of starts. Their volumes are their means, unless given."""
    calls = cases.calls_to_target()
    if start_volumes is None:
        start_volumes = cases.starts.reshape(len(calls), -1).mean(axis=1)
    excess = start_volumes - cases.target_volumes
    spread = log_dpp(cases.starts, bandwidth)
    values = {
        "mmd": mmd(cases.starts, cases.references, bandwidth),
        "dpp": np.exp(spread),
        "log_dpp": spread,
        "vendi": vendi(cases.starts, bandwidth),
        "violation": np.abs(excess).mean().round(10),
        "calls_to_target": (np.nan_to_num(calls, nan=budget) + cases.start_calls).mean(),
        "overweight": (excess > VOLUME_SLACK).mean(),
    }
    return history_metrics(cases) | {name: float(value) for name, value in values.items()}


def median_calls(cases: Cases) -> float:
    """With those for making the start. It is infinite if half of the pairs miss the target."""
    return float(np.median(case_metrics(cases)["median_calls"]))


def costs(cases: Cases, start_seconds: float, call_seconds: float) -> dict[str, float]:
    """For one pair, on one core. Reaching step t takes t + 1 solves."""
    steps = np.median(np.nan_to_num(cases.calls_to_target(), nan=np.inf))
    return {
        "median_calls": median_calls(cases),
        "start_seconds": start_seconds,
        "call_seconds": call_seconds,
        "seconds_to_target": float(start_seconds + (steps + 1) * call_seconds),
    }


def break_even(setup: float, own: dict[str, float], cold: dict[str, float]) -> dict[str, float]:
    """The designs after which the seconds saved have paid for `setup`.

    It is infinite if none are saved, and absent if the cold start has no time to compare with.
    """
    found = {"setup_seconds": setup}
    if np.isfinite(cold["seconds_to_target"]):
        saved = cold["seconds_to_target"] - own["seconds_to_target"]
        found["break_even"] = setup / saved if saved > 0 else np.inf
    return found

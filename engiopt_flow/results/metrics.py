"""The paper's metrics (section 3.3), and the solver calls needed to reach the reference."""

from dataclasses import dataclass

import numpy as np

from engiopt_flow.system.arrays import Array

METRICS = ("cog", "cog_with_start", "fog", "mmd", "dpp", "violation", "calls_to_target")
TARGET_GAP = 0.01
"""A step reaches the target within this share of the reference's objective..."""
VOLUME_SLACK = 0.01
"""...and with at most this much extra volume, or a solid block would win."""


def squared_distances(a: Array, b: Array) -> Array:
    """Between each design of `a` and each of `b`."""
    # Unlike a matrix product, cdist's result does not depend on the number of BLAS threads.
    from scipy.spatial.distance import cdist

    return cdist(a.reshape(len(a), -1), b.reshape(len(b), -1), "sqeuclidean")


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

    @property
    def failed(self) -> Array:
        return self.failures != ""

    @property
    def gaps(self) -> Array:
        return self.objectives - self.reference_objectives[:, None]

    def cumulative_gaps(self, first_step: int = 1) -> Array:
        """Equation 3's sum. A failed case is infinitely bad: its short history is no merit."""
        return np.where(self.failed, np.inf, np.nansum(self.gaps[:, first_step:], axis=1))

    def final_gaps(self) -> Array:
        """Equation 4's gap, at the last recorded step."""
        last = np.maximum(np.isfinite(self.objectives).sum(axis=1) - 1, 0)
        return np.where(self.failed, np.inf, self.gaps[np.arange(len(last)), last])

    def calls_to_target(self) -> Array:
        """The first step t >= 1 that reaches the target, or NaN."""
        close = self.gaps <= TARGET_GAP * np.abs(self.reference_objectives)[:, None]
        heavy = self.volumes > self.target_volumes[:, None] + VOLUME_SLACK
        reached = close & ~heavy & ~self.failed[:, None]
        reached[:, 0] = False
        return np.where(reached.any(axis=1), reached.argmax(axis=1), np.nan)


def summarize(
    cases: Cases,
    bandwidth: float,
    budget: int,
    start_volumes: Array | None = None,
    start_calls: Array | float = 0.0,
) -> dict[str, float]:
    """Every metric of one set of starts. Their volumes are their means, unless given.

    `start_calls` are the solver calls that making each start cost.
    """
    calls = cases.calls_to_target()
    if start_volumes is None:
        start_volumes = cases.starts.reshape(len(calls), -1).mean(axis=1)
    excess = start_volumes - cases.target_volumes
    diversity = log_dpp(cases.starts, bandwidth)
    values = {
        "cog": np.median(cases.cumulative_gaps()),
        "cog_with_start": np.median(cases.cumulative_gaps(first_step=0)),
        "fog": cases.final_gaps().mean(),
        "mmd": mmd(cases.starts, cases.references, bandwidth),
        "dpp": np.exp(diversity),
        "violation": np.abs(excess).mean().round(10),
        "calls_to_target": (np.nan_to_num(calls, nan=budget) + start_calls).mean(),
        "log_dpp": diversity,
        "reached_target": np.isfinite(calls).mean(),
        "start_calls": np.mean(start_calls),
        "overweight": (excess > VOLUME_SLACK).mean(),
        "failed": cases.failed.sum(),
    }
    return {name: float(value) for name, value in values.items()}

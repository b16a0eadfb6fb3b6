"""The numbers that every generator is run under, and the presets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engiopt_flow.core.task import MAX_STEPS
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError, require_within

_PAIR_SEED_OFFSETS = {"val": 123, "test": 0}
MAX_PAIRS = 5000
MAX_SCORED_VALUES = 60_000_000
"""Pairs times elements. Scoring holds several float64 arrays of this size."""


def check_pairs(count: int, elements: int) -> None:
    if count > (most := min(max(MAX_SCORED_VALUES // elements, 50), MAX_PAIRS)):
        raise InputError(f"pairs must be at most {most:,} on this grid, not {count}. Score fewer.")


@dataclass(frozen=True)
class Protocol:
    """Training, selection and evaluation."""

    # These values are the paper's. Other presets override them.

    epochs: int = 500
    """The most epochs to train."""
    batch_size: int = 32
    """Training pairs in each step."""
    train_rows: int | None = None
    """Train on the first rows of the training split. None takes all."""
    shipped_rows: bool = False
    """Take training designs from the package, rounded to 8 bits, where it ships them."""
    check_every: int = 10
    """Epochs between checks of the validation MMD. The last epoch is always checked."""
    eligible_from: int = 80
    """The first epoch whose checkpoint can be selected. The last epoch always can."""
    patience: int = 25
    """Stop after this many eligible checks without a lower MMD."""
    shortlist: int = 5
    """Checkpoints of lowest MMD, among which validation COG decides."""
    pairs: int = 50
    """Validation or test pairs, drawn with replacement."""
    max_iter: int = 100
    """The optimizer's budget for each pair."""
    threads: int | None = None
    """torch's CPU threads, which change round-off and so the weights. None leaves it to torch."""

    def __post_init__(self) -> None:
        require_within(1, 1_000_000, self, "epochs", "batch_size")
        require_within(1, 10**9, self, "train_rows", "check_every", "patience")
        require_within(0, 10**9, self, "eligible_from")
        require_within(1, 1000, self, "shortlist", "threads")
        require_within(1, MAX_PAIRS, self, "pairs")
        require_within(2, MAX_STEPS, self, "max_iter")

    def draw(self, split: str, size: int, seed: int) -> Array:
        """The positions of a seed's pairs in a split of `size` rows."""
        rng = np.random.default_rng(seed + _PAIR_SEED_OFFSETS[split])
        return rng.choice(size, self.pairs, replace=True)


def generation_seed(split: str, seed: int, draw: int = 0) -> int:
    """The seed of the noise behind a split's starts. `draw` numbers further samples."""
    return seed + 2000 + _PAIR_SEED_OFFSETS[split] + draw * 1_000_003


PRESETS: dict[str, dict[str, Any]] = {
    "quick": {
        "epochs": 240,
        "batch_size": 64,
        "check_every": 20,
        "eligible_from": 160,
        "shipped_rows": True,
        "threads": 1,
    },
    "paper": {},
    "smoke": {
        "epochs": 4,
        "batch_size": 4,
        "train_rows": 8,
        "check_every": 1,
        "eligible_from": 2,
        "shortlist": 2,
        "pairs": 3,
        "max_iter": 4,
        "threads": 1,
    },
}

"""What a finished model is scored on, and how."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from engiopt_flow.datasets.sources import open_cases
from engiopt_flow.harness.bench import Bench
from engiopt_flow.harness.protocol import MAX_PAIRS, check_pairs
from engiopt_flow.results.folder import Record
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import digest
from engiopt_flow.system.errors import InputError, require_within, unknown

if TYPE_CHECKING:
    from engiopt_flow.harness.experiment import Experiment

MAX_SAMPLES = 256


@dataclass(frozen=True)
class Trial:
    split: str = "test"
    cases: str | None = None
    """A table of conditions or a dataset, in place of the split. Each row is scored once."""
    pairs: int | Literal["all"] | None = None
    """How many to draw from the split, or each row once. None takes the protocol's number."""
    samples: int = 1
    """Draw this many starts for each pair, simulate them, and refine the best."""

    def __post_init__(self) -> None:
        if self.split not in ("val", "test"):
            raise unknown("split", self.split, ["val", "test"])
        require_within(1, MAX_SAMPLES, self, "samples")
        if self.pairs != "all":
            require_within(1, MAX_PAIRS, self, "pairs")
        if self.cases and (self.split != "test" or self.pairs not in (None, "all")):
            raise InputError("--cases scores each of its rows once. Remove --split and --pairs.")

    def prepare(self, experiment: "Experiment") -> tuple[Bench, Record]:
        """The bench, and what tells it from the protocol's own. Nothing is computed."""
        bench = experiment.bench(self.split)
        facts: Record = {}
        if self.cases:
            path = Path(self.cases).expanduser()
            source, names = open_cases(experiment.task, path, experiment.task_digest)
            bench = replace(bench, source=source, positions=np.arange(len(names)))
            identity = digest(*bench.conditions.arrays())
            identity = storage.fingerprint([identity, source.source == "local" or source.identity])
            facts = {"cases": path.resolve().name, "digest": identity, "names": names}
        elif self.pairs == "all":
            rows = len(bench.source.conditions(self.split))
            bench, facts = replace(bench, positions=np.arange(rows)), {"all": True}
        elif self.pairs not in (None, experiment.protocol.pairs):
            drawn = replace(experiment.protocol, pairs=int(self.pairs or 0))
            rows = len(bench.source.conditions(self.split))
            bench = replace(bench, positions=drawn.draw(self.split, rows, experiment.seed))
            facts = {"all": False}
        check_pairs(len(bench.positions), math.prod(experiment.task.shape))
        return bench, facts | ({"pairs": len(bench.positions)} if facts else {})

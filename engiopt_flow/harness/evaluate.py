"""Scores a selected model beside the cold start, the nearest neighbour and the reference."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.core.fields import nearest, on_design_grid
from engiopt_flow.core.generator import Generator, start_bounds, uniform_designs
from engiopt_flow.core.settings import plain
from engiopt_flow.core.symmetry import Folding, folded
from engiopt_flow.harness import yardsticks
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.scoring import Scorer
from engiopt_flow.harness.select import load_selected
from engiopt_flow.results import metrics
from engiopt_flow.results.folder import Evaluation, Record, RunFolder
from engiopt_flow.results.picture import describe, distinct_cases, draw_designs
from engiopt_flow.results.rows import ROWS, Row
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import unknown


@dataclass(frozen=True)
class Result:
    """What `run` and `evaluate` return."""

    run_dir: Path
    metrics: dict[str, float]
    """The generator's own, or its polished row's under `polish=True`."""
    rows: dict[str, dict[str, float]]
    """The metrics of "model", "model+polish", "cold", "nearest", "nearest+polish", "reference"."""
    split: str
    sampling: Record
    picture: Path
    record: Record
    """The run's settings and provenance, as in `run.json`."""
    selection: Record


def check_split(split: str) -> None:
    if split not in ("val", "test"):
        raise unknown("split", split, ["val", "test"])


class Evaluator:
    """Computes the rows that a finished run's folder does not hold yet."""

    def __init__(self, experiment: Experiment, folder: RunFolder, split: str) -> None:
        # Reading the selection first is what keeps the test split closed until there is one.
        self._selection = storage.read_json(folder.selection_file)
        self._record = storage.read_json(folder.record_file)
        self._experiment, self._folder, self._split = experiment, folder, split
        self._scorer = Scorer(experiment, split)

    def result(self, polish: bool = False) -> Result:
        rows = {row.key: self.ensure(row).record()["metrics"] for row in ROWS}
        headline = Row("model", polish)
        return Result(
            run_dir=self._folder.path,
            metrics=rows[headline.key],
            rows=rows,
            split=self._split,
            sampling=plain(self._experiment.sampling),
            picture=self._picture(headline),
            record=self._record,
            selection=self._selection,
        )

    @cached_property
    def model(self) -> Generator:
        return load_selected(self._experiment, self._folder)

    @cached_property
    def _variant(self) -> str:
        """Empty unless the code or the kind of device differs from the run's own."""
        now = {key: self._experiment.settings()[key] for key in ("code", "device")}
        same = all(self._record["settings"][key] == value for key, value in now.items())
        return "" if same else storage.fingerprint(now)

    def place(self, row: Row) -> Evaluation:
        parts = [self._split, row.source]
        if row.source == "model":
            for name, value in plain(self._experiment.sampling).items():
                parts += [name] * value if isinstance(value, bool) else [str(value)]
        parts += filter(None, ["polish" * row.polished, self._variant])
        return self._folder.evaluation(storage.slug("-".join(parts)))

    def is_done(self, row: Row) -> bool:
        place = self.place(row)
        return place.is_whole() and place.record()["weights"] == self._weights(row)

    def _weights(self, row: Row) -> str | None:
        winner = self._selection["winner"]
        return winner["digest"] if winner and row.source == "model" else None

    def ensure(self, row: Row) -> Evaluation:
        if not self.is_done(row):
            self.place(row).write(*self._compute(row))
        return self.place(row)

    def _compute(self, row: Row) -> tuple[metrics.Cases, Record]:
        experiment, task = self._experiment, self._experiment.task
        pairs, of_model = experiment.pairs(self._split), row.source == "model"
        starts, seconds = self._generated if of_model else (self._baseline(row.source), 0.0)
        if row.polished:
            task.polish(starts[:1], pairs.conditions.take([0]))  # loads the kernels, off the clock
            started = time.perf_counter()
            starts = task.polish(starts, pairs.conditions)
            seconds += time.perf_counter() - started
        label = f"Refining: {row.label(experiment.choice.name)}"

        def score() -> tuple[metrics.Cases, Record]:
            cases = self._scorer.score(starts, label, cold=row.source == "cold")
            volumes = task.volumes(starts, pairs.conditions)
            spent = self.model.solver_calls if of_model else 0.0
            budget = experiment.protocol.max_iter
            return cases, metrics.summarize(cases, task.bandwidth, budget, volumes, spent)

        if of_model:
            cases, summary = score()
        else:
            cases, summary = yardsticks.shared(experiment, row, pairs, starts, score)
        record = {
            "source": row.source,
            "polished": row.polished,
            "split": self._split,
            "variant": self._variant,
            "weights": self._weights(row),
            "pairs_digest": digest(*pairs.arrays()),
            "metrics": summary,
            "created": time.time(),
        }
        if of_model:
            record["sampling"] = plain(experiment.sampling)
            record["evaluations"] = self.model.evaluations
            record["generation_seconds"] = seconds
        if experiment.reads_training_data and row.source in ("model", "reference"):
            seen = Folding(task.spec, pairs.conditions).fold(starts)
            squares = metrics.squared_distances(seen, experiment.train.designs).min(axis=1)
            record["training_distances"] = np.sqrt(squares / starts[0].size).tolist()
        return cases, record

    @cached_property
    def _generated(self) -> tuple[Array, float]:
        model, conditions = self.model, self._experiment.pairs(self._split).conditions
        started = time.perf_counter()
        starts = self._experiment.generate(model, conditions, self._split)
        return starts, time.perf_counter() - started

    def _baseline(self, source: str) -> Array:
        experiment, pairs = self._experiment, self._experiment.pairs(self._split)
        designs = pairs.designs
        if source == "cold":
            designs = uniform_designs(experiment.task.spec, pairs.conditions)
            if experiment.task.regions(pairs.conditions.rows()[0]) is not None:
                designs = experiment.task.polish(designs, pairs.conditions)
        elif source == "nearest":
            spec, known = experiment.task.spec, experiment.train_conditions
            asked = Folding(spec, pairs.conditions)
            found = nearest(spec, Folding(spec, known).conditions, asked.conditions)
            designs = asked.unfold(folded(spec, experiment.dataset.pairs("train", found)).designs)
        return np.clip(designs, *start_bounds(experiment.task.spec))

    def _picture(self, row: Row) -> Path:
        place = self.place(row)
        ending = b"IEND\xaeB`\x82"  # the last bytes of a whole PNG
        if not (place.picture_file.exists() and place.picture_file.read_bytes().endswith(ending)):
            cases = place.cases()
            shown = distinct_cases(cases)
            rows = [
                ("reference", list(cases.references[shown])),
                (f"{row.label(self._experiment.choice.name)}\nstart", list(cases.starts[shown])),
                ("refined", list(cases.designs[shown])),
            ]
            titles = [describe(self._record["conditions"], c) for c in cases.conditions[shown]]
            masks = [field for field in self._experiment.task.spec.fields if field.mask]
            asked: Any = self._experiment.pairs(self._split).conditions if masks else {}
            marks = [{f.name: on_design_grid(f, asked[f.name][n]) for f in masks} for n in shown]
            storage.write_bytes(place.picture_file, draw_designs(rows, titles, marks))
        return place.picture_file

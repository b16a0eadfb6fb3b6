"""Scores a selected model beside the cold start, the nearest neighbour and the reference."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.core.fields import marks
from engiopt_flow.core.generator import Generator
from engiopt_flow.core.settings import plain
from engiopt_flow.core.symmetry import Folding
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.select import load_selected
from engiopt_flow.harness.trial import Trial
from engiopt_flow.results import metrics
from engiopt_flow.results.folder import Evaluation, Record, RunFolder
from engiopt_flow.results.picture import describe, distinct_cases, draw_designs
from engiopt_flow.results.rows import ROWS, Row
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array, digest, distinct_rows
from engiopt_flow.system.workers import stopwatch

_PROBED_CASES = 10


@dataclass(frozen=True)
class Result:
    """What `run` and `evaluate` return."""

    run_dir: Path
    metrics: dict[str, float]
    """The generator's own, or its polished row's under `polish=True`."""
    rows: dict[str, dict[str, float]]
    """The metrics of "model", "model+polish", "cold", "nearest", "nearest+polish", "reference"."""
    costs: dict[str, dict[str, float]]
    """What reaching the target takes for the same rows. Its seconds differ from run to run."""
    split: str
    trial: Record
    """How the pairs differ from the protocol's, and under "trained_on" those seen in training."""
    sampling: Record
    picture: Path
    record: Record
    """The run's settings and provenance, as in `run.json`."""
    selection: Record


class Evaluator:
    """Computes the rows that a finished run's folder does not hold yet."""

    def __init__(self, experiment: Experiment, folder: RunFolder, trial: Trial) -> None:
        # Reading the selection first is what keeps a model from the test split until there is one.
        self._selection = storage.read_json(folder.selection_file)
        self._record = storage.read_json(folder.record_file)
        self._experiment, self._folder, self._trial = experiment, folder, trial
        self.bench, self._facts = trial.prepare(experiment)
        self._split = "cases" if trial.cases else trial.split

    def result(self, polish: bool = False) -> Result:
        records = {row.key: self.ensure(row).record() for row in ROWS}
        headline = Row("model", polish)
        return Result(
            run_dir=self._folder.path,
            metrics=records[headline.key]["metrics"],
            rows={key: record["metrics"] for key, record in records.items()},
            costs={key: record["costs"] for key, record in records.items()},
            split=self._split,
            trial=records[headline.key]["trial"],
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
        facts, parts = self._facts, [self._split]
        if facts:
            named = "cases" in facts and storage.fingerprint(facts)
            parts.append(named or ("all" if facts["all"] else str(facts["pairs"])))
        parts.append(row.source)
        if row.source == "model":
            for name, value in plain(self._experiment.sampling).items():
                parts += [name] * value if isinstance(value, bool) else [str(value)]
            parts += [f"best{self._trial.samples}"] * (self._trial.samples > 1)
        parts += filter(None, ["polish" * row.polished, self._variant])
        return self._folder.evaluation(storage.slug("-".join(parts)))

    def is_done(self, row: Row) -> bool:
        """An earlier release's row has no costs, and is scored again."""
        place = self.place(row)
        record = place.record() if place.is_whole() else {}
        return bool(record.get("costs")) and record["weights"] == self._weights(row)

    def _weights(self, row: Row) -> str | None:
        winner = self._selection["winner"]
        return winner["digest"] if winner and row.source == "model" else None

    def ensure(self, row: Row) -> Evaluation:
        if not self.is_done(row):
            self.place(row).write(*self._compute(row))
        return self.place(row)

    def _compute(self, row: Row) -> tuple[metrics.Cases, Record]:
        bench, of_model = self.bench, row.source == "model"
        cases, record = self._score_model(row) if of_model else bench.yardstick(row)
        record |= {
            "source": row.source,
            "polished": row.polished,
            "split": self._split,
            "trial": self._describe_trial(row),
            "variant": self._variant,
            "weights": self._weights(row),
            "pairs_digest": digest(*bench.pairs.arrays()),
            "created": time.time(),
        }
        if self._experiment.reads_training_data and row.source in ("model", "reference"):
            own = self._training_distances(cases.starts) if of_model else self._reference_distances
            record["training_distances"] = own.tolist()
            if of_model and (scale := self._reference_distances.mean()) > 0:
                record["metrics"]["train_distance_ratio"] = own.mean() / scale
        if (setup := self._setup_seconds(row)) is not None:
            cold = self.ensure(Row("cold")).record()["costs"]
            record["costs"] |= metrics.break_even(setup, record["costs"], cold)
        return cases, record

    def _describe_trial(self, row: Row) -> Record:
        facts = dict(self._facts)
        if row.source == "model" and self._trial.samples > 1:
            facts["samples"] = self._trial.samples
        is_unknown = row.source == "model" and self._experiment.trained_on == "own"
        if self._trial.cases and not is_unknown:
            kind = self._experiment.choice.cls
            learned = row.source == "nearest" or (
                row.source == "model" and (kind.needs_training_data or kind.trained_elsewhere)
            )
            facts["trained_on"] = np.flatnonzero(self.bench.trained_on() & learned).tolist()
        return facts

    def _setup_seconds(self, row: Row) -> float | None:
        """The dataset and the training behind a row. None where they are not known."""
        experiment, of_model = self._experiment, row.source == "model"
        if row.source in ("cold", "reference") or (of_model and experiment.trained_elsewhere):
            return None
        if of_model and not experiment.reads_training_data:
            return 0.0
        if experiment.task.is_foreign:  # a row is taken to cost a cold run
            cold = self.ensure(Row("cold"))
            calls = np.isfinite(cold.histories().objectives).sum(axis=1).mean()
            data = self.bench.train_rows * calls * cold.record()["costs"]["call_seconds"]
        else:
            data = self.bench.dataset_seconds()
        epochs = self._folder.history() if of_model else []
        return data + sum(epoch["seconds"] for epoch in epochs)

    def _training_distances(self, designs: Array) -> Array:
        seen = Folding(self._experiment.task.spec, self.bench.conditions).fold(designs)
        return metrics.nearest_distances(seen, self._experiment.train.designs)

    @cached_property
    def _reference_distances(self) -> Array:
        return self._training_distances(self.bench.pairs.designs)

    def _score_model(self, row: Row) -> tuple[metrics.Cases, Record]:
        experiment, bench = self._experiment, self.bench
        responses = self._responses(row.polished)  # first, so that it warms the model up
        starts, seconds, calls = self._starts(row.polished)
        cases, record = bench.score(starts, row.label(experiment.choice.name), seconds, calls)
        record["metrics"] |= responses
        masks = marks(experiment.task.spec, bench.conditions)
        record |= {"sampling": plain(experiment.sampling), "evaluations": self.model.evaluations}
        record |= {"generation_seconds": seconds, "marks": list(masks)}
        return replace(cases, marks=np.array(list(masks.values()), bool)), record

    def _draw(self, number: int) -> tuple[Array, float, Any]:
        """One start for each pair, with the seconds and solver calls that they took."""
        model, conditions = self.model, self.bench.conditions
        with stopwatch() as watch:
            starts = self._experiment.generate(model, conditions, self._trial.split, number)
        return starts, watch.seconds, model.solver_calls

    @cached_property
    def _first_draw(self) -> tuple[Array, float, Any]:
        return self._draw(0)

    def _starts(self, polished: bool) -> tuple[Array, float, Any]:
        """The same for the best of the trial's samples, which one simulation each tells."""
        bench, count = self.bench, self._trial.samples
        best, lowest = np.empty(0), np.full(len(bench.positions), np.inf)
        seconds, calls = 0.0, 0.0
        with progress.stage("Sampling", count) if count > 1 else progress.silent() as advance:
            for number in range(count):
                starts, took, spent = self._draw(number) if number else self._first_draw
                starts, polishing = bench.polish(starts) if polished else (starts, 0.0)
                best = best if number else starts.copy()
                seconds, calls = seconds + took + polishing, calls + spent
                if count > 1:
                    objectives, simulating = bench.simulate(starts)
                    better, seconds = objectives < lowest, seconds + simulating
                    best[better], lowest[better] = starts[better], objectives[better]
                advance(1)
        return best, seconds, calls + count * (count > 1)

    @cached_property
    def _probes(self) -> list[tuple[Any, Array]]:
        """A few cases' samples: as they are, with other noise, and under another's conditions."""
        conditions = self.bench.conditions
        few = distinct_rows(*conditions.arrays())[0][:_PROBED_CASES]
        asked = [(few, 0), (few, 1), (np.roll(few, 1), 0)][: 2 + (len(few) > 1)]
        with progress.shown_by(progress.silent):
            return [
                (rows, self._experiment.generate(self.model, rows, self._trial.split, number))
                for places, number in asked
                for rows in [conditions.take(places)]
            ]

    def _responses(self, polished: bool) -> dict[str, float]:
        task = self._experiment.task
        first, *others = (task.polish(s, rows) if polished else s for rows, s in self._probes)
        changes = [metrics.mean_distance(first, other) for other in others]
        return dict(zip(("diversity", "cond_sens"), changes, strict=False))

    def _picture(self, row: Row) -> Path:
        place, task = self.place(row), self._experiment.task
        ending = b"IEND\xaeB`\x82"  # the last bytes of a whole PNG
        if not (place.picture_file.exists() and place.picture_file.read_bytes().endswith(ending)):
            cases = place.cases()
            shown = distinct_cases(cases)
            asked = self.bench.conditions.take(shown).rows()
            views = [
                task.views(x.astype(float), c)
                for x, c in zip(cases.designs[shown], asked, strict=True)
            ]
            rows = [
                ("reference", list(cases.references[shown])),
                (f"{row.label(self._experiment.choice.name)}\nstart", list(cases.starts[shown])),
                ("refined", list(cases.designs[shown])),
            ]
            titles = [describe(self._record["conditions"], c) for c in cases.conditions[shown]]
            masks = [cases.marks_of(case, place.record()["marks"]) for case in shown]
            storage.write_bytes(place.picture_file, draw_designs(rows, titles, masks, views))
        return place.picture_file

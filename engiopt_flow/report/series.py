"""What a report is made of: evaluations, their series over seeds, and the sections of those."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from engiopt_flow.report import statistics
from engiopt_flow.results.folder import Evaluation, Record, RunFolder
from engiopt_flow.results.metrics import METRICS, case_metrics
from engiopt_flow.results.published import comparable_result, departures
from engiopt_flow.results.rows import Row, describe_pairs
from engiopt_flow.system.arrays import Array


@dataclass(frozen=True)
class Entry:
    """One evaluation of one run."""

    folder: RunFolder
    run: Record
    evaluation: Evaluation
    record: Record
    timing: Record | None

    @property
    def row(self) -> Row:
        return Row(self.record["source"], self.record["polished"])

    @property
    def trial(self) -> Record:
        return self.record.get("trial", {})

    @property
    def figures(self) -> Record:
        found = (self.timing or {}) | self.record["costs"] | self.record["metrics"]
        return found | ({"score": -found["objective"]} if self.run.get("maximizes") else {})

    @property
    def created(self) -> float:
        """Older records do not say, so their file's time stands in."""
        return self.record.get("created") or self.evaluation.record_file.stat().st_mtime

    @property
    def content(self) -> str:
        """Equal for an evaluation and its copy, or its repeat with code that changes nothing."""
        found = [self.record.get(n) for n in ("source", "polished", "split", "weights", "sampling")]
        found += [self.record["metrics"][name] for name in METRICS]
        return as_key([self.run["settings"], self.run["seed"], self.trial, found])


@dataclass(eq=False)
class Series:
    """One row of a table: the same settings under several seeds."""

    entries: dict[int, Entry] = field(default_factory=dict)
    name: str = ""
    """The generator, with whatever tells it from others in the section."""
    shared: list[str] = field(default_factory=list)
    """Changes to the preset that the name leaves out, as they tell it from no other."""
    main: bool = True
    """False for the further sampling settings of an ablation."""
    title: str = ""
    """The user's name for it, in place of the label."""
    kind_title: str = ""
    """The same for its kind."""

    @property
    def first(self) -> Entry:
        return self.entries[min(self.entries)]

    @property
    def row(self) -> Row:
        return self.first.row

    @property
    def sampling(self) -> Record:
        return self.first.record.get("sampling", {})

    @property
    def label(self) -> str:
        is_model = self.row.source == "model"
        return self.title or (
            self.row.label(self.name) if is_model else self.row.label("") + self.name
        )

    @property
    def kind(self) -> str:
        """The label without what tells it from the same generator's other rows."""
        return self.row.label(self.first.run["settings"]["generator"])

    def values(self, metric: str) -> Array:
        """A metric or a timing figure for each seed that has it."""
        found = [entry.figures for entry in self.entries.values()]
        return np.array([figures[metric] for figures in found if metric in figures], float)

    def paired_with(self, other: "Series", metric: str) -> tuple[Array, Array]:
        """Both one's values, on the seeds under which they were scored on the same pairs."""
        shared = [
            (own.figures[metric], theirs.figures[metric])
            for seed, own in sorted(self.entries.items())
            if (theirs := other.entries.get(seed))
            and own.record["pairs_digest"] == theirs.record["pairs_digest"]
            and metric in own.figures.keys() & theirs.figures.keys()
        ]
        both: Array = np.array(shared).reshape(-1, 2)
        return both[:, 0], both[:, 1]

    @cached_property
    def by_case(self) -> dict[str, Array] | None:
        """If all seeds were scored on the same cases: each case's median over the seeds."""
        entries = self.entries.values()
        if len({entry.record["pairs_digest"] for entry in entries}) > 1:
            return None
        found = [case_metrics(entry.evaluation.histories()) for entry in entries]
        each = {name: np.median([seed[name] for seed in found], axis=0) for name in found[0]}
        calls = dict.fromkeys(("calls_to_target", "seconds_to_target"), each["median_calls"])
        return each | calls | {"score": -each["objective"]}

    def difference_from(self, other: "Series", metric: str) -> statistics.Difference:
        """Seeds that share their cases say nothing of other cases, so then those must agree too."""
        first, second = self.paired_with(other, metric)
        found = statistics.paired_difference(first, second, metric)
        if not found.clear or self.by_case is None or other.by_case is None:
            return found
        if metric not in self.by_case:
            return replace(found, clear=statistics.deviation(first - second) > 0)
        own, theirs = self.by_case[metric], other.by_case[metric]
        return replace(found, clear=statistics.holds_across_cases(own, theirs, found.centre))

    def is_same_as(self, other: "Series") -> bool:
        """Whether both are one method, as a baseline that was also run as a generator is."""

        def method(series: Series) -> object:
            generator = series.first.run["generator_reference"]
            is_uniform = series.row.source == "model" and generator == "uniform"
            return "cold" if is_uniform or series.row.source == "cold" else id(series)

        return self.scores_as(other) or method(self) == method(other)

    def scores_as(self, other: "Series") -> bool:
        pairs = [self.paired_with(other, metric) for metric in ("cog_with_start", "mmd")]
        return all(len(first) and np.array_equal(first, second) for first, second in pairs)


@dataclass
class Section:
    """Series that can be compared: the same problem, data, back end, pairs and optimizer."""

    facts: Record
    series: list[Series]
    title: str = ""
    chosen: dict[str, str] | None = None
    """The labels of the rows that the user chose, with their new names. None is all."""

    @property
    def departures(self) -> list[str]:
        return departures(self.series[0].first.run)

    def published(self, series: Series) -> dict[str, tuple[float, float]]:
        """The paper's figures for a series, if they are of the same problem."""
        if series.row != Row("model") or series.first.trial:
            return {}
        return comparable_result(series.first.run, self.facts["split"], series.sampling)

    @property
    def split(self) -> str:
        return {"val": "validation", "cases": "own"}.get(self.facts["split"], "test")

    @property
    def pairs(self) -> str:
        """Such as "50 test pairs"."""
        return describe_pairs(self.facts["split"], self.facts["trial"], self.facts["pairs"])

    @property
    def setting(self) -> str:
        """What a caption says of how its figures were made."""
        runs = [series.first.run for series in self.models()]
        presets = sorted({run["preset"] for run in runs if not run["trained_elsewhere"]})
        trained = f", preset {' and '.join(presets)}" * bool(presets)
        steps = self.facts["max_iter"]
        return f"{self.title}{trained}, on {self.pairs} for each seed, with up to {steps} steps"

    def models(self) -> list[Series]:
        """One row for each model, without polish if that is shown."""
        found = [series for series in self.headline() if series.row.source == "model"]
        plain = {series.name for series in found if not series.row.polished}
        return [series for series in found if not (series.row.polished and series.name in plain)]

    def headline(self) -> list[Series]:
        return [series for series in self.series if series.main]

    def ablation(self) -> list[Series]:
        """Every sampling of the generators that have several, on the seeds they all share."""
        found = []
        for name in sorted({series.name for series in self.series if not series.main}):
            family = [s for s in self.series if s.row == Row("model") and s.name == name]
            shared = set.intersection(*(set(series.entries) for series in family))
            family.sort(
                key=lambda s: (str(s.sampling.get("solver")), s.first.record["evaluations"])
            )
            for series in family:
                entries = {seed: series.entries[seed] for seed in shared} or series.entries
                found.append(replace(series, entries=entries))
        return found


def as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def describe_settings(settings: Record) -> str:
    """Sampling settings in few words, such as "euler 32"."""
    words = []
    for name, value in settings.items():
        if value is not None and value is not False and value != "float32":
            plain = name in ("solver", "steps", "precision")
            words.append(name if value is True else str(value) if plain else f"{name}={value}")
    return " ".join(words)

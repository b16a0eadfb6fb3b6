"""Groups a folder's evaluations into series over seeds. Unlike runs are never pooled."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.core.spec import shape_text
from engiopt_flow.report import statistics
from engiopt_flow.results.folder import Evaluation, Record, RunFolder, find_runs, recover
from engiopt_flow.results.metrics import METRICS, case_metrics, history_metrics, median_calls
from engiopt_flow.results.published import MAIN_SAMPLING, comparable_result, departures
from engiopt_flow.results.rows import ROWS, Row, describe_pairs
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import DamagedFileError, InputError

_TRIAL_FACTS = ("cases", "digest", "all", "pairs")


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
        return _key([self.run["settings"], self.run["seed"], self.trial, found])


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


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def describe_settings(settings: Record) -> str:
    """Sampling settings in few words, such as "euler 32"."""
    words = []
    for name, value in settings.items():
        if value is not None and value is not False and value != "float32":
            plain = name in ("solver", "steps", "precision")
            words.append(name if value is True else str(value) if plain else f"{name}={value}")
    return " ".join(words)


def _model_key(entry: Entry) -> str:
    """What must be equal for two evaluations to be of one kind of model, sampling aside."""
    settings: Record = dict(
        entry.run["settings"], sampling=None, imported=bool(entry.run["settings"]["imported"])
    )
    if settings["options"].get("model_seed") == entry.run["seed"]:
        # Each seed loads its own checkpoint of one model.
        settings["options"] = settings["options"] | {"model_seed": None}
        settings["code"] = settings["code"] | {"external": None}
    return _key([settings, entry.run["data"]["train_digest"], entry.record["variant"]])


def _record(place: Evaluation) -> Record:
    record = place.record()
    if not record["costs"]:  # it is from an earlier release
        cases = place.histories()
        record["metrics"] = history_metrics(cases) | record["metrics"]
        record["costs"] = {"median_calls": median_calls(cases)}
    return record


def _read(root: Path) -> tuple[list[Entry], list[str]]:
    entries, skipped = [], []
    for folder in find_runs(root):
        try:
            run = storage.read_json(folder.record_file)
            found = [
                Entry(folder, run, place, _record(place), recover(place.timing_file))
                for place in folder.current_evaluations()
            ]
        except DamagedFileError as error:
            skipped.append(str(error))
            continue
        entries += found
        if not found:
            skipped.append(f"{folder.path} is not finished. Repeat its command to resume it.")
    originals: dict[str, Entry] = {}
    # Oldest first, so that the versions of a model are numbered in the order they were made.
    for entry in sorted(entries, key=lambda entry: entry.created):
        kept = originals.setdefault(entry.content, entry)
        # Of the two, keep what either has.
        fuller = entry if len(entry.record["costs"]) > len(kept.record["costs"]) else kept
        originals[entry.content] = replace(fuller, timing=kept.timing or entry.timing)
    return list(originals.values()), skipped


def collect(root: Path) -> tuple[list[Section], list[str]]:
    """The sections of a report, and why any run was left out."""
    entries, skipped = _read(root) if root.is_dir() else ([], [])
    if not entries:
        raise InputError(f"There are no finished runs in {root}. Give the --out of a run or study.")
    grouped: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        settings = entry.run["settings"]
        facts = {name: settings[name] for name in ("problem", "shape", "data", "backend")}
        facts["options"] = settings.get("problem_options", {})
        facts |= {name: settings["protocol"][name] for name in ("pairs", "max_iter")}
        facts["trial"] = {k: v for k, v in entry.trial.items() if k in _TRIAL_FACTS}
        facts["pairs"] = entry.trial.get("pairs", facts["pairs"])
        grouped[_key(facts | {"split": entry.record["split"]})].append(entry)
    sections = [Section(json.loads(key), _series(found)) for key, found in grouped.items()]
    for section in sections:
        twins = [s.facts for s in sections if s.facts["problem"] == section.facts["problem"]]
        facts = section.facts | {"shape": shape_text(section.facts["shape"])}
        differing = [k for k, v in section.facts.items() if any(t[k] != v for t in twins)]
        details = [
            facts[k] if k == "shape" else f"{k} {facts[k]}"
            for k in differing
            if k not in ("split", "options", "trial", "pairs")
        ]
        usual = {twin["pairs"] for twin in twins if not twin["trial"]}
        if trial := section.facts["trial"]:
            versions = {
                t["trial"]["digest"]
                for t in twins
                if t["trial"].get("cases", 0) == trial.get("cases")
            }
            details += [
                trial.get("cases", section.pairs),
                *[trial.get("digest")] * (len(versions) > 1),
            ]
        elif len(usual) > 1:
            details.append(f"pairs {facts['pairs']}")
        details += ["validation"] * (section.split == "validation")
        detail = ", ".join(dict.fromkeys([*section.departures, *details]))
        section.title = section.facts["problem"] + (f" ({detail})" if detail else "")
    return sorted(sections, key=lambda section: section.title), skipped


def _series(entries: list[Entry]) -> list[Series]:
    groups: dict[str, Series] = defaultdict(Series)
    for entry in entries:
        own = entry.record.get("sampling") == entry.run["settings"]["sampling"]
        if entry.row.source == "model":
            # The run's own sampling took part in selection, so it is part of the model.
            key = [_model_key(entry), entry.run["settings"]["sampling"], entry.record["sampling"]]
            key.append(entry.trial.get("samples"))
        else:
            rounded = entry.run["settings"]["protocol"].get("shipped_rows", False)
            rows = [entry.run["data"]["train_rows"], rounded] * (entry.row.source == "nearest")
            key = [rows, entry.run["settings"]["code"]["task"], entry.record["variant"]]
        place = _key([entry.row, key])
        if entry.row.source == "model" and entry.run["seed"] in groups[place].entries:
            place += str(entry.folder.path)  # another model with the same seed, from elsewhere
        groups[place].entries.setdefault(entry.run["seed"], entry)
        groups[place].main = own or entry.row.source != "model"
    series = list(groups.values())
    _name(series)
    series = [item for item in series if not any(_only_repeats(item, other) for other in series)]
    # Where a model was trained once for each solver, the paper's main solver stands for it.
    for item in series:
        wanted = MAIN_SAMPLING.get(item.first.run["settings"]["generator"], {}).items()
        rivals = [s for s in series if s.main and s.label == item.label and s is not item]
        if (
            any(wanted <= s.sampling.items() for s in rivals)
            and not wanted <= item.sampling.items()
        ):
            item.main = False
    _tell_apart([item for item in series if item.main])
    return sorted(
        series, key=lambda s: (max(ROWS.index(s.row), 1), _natural(s.name), s.row.polished)
    )


def _only_repeats(polished: Series, plain: Series) -> bool:
    """On a problem with no volume limit and no filter, polish does nothing."""
    is_twin = polished.row.polished and plain.row == Row(polished.row.source)
    return is_twin and polished.name == plain.name and polished.scores_as(plain)


def _natural(name: str) -> list[Any]:
    """A key that sorts 4 before 16."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _name(series: list[Series]) -> None:
    """Give each kind of model a name that no other in the section has."""
    models = [item for item in series if item.row.source == "model"]
    runs = [item.first.run for item in models]
    presets = {run["preset"] for run in runs}
    keys_by_name: dict[str, list[str]] = defaultdict(list)
    for item in models:
        run, key = item.first.run, _model_key(item.first)
        generator = run["settings"]["generator"]
        details = [run["preset"]] * (len(presets) > 1)
        if run["trained_elsewhere"]:
            details = ["trained elsewhere"]
        else:
            kin = [other for other in runs if other["settings"]["generator"] == generator]
            for name, value in run["changed"].items():
                shared = all((name, value) in other["changed"].items() for other in kin)
                (item.shared if shared else details).append(f"{name}={value}")
        name = generator + (f" ({', '.join(details)})" if details else "")
        if key not in keys_by_name[name]:
            keys_by_name[name].append(key)
        version = keys_by_name[name].index(key)
        item.name = f"{name} [version {version + 1}]" if version else name
        if samples := item.first.trial.get("samples"):
            item.name += f", best of {samples}"


def _tell_apart(series: list[Series]) -> None:
    """Lengthen the names of rows that would read alike."""
    details = (
        lambda s: describe_settings(s.sampling),
        lambda s: f"{s.first.run['data']['train_rows']} rows" * (s.row.source == "nearest"),
        lambda s: s.first.folder.path.parent.name,
    )
    for detail in details:
        labels = [item.label for item in series]
        for item, label in zip(series, labels, strict=True):
            if labels.count(label) > 1 and detail(item):
                item.name += f" [{detail(item)}]"

"""Groups a folder's evaluations into series over seeds. Unlike runs are never pooled."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from engiopt_flow.core.spec import shape_text
from engiopt_flow.report.series import Entry, Section, Series, as_key, describe_settings
from engiopt_flow.results.folder import Evaluation, Record, find_runs, recover
from engiopt_flow.results.metrics import history_metrics, median_calls
from engiopt_flow.results.published import MAIN_SAMPLING
from engiopt_flow.results.rows import ROWS, Row
from engiopt_flow.system import storage
from engiopt_flow.system.errors import DamagedFileError, InputError

_TRIAL_FACTS = ("cases", "digest", "all", "pairs")


def _model_key(entry: Entry) -> str:
    """What must be equal for two evaluations to be of one kind of model, sampling aside."""
    settings: Record = dict(
        entry.run["settings"], sampling=None, imported=bool(entry.run["settings"]["imported"])
    )
    if settings["options"].get("model_seed") == entry.run["seed"]:
        # Each seed loads its own checkpoint of one model.
        settings["options"] = settings["options"] | {"model_seed": None}
        settings["code"] = settings["code"] | {"external": None}
    return as_key([settings, entry.run["data"]["train_digest"], entry.record["variant"]])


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
        grouped[as_key(facts | {"split": entry.record["split"]})].append(entry)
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
        place = as_key([entry.row, key])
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

"""The report's tables, as cells that each format writes in its own way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from engiopt_flow.report import statistics
from engiopt_flow.report.choice import published_label
from engiopt_flow.report.columns import COLUMNS, explain
from engiopt_flow.report.series import Section, Series, describe_settings
from engiopt_flow.report.sweeps import sweeps
from engiopt_flow.results.published import may_have_leaked
from engiopt_flow.results.rows import OVERWEIGHT_SHARE, Row

_COSTS = ("median_calls", "reached_target", "seconds_to_target", "break_even", "score")
_PRIMARY = ("cog", "cog_with_start", "fog", "calls_to_target", "median_calls", "reached_target")
_EARLY = ("iog", "gap_after_2_calls", "gap_after_5_calls", "gap_after_10_calls")
_SECONDARY = ("mmd", "dpp", "violation")
_VARIETY = ("vendi", "diversity", "cond_sens", "train_distance_ratio")
_TIMING = ("seconds", "samples_per_second")
_WORDS = {
    "coarse": "Coarse is the optimum of a coarser grid, enlarged.",
    "regressor": "The regressor is the flow's network without noise.",
    "+ polish": "Polish meets the volume and undoes the optimizer's filter, at no solver call.",
}
_ONLY_IN_CSV = "calls_to_target"  # a miss would read as a number of calls


@dataclass(frozen=True)
class Figure:
    """A number, with a deviation or an interval where it has one."""

    value: float
    deviation: float = np.nan
    low: float = np.nan
    high: float = np.nan
    metric: str = ""
    best: bool = False


Cell = str | int | Figure | None


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    header: Sequence[str]
    rows: list[list[Cell]]
    sections: Mapping[str, Section]
    """By the title in a row's first cell."""

    def with_split(self) -> "Table":
        """The same with a last column that names each row's split."""
        rows = [[*row, self.sections[str(row[0])].split] for row in self.rows]
        return replace(self, header=[*self.header, "split"], rows=rows)

    def for_reading(self) -> "Table":
        """Without empty columns, and without what is only for programs."""
        hidden = COLUMNS[_ONLY_IN_CSV].heading
        shown = [row for row in self.rows if "metric" not in self.header or hidden not in row]
        kept = [
            place
            for place, heading in enumerate(self.header)
            if heading != hidden and any(row[place] not in (None, "") for row in self.rows)
        ]
        header, *rows = ([row[place] for place in kept] for row in (self.header, *shown))
        return replace(self, header=list(map(str, header)), rows=rows)


def _best(rivals: list[Series], metric: str) -> list[Series]:
    """The row that is clearly better than every other, with any that is the same method."""
    better = COLUMNS[metric].better
    rivals = [s for s in rivals if s.row.source != "reference" and len(s.values(metric))]
    if not better or not rivals:
        return []
    top = max(rivals, key=lambda series: better * statistics.centre(series.values(metric), metric))
    same = [series for series in rivals if series.is_same_as(top)]
    for other in (series for series in rivals if series not in same):
        found = top.difference_from(other, metric)
        if not (found.clear and better * found.centre > 0):
            return []
    return same if len(same) < len(rivals) else []


def _summary(series: Series, metric: str, best: bool = False) -> Figure | None:
    values = series.values(metric)
    if np.isnan(values).all():
        return None
    centre = statistics.centre(values, metric)
    return Figure(centre, statistics.deviation(values), metric=metric, best=best)


def _remarks(series: Series, timing: bool) -> str:
    changes = [", ".join(series.shared)] * bool(series.shared)
    if timing:
        timed = [entry.timing for entry in series.entries.values() if entry.timing]
        setups = {f"{t['hardware']}, threads: {t['threads']}, batch: {t['samples']}" for t in timed}
        return "; ".join([*changes, *sorted(setups)])
    failed, heavy = series.values("failed").sum(), series.values("overweight").mean()
    remarks = changes + [f"{failed:.0f} failed cases"] * bool(failed)
    remarks += [f"{heavy:.0%} of starts overweight"] * bool(heavy >= OVERWEIGHT_SHARE)
    if series.row.source == "model" and may_have_leaked(series.first.run):
        remarks.append("not a fair score: most pairs may be from its own training set")
    if seen := series.first.trial.get("trained_on"):
        remarks.append(f"trained on {len(seen)} of these cases")
    own = series.first.run["settings"]["sampling"]
    if series.row.source == "model" and series.sampling != own:
        remarks.append(f"weights selected with {describe_settings(own)}")
    return "; ".join(remarks)


def _rows(section: Section, ablation: bool, metrics: Sequence[str]) -> Iterator[list[Cell]]:
    timing = metrics == _TIMING
    shown = section.ablation() if ablation else section.headline()
    shown = [series for series in shown if len(series.values(metrics[0]))]
    best = {metric: _best(shown, metric) for metric in metrics}
    rows: list[list[Cell]] = []
    published: dict[str, list[Cell]] = {}
    for series in shown:
        solver = f", {describe_settings(series.sampling)}" if ablation else ""
        figures = [_summary(series, metric, series in best[metric]) for metric in metrics]
        seeds, remarks = len(series.values(metrics[0])), _remarks(series, timing)
        rows.append([section.title, series.label + solver, seeds, *figures, remarks])
        paper, label = section.published(series), published_label(series, solver)
        is_wanted = section.chosen is None or published_label(series) in section.chosen
        if is_wanted and paper.keys() & metrics:
            figures = [Figure(*paper[metric]) if metric in paper else None for metric in metrics]
            remarks = "from the paper" + ": RTX 4090, batch 50" * timing
            label = (section.chosen or {}).get(label, label)
            published[label] = [section.title, label, 10, *figures, remarks]
    order = {name: place for place, name in enumerate((section.chosen or {}).values())}
    rows += published.values()
    yield from rows if ablation else sorted(rows, key=lambda row: order.get(str(row[1]), 0))


def _intervals(section: Section, metrics: Sequence[str]) -> Iterator[list[Cell]]:
    for series in section.headline():
        figures = []
        for metric in metrics:
            values = series.values(metric)
            low, high = statistics.interval(values, metric)
            centre = statistics.centre(values, metric)
            figures.append(Figure(centre, low=low, high=high, metric=metric))
        yield [section.title, series.label, len(series.entries), *figures]


def _are_compared(section: Section, a: Series, b: Series) -> bool:
    """Like with like, a start with its polished self, and all with the cold start."""
    twins = (a.row.source, a.name) == (b.row.source, b.name)
    alike = a.row.polished == b.row.polished or twins or Row("cold") in (a.row, b.row)
    return (alike or section.chosen is not None) and not a.is_same_as(b)


def _differences(section: Section, metrics: Sequence[str]) -> Iterator[list[Cell]]:
    rivals = [series for series in section.headline() if series.row.source != "reference"]
    for a, b in combinations(rivals, 2):
        for metric in metrics if _are_compared(section, a, b) else ():
            first, _ = a.paired_with(b, metric)
            if not len(first):
                continue
            found = a.difference_from(b, metric)
            is_first = COLUMNS[metric].better * found.centre > 0
            verdict = f"{'first' if is_first else 'second'} is better"
            if found.clear is None:
                cause = "most pairs miss" if metric == "median_calls" else "cases failed"
                few = len(first) < statistics.MIN_SEEDS
                verdict = "too few seeds to tell" if few else f"cannot tell: {cause}"
            elif not found.clear:
                verdict = "within noise"
            figure, heading = (
                Figure(found.centre, low=found.low, high=found.high),
                COLUMNS[metric][0],
            )
            yield [section.title, a.label, b.label, heading, len(first), figure, verdict]


def _ranking(section: Section, metrics: Sequence[str]) -> Iterator[list[Cell]]:
    for sweep in sweeps(section):
        for name, points in sweep.curves.items():
            ranked = sorted(points, key=lambda p: statistics.centre(p[1].values("cog"), "cog"))
            best = {metric: _best([series for _, series in points], metric) for metric in metrics}
            for rank, (value, series) in enumerate(ranked, 1):
                figures = [_summary(series, metric, series in best[metric]) for metric in metrics]
                setting = f"{sweep.option}={value}"
                yield [section.title, name, setting, rank, len(series.entries), *figures]


def _caption(subject: str, metrics: Sequence[str], rows: list[list[Cell]]) -> str:
    figures = [cell for row in rows for cell in row if isinstance(cell, Figure)]
    shown = [m for m in metrics if m != _ONLY_IN_CSV and any(f.metric == m for f in figures)]
    medians = [COLUMNS[metric].heading for metric in shown if statistics.is_median(metric)]
    centre = "medians" if medians else "means"
    if 0 < len(medians) < len(shown):
        centre = f"medians ({', '.join(medians)}) or means"
    text = f"{subject} {explain(shown)} Figures are {centre} over seeds"
    if any(figure.deviation >= 0 for figure in figures):
        text += ", ± the standard deviation where there are several and all are finite"
    text += "."
    text += "".join(f" {m}" for word, m in _WORDS.items() if any(word in str(r[1]) for r in rows))
    if any(figure.best for figure in figures):
        text += " Bold marks a value that beats each rival's by more than noise."
    return text


def make_tables(sections: list[Section]) -> list[Table]:
    """What a start saves, the paper's Tables 1 to 6, and the rest. None is empty."""
    by_title, tables = {section.title: section for section in sections}, []
    scores = " or ".join({s.series[0].first.run.get("maximizes") or "" for s in sections} - {""})

    def add(
        name: str,
        subject: str,
        metrics: Sequence[str],
        found: Iterator[Iterator[list[Cell]]],
        before: Sequence[str] = ("start", "seeds"),
        after: Sequence[str] = ("remarks",),
    ) -> None:
        rows = [row for rows in found for row in rows]
        headings = [scores if m == "score" and scores else COLUMNS[m].heading for m in metrics]
        caption = _caption(subject, metrics, rows).replace("Score:", f"{scores}:")
        caption = caption.replace("and score.", f"and {scores}.")
        tables.append(Table(name, caption, ["problem", *before, *headings, *after], rows, by_title))

    def summarize(name: str, subject: str, metrics: Sequence[str], ablation: bool = False) -> None:
        add(name, subject, metrics, (_rows(section, ablation, metrics) for section in sections))

    summarize("savings", "What each start saves the optimizer.", _COSTS if scores else _COSTS[:-1])
    kinds = (
        ("optimization", _PRIMARY, "The optimizer's progress from each start."),
        ("distribution", _SECONDARY, "The starts themselves, before any optimization."),
        ("throughput", _TIMING, "The sampling call alone."),
    )
    for ablation in (False, True):
        for number, (name, metrics, subject) in enumerate(kinds, 1 + 3 * ablation):
            subject = f"Table {number}. {subject}{' By sampling setting.' * ablation}"
            summarize(f"table{number}-{'solver-' * ablation}{name}", subject, metrics, ablation)
    summarize("first-calls", "The first solver calls from each start.", _EARLY)
    summarize("variety", "How the starts vary.", _VARIETY)
    ranked = ("cog", "median_calls", "reached_target")
    found = (_ranking(section, ranked) for section in sections)
    subject = "Each swept setting, ranked by COG."
    add("ranking", subject, ranked, found, ("start", "setting", "rank", "seeds"), ())
    subject = "95% bootstrap intervals over three seeds or more. Below ten they are too narrow."
    found = (_intervals(section, _PRIMARY[:5]) for section in sections)
    add("intervals", subject, _PRIMARY[:5], found, after=())
    compared = ["cog", "fog", "median_calls", "reached_target"]
    tables.append(
        Table(
            "differences",
            "Differences between two starts on the same pairs, first minus second: the median "
            "(COG, calls) or mean of each seed's difference, with a 95% bootstrap interval. One "
            "counts only if a paired t-test agrees at 5%, and where all seeds share their cases, a "
            "sign test over those too. "
            f"There is no correction for the number of comparisons. {explain(compared)}",
            ["problem", "first", "second", "metric", "seeds", "difference", "verdict"],
            [
                row
                for section in sections
                for row in _differences(section, [*compared, _ONLY_IN_CSV])
            ],
            by_title,
        )
    )
    return [table for table in tables if table.rows]

"""The report's tables, as cells that each format writes in its own way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from engiopt_flow.report import statistics
from engiopt_flow.report.collect import Section, Series, describe_settings
from engiopt_flow.results.published import may_have_leaked
from engiopt_flow.results.rows import OVERWEIGHT_SHARE, Row

HEADINGS = {
    "cog": "COG",
    "cog_with_start": "COG from step 0",
    "fog": "FOG",
    "calls_to_target": "calls to target",
    "reached_target": "share at target",
    "mmd": "MMD",
    "dpp": "DPP",
    "violation": "volume error",
    "seconds": "seconds",
    "samples_per_second": "samples/s",
}
_PRIMARY = ("cog", "cog_with_start", "fog", "calls_to_target", "reached_target")
_SECONDARY = ("mmd", "dpp", "violation")
_TIMING = ("seconds", "samples_per_second")


@dataclass(frozen=True)
class Figure:
    """A number, with a deviation or an interval where it has one."""

    value: float
    deviation: float = np.nan
    low: float = np.nan
    high: float = np.nan


Cell = str | int | Figure | None


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    header: Sequence[str]
    rows: list[list[Cell]]
    splits: Mapping[str, str]
    """The pairs that each section was scored on, by the title in a row's first cell."""

    def with_split(self) -> "Table":
        """The same with a last column that names each row's split."""
        rows = [[*row, self.splits[str(row[0])]] for row in self.rows]
        return replace(self, header=[*self.header, "split"], rows=rows)


def _summary(series: Series, metric: str) -> Figure | None:
    values = series.values(metric)
    if not len(values):
        return None
    return Figure(statistics.centre(values, metric), statistics.deviation(values))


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
    own = series.first.run["settings"]["sampling"]
    if series.row.source == "model" and series.sampling != own:
        remarks.append(f"weights selected with {describe_settings(own)}")
    return "; ".join(remarks)


def _rows(section: Section, ablation: bool, metrics: Sequence[str]) -> Iterator[list[Cell]]:
    timing = metrics == _TIMING
    published: dict[str, list[Cell]] = {}
    for series in section.ablation() if ablation else section.headline():
        if not len(series.values(metrics[0])):
            continue
        generator = series.first.run["settings"]["generator"]
        solver = f", {describe_settings(series.sampling)}" if ablation else ""
        remarks = _remarks(series, timing)
        seeds = len(series.values(metrics[0]))
        figures = [_summary(series, metric) for metric in metrics]
        yield [section.title, series.label + solver, seeds, *figures, remarks]
        if paper := section.published(series):
            label = f"{generator}{solver} (published)"
            figures = [Figure(*paper[metric]) if metric in paper else None for metric in metrics]
            remarks = "from the paper" + ": RTX 4090, batch 50" * timing
            published[label] = [section.title, label, 10, *figures, remarks]
    yield from published.values()


def _intervals(section: Section) -> Iterator[list[Cell]]:
    for series in section.headline():
        figures = []
        for metric in _PRIMARY[:4]:
            values = series.values(metric)
            low, high = statistics.interval(values, metric)
            figures.append(Figure(statistics.centre(values, metric), low=low, high=high))
        yield [section.title, series.label, len(series.entries), *figures]


def _differences(section: Section) -> Iterator[list[Cell]]:
    rivals = section.models() + [s for s in section.headline() if s.row == Row("nearest")]
    for a, b in combinations(rivals, 2):
        seeds = [
            seed
            for seed in sorted(a.entries.keys() & b.entries.keys())
            if a.entries[seed].record["pairs_digest"] == b.entries[seed].record["pairs_digest"]
        ]
        for metric in ("cog", "fog", "calls_to_target") if seeds else ():
            first, second = (
                np.array([s.entries[seed].record["metrics"][metric] for seed in seeds])
                for s in (a, b)
            )
            found = statistics.paired_difference(first, second, metric)
            verdict = f"{'first' if found.centre < 0 else 'second'} is better"
            if found.clear is None:
                few = len(seeds) < statistics.MIN_SEEDS
                verdict = "too few seeds to tell" if few else "cannot tell: cases failed"
            elif not found.clear:
                verdict = "within noise"
            figure = Figure(found.centre, low=found.low, high=found.high)
            yield [section.title, a.label, b.label, HEADINGS[metric], len(seeds), figure, verdict]


def make_tables(sections: list[Section]) -> list[Table]:
    """The paper's Tables 1 to 6, then intervals and paired differences."""
    over_seeds = "COG is the median over seeds and all else the mean, with the standard deviation."
    kinds = (
        (
            "optimization",
            _PRIMARY,
            f"Optimization. Lower is better, but for the share. {over_seeds}",
        ),
        ("distribution", _SECONDARY, "The starts themselves. Higher is better only for DPP."),
        ("throughput", _TIMING, "The sampling call alone."),
    )
    tables: list[Table] = []
    splits = {section.title: section.split for section in sections}
    for ablation in (False, True):
        for name, metrics, caption in kinds:
            tables.append(
                Table(
                    f"table{len(tables) + 1}-{'solver-' * ablation}{name}",
                    f"Table {len(tables) + 1}. {'By sampling setting. ' * ablation}{caption}",
                    ["problem", "start", "seeds", *(HEADINGS[m] for m in metrics), "remarks"],
                    [row for section in sections for row in _rows(section, ablation, metrics)],
                    splits,
                )
            )
    return [
        *tables,
        Table(
            "intervals",
            "95% bootstrap intervals over seeds. With fewer than ten seeds they are too narrow.",
            ["problem", "start", "seeds", *(HEADINGS[metric] for metric in _PRIMARY[:4])],
            [row for section in sections for row in _intervals(section)],
            splits,
        ),
        Table(
            "differences",
            "Paired differences, first minus second, with 95% bootstrap intervals. One counts only "
            "if a paired t-test agrees at 5%. There is no correction for the number of "
            "comparisons.",
            ["problem", "first", "second", "metric", "seeds", "difference", "verdict"],
            [row for section in sections for row in _differences(section)],
            splits,
        ),
    ]

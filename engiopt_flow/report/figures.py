"""The report's pictures of one section. Each is a PNG, or None where there is nothing to draw."""

import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from engiopt_flow.report import statistics
from engiopt_flow.report.collect import Section, Series
from engiopt_flow.results.metrics import Cases
from engiopt_flow.results.picture import describe, distinct_cases, draw_designs
from engiopt_flow.results.rows import Row, number
from engiopt_flow.system.arrays import Array

MAX_SERIES = 10
"""A picture shows only the first generators of a large section. The tables hold them all."""
_BASELINE_STYLES = {"cold": ":", "nearest": "-.", "reference": "--"}


def _plot(panels: int, draw: Callable[..., None]) -> bytes:
    # Without math parsing, a name with dollar signs stays text.
    with rc_context(
        {
            "text.parse_math": False,
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    ):
        figure = Figure(figsize=(9.5, 3.6), layout="constrained")
        axes = figure.subplots(1, panels, squeeze=False)[0]
        draw(*axes)
        for axis in axes:
            for side, scale in ((axis.xaxis, axis.get_xscale()), (axis.yaxis, axis.get_yscale())):
                side.set_major_formatter(lambda value, _: number(value))
                if scale != "linear":
                    side.set_minor_formatter(lambda *_: "")
        lines = [line for line in axes[0].lines if not line.get_label().startswith("_child")]
        figure.legend(
            lines, [line.get_label() for line in lines], loc="outside right upper", frameon=False
        )
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _models(section: Section) -> list[Series]:
    return section.models()[:MAX_SERIES]


def starts(section: Section) -> bytes | None:
    models = _models(section)
    if not models:
        return None
    seeds = [seed for series in models for seed in sorted(series.entries)]
    seed = max(seeds, key=seeds.count)
    cases = {s.label: s.entries[seed].evaluation.cases() for s in models if seed in s.entries}
    first = next(iter(cases.values()))
    shown = distinct_cases(first)
    rows = [("reference", list(first.references[shown]))]
    rows += [(label, list(found.starts[shown])) for label, found in cases.items()]
    names = models[0].first.run["conditions"]
    return draw_designs(rows, [describe(names, row) for row in first.conditions[shown]])


def solver_ablation(section: Section) -> bytes | None:
    families: dict[tuple[str, str], list[Series]] = {}
    for series in section.ablation():
        families.setdefault((series.name, series.sampling.get("solver", "")), []).append(series)

    def draw(*axes: Any) -> None:
        for axis, metric, heading in zip(
            axes, ("cog_with_start", "mmd"), ("COG from step 0", "MMD"), strict=True
        ):
            for index, (key, found) in enumerate(list(families.items())[:MAX_SERIES]):
                cost = [series.first.record["evaluations"] for series in found]
                ours = [statistics.centre(series.values(metric), metric) for series in found]
                axis.plot(cost, ours, "o-", color=f"C{index}", label=" ".join(key))
                paper = [section.published(series) for series in found]
                if any(paper):
                    theirs = [figures.get(metric, [np.nan])[0] for figures in paper]
                    axis.plot(cost, theirs, "x:", color=f"C{index}", label=f"{key[1]} (published)")
            axis.set(xlabel="network evaluations", ylabel=heading)

    return _plot(2, draw) if families else None


def _relative_gaps(cases: Cases, steps: int) -> Array:
    """(cases, steps) in percent. A run that has stopped keeps its last value."""
    gaps = 100 * cases.gaps / np.abs(cases.reference_objectives)[:, None]
    last = np.maximum(np.isfinite(gaps).sum(axis=1) - 1, 0)
    held = np.take_along_axis(gaps, np.minimum(np.arange(steps), last[:, None]), axis=1)
    return np.where(cases.failed[:, None], np.inf, held)


def gap_curves(section: Section) -> bytes:
    steps = min(section.facts["max_iter"], 41)
    colours = {series.name: f"C{index}" for index, series in enumerate(_models(section))}

    def draw(axis: Any) -> None:
        for series in section.headline():
            style = {"color": "0.35", "linestyle": _BASELINE_STYLES.get(series.row.source)}
            if series.row.source == "model":
                if series.name not in colours:
                    continue
                style = {"color": colours[series.name], "linestyle": "-"}
            entries = series.entries.values()
            gaps = np.concatenate(
                [_relative_gaps(e.evaluation.histories(), steps) for e in entries]
            )
            marker = "." if series.row.polished else ""
            axis.plot(np.median(gaps, axis=0), marker=marker, label=series.label, lw=1.2, **style)
        axis.set_yscale("symlog", linthresh=1)
        axis.axhline(0, color="0.85", zorder=0)
        axis.set(xlabel="optimizer step", ylabel="median gap to the reference, %")

    return _plot(1, draw)


def training_curves(section: Section) -> bytes | None:
    histories = []
    for index, series in enumerate(_models(section)):
        for position, entry in enumerate(series.entries.values()):
            try:
                lines = entry.folder.history_file.read_bytes().splitlines()
                epochs = [json.loads(line) for line in lines]
            except (FileNotFoundError, ValueError):
                continue
            label = {} if position else {"label": series.label}
            histories.append((epochs, {"color": f"C{index}", "lw": 0.8, **label}))

    def draw(losses: Any, checks: Any) -> None:
        for epochs, style in histories:
            first_loss = [next(iter(epoch["losses"].values())) for epoch in epochs]
            losses.plot([epoch["epoch"] for epoch in epochs], first_loss, **style)
            checked = [(epoch["epoch"], epoch["mmd"]) for epoch in epochs if "mmd" in epoch]
            checks.plot(*zip(*checked, strict=True), marker=".", **style)
        losses.set(xlabel="epoch", ylabel="training loss", yscale="log")
        checks.set(xlabel="epoch", ylabel="validation MMD")

    return _plot(2, draw) if histories else None


def worst_cases(section: Section) -> bytes | None:
    columns, titles = [], []
    for series in _models(section)[:5]:
        entries = list(series.entries.values())
        gaps = np.array([entry.evaluation.histories().cumulative_gaps() for entry in entries])
        which, case = np.unravel_index(gaps.argmax(), gaps.shape)
        run, cases = entries[which].run, entries[which].evaluation.cases()
        columns.append([cases.references[case], cases.starts[case], cases.designs[case]])
        outcome = cases.failures[case] or f"cumulative gap {number(gaps[which, case])}"
        conditions = describe(run["conditions"], cases.conditions[case])
        titles.append(f"{series.label}, seed {run['seed']}\n{conditions}\n{outcome}")
    if not columns:
        return None
    labels = ("reference", "start", "refined")
    return draw_designs(list(zip(labels, zip(*columns, strict=True), strict=True)), titles)


def training_distances(section: Section) -> bytes | None:
    references = [series for series in section.headline() if series.row == Row("reference")]
    found = [
        (
            series,
            [d for e in series.entries.values() for d in e.record.get("training_distances", [])],
        )
        for series in _models(section) + references
    ]

    def draw(axis: Any) -> None:
        for index, (series, distances) in enumerate(found):
            style = (
                {"color": "0.35", "ls": "--"} if series in references else {"color": f"C{index}"}
            )
            if distances:
                axis.ecdf(distances, label=series.label, **style)
        axis.set(xlabel="RMS distance to the nearest training design", ylabel="share of samples")
        axis.set_xlim(left=0)

    return _plot(1, draw) if any(distances for _, distances in found) else None


PICTURES: dict[str, tuple[Callable[[Section], bytes | None], str]] = {
    "starts": (
        starts,
        "Figure 1. References, and each generator's starts for the same conditions.",
    ),
    "solvers": (
        solver_ablation,
        "Figure 2. Solvers at matched cost. Dotted lines are the paper's.",
    ),
    "gaps": (gap_curves, "The gap at each optimizer step, over all pairs and seeds."),
    "training": (
        training_curves,
        "Training, one line for each seed. Losses of different methods do not compare.",
    ),
    "worst": (worst_cases, "Each generator's worst pair, over all seeds."),
    "recall": (
        training_distances,
        "A curve far left of the references' means that the generator recalls its "
        "training designs.",
    ),
}

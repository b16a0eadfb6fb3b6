"""The report's pictures of one section. Each is None where there is nothing to draw."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from engiopt_flow.report import statistics
from engiopt_flow.report.columns import COLUMNS
from engiopt_flow.report.series import Section, Series
from engiopt_flow.report.sweeps import Sweep, sweeps
from engiopt_flow.results.metrics import Cases
from engiopt_flow.results.picture import describe, design_figure, distinct_cases
from engiopt_flow.results.rows import Row, number
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.storage import slug

MAX_SERIES = 10
"""A picture shows only so many of a large section's models. The tables hold them all."""
_MOST_COLUMNS = 5
_BASELINE_STYLES = {"cold": ":", "nearest": "-.", "reference": "--"}


def _tick(value: float, _: object) -> str:
    power = np.log10(abs(value) or 1)
    is_large_power = power >= 4 and power.is_integer()
    return (
        f"{np.sign(value):.0f}e{power:.0f}"
        if is_large_power
        else number(value).replace(".00e", "e")
    )


def _plot(panels: int, draw: Callable[..., None]) -> Figure:
    # Without math parsing, a name with dollar signs stays text.
    with rc_context(
        {
            "text.parse_math": False,
            "font.size": 8,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    ):
        figure = Figure(figsize=(7.5, 3.1), layout="constrained")
        axes = figure.subplots(1, panels, squeeze=False)[0]
        draw(*axes)
        for axis in axes:
            for side, scale in ((axis.xaxis, axis.get_xscale()), (axis.yaxis, axis.get_yscale())):
                if side.get_converter() is None and not hasattr(side.get_major_locator(), "locs"):
                    side.set_major_formatter(_tick)
                if scale != "linear":
                    side.set_minor_formatter(lambda *_: "")
        lines = [line for line in axes[0].lines if not line.get_label().startswith("_child")]
        figure.legend(
            lines, [line.get_label() for line in lines], loc="outside right upper", frameon=False
        )
    return figure


def _band(
    axis: Any, places: Any, found: list[Series], metric: str, shade: float = 0.15, **style: Any
) -> None:
    """The centre over seeds, inside their range."""
    values = [series.values(metric) for series in found]
    centres = [statistics.centre(seeds, metric) for seeds in values]
    axis.plot(places, centres, marker="o", markersize=3, **style)
    lowest, highest = ([pick(seeds) for seeds in values] for pick in (min, max))
    axis.fill_between(places, lowest, highest, color=style["color"], alpha=shade, linewidth=0)


def _models(section: Section, most: int = MAX_SERIES) -> list[Series]:
    """Where there are too many, every generator gets a row before any gets a second."""
    models = section.models()
    turns = [[s.kind for s in models[:place]].count(item.kind) for place, item in enumerate(models)]
    return [models[place] for place in sorted(np.argsort(turns, kind="stable")[:most])]


def starts(section: Section) -> Figure | None:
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
    drawn = next(series.entries[seed] for series in models if seed in series.entries)
    masks = [first.marks_of(case, drawn.record.get("marks", [])) for case in shown]
    return design_figure(rows, [describe(names, row) for row in first.conditions[shown]], masks)


def solver_ablation(section: Section) -> Figure | None:
    families: dict[tuple[str, str], list[Series]] = {}
    for series in section.ablation():
        families.setdefault((series.label, series.sampling.get("solver", "")), []).append(series)

    def draw(*axes: Any) -> None:
        for axis, metric, heading in zip(
            axes, ("cog_with_start", "mmd"), ("COG from step 0", "MMD"), strict=True
        ):
            for index, (key, found) in enumerate(list(families.items())[:MAX_SERIES]):
                cost = [series.first.record["evaluations"] for series in found]
                _band(axis, cost, found, metric, color=f"C{index}", label=" ".join(key))
                paper = [section.published(series) for series in found]
                if any(paper):
                    theirs = [figures.get(metric, [np.nan])[0] for figures in paper]
                    axis.plot(cost, theirs, "x:", color=f"C{index}", label=f"{key[1]} (published)")
            axis.set(xlabel="network evaluations", ylabel=heading)

    return _plot(2, draw) if families else None


def _relative_gaps(cases: Cases, steps: int) -> Array:
    """(cases, steps) in percent."""
    return 100 * cases.gaps_until(steps) / np.abs(cases.reference_objectives)[:, None]


def gap_curves(section: Section) -> Figure:
    steps = min(section.facts["max_iter"], 101)
    colours = {series.name: f"C{index}" for index, series in enumerate(_models(section))}
    shown = [s for s in section.headline() if s.row.source != "model" or s.name in colours]
    nearest = list(dict.fromkeys(s.name for s in shown if s.row.source == "nearest"))
    is_split = len({series.row.polished for series in shown}) > 1 and len(shown) > 4

    def draw(*axes: Any) -> None:
        for series in shown:
            style = {"color": "0.35", "linestyle": _BASELINE_STYLES.get(series.row.source)}
            if series.row.source == "model":
                style = {"color": colours[series.name], "linestyle": "-"}
            elif series.row.source == "nearest" and len(nearest) > 1:
                style["color"] = f"{0.7 - 0.7 * nearest.index(series.name) / len(nearest):.2f}"
            cases = (entry.evaluation.histories() for entry in series.entries.values())
            gaps = np.concatenate([_relative_gaps(found, steps) for found in cases])
            low, middle, high = np.quantile(gaps, [0.25, 0.5, 0.75], axis=0, method="lower")
            has_twin = series.row.source in ("model", "nearest")
            marker = "." if series.row.polished and not is_split else ""
            for axis in [axes[series.row.polished]] if is_split and has_twin else axes:
                axis.plot(middle, marker=marker, label=series.label, lw=1.2, **style)
                axis.fill_between(range(steps), low, high, color=style["color"], alpha=0.12, lw=0)
        for axis, title in zip(axes, ("as generated", "polished"), strict=False):
            axis.set_yscale("symlog", linthresh=1)
            axis.set_xscale("symlog", linthresh=2, linscale=0.5)
            axis.set_xticks(ticks := [n for n in (0, 1, 2, 5, 10, 20, 50, 100) if n < steps], ticks)
            axis.axhline(0, color="0.85", zorder=0)
            axis.set(xlabel="optimizer step", title=title * is_split, xlim=(0, steps - 1))
            axis.sharey(axes[0]) if axis is not axes[0] else axis.set(
                ylabel="gap to the reference, %"
            )

    return _plot(1 + is_split, draw)


def sweep_curves(sweep: Sweep, section: Section) -> Figure:
    curves = list(sweep.curves.items())[: 2 * MAX_SERIES]
    kinds = list(dict.fromkeys(name.replace(" + polish", "") for name, _ in curves))
    colds = [series for series in section.headline() if series.row == Row("cold")]
    values = list(dict.fromkeys(value for _, points in curves for value, _ in points))

    def draw(*axes: Any) -> None:
        for axis, metric in zip(axes, ("cog", "reached_target", "median_calls"), strict=True):
            for name, points in curves:
                places, found = zip(*points, strict=True)
                style = {"color": f"C{kinds.index(name.replace(' + polish', ''))}", "label": name}
                style["linestyle"] = "--" if found[0].row.polished else "-"
                _band(axis, places, list(found), metric, min(0.15, 0.5 / len(curves)), **style)
            for cold in colds:
                level = statistics.centre(cold.values(metric), metric)
                axis.plot(values, [level] * len(values), ":", color="0.35", label=cold.label)
            if not any(np.isfinite(line.get_ydata()).any() for line in axis.lines):
                axis.text(0.5, 0.5, "never", ha="center", transform=axis.transAxes)
                axis.set_yticks([])
            if not isinstance(values[0], str):
                axis.update_datalim([(min(values), 0), (max(values), 0)], updatey=False)
                axis.set_xscale("log" if 0 < 4 * min(values) <= max(values) else "linear")
                axis.set_xticks(values, [f"{value:g}" for value in values])
            low, high = axis.get_ylim()
            centres = np.abs(
                [y for line in axis.lines for y in line.get_ydata() if 0 < abs(y) < np.inf]
            )
            if metric == "cog" and len(centres) and max(high, -low) > 30 * centres.min():
                axis.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(centres.min())))
                axis.autoscale(axis="y")
            axis.set(xlabel=sweep.option.replace("_", " "), ylabel=COLUMNS[metric].heading)

    return _plot(3, draw)


def training_curves(section: Section) -> Figure | None:
    histories = []
    for index, series in enumerate(_models(section)):
        for position, entry in enumerate(series.entries.values()):
            if not (epochs := entry.folder.history()):
                continue
            label = {} if position else {"label": series.label}
            histories.append((epochs, {"color": f"C{index}", "lw": 0.8, **label}))

    def draw(losses: Any, checks: Any) -> None:
        for epochs, style in histories:
            first_loss = [next(iter(epoch["losses"].values())) for epoch in epochs]
            losses.plot([epoch["epoch"] for epoch in epochs], first_loss, **style)
            checked = [(epoch["epoch"], epoch["mmd"]) for epoch in epochs if "mmd" in epoch]
            checks.plot(*zip(*checked, strict=True), marker=".", **style)
        low, high = losses.dataLim.intervaly
        scale = "log" if 0 < 30 * low < high else "linear"
        losses.set(xlabel="epoch", ylabel="training loss", yscale=scale)
        for axis in (losses, checks):
            axis.xaxis.get_major_locator().set_params(integer=True)
        checks.set(xlabel="epoch", ylabel="validation MMD")

    # The section of the runs' own pairs already has them.
    return _plot(2, draw) if histories and not section.facts["trial"] else None


def worst_cases(section: Section) -> Figure | None:
    columns, titles, masks = [], [], []
    for series in _models(section, _MOST_COLUMNS):
        entries = list(series.entries.values())
        gaps = np.array([entry.evaluation.histories().cumulative_gaps() for entry in entries])
        which, case = np.unravel_index(gaps.argmax(), gaps.shape)
        run, cases = entries[which].run, entries[which].evaluation.cases()
        columns.append([cases.references[case], cases.starts[case], cases.designs[case]])
        masks.append(cases.marks_of(int(case), entries[which].record.get("marks", [])))
        outcome = cases.failures[case] or f"cumulative gap {number(gaps[which, case])}"
        conditions = describe(run["conditions"], cases.conditions[case])
        titles.append(f"{series.label}, seed {run['seed']}\n{conditions}\n{outcome}")
    if not columns:
        return None
    labels = ("reference", "start", "refined")
    return design_figure(list(zip(labels, zip(*columns, strict=True), strict=True)), titles, masks)


def training_distances(section: Section) -> Figure | None:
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


Picture = tuple[Callable[[Section], Figure | None], str]
_PICTURES: dict[str, Picture] = {
    "starts": (
        starts,
        "Figure 1. Optimized reference designs, and each generator's starts for the same "
        "conditions. Black is material.",
    ),
    "solvers": (
        solver_ablation,
        "Figure 2. The summed optimality gap (COG) and the distance to the references' "
        "distribution (MMD), against the cost of sampling. Bands span the seeds. Any dotted line "
        "is the paper's.",
    ),
    "gaps": (
        gap_curves,
        "The gap to the reference design's objective at each step of the optimizer. Lines are "
        "medians over all pairs and seeds, and bands hold the middle half. A run that has stopped "
        "keeps its last gap.",
    ),
    "training": (
        training_curves,
        "The training loss, and the distance of validation samples to their references' "
        "distribution (MMD), with one line for each seed. Losses of different methods do not "
        "compare.",
    ),
    "worst": (worst_cases, "Each generator's pair with the largest summed gap, over all seeds."),
    "recall": (
        training_distances,
        "The distance from each start to its nearest training design. A curve far left of the "
        "references' means that the generator recalls its training designs.",
    ),
}


def pictures(section: Section) -> dict[str, Picture]:
    """What draws each picture, and its caption, by its file's name."""
    count, found = len(section.models()), {}
    for name, (draw, caption) in _PICTURES.items():
        most = _MOST_COLUMNS if name == "worst" else MAX_SERIES
        found[name] = draw, caption + f" Of {count} models, {most} are shown." * (count > most)
    return found | {
        f"sweep-{slug(sweep.option)}": (
            partial(sweep_curves, sweep),
            f"The effect of {sweep.option} on the summed optimality gap (COG), on the share of "
            "pairs that come within 1% of their reference, and on the median solver calls for "
            "that, which are left out where most pairs never do. Bands span the seeds.",
        )
        for sweep in sweeps(section)
    }


def render(figure: Figure, kind: str) -> bytes:
    """As a png, or as a pdf with real fonts."""
    with rc_context({"pdf.fonttype": 42}):
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=130, metadata=undated)
    return buffer.getvalue()

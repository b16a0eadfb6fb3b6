"""Prints the result of `run` or `evaluate`."""

import math
from typing import TYPE_CHECKING

from engiopt_flow.cli.display import print_table, say
from engiopt_flow.results.published import comparable_result, departures
from engiopt_flow.results.rows import OVERWEIGHT_SHARE, ROWS, Row, describe_pairs, figure, number
from engiopt_flow.system import storage

if TYPE_CHECKING:
    from engiopt_flow.harness.evaluate import Result

_PAPERS = {
    "cog": "COG",
    "cog_with_start": "COG\nt >= 0",
    "fog": "FOG",
    "mmd": "MMD",
    "dpp": "DPP",
    "violation": "volume\nerror",
}
_NAMED_CASES = 10


def print_result(result: "Result", as_json: bool) -> None:
    if as_json:
        paths = {"run_dir": str(result.run_dir), "picture": str(result.picture)}
        print(storage.to_json(vars(result) | paths))
        return
    print()
    say(*_introduction(result))
    print()
    _print_savings(result)
    print()
    _print_papers_metrics(result)
    if notes := _notes(result):
        print()
        say(*notes)
    print(f"\nRun:     {result.run_dir}\nPicture: {result.picture}")


def _introduction(result: "Result") -> list[str]:
    record, settings, winner = result.record, result.record["settings"], result.selection["winner"]
    facts = [*departures(record), f"preset {record['preset']}", f"seed {record['seed']}"]
    if "backbone" in settings["options"]:
        facts.append(f"{settings['options']['backbone']} backbone")
    if "solver" in result.sampling:
        facts.append(f"{result.sampling['solver']} {result.sampling.get('steps') or ''}".strip())
    facts += [f"{settings['backend']} physics", settings["device"]]
    origin = f"{record['data']['train_rows']:,} training rows"
    if record["trained_elsewhere"]:
        origin = "The model was trained elsewhere"
    if winner and winner["epoch"]:
        origin += f"; epoch {winner['epoch']} selected"
    pairs = describe_pairs(result.split, result.trial, settings["protocol"]["pairs"])
    if samples := result.trial.get("samples"):
        pairs += f", each from the best of {samples} samples, whose simulations count as calls"
    return [
        f"{settings['generator']} on {settings['problem']}: {', '.join(facts)}",
        f"Data: {record['data']['note']}.",
        f"{origin}. Scored on {pairs}.",
    ]


def _rows(result: "Result") -> list[Row]:
    """Without those in which polish changed nothing."""

    def scores(row: Row) -> list[float]:
        return [result.rows[row.key][name] for name in ("cog_with_start", "mmd")]

    return [row for row in ROWS if not row.polished or scores(row) != scores(Row(row.source))]


def _print_savings(result: "Result") -> None:
    score, cold = result.record.get("maximizes"), result.costs["cold"]["median_calls"]
    lines = []
    for row in _rows(result):
        values = result.rows[row.key] | result.costs[row.key]
        saved, calls = cold - values["median_calls"], values["median_calls"]
        cells = [number(saved) if math.isfinite(saved) and row != Row("cold") else ""]
        cells += [figure("median_calls", calls), f"{values['reached_target']:.0%}"]
        cells += [
            figure(name, values[name]) if name in values else ""
            for name in ("seconds_to_target", "break_even", "diversity")
        ]
        cells += [number(-values["objective"])] * bool(score)
        lines.append([row.label(result.record["settings"]["generator"]), *cells])
    header = ["start", "calls\nsaved", "calls\nneeded", "reach\ntarget", "seconds\nneeded"]
    header += ["break\neven", "sample\nspread", *[str(score).replace("_", "\n")] * bool(score)]
    print_table(header, lines, fit=True)
    print()
    say(
        "The target is to come within 1% of the reference, a design that was optimized before. "
        'Calls and seconds are medians, and "never" means that half of the pairs or more miss it. '
        "Break even: the designs after which the time saved has paid for the data and training. "
        "Sample spread: how far two samples for one case differ, from 0 to 1."
        + " Polish meets the volume and undoes the optimizer's filter, at no solver call."
        * any(row.polished for row in _rows(result))
        + f" Higher is better for {score}, the mean of the results." * bool(score)
    )


def _print_papers_metrics(result: "Result") -> None:
    name = result.record["settings"]["generator"]
    shown = [metric for metric in _PAPERS if not math.isnan(result.rows["cold"][metric])]
    lines = [
        [row.label(name), *(number(result.rows[row.key][m]) for m in shown)]
        for row in _rows(result)
    ]
    if not result.trial and (
        paper := comparable_result(result.record, result.split, result.sampling)
    ):
        cells = [number(paper[metric][0]) if metric in paper else "" for metric in shown]
        lines.append([f"paper's {name} (published)", *cells])
    print_table(["start", *(_PAPERS[metric] for metric in shown)], lines, fit=True)
    print()
    say(
        "COG sums the gap to the reference over the optimizer's steps, and FOG is the last gap. "
        "MMD is how unlike the references the starts are, and DPP how varied. Lower is better, but "
        "for DPP."
    )


def _notes(result: "Result") -> list[str]:
    notes = []
    for row in _rows(result):
        metrics, label = result.rows[row.key], row.label(result.record["settings"]["generator"])
        if failed := metrics["failed"]:
            notes.append(f"{label}: {failed:.0f} refinements failed; each counts as infinite.")
        if (heavy := metrics["overweight"]) >= OVERWEIGHT_SHARE:
            notes.append(
                f"{label}: {heavy:.0%} of starts have excess material, which can flatter COG."
            )
    if "cases" in result.trial and "trained_on" not in result.trial:
        notes.append("It is not known whether the model trained on any of these cases.")
    if seen := [result.trial["names"][case] for case in result.trial.get("trained_on", [])]:
        more = f" and {len(seen) - _NAMED_CASES} more" * (len(seen) > _NAMED_CASES)
        notes.append(
            f"The model trained on {len(seen)} of these cases, which flatters it: "
            f"{', '.join(seen[:_NAMED_CASES])}{more}."
        )
    return notes

"""Prints the result of `run` or `evaluate`."""

from typing import TYPE_CHECKING

from engiopt_flow.cli.display import print_table
from engiopt_flow.results.metrics import METRICS
from engiopt_flow.results.published import comparable_result, departures
from engiopt_flow.results.rows import OVERWEIGHT_SHARE, ROWS, number
from engiopt_flow.system import storage

if TYPE_CHECKING:
    from engiopt_flow.harness.evaluate import Result

_HEADER = ("start", "COG", "COG\nt >= 0", "FOG", "MMD", "DPP", "volume\nerror", "calls to\ntarget")


def print_result(result: "Result", as_json: bool) -> None:
    if as_json:
        paths = {"run_dir": str(result.run_dir), "picture": str(result.picture)}
        print(storage.to_json(vars(result) | paths))
        return
    record, settings = result.record, result.record["settings"]
    name, winner = settings["generator"], result.selection["winner"]
    facts = [*departures(record), f"preset {record['preset']}", f"seed {record['seed']}"]
    if "backbone" in settings["options"]:
        facts.append(f"{settings['options']['backbone']} backbone")
    if "solver" in result.sampling:
        facts.append(f"{result.sampling['solver']} {result.sampling.get('steps') or ''}".strip())
    facts += [f"{settings['backend']} physics", settings["device"]]
    print(f"\n{name} on {settings['problem']}: {', '.join(facts)}")
    origin = f"{record['data']['train_rows']:,} training rows"
    if record["trained_elsewhere"]:
        origin = "The model was trained elsewhere"
    if winner and winner["epoch"]:
        origin += f"; epoch {winner['epoch']} selected"
    print(f"Data: {record['data']['note']}.")
    pairs = "test" if result.split == "test" else "validation"
    print(f"{origin}. Scored on {settings['protocol']['pairs']} {pairs} pairs.\n")

    lines, notes = [], []
    for row in ROWS:
        metrics, label = result.rows[row.key], row.label(name)
        cells = [number(metrics[metric]) for metric in METRICS]
        cells[-1] += f" ({metrics['reached_target']:.0%})"
        lines.append([label, *cells])
        if metrics["failed"]:
            notes.append(
                f"{label}: {metrics['failed']:.0f} refinements failed; each counts as infinite."
            )
        if metrics["overweight"] >= OVERWEIGHT_SHARE:
            notes.append(
                f"{label}: {metrics['overweight']:.0%} of starts have excess material, "
                "which can flatter COG."
            )
    if paper := comparable_result(record, result.split, result.sampling):
        cells = [number(paper[m][0]) if m in paper else "" for m in METRICS]
        lines.append([f"paper's {name} (published)", *cells])
    print_table(_HEADER, lines)
    print(
        "\nLower is better, but for DPP. In brackets: the pairs that came within 1% of "
        "the reference."
    )
    print(*notes, f"Run:     {result.run_dir}", f"Picture: {result.picture}", sep="\n")

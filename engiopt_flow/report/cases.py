"""One CSV with every case of every row, for statistics of the user's own."""

import math
from collections.abc import Iterator
from typing import Any

from engiopt_flow.report.series import Entry, Section, describe_settings
from engiopt_flow.results.rows import records_csv


def _cases(entry: Entry) -> Iterator[dict[str, Any]]:
    cases, trial = entry.evaluation.histories(), entry.trial
    count, final = len(cases.objectives), cases.final_gaps()
    columns = {
        "reference_objective": cases.reference_objectives,
        "iog": cases.gaps_until(1)[:, 0],
        "cog": cases.cumulative_gaps(),
        "cog_with_start": cases.cumulative_gaps(first_step=0),
        "fog": final,
        "calls_to_target": cases.calls_to_target() + cases.start_calls,
        "failure": cases.failures,
    }
    if score := entry.run.get("maximizes"):
        columns[score] = -(final + cases.reference_objectives)
    conditions = dict(zip(entry.run["conditions"], cases.conditions.T, strict=True))
    for case in range(count):
        row = {"case": case + 1, "name": trial["names"][case] if "names" in trial else ""}
        row["trained_on"] = case in trial["trained_on"] if "trained_on" in trial else ""
        row |= {name: column[case].item() for name, column in columns.items()}
        yield row | {
            f"condition {name}": column[case].item() for name, column in conditions.items()
        }


def cases_csv(sections: list[Section]) -> str:
    """A target that was never reached leaves its calls empty."""
    rows = [
        {"problem": section.title, "split": section.split, "start": series.label}
        | {"sampling": describe_settings(series.sampling), "seed": seed}
        | {n: "" if isinstance(c, float) and math.isnan(c) else c for n, c in case.items()}
        for section in sections
        for series in section.series
        for seed, entry in sorted(series.entries.items())
        for case in _cases(entry)
    ]
    return records_csv(rows)

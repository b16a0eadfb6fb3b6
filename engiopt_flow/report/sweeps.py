"""Finds the options that were swept: those in which one generator's runs differ."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from engiopt_flow.report.series import Section, Series


@dataclass(frozen=True)
class Sweep:
    option: str
    curves: dict[str, list[tuple[Any, Series]]]
    """For each kind of start, the option's values in order, with their rows."""


def _value(series: Series, option: str) -> Any:
    run = series.first.run
    settings = run["settings"]["protocol"] | run["settings"]["options"]
    return (settings | {"train_rows": run["data"]["train_rows"]}).get(option)


def _in_order(points: list[tuple[Any, Series]]) -> list[tuple[Any, Series]]:
    if not all(type(value) in (int, float) for value, _ in points):
        points = [(str(value), series) for value, series in points]
    return sorted(points, key=lambda point: point[0])


def sweeps(section: Section) -> list[Sweep]:
    kinds: dict[str, list[Series]] = defaultdict(list)
    for series in section.headline():
        if series.row.source in ("model", "nearest") and "samples" not in series.first.trial:
            kinds[series.kind_title or series.kind].append(series)
    curves: dict[str, dict[str, list[tuple[Any, Series]]]] = defaultdict(dict)
    for kind, members in kinds.items():
        is_model = members[0].row.source == "model"
        changed = (
            {n for s in members for n in s.first.run["changed"]} if is_model else {"train_rows"}
        )
        swept = [n for n in sorted(changed) if len({str(_value(s, n)) for s in members}) > 1]
        for option in swept if is_model or "train_rows" in curves else ():
            families = defaultdict(list)
            for series in members:
                others = ", ".join(f"{n}={_value(series, n)}" for n in swept if n != option)
                families[f"{kind} ({others})" if others else kind].append(series)
            # Options that move together, as epochs may with the rows, make one curve.
            for name, family in (
                {kind: members} if len(families) == len(members) else families
            ).items():
                curves[option][name] = _in_order([(_value(s, option), s) for s in family])
    return [Sweep(option, found) for option, found in curves.items()]

"""The rows that a user asks a report for, in their order and under their names."""

from collections.abc import Sequence
from dataclasses import replace

from engiopt_flow.report.series import Section, Series
from engiopt_flow.system.errors import InputError, unknown


def published_label(series: Series, solver: str = "") -> str:
    return f"{series.first.run['settings']['generator']}{solver} (published)"


def _details(series: Series) -> str:
    """Such as " (train_rows=4)"."""
    return series.name.removeprefix(series.first.run["settings"]["generator"])


def choose_rows(sections: list[Section], rows: Sequence[str]) -> list[Section]:
    """Each of `rows` is a label, or LABEL=NAME. A label may itself hold an equals sign.

    A label such as "cfm (*)" stands for all of that generator's rows, and for their curve.
    """
    shown = [(section, series) for section in sections for series in section.headline()]
    labels = {series.label for _, series in shown}
    labels |= {published_label(series) for section, series in shown if section.published(series)}
    kinds = {f"{s.kind} (*)" for _, s in shown if s.kind != s.label}
    names: dict[str, str] = {}
    curves: dict[str, str] = {}
    for row in rows:
        ends = [end for end, character in enumerate(f"{row}=") if character == "="]
        end = next((end for end in ends[::-1] if row[:end].strip() in labels | kinds), None)
        if end is None:
            raise unknown("row", row, labels | kinds)
        label, name = row[:end].strip(), row[end + 1 :].strip()
        meant = {label: name or label}
        if label in kinds:
            curves[label.removesuffix(" (*)")] = name
            members = [series for _, series in shown if f"{series.kind} (*)" == label]
            meant = {s.label: f"{name}{_details(s)}" if name else s.label for s in members}
        if meant.keys() & names or set(meant.values()) & set(names.values()):
            raise InputError(f"--rows has {name or label!r} twice. Remove or rename one.")
        names |= meant
    found = []
    for section in sections:
        by_label = {series.label: series for series in section.headline()}
        kept = [replace(by_label[old], title=new) for old, new in names.items() if old in by_label]
        kept = [replace(series, kind_title=curves.get(series.kind, "")) for series in kept]
        titles = {series.name: series.title for series in kept if series.row == ("model", False)}
        further = [s for s in section.series if not s.main and s.row == ("model", False)]
        kept += [replace(s, title=titles[s.name]) for s in further if s.name in titles]
        found += [replace(section, series=kept, chosen=names)] * bool(kept)
    return found

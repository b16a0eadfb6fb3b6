"""engiopt report"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import working


@dataclass(frozen=True)
class Report:
    """Turn a folder of runs into one HTML page, and tables as CSV, Markdown and LaTeX."""

    runs: tyro.conf.Positional[Path]
    """The folder that holds the runs."""
    out: Path = Path("report")
    """Where the report goes. An earlier report there is replaced."""
    rows: tuple[str, ...] = ()
    """Only these rows, in this order. To rename one: "cfm + polish=Flow (ours)"."""


def main(arguments: Sequence[str]) -> None:
    own: Report = flags.parse("report", arguments, Report).main
    with working():
        from engiopt_flow.report.page import write_report

        page = write_report(own.runs, own.out, own.rows)
    print(f"Page:   {page}\nTables: {own.out / 'tables'}")
    print(f"Plots:  {own.out / 'figures'}\nCases:  {own.out / 'cases.csv'}")

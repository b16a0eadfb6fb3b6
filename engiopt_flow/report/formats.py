"""Tables as CSV, Markdown and LaTeX. Whatever a user named stays text in each."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from engiopt_flow.report.latex import latex_text
from engiopt_flow.report.tables import Cell, Figure, Table
from engiopt_flow.results.rows import csv_text, figure, number

_FLOAT_ROWS = 36


def text(cell: Cell) -> str:
    if not isinstance(cell, Figure):
        return "" if cell is None else str(cell)
    if not math.isnan(cell.low):
        return f"{number(cell.value)} [{number(cell.low)}, {number(cell.high)}]"
    return figure(cell.metric, cell.value) + (
        "" if math.isnan(cell.deviation) else f" ± {number(cell.deviation)}"
    )


def is_best(cell: Cell) -> bool:
    return isinstance(cell, Figure) and cell.best


def numeric_columns(table: Table) -> list[bool]:
    return [not isinstance(cell, str) for cell in table.rows[0]]


def to_csv(table: Table) -> str:
    """Numbers in full, with a column of their own for each deviation and interval end."""
    table = table.with_split()
    columns: list[list[object]] = []
    for heading, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        if not any(isinstance(cell, Figure) for cell in cells):
            columns.append([heading, *cells])
            continue
        for part in ("value", "deviation", "low", "high"):
            values = [getattr(cell, part, math.nan) for cell in cells]
            if part == "value" or not all(map(math.isnan, values)):
                name = heading if part == "value" else f"{heading} {part}"
                columns.append([name, *("" if math.isnan(value) else value for value in values)])
        if any(map(is_best, cells)):
            columns.append([f"{heading} best", *("yes" * is_best(cell) for cell in cells)])
    return csv_text(zip(*columns, strict=True))


def to_markdown(table: Table) -> str:
    def escaped(cell: Cell) -> str:
        if not isinstance(cell, str):
            return f"**{text(cell)}**" if is_best(cell) else text(cell)
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell.replace("\n", " "))

    table = table.for_reading().with_split()
    rule = ["--:" if numeric else "---" for numeric in numeric_columns(table)]
    lines = [table.header, rule, *([escaped(cell) for cell in row] for row in table.rows)]
    return f"{table.caption}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _formula(written: str) -> str:
    formula = re.sub(r"(?<=\d)e(-?\d+)", r"{\\times}10^{\1}", written)
    for plain, symbol in (("±", r"\pm"), ("inf", r"\infty"), ("n/a", r"\mathrm{n/a}")):
        formula = formula.replace(plain, symbol)
    return written if written == "never" else f"${formula}$"


def _stacked(lines: list[str], side: str) -> str:
    """One cell of several lines, which keeps a table narrow enough to read on a page."""
    if len(lines) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _latex_cell(cell: Cell, side: str, width: int, stack: bool) -> str:
    if not isinstance(cell, Figure):
        lines = textwrap.wrap(text(cell), width, break_long_words=False)
        return _stacked([latex_text(line) for line in lines], side)
    value, _, spread = text(cell).partition(" ")
    first = rf"{{\boldmath{_formula(value)}}}" if cell.best else _formula(value)
    rest = [rf"{{\scriptsize{_formula(spread)}}}"] * bool(spread)
    return _stacked([first, *rest], side) if stack else r"\,".join([first, *rest])


def _float(table: Table, title: str, rows: list[list[Cell]], label: str) -> list[str]:
    """One section's rows, with their remarks as footnotes."""
    stack = max(sum(isinstance(cell, Figure) for cell in row) for row in rows) > 3
    has_remarks = table.header[-1] == "remarks"
    columns = slice(1, -1 if has_remarks else None)
    sides = ["r" if numeric else "l" for numeric in numeric_columns(table)][columns]
    notes = list(dict.fromkeys(text(row[-1]) for row in rows if has_remarks and row[-1]))

    def line(row: Sequence[Cell], width: int) -> str:
        cells = [
            _latex_cell(c, side, width, stack) for c, side in zip(row[columns], sides, strict=True)
        ]
        if row[-1] in notes:
            cells[0] += f"$^{{{notes.index(text(row[-1])) + 1}}}$"
        return " & ".join(cells) + r" \\"

    caption = f"{table.sections[title].setting}. " + re.sub(r"^Table .[.] ", "", table.caption)
    return [
        r"\begin{table}[htbp]",
        rf"\centering\caption{{{latex_text(caption)}}}",
        rf"\label{{tab:{label}}}\smallskip",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.72\textheight}",
        rf"\begin{{tabular}}{{{''.join(sides)}}}",
        *(r"\toprule", line(table.header, 9), r"\midrule"),
        *(line(row, 30) + r" \addlinespace" * (stack and row is not rows[-1]) for row in rows),
        *(r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}"),
        r"\par\smallskip\raggedright\footnotesize",
        *(rf"$^{{{number}}}${latex_text(note)}\par" for number, note in enumerate(notes, 1)),
        r"\end{table}",
    ]


def to_latex(table: Table) -> str:
    """A float for each section, for \\input. They need the packages booktabs and adjustbox."""
    lines = [r"% Needs \usepackage{booktabs,adjustbox}"]
    for place, (title, rows) in enumerate(groupby(table.rows, lambda row: text(row[0])), 1):
        own = replace(table, rows=list(rows)).for_reading()
        for part, first in enumerate(range(0, len(own.rows), _FLOAT_ROWS), 1):
            label = table.name + f"-{place}" * (place > 1) + f"-part{part}" * (part > 1)
            lines += _float(own, title, own.rows[first : first + _FLOAT_ROWS], label)
            # LaTeX holds only so many floats that it has not placed.
            lines += [r"\clearpage"] * (len(own.rows) > _FLOAT_ROWS)
    return "\n".join(lines) + "\n"


def latex_figure(stem: str, caption: str) -> str:
    """A float for the PDF at `stem`, which is relative to the report's folder."""
    name, caption = stem.rpartition("/")[2], re.sub(r"^Figure .[.] ", "", caption)
    lines = [
        r"% Needs \usepackage{graphicx}, and \graphicspath{{PATH/TO/REPORT/}}",
        r"\begin{figure}[htbp]",
        r"\centering\includegraphics[width=\linewidth, height=0.7\textheight, keepaspectratio]"
        f"{{{stem}.pdf}}",
        rf"\caption{{{latex_text(caption)}}}\label{{fig:{name}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"

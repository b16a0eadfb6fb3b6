"""Tables as CSV, Markdown and LaTeX. Whatever a user named stays text in each."""

import math
import re

from engiopt_flow.report.tables import Cell, Figure, Table
from engiopt_flow.runs.rows import csv_text, number

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " ",
}


def text(cell: Cell) -> str:
    if not isinstance(cell, Figure):
        return "" if cell is None else str(cell)
    if not math.isnan(cell.low):
        return f"{number(cell.value)} [{number(cell.low)}, {number(cell.high)}]"
    return number(cell.value) + (
        "" if math.isnan(cell.deviation) else f" ± {number(cell.deviation)}"
    )


def numeric_columns(table: Table) -> list[bool]:
    return [not isinstance(cell, str) for cell in table.rows[0]]


def to_csv(table: Table) -> str:
    """Numbers in full, with a column of their own for each deviation and interval end."""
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
    return csv_text(zip(*columns, strict=True))


def to_markdown(table: Table) -> str:
    def escaped(cell: Cell) -> str:
        if not isinstance(cell, str):
            return text(cell)
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell.replace("\n", " "))

    rule = ["--:" if numeric else "---" for numeric in numeric_columns(table)]
    lines = [table.header, rule, *([escaped(cell) for cell in row] for row in table.rows)]
    return f"{table.caption}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(cell: Cell) -> str:
    if not isinstance(cell, Figure):
        return text(cell).translate(str.maketrans(_LATEX))
    formula = re.sub(r"(?<=\d)e(-?\d+)", r"{\\times}10^{\1}", text(cell))
    for plain, symbol in (
        ("±", r"\pm"),
        ("inf", r"\infty"),
        ("n/a", r"\mathrm{n/a}"),
        (" [", r"\;["),
    ):
        formula = formula.replace(plain, symbol)
    return f"${formula}$"


def to_latex(table: Table) -> str:
    """A float for \\input. It needs the packages booktabs and adjustbox."""
    head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [table.header, *table.rows])
    alignment = "".join("r" if numeric else "l" for numeric in numeric_columns(table))
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table}",
        rf"\centering\caption{{{_latex(re.sub(r'^Table .[.] ', '', table.caption))}}}",
        rf"\label{{tab:{table.name}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"

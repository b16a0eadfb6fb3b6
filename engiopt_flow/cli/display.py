"""What a person sees: progress on stderr, and results on stdout."""

import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from engiopt_flow.system import progress

WIDTH = 80
_LOG_EVERY_SECONDS = 10


def _console(stderr: bool = False) -> Console:
    # No markup, so that a user's names and paths stay text.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


@contextmanager
def bar(label: str, total: int, done: int) -> Iterator[progress.Advance]:
    console = _console(stderr=True)
    columns = (
        TextColumn("{task.description:<38}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    # A long window, since one epoch of the paper's U-Net can take an hour.
    bars = Progress(*columns, console=console, speed_estimate_period=1e6, refresh_per_second=4)
    with bars:
        task = bars.add_task(label, total=total, completed=done)
        bars.advance(task, 0)
        logged_at = time.monotonic()

        def advance(steps: int) -> None:
            nonlocal logged_at
            bars.advance(task, steps)
            # A log file shows no live bar, so it gets a line now and then.
            due = time.monotonic() - logged_at > _LOG_EVERY_SECONDS
            if due and not console.is_terminal and not bars.finished:
                console.print(bars.make_tasks_table(bars.tasks))
                logged_at = time.monotonic()

        def describe(text: str, of_stage: bool) -> None:
            # With several cases side by side, no one case's detail is the bar's.
            bars.update(task, description=f"{label}, {text}" if of_stage or total == 1 else label)
            advance(0)

        with progress.details_to(describe):
            yield advance


@contextmanager
def working() -> Iterator[None]:
    """Show progress, and keep whatever a plugin prints off stdout."""
    with progress.notices_on_stderr(), progress.shown_by(bar), redirect_stdout(sys.stderr):
        yield


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, fit: bool = False
) -> None:
    """The first `left` columns are text. A wide table overflows and is never cut short.

    With `fit` it keeps to 80 columns, and the first one's text wraps if it must.
    """
    rows = list(rows)
    cells = zip(header, *rows, strict=False)
    widths = [max(len(line) for cell in column for line in cell.split("\n")) for column in cells]
    is_tight = fit and sum(widths) + 2 * (len(widths) - 1) > WIDTH
    room = max(WIDTH - sum(widths[1:]) - len(widths) + 1, 12) if is_tight else None
    table = Table(
        box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, int(not is_tight), 0, 0), show_edge=False
    )
    for index, heading in enumerate(header):
        width, side = None if index else room, "left" if index < left else "right"
        table.add_column(heading, justify=side, max_width=width, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*row)
    console = _console()
    console.width = 100_000
    console.print(table)


def say(*paragraphs: str) -> None:
    for text in paragraphs:
        print(textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False))

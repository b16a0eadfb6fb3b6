"""How the library reports progress. It is silent unless a display is installed."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int, int], AbstractContextManager[Advance]]

log = logging.getLogger("engiopt_flow")


def silent(*_stage: object) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _steps: None)


_display: ContextVar[Display] = ContextVar("display", default=silent)
_detail: ContextVar[Callable[[str, bool], None]] = ContextVar("detail", default=lambda *_: None)


def stage(label: str, total: int, done: int = 0) -> AbstractContextManager[Advance]:
    """One bar. Call the value that it gives with the number of steps just finished."""
    return _display.get()(label, total, done)


def detail(text: str, of_stage: bool = False) -> None:
    """Say how far one long step of the current bar has come, or how the whole stage fares."""
    _detail.get()(text, of_stage)


@contextmanager
def details_to(listener: Callable[[str, bool], None]) -> Iterator[None]:
    token = _detail.set(listener)
    try:
        yield
    finally:
        _detail.reset(token)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def notices_on_stderr() -> Iterator[None]:
    log.addHandler(handler := _Notices())
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)


def shows_notices() -> bool:
    return any(isinstance(handler, _Notices) for handler in log.handlers)

"""Notices the files that a plugin reads, so that changing one does not bring back an old result."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from engiopt_flow.plugins.origin import PACKAGE, is_installed_file, top_level
from engiopt_flow.system import storage

Listener = Callable[[str, str | None], None]
"""Gets a file that was read and its checksum, or a file that was written and None."""

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
_watch: ContextVar[tuple[Listener, float, str, set[str]] | None] = ContextVar("watch", default=None)


def changed(checksums: Mapping[str, str]) -> dict[str, str]:
    """The files that no longer have those checksums, with their new ones."""
    now = {file: storage.file_checksum(Path(file)) for file in checksums}
    return {file: checksum for file, checksum in now.items() if checksum != checksums[file]}


@contextmanager
def watching(listener: Listener, plugin: str = "") -> Iterator[None]:
    """Report what a user's code opens, and that of the installed package `plugin`."""
    _install()
    token = _watch.set((listener, time.time(), plugin, set()))
    try:
        yield
    finally:
        _watch.reset(token)


@cache
def _install() -> None:
    sys.addaudithook(_on_event)


def _is_for_user(frame: FrameType | None, file: str, plugin: str) -> bool:
    while frame is not None:
        top, source = top_level(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if top == PACKAGE or (source.startswith("<frozen importlib") and not file.endswith(".py")):
            return False
        if top == plugin or not (source.startswith("<frozen") or is_installed_file(source)):
            return True
        frame = frame.f_back
    return False


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (watch := _watch.get()) is None or isinstance(arguments[0], int):
        return
    listener, started, plugin, settled = watch
    file, is_write = os.fsdecode(arguments[0]), arguments[2] & (os.O_WRONLY | os.O_RDWR)
    with suppress(ValueError):
        file = source_from_cache(file) if file.endswith(".pyc") and not is_write else file
    if file.startswith(_SYSTEM_FOLDERS) or is_installed_file(file):
        return
    if not _is_for_user(sys._getframe(1), file, plugin):
        return
    token = _watch.set(None)
    try:
        if is_write:
            listener(file, None)
        elif file not in settled and Path(file).is_file() and Path(file).stat().st_mtime <= started:
            listener(file, storage.file_checksum(Path(file)))
        settled.add(file)
    finally:
        _watch.reset(token)

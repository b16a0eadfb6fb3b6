"""Notices the files that a plugin reads, so that changing one does not bring back an old result."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from threading import get_ident
from types import FrameType
from typing import Any

from engiopt_flow.plugins.origin import PACKAGE, is_installed_file, top_level
from engiopt_flow.system import storage

Listener = Callable[[str, str | None], None]
"""Gets a file or folder that was read and its checksum, or a file that was written and None."""

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
_IMPORTS_FOR_A_PLUGIN = ("import_name", "lend", "exec_module")
_LISTERS = ("os", "glob", "pathlib")
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_inside_listener: ContextVar[bool] = ContextVar("inside_listener", default=False)


@dataclass(eq=False)
class _Watch:
    listener: Listener
    plugin: str
    started: float = field(default_factory=time.time)
    thread: int = field(default_factory=get_ident)
    seen: dict[str, str | None] = field(default_factory=dict)


_watches: list[_Watch] = []
_read_earlier: dict[type | None, dict[str, str | None]] = {}


def _checksum(path: Path) -> str:
    with suppress(OSError):
        return storage.fingerprint(sorted({p.name for p in path.iterdir()} - {"__pycache__"}), 16)
    return storage.file_checksum(path)


def changed(checksums: Mapping[str, str]) -> dict[str, str]:
    """The files that no longer have those checksums, with their new ones."""
    now = {file: _checksum(Path(file)) for file in checksums}
    return {file: checksum for file, checksum in now.items() if checksum != checksums[file]}


@contextmanager
def watching(listener: Listener, owner: type | None = None) -> Iterator[None]:
    """Report what a user's code opens or lists, and that of the package of the class `owner`."""
    _install()
    _watches.append(watch := _Watch(listener, top_level(owner.__module__) if owner else ""))
    try:
        yield
    finally:
        _watches.remove(watch)
        if owner and watch.plugin != PACKAGE:
            # What it read earlier in this process, it may still hold in a cache.
            earlier = _read_earlier.setdefault(owner, {})
            for file in earlier.keys() - watch.seen.keys():
                listener(file, earlier[file])
            earlier |= watch.seen


@cache
def _install() -> None:
    sys.addaudithook(_on_event)


def _is_for_user(frame: FrameType | None, file: str, watch: _Watch, is_listing: bool) -> bool:
    if get_ident() != watch.thread and watch.plugin == PACKAGE:
        return False
    while frame is not None:
        top, source = top_level(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if source.startswith("<frozen importlib") and not file.endswith(".py"):
            return False
        if top == PACKAGE:
            if frame.f_code.co_name not in _IMPORTS_FOR_A_PLUGIN:
                return False
        elif top == watch.plugin or not (source.startswith("<frozen") or is_installed_file(source)):
            return True
        elif is_listing and top not in _LISTERS:  # libraries search folders for their own ends
            return False
        frame = frame.f_back
    return get_ident() != watch.thread  # a pool's thread does not show whom it works for


def _was_written_since(path: Path, moment: float) -> bool:
    """A time in the future comes from another machine's clock, and says nothing."""
    with suppress(OSError):
        return path.is_file() and moment < path.stat().st_mtime <= time.time()
    return False


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in ("open", "os.listdir", "os.scandir"):
        return
    if isinstance(arguments[0], int) or _inside_listener.get():
        return
    file = str(Path(os.fsdecode(arguments[0] or ".")).absolute())
    is_write = event == "open" and arguments[2] & _WRITES
    with suppress(ValueError):
        file = source_from_cache(file) if file.endswith(".pyc") and not is_write else file
    if file.startswith(_SYSTEM_FOLDERS):
        return
    token = _inside_listener.set(True)
    try:
        for watch in list(_watches):
            is_library = is_installed_file(file) and watch.plugin not in Path(file).parts
            if is_library or not _is_for_user(sys._getframe(1), file, watch, event != "open"):
                continue
            if is_write:
                watch.seen[file] = None
                watch.listener(file, None)
            elif file not in watch.seen:
                watch.seen[file] = None
                if not _was_written_since(Path(file), watch.started):
                    watch.seen[file] = _checksum(Path(file))
                    watch.listener(file, watch.seen[file])
    finally:
        _inside_listener.reset(token)

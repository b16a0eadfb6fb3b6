"""Compiled functions whose cache can cost time, but never a run or a result.

numba's own store stops at a damaged file or a full disk, notices edits of only one source file,
and numbers its files through an index that two compiling workers can write at once.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import EngioptError


@cache
def _build() -> str:
    """All that a kernel depends on, beside its signature and the processor."""
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{storage.checksum(sources)} {numba.__version__} {sys.version}"


@cache
def _announce_compiling() -> None:
    progress.log.info("Compiling this problem's physics. It is done once, in under a minute.")


class _Files:
    """One checksummed file for each key, in place of numba's index."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = Path(folder), name

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._name}-{storage.checksum(f'{key} {_build()}'.encode())}.nbc"

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            checksum, _, content = self._path(key).read_bytes().partition(b"\n")
            if checksum == storage.checksum(content).encode():
                return pickle.loads(content)
        _announce_compiling()
        return None

    def save(self, key: Any, kernel: Any) -> None:
        content = dumps(kernel)
        with suppress(EngioptError):
            storage.write_bytes(
                self._path(key), f"{storage.checksum(content)}\n".encode() + content
            )


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached wherever numba finds a folder to write to."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # there is no such folder
            store = FunctionCache(function)
            store._cache_file = _Files(store.cache_path, function.__name__)
            compiled._cache = store
        return compiled

    return decorate

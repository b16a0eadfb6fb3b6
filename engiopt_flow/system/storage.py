"""Files that are either whole or absent, and that say which format they are in."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import DISK_ADVICE, DamagedFileError, EngioptError, InputError

FORMAT = 1
_PARTIAL = ".partial"


def cache_folder() -> Path:
    chosen = os.environ.get("ENGIOPT_FLOW_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("engiopt-flow")).expanduser().resolve()


def make_folder(folder: Path, setting: str) -> None:
    """Create a folder, or say which `setting` chooses another one."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(13, "Permission denied")
    except OSError as error:
        raise InputError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another with {setting}."
        ) from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write beside the target and then replace it, so that a reader never sees half a file."""
    with _replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        os.replace(partial, path)
    except OSError as error:
        raise EngioptError(f"Cannot write {path}: {error.strerror}. {DISK_ADVICE}") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed writer left below a folder. Call it only while holding its lock."""
    for leftover in folder.rglob(f".{'[0-9a-f]' * 12}{_PARTIAL}"):
        leftover.unlink()


@contextmanager
def exclusive(lock_folder: Path, guarded: Path) -> Iterator[None]:
    """Keep other processes out. The system frees the lock when its holder ends, however it ends."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise EngioptError(
            f"Another process is already working in {guarded}. Wait for it to finish or stop it; "
            "repeating this command then carries on from where it was."
        ) from None
    try:
        yield
    finally:
        lock.release()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_checksum(path: Path) -> str:
    """The same for a file of any size, and empty if there is none to read."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def fingerprint(value: Any, length: int = 8) -> str:
    """The same for plain data."""
    return checksum(json.dumps(value, sort_keys=True).encode())[:length]


def slug(text: str) -> str:
    """Text that is safe as a file name on every system. Different texts stay different."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip(".")[:48]
    return safe if safe == text else f"{safe}-{fingerprint(text)}"


def _damaged(path: Path) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is damaged. Repeat the command that made it, and it is made again."
    )


def check_format(path: Path, version: Any) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path} is in format {version}, from a newer release. Upgrade to open it."
        )


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON. Numbers that it lacks become "Infinity", "-Infinity" and "NaN"."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=str), indent=indent)


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    write_bytes(path, f"{to_json({'format': FORMAT, **record})}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(path, record.pop("format"))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(path) from error
    return record


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An npz file. Its checksums reveal damage, so it needs no slow flush to the disk."""
    with _replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, format=FORMAT, **arrays)


def read_arrays(path: Path, *names: str, but: tuple[str, ...] = ()) -> dict[str, Array]:
    """The named arrays, or else all of them `but` some."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            check_format(path, archive["format"])
            return {name: archive[name] for name in names or archive.keys() - {"format", *but}}
    except (InputError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile and numpy raise many kinds on damaged bytes
        raise _damaged(path) from error

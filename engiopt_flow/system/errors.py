"""The failures that are reported as one message, with no traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any


class EngioptError(Exception):
    """A failure whose message names the cause and the remedy. The command exits with 1."""


class InputError(EngioptError, ValueError):
    """The caller's input is wrong. The command exits with 2."""


class DamagedFileError(EngioptError):
    """A file that this package wrote no longer reads."""


DISK_ADVICE = (
    "Finished work is kept: free some space or check the folder's permissions, then repeat the "
    "command."
)
_DISK_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


def explain(error: Exception) -> str:
    """The message for a user. A full disk can stop any library's write, not only ours."""
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return f"{error}. {DISK_ADVICE}"
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use a coarser --shape, less data or fewer --workers."
    return str(error) if isinstance(error, EngioptError) else f"{type(error).__name__}: {error}"


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put the place of a fault before its message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`, with the likeliest correction."""
    names = sorted(known)
    likeness = {n: difflib.SequenceMatcher(None, n, str(name).lower()[:200]).ratio() for n in names}
    closest = max(names, key=likeness.__getitem__, default="")
    hint = f" Did you mean {closest!r}?" if likeness.get(closest, 0) >= 0.6 else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def require_within(lowest: float, highest: float, settings: object, *names: str) -> None:
    """Refuse any of the named attributes that is set and outside the range."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not lowest <= value <= highest:
            bound = f"most {highest:,.15g}" if value > highest else f"least {lowest:g}"
            raise InputError(f"{name} must be at {bound}, not {value}.")


def check_seed(seed: Any, bits: int = 31) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**bits:
        raise InputError(f"The seed must be a whole number from 0 to 2**{bits} - 1, not {seed!r}.")
    return int(seed)

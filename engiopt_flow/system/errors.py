"""The failures that are reported as one message, with no traceback."""

import difflib
import errno
from collections.abc import Iterable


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
    return str(error) if isinstance(error, EngioptError) else f"{type(error).__name__}: {error}"


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`, with the likeliest correction."""
    names = sorted(known)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def require_at_least(minimum: float, settings: object, *names: str) -> None:
    """Refuse any of the named attributes that is set and below `minimum`."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not minimum <= value < float("inf"):
            raise InputError(f"{name} must be at least {minimum:g} and finite, not {value}.")

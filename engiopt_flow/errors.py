"""The failures that are reported as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class EngioptError(Exception):
    """A failure whose message names the cause and the remedy. The command exits with 1."""


class InputError(EngioptError, ValueError):
    """The caller's input is wrong. The command exits with 2."""


class DamagedFileError(EngioptError):
    """A file that this package wrote no longer reads."""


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

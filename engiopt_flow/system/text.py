"""Reads the text files that users write, within limits that keep parsing quick."""

import tomllib
from pathlib import Path
from typing import Any

from engiopt_flow.system.errors import InputError

MAX_TOML_BYTES = 1_000_000
MAX_DEPTH = 20
_MAX_KEY_WORK = 10_000_000


def read_text(path: Path, limit: int, save_as: str = "UTF-8") -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise InputError(f"{path} is past the limit of {limit // 10**6} MB. Split it.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "{save_as}".') from error


def _depth(value: Any, limit: int) -> int:
    """How deeply lists and tables nest, counted up to `limit`."""
    if not isinstance(value, dict | list) or not limit:
        return 0
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max((_depth(item, limit - 1) for item in inner), default=0)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    # The parser's time and memory grow with the square of a dotted key's length.
    dots = [line.count(".") * (line.lstrip()[:1] != "#") for line in text.split("\n")]
    if max(dots) * (sum(dots) + len(dots)) > _MAX_KEY_WORK:
        raise InputError(
            f"{path}, line {dots.index(max(dots)) + 1}: {max(dots):,} dots are past the limit for "
            "one line of this file. Shorten the key, or break the list into lines."
        )
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    except RecursionError:
        document = None
    if document is None or _depth(document, MAX_DEPTH + 1) > MAX_DEPTH:
        raise InputError(f"{path} nests past the limit of {MAX_DEPTH} levels. Flatten it.")
    return document

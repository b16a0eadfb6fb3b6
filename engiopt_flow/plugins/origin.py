"""Tells a user's code, which changes between runs, from this package's and from libraries."""

import sys
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

PACKAGE = __name__.partition(".")[0]


def top_level(module: object) -> str:
    return str(module).partition(".")[0]


@cache
def is_installed_file(file: str) -> bool:
    """Whether it belongs to Python, or to a package that was installed by copying."""
    path = Path(file)
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(
        path.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")
    )


def location(module: object) -> str | None:
    """The file or folder of a module's top-level package, without importing it."""
    top = top_level(module)
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return getattr(sys.modules.get(top), "__file__", None)
    return next(iter(spec.submodule_search_locations or []), spec.origin) if spec else None


def is_library(module: object) -> bool:
    if top_level(module) == "__main__":
        return False
    place = location(module)
    return place is not None and (place in ("built-in", "frozen") or is_installed_file(place))

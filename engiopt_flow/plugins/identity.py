"""A digest of the source code behind a class, so that an edit never reuses an old result."""

import ast
import hashlib
import sys
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_OWN_ROOT = Path(__file__).resolve().parent


def _local_imports(path: Path, tree: ast.AST, root: Path, package: str | None) -> list[Path]:
    """The files under `root` that a module imports, within `package` if it has one."""
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1] if node.level else root
            module = node.module or ""
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
        else:
            continue
        for name in names:
            stem = base.joinpath(*name.split("."))
            if package is None or stem.is_relative_to(root / package):
                found += [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]
    # Our own __init__ names the whole API, which says nothing about one class.
    return [file for file in found if file.is_file() and file != _OWN_ROOT / "__init__.py"]


@cache
def source_digest(cls: type) -> str:
    """Covers the modules of a class and its bases, and what they import from their own project.

    Comments and layout do not count. A class with no file, as in a notebook, counts by its code
    objects. The digest is taken once, so that it describes the code that is loaded.
    """
    texts = [cls.__qualname__]
    seen: set[Path] = set()
    for base in cls.__mro__:
        top = base.__module__.partition(".")[0]
        if top in sys.stdlib_module_names:
            continue
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if file is None or not Path(file).is_file():
            texts.append(str(_describe(base, base.__module__, set())))
            continue
        path = Path(file).resolve()
        root = path.parents[base.__module__.count(".") + (path.name == "__init__.py")]
        # A module that was installed alone has all of site-packages for neighbours.
        alone = path.parent == root and root.name not in ("site-packages", "dist-packages")
        texts += _sources(path, root, None if alone else top, seen)
    return _hash(texts)


def file_digest(path: Path) -> str:
    """Covers a file as it is now, and the modules beside it that it imports."""
    return _hash(_sources(path, path.parent, None, set()))


def _sources(first: Path, root: Path, package: str | None, seen: set[Path]) -> list[str]:
    texts, queue = [], [first]
    while queue:
        path = queue.pop()
        if path not in seen:
            seen.add(path)
            tree = ast.parse(path.read_bytes(), path)
            texts.append(ast.unparse(tree))
            queue += _local_imports(path, tree, root, package)
    return texts


def _hash(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(sorted(texts)).encode()).hexdigest()[:16]


def _describe(value: Any, module: str, seen: set[int]) -> Any:
    """Code and constants, with what they use of their own module, without addresses or files."""
    if isinstance(value, int | float | str | bytes | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest() if value.dtype != object else ""
    if isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, tuple):
        parts = list(value)
    elif id(value) in seen or getattr(value, "__module__", module) != module:
        return ""
    else:
        seen.add(id(value))
        parts = _parts(value)
    return [_describe(part, module, seen) for part in parts]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        codes = [value.__code__]
        names: list[str] = []
        for code in codes:
            names += code.co_names
            codes += [item for item in code.co_consts if isinstance(item, CodeType)]
        used = [value.__globals__.get(name) for name in names]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used, *cells]
    if isinstance(value, type):
        return [item for item in vars(value).items() if item[0] != "__firstlineno__"]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list):
        return value
    return [getattr(value, name, None) for name in ("fget", "__func__")]

"""A digest of the source code behind a class, so that an edit never reuses an old result."""

import ast
import hashlib
import sys
from functools import cache
from pathlib import Path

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
    texts, seen = [cls.__qualname__], set()
    for base in cls.__mro__:
        top = base.__module__.partition(".")[0]
        if top in sys.stdlib_module_names:
            continue
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if file is None or not Path(file).is_file():
            texts.append(_describe(base))
            continue
        path = Path(file).resolve()
        root = path.parents[base.__module__.count(".") + (path.name == "__init__.py")]
        # A module that was installed alone has all of site-packages for neighbours.
        alone = path.parent == root and root.name not in ("site-packages", "dist-packages")
        queue = [path]
        while queue:
            path = queue.pop()
            if path not in seen:
                seen.add(path)
                tree = ast.parse(path.read_bytes())
                texts.append(ast.unparse(tree))
                queue += _local_imports(path, tree, root, None if alone else top)
    return hashlib.sha256("\0".join(sorted(texts)).encode()).hexdigest()[:16]


def _describe(value: object) -> str:
    """Code and constants as text, without addresses or file names."""
    if isinstance(value, type):
        public = [item for item in vars(value).items() if not item[0].startswith("_abc")]
        return str([(name, _describe(member)) for name, member in public])
    code = getattr(getattr(value, "__func__", value), "__code__", value)
    if hasattr(code, "co_code"):
        return str([code.co_code, code.co_names, [_describe(item) for item in code.co_consts]])  # type: ignore[attr-defined]
    return repr(value) if isinstance(value, int | float | str | tuple) else ""

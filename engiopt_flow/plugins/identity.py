"""A digest of a class's code and state, so that a run is reused only when both are the same.

A user's class counts by value: its code and everything that the code can reach, as they are in
memory now, and the source of the modules they come from. A built-in class counts by its source.
"""

import ast
import dis
import hashlib
import io
import re
import sys
import threading
import uuid
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from engiopt_flow.core.generator import uniform_designs
from engiopt_flow.core.task import Task
from engiopt_flow.plugins import inputs
from engiopt_flow.plugins.origin import PACKAGE, is_library, location, top_level
from engiopt_flow.system import progress, storage

_METHOD_PACKAGES = ("generators", "networks", "tasks", "parts", "physics")
"""The rest of this package is the harness, which has a revision number of its own."""
_FOUNDATIONS = ("torch", "numpy", "scipy", "numba", "diffusers", "torchdiffeq")
"""An upgrade of these changes only round-off, so it retrains nothing."""
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__dataclass_fields__", "__static_attributes__", "_abc_impl"),
    # Derived from the other members, with addresses or a cache in them.
    *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    *("__pydantic_parent_namespace__", "__hash__", "_value2member_map_"),
}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), threading.local, WeakKeyDictionary)


class _WithoutWording(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Raise(self, node: ast.Raise) -> Any:
        return ast.Raise()


def _essence(content: bytes) -> str:
    """Source without comments, layout, docstrings and the messages of errors."""
    try:
        return ast.unparse(_WithoutWording().visit(ast.parse(content)))
    except (SyntaxError, ValueError):  # it is being edited, or is machine code
        return storage.checksum(content)


@cache
def _own_digest(module: str) -> str:
    """Covers one of this package's modules and what it imports. Taken once, as it was loaded."""
    root, texts, queue = Path(__file__).parents[2], {}, [module]
    for name in queue:
        file = root.joinpath(*name.split(".")).with_suffix(".py")
        if name not in texts and file.is_file():
            texts[name] = _essence(file.read_bytes())
            wanted = rf"from ({PACKAGE}\.(?:{'|'.join(_METHOD_PACKAGES)})\S*) import (.*)"
            for base, names in re.findall(wanted, texts[name]):
                queue += [base, *(f"{base}.{member}" for member in names.split(", "))]
    return storage.fingerprint(texts, 16)


@cache
def _library_digest(top: str) -> str:
    if top in sys.stdlib_module_names or top in _FOUNDATIONS:
        return top
    place = Path(location(top) or "")
    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return storage.fingerprint([storage.file_checksum(file) for file in files], 16)


def _nested(code: CodeType) -> list[CodeType]:
    inner = [item for item in code.co_consts if isinstance(item, CodeType)]
    return [code, *(found for item in inner for found in _nested(item))]


def _closure(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            contents.append(cell.cell_contents)
    return contents


class _Walk:
    """Feeds a hash with all that a value holds, and with no address, path or line number."""

    def __init__(self, plugins: set[str]) -> None:
        self.state = hashlib.sha256()
        self._is_users = cache(
            lambda top: top in plugins or not (top == PACKAGE or is_library(top))
        )
        self._seen: dict[int, tuple[int, Any]] = {}
        self._sources: set[str] = set()

    def visit(self, value: Any) -> None:
        if type(value) in (int, float, complex, bool, str, type(None), type(...)):
            self.state.update(f"{value!a},".encode())
        elif type(value) is bytes:
            self.state.update(hashlib.sha256(value).digest())
        elif id(value) in self._seen:
            self.state.update(f"@{self._seen[id(value)][0]},".encode())
        else:
            if not isinstance(value, tuple | frozenset):  # which of those are shared is chance
                self._seen[id(value)] = len(self._seen), value
            self.state.update(f"{type(value).__name__}(".encode())
            for part in self._parts(value):
                self.visit(part)
            self.state.update(b")")

    def _parts(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            # diffusers lists these names in the order of a set.
            is_unordered = any(type(v) is str and v == "_use_default_values" for v in value[:1])
            return [] if is_unordered else value
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, value.co_consts
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        return self._instance(value)

    def _home(self, module: str) -> Any:
        """What stands for the code of a module."""
        top = top_level(module)
        if self._is_users(top):
            return self._source(sys.modules.get(module))
        if top != PACKAGE:
            return module, _library_digest(top)
        return module if top_level(module.partition(".")[2]) == "core" else _own_digest(module)

    def _source(self, module: Any) -> list[Any]:
        """With that of the user's modules which it imported, since importing them ran them."""
        file = getattr(module, "__file__", None)
        if not file or file in self._sources or not Path(file).is_file():
            return []
        self._sources.add(file)
        kinds = ModuleType, type, FunctionType
        members = [item for item in list(vars(module).values()) if isinstance(item, kinds)]
        homes = [m.__name__ if isinstance(m, ModuleType) else m.__module__ for m in members]
        used = [name for name in homes if self._is_users(top_level(name))]
        # A package gains an attribute for each submodule that anyone happens to import.
        used = [name for name in used if not str(name).startswith(f"{module.__name__}.")]
        return [_essence(Path(file).read_bytes()), *map(self._source, map(sys.modules.get, used))]

    def _module(self, module: ModuleType) -> list[Any]:
        members = vars(module).items() if self._is_users(top_level(module.__name__)) else ()
        state = [(k, v) for k, v in members if k[:2] != "__" and not isinstance(v, ModuleType)]
        return [self._home(module.__name__), *state]

    def _class(self, cls: type) -> list[Any]:
        members = [item for item in vars(cls).items() if item[0] not in _BOOKKEEPING]
        found: Any = sys.modules.get(cls.__module__)
        for name in cls.__qualname__.split("."):
            found = getattr(found, name, None)
        is_fixed = found is cls or cls.__flags__ & 256  # importable, or an immutable C type
        if is_fixed and not self._is_users(top_level(cls.__module__)):
            # Only what the user has patched in.
            functions = [item for _, item in members if isinstance(item, FunctionType)]
            patched = top_level(cls.__module__) == PACKAGE and [
                item for item in functions if self._is_users(top_level(item.__module__))
            ]
            return [cls.__qualname__, self._home(cls.__module__), patched, cls.__bases__]
        return [cls.__name__, self._home(cls.__module__), cls.__bases__, *members]

    def _function(self, function: FunctionType) -> list[Any]:
        home = function.__globals__.get("__name__", "")
        if not self._is_users(top_level(home)):
            # A library's decorator holds the user's function. torch.compile's also holds caches.
            is_compiled = home.startswith("torch._") and hasattr(function, "__wrapped__")
            inner = function.__wrapped__ if is_compiled else _closure(function)  # type: ignore[attr-defined]
            return [function.__qualname__, self._home(home), inner]
        codes = _nested(function.__code__)
        names = [name for code in codes for name in code.co_names]
        if "globals" in names:
            names += [item for code in codes for item in code.co_consts if isinstance(item, str)]
        own = [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)]
        steps = [step for code in codes for step in dis.get_instructions(code)]
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used = [
            function.__globals__[name]
            for name in dict.fromkeys(names)
            if name in function.__globals__ and (name in read or "globals" in read)
        ]
        used += [*_closure(function), *self._imports(function, steps)]
        for item in used:  # `package.module.name` passes through modules that `_module` skips
            if isinstance(item, ModuleType) and self._is_users(top_level(item.__name__)):
                inner = [vars(item).get(name) for name in names]
                known = set(map(id, used))
                used += [m for m in inner if isinstance(m, ModuleType) and id(m) not in known]
        return [self._home(home), *own, *used]

    def _imports(self, function: FunctionType, steps: list[dis.Instruction]) -> list[Any]:
        """The modules that a function imports when it is called."""
        found = []
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            if not level.argval and not self._is_users(top_level(step.argval)):
                found.append(self._home(step.argval))
                continue
            with suppress(Exception):  # it may be optional; else it fails again when it is needed
                arguments = step.argval, function.__globals__, None, members.argval, level.argval
                found.append(getattr(function, "__builtins__")["__import__"](*arguments))  # noqa: B009
        return found

    def _instance(self, value: Any) -> list[Any]:
        from cloudpickle import Pickler

        kind = type(value)
        if isinstance(value, _STATELESS) or (hasattr(value, "fileno") and _is_output(value)):
            return []
        if not self._is_users(top_level(kind.__module__)):
            members = getattr(sys.modules.get(kind.__module__), "__dict__", {})
            # A library's own object, such as os.environ or the random state that the harness seeds.
            if names := [name for name, item in members.items() if item is value and name != "_"]:
                return [kind.__module__, min(names)]
            if "__wrapped__" in getattr(value, "__dict__", ()):
                return [value.__wrapped__]  # a cache or a compiler around a function
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            flat = value.detach().cpu().to_dense().contiguous().flatten()
            return [
                str(value.dtype),
                list(value.shape),
                flat.view(sys.modules["torch"].uint8).numpy(),
            ]
        if (kind.__module__, kind.__name__) == ("torch.jit", "ScriptFunction"):
            return [re.sub(r"#.*|___torch_mangle_\d+\.", "", str(value.inlined_graph))]
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, value.tobytes(), getattr(value, "mask", None)]
        if isinstance(value, cached_property):
            return [value.func]
        reducer = Pickler.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [kind, reduced]
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _is_output(value: Any) -> bool:
    is_file = isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO)
    return is_file and (value.closed or value.writable())


def code_digest(cls: type) -> str:
    """Equal only for equal code and state. Where that cannot be told, it is new each time."""
    plugins = [b for b in cls.__mro__ if any(top_level(a.__module__) == PACKAGE for a in b.__mro__)]
    tops = {top_level(base.__module__) for base in plugins}
    walk = _Walk(tops - {PACKAGE} - sys.stdlib_module_names)
    try:
        walk.visit(cls)
    except Exception as error:
        progress.log.warning(
            "%s holds something that cannot be compared with an earlier run (%s), so this is a new "
            "run. To resume runs, create that object in __init__.",
            cls.__name__,
            error,
        )
        return uuid.uuid4().hex[:16]
    return walk.state.hexdigest()[:16]


def task_digest(task: Task, code: str | None = None) -> str:
    """Its `code` digest, with the files that a user's task reads to simulate its first case."""
    kind, files = type(task), dict[str, str | None]()
    code = code or code_digest(kind)
    if top_level(kind.__module__) == PACKAGE:
        return code
    # Whatever fails here fails again where it is needed.
    with inputs.watching(files.__setitem__, kind), suppress(Exception):
        fresh = kind.restored(task.shape, "native", 1, **vars(task.options))
        case = fresh.spec.parse(fresh.recipe().conditions).take([0])
        fresh.simulate_batch(uniform_designs(fresh.spec, case), case)
    read = [checksum for file, checksum in sorted(files.items()) if checksum and file[-3:] != ".py"]
    return storage.fingerprint([code, read], 16) if read else code

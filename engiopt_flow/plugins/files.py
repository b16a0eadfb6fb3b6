"""Imports "file.py:Class", as the file and the modules beside it are now.

Each file gets a private package for itself and its neighbours. So the caller's own imports stay as
they are, and two files can each have a helper of the same name.
"""

import builtins
import copyreg
import importlib
import inspect
import multiprocessing
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from engiopt_flow.plugins import inputs
from engiopt_flow.plugins.origin import PACKAGE, is_library, location, top_level
from engiopt_flow.system import storage
from engiopt_flow.system.errors import EngioptError, InputError, unknown


class _Space:
    """One file's private package. It is also the loader of the neighbours that it lends."""

    def __init__(self, path: Path, name: str) -> None:
        self.folder, self.name, self.main = (
            path.parent,
            name,
            f"{name}.{path.stem.replace('.', '_')}",
        )
        self.checksums: dict[str, str] = {}
        """Of each file that importing it read."""
        self.outside: dict[str, str] = {}
        """The file of each of the user's other modules that it was the first to import."""

    def has(self, top: str) -> bool:
        if top == PACKAGE or not top.isidentifier():
            return False
        spec = PathFinder.find_spec(top, [str(self.folder)])
        # A bare folder is a package only if nothing else has its name.
        return spec is not None and not (is_library(top) if spec.origin else location(top))

    def import_name(
        self, name: str, scope: Any = None, _: Any = None, *rest: Any, **named: Any
    ) -> Any:
        """The `__import__` of its modules."""
        given = dict(zip(("fromlist", "level"), rest, strict=False)) | named
        members, level = given.get("fromlist"), given.get("level", 0)
        if level or not self.has(top_level(name)):
            return builtins.__import__(name, scope, None, members, level)
        module = builtins.__import__(f"{self.name}.{name}", scope, None, members)
        if members == []:  # how C code asks, such as pickle, which then looks under the plain name
            self.lend(top_level(name))
            self.lend(name)
        return module if members else sys.modules[f"{self.name}.{top_level(name)}"]

    def lend(self, name: str) -> None:
        """Enter a neighbour under its plain name too, until the next plugin is loaded."""
        if name not in sys.modules or sys.modules[name].__spec__.loader is self:  # type: ignore[union-attr]
            sys.modules[name] = importlib.import_module(f"{self.name}.{name}")
            _lent[name] = self

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.lend(module.__name__)

    def note(self, file: str, checksum: str | None) -> None:
        if checksum is None:
            self.checksums.pop(file, None)
        else:
            self.checksums[file] = checksum

    def forget(self) -> None:
        edited = inputs.changed(self.checksums).keys() & self.outside.values()
        for name in list(sys.modules):
            if top_level(name) == self.name:
                del sys.modules[name]
            elif edited and name in self.outside:
                # Python's cache would miss an edit within a second that keeps the file's size.
                with suppress(OSError, TypeError, AttributeError):
                    Path(vars(sys.modules.pop(name))["__cached__"]).unlink()


_spaces: dict[str, _Space] = {}
_lent: dict[str, _Space] = {}
"""Neighbours that are loaded under their plain names."""


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        space, source = _spaces[top_level(self.name)], Path(self.path).read_bytes()
        space.note(self.path, storage.checksum(source))
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": space.import_name}
        exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))


class _PrivateFinder:
    @staticmethod
    def find_spec(name: str, path: Any, _: Any = None) -> ModuleSpec | None:
        if path and top_level(name) in _lent and PathFinder.find_spec(name, path):
            return ModuleSpec(name, _lent[top_level(name)])  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path) if path and top_level(name) in _spaces else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _LastResort:
    """Finds a neighbour that a plugin asks for with no import statement, as unpickling does."""

    @staticmethod
    def find_spec(name: str, path: Any, _: Any = None) -> ModuleSpec | None:
        frame: Any = None if path else sys._getframe(1)
        while frame and (top := top_level(frame.f_globals.get("__name__"))) != PACKAGE:
            if top in _spaces:
                return ModuleSpec(name, _spaces[top]) if _spaces[top].has(name) else None  # type: ignore[arg-type]
            frame = frame.f_back
        return None


_signposts = cache(lambda: TemporaryDirectory(prefix="engiopt-"))


def _signpost(path: Path, name: str) -> None:
    """Lets the processes of a plugin's own pool, which inherit `sys.path`, import its package."""
    if multiprocessing.parent_process() is None:
        code = f"import pathlib, {__name__} as files\nfiles._load(pathlib.Path({str(path)!a}))\n"
        Path(folder := _signposts().name, f"{name}.py").write_text(code)
        sys.path += [folder] * (folder not in sys.path)


def _load(path: Path) -> _Space:
    name = f"engiopt_plugin_{storage.checksum(bytes(path))}"
    while _lent:
        sys.modules.pop(_lent.popitem()[0], None)
    if not _spaces:
        sys.meta_path[:] = [_PrivateFinder, *sys.meta_path, _LastResort]
    if name in _spaces:
        if _spaces[name].main in sys.modules and not inputs.changed(_spaces[name].checksums):
            return _spaces[name]
        _spaces[name].forget()
    _signpost(path, name)
    importlib.invalidate_caches()
    space = _spaces[name] = _Space(path, name)
    sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    sys.modules[name].__path__.append(str(path.parent))
    loader, before = _Loader(space.main, str(path)), set(sys.modules)
    module = sys.modules[space.main] = module_from_spec(ModuleSpec(space.main, loader))
    module.__file__ = str(path)
    try:
        with inputs.watching(space.note):
            loader.exec_module(module)
    except BaseException:
        del sys.modules[space.main]
        raise
    finally:
        for new in sys.modules.keys() - before:
            file = getattr(sys.modules[new], "__dict__", {}).get("__file__")
            if file and top_level(new) not in (name, PACKAGE) and not is_library(new):
                space.outside[new] = file
                space.note(file, storage.file_checksum(Path(file)))
    return space


def import_class(path: Path, attribute: str) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path before :{attribute}.")
    try:
        space = _load(path)
    except Exception as error:
        raise InputError(f"{path} failed to import: {type(error).__name__}: {error}") from error
    classes = {
        k: item for k, item in vars(sys.modules[space.main]).items() if inspect.isclass(item)
    }
    if attribute not in classes:
        raise unknown(f"class in {path.name}", attribute, classes)
    if top_level(classes[attribute].__module__) == space.name:
        # A worker process has no such package until it has imported the file itself.
        copyreg.pickle(
            classes[attribute],
            lambda item: (_blank, (path, attribute, space.checksums), vars(item)),
        )
    return classes[attribute]


def _blank(path: Path, attribute: str, checksums: dict[str, str]) -> Any:
    name = f"engiopt_plugin_{storage.checksum(bytes(path))}"
    if name in _spaces and _spaces[name].checksums.items() <= checksums.items():
        return object.__new__(getattr(sys.modules[_spaces[name].main], attribute))
    for file in inputs.changed(checksums):
        raise EngioptError(f"{file} was edited while it was in use. Repeat the command.")
    return object.__new__(import_class(path, attribute))

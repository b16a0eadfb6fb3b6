"""Turns a design into its record and its files, and never replaces a file unasked."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from scipy import ndimage

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.task import Task
from engiopt_flow.designer.design import Design, Designer
from engiopt_flow.designer.export import DENSITY_FORMATS, SOLID_FORMATS, Geometry, render
from engiopt_flow.designer.solid import solidify, thinnest_member
from engiopt_flow.results.folder import Record
from engiopt_flow.system import storage
from engiopt_flow.system.errors import InputError, unknown
from engiopt_flow.system.workers import compute


def check_formats(task: Task, kinds: Sequence[str], geometry: Geometry) -> None:
    for kind in kinds:
        if kind not in (*DENSITY_FORMATS, *SOLID_FORMATS):
            raise unknown("file type", kind, (*DENSITY_FORMATS, *SOLID_FORMATS))
        if len(task.shape) not in {"npy": [len(task.shape)], "png": [2, 3]}.get(kind, [2]):
            raise InputError(f"A {len(task.shape)}D design cannot be written as {kind}. Use npy.")
    if geometry.mirror and not task.aids.half:
        raise InputError(f"A design of {task.name} is no half of a part. Remove --mirror.")


def _finish(
    task: Task, design: Design, kinds: Sequence[str], geometry: Geometry
) -> tuple[Record, dict[str, bytes]]:
    """A design's record, and the content of each kind of file but those of an unusable solid."""
    measures = ("objective", "volume", "iterations", "seconds")
    scalars = {name: design.conditions[name] for name in task.spec.names}
    record: Record = {"conditions": scalars, "notes": list(design.notes)}
    record |= {name: getattr(design, name) for name in measures}
    if design.cold is not None:
        record["cold"] = {name: getattr(design.cold, name) for name in measures}
    fields = dict.fromkeys(kinds, design.density)
    if set(kinds) & set(SOLID_FORMATS):
        solid = solidify(task, design)
        whole = geometry.whole(solid.mask)
        pieces, thinnest = ndimage.label(whole)[1], thinnest_member(whole)
        record["solid"] = {
            **{name: value for name, value in vars(solid).items() if name != "mask"},
            "pieces": pieces,
            "thinnest_member": round(thinnest, 2),
            "thinnest_member_mm": round(thinnest * geometry.width / whole.shape[1], 3),
        }
        if solid.fault:
            fields = {kind: field for kind, field in fields.items() if kind in DENSITY_FORMATS}
        else:
            fields |= dict.fromkeys(set(kinds) - {"npy"}, solid.mask)
            if pieces > 1:
                record["notes"].append(
                    f"The solid is {pieces} separate pieces, since the load needs no link between "
                    "them."
                )
    return record, {kind: render(kind, field, geometry) for kind, field in fields.items()}


def finish_all(
    task: Task, designs: Sequence[Design], kinds: Sequence[str], geometry: Geometry
) -> Iterator[tuple[int, tuple[Record, dict[str, bytes]]]]:
    """Each design's position, record and files. The workers cut the solids and draw."""
    workers = task.workers if set(kinds) - {"npy"} else 1
    return compute(_finish, [(task, design, kinds, geometry) for design in designs], workers)


def _kind(path: Path) -> str:
    return path.suffix[1:].lower()


def write_one(
    designer: Designer, row: Conditions, paths: Sequence[Path], geometry: Geometry, overwrite: bool
) -> Record:
    check_formats(designer.task, [_kind(path) for path in paths], geometry)
    for path in paths:
        if path.is_dir() or (os.path.lexists(path) and not overwrite):
            remedy = "" if path.is_dir() else ", or add --overwrite"
            raise InputError(f"{path} exists. Choose another --out{remedy}.")
    for path in paths:
        storage.make_folder(path.parent, "--out")
    [design] = designer.design(row)
    record, contents = _finish(designer.task, design, [_kind(path) for path in paths], geometry)
    written = [path for path in dict.fromkeys(paths) if _kind(path) in contents]
    with nullcontext() if overwrite else _claimed(written):
        for path in paths:
            if path in written:
                storage.write_bytes(path, contents[_kind(path)])
            elif overwrite:
                path.unlink(missing_ok=True)  # or it would pass for this design's solid
    return record | {"files": [str(path) for path in written]}


@contextmanager
def _claimed(paths: Sequence[Path]) -> Iterator[None]:
    """Create the files empty, which only one of two commands at once can do."""
    mine = []
    try:
        for path in sorted(set(map(Path.resolve, paths))):
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                raise InputError(
                    f"{path} exists: another command wrote it meanwhile. Choose another --out."
                ) from None
            mine.append(path)
        yield
    finally:
        for path in mine:
            if not path.stat().st_size:
                path.unlink()

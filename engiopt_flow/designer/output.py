"""Turns a design into its record and its files, and never replaces a file unasked."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.fields import marks
from engiopt_flow.core.task import Task
from engiopt_flow.designer import export
from engiopt_flow.designer.design import Design, Designer
from engiopt_flow.designer.export import FORMATS, MESH_FORMATS, SOLID_FORMATS, Geometry
from engiopt_flow.designer.solid import Solid, solidify
from engiopt_flow.parts.task import PartTask
from engiopt_flow.results.folder import Record
from engiopt_flow.results.picture import draw_designs
from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import EngioptError, InputError, unknown
from engiopt_flow.system.workers import compute


def check_formats(task: Task, kinds: Sequence[str], geometry: Geometry) -> None:
    axes = len(task.shape)
    for kind in kinds:
        if kind not in FORMATS:
            raise unknown("file type", kind, FORMATS)
        if kind != "npy" and axes not in ((2,) if kind == "svg" else (2, 3)):
            raise InputError(f"A {axes}D design cannot be written as {kind}. Choose another type.")
    if geometry.mirror and not task.aids.half:
        raise InputError(f"A design of {task.name} is no half of a part. Remove --mirror.")


def geometry_for(task: type[Task], given: Mapping[str, Any]) -> Geometry:
    for name in given if issubclass(task, PartTask) else ():
        raise InputError(f"A part has the size that its file gives. Remove --{name}.")
    return Geometry(**given)


def makes_solid(task: Task, kinds: Sequence[str]) -> bool:
    return isinstance(task, PartTask) or not set(kinds).isdisjoint(SOLID_FORMATS)


def solid_record(solid: Solid, geometry: Geometry) -> Record:
    outline = solid.outline if solid.analysis else geometry.place(solid.outline)
    record: Record = {name: getattr(solid, name) for name in ("objective", "volume", "connected")}
    record["pieces"] = int(outline.labels.max())
    record["thinnest_member"] = round(solid.thinnest * outline.step / solid.outline.step, 3)
    if solid.analysis:
        setup = solid.analysis.setup
        cases = {name: case.summary() for name, case in solid.analysis.cases.items()}
        cubic_cm = outline.measure() * (setup.thickness or 1) / 1000
        record["mass"] = None if setup.density is None else cubic_cm * setup.density
        record |= {
            key: max(case[key] for case in cases.values()) for key in ("deflection", "stress")
        }
        record["cases"] = cases
    return record | {"fault": solid.fault}


def _render(
    kind: str, task: Task, design: Design, solid: Solid | None, geometry: Geometry
) -> bytes:
    density, analysis = geometry.whole(design.density), solid.analysis if solid else None
    if kind == "npy":
        return export.to_npy(density)
    if kind in MESH_FORMATS:
        spacing = (
            analysis.setup.spacing if analysis else np.array(geometry.width / density.shape[1])
        )
        return export.to_vtk(kind, density, spacing, analysis)
    outline = solid and (solid.outline if analysis else geometry.place(solid.outline))
    if outline and kind == "svg":
        return export.to_svg(outline)
    if outline and kind == "stl":
        return export.to_stl(
            outline.triangles(analysis.setup.thickness if analysis else geometry.thickness)
        )
    from engiopt_flow.designer import drawing

    if solid and outline and analysis and (analysis.filled >= 0.5).any():
        return drawing.draw_stress(outline, analysis, solid.fault or "")
    if solid and outline and not solid.fault:
        return drawing.draw_solid(outline)
    case = task.spec.parse(design.conditions, rows=1)
    masks = {name: mask for name, [mask] in marks(task.spec, case).items()}
    views = task.views(design.density, design.conditions)
    if masks or views:
        return draw_designs([("", [density])], [""], [masks], [views], 2.5)
    return drawing.draw_densities(density)


def _finish(
    task: Task, design: Design, kinds: Sequence[str], geometry: Geometry
) -> tuple[Record, dict[str, bytes]]:
    """A design's record, and the content of each kind of file but those of an unusable solid."""
    measures = ("objective", "volume", "iterations", "seconds")
    scalars = {name: design.conditions[name] for name in task.spec.names}
    record: Record = {"conditions": scalars, "notes": list(design.notes)}
    record |= {name: getattr(design, name) for name in measures}
    if task.maximizes:
        record[task.maximizes] = -design.objective
        record["maximizes"] = task.maximizes
    if design.cold is not None:
        record["cold"] = {name: getattr(design.cold, name) for name in measures}
    solid = solidify(task, design) if makes_solid(task, kinds) else None
    if solid is not None:
        record["solid"] = solid_record(solid, geometry)
        if solid.fault:
            kinds = [kind for kind in kinds if kind not in SOLID_FORMATS]
        elif (pieces := record["solid"]["pieces"]) > 1 and task.support(design.conditions):
            record["notes"].append(
                f"The solid is {pieces} separate pieces, since no load needs a link between them."
            )
    return record, {kind: _render(kind, task, design, solid, geometry) for kind in kinds}


def finish_all(
    task: Task, designs: Sequence[Design], kinds: Sequence[str], geometry: Geometry
) -> Iterator[tuple[int, tuple[Record, dict[str, bytes]]]]:
    """Each design's position, record and files. The workers cut the solids and draw."""
    workers = task.workers if set(kinds) - {"npy"} or makes_solid(task, kinds) else 1
    return compute(_finish, [(task, design, kinds, geometry) for design in designs], workers)


def _kind(path: Path) -> str:
    return path.suffix[1:].lower()


def write_one(
    designer: Designer, row: Conditions, paths: Sequence[Path], geometry: Geometry, overwrite: bool
) -> tuple[Design, Record]:
    check_formats(designer.task, [_kind(path) for path in paths], geometry)
    designer.check(row)
    _make_room(paths, overwrite)
    [design] = designer.design(row)
    kinds = [_kind(path) for path in paths]
    with (
        progress.stage("Making the solid", 1)
        if makes_solid(designer.task, kinds)
        else nullcontext(int) as advance
    ):
        [(_, (record, contents))] = finish_all(designer.task, [design], kinds, geometry)
        advance(1)
    written = [path for path in dict.fromkeys(paths) if _kind(path) in contents]
    with nullcontext() if overwrite else _claimed(written):
        for path in paths:
            if path in written:
                storage.write_bytes(path, contents[_kind(path)])
            elif overwrite:
                path.unlink(missing_ok=True)  # or it would pass for this design's solid
    return design, record | {"files": [str(path) for path in written]}


def refuse_withheld(record: Record, paths: Sequence[Path]) -> None:
    if withheld := [str(path) for path in paths if str(path) not in record["files"]]:
        raise EngioptError(f"Not written: {', '.join(withheld)}. {record['solid']['fault']}")


def write_preview(task: Task, row: Conditions, path: Path, overwrite: bool) -> None:
    """Draw a part's set-up, without solving."""
    if not isinstance(task, PartTask) or _kind(path) != "png":
        raise InputError("--preview draws a part file's set-up. Give a TOML file and FILE.png.")
    from engiopt_flow.designer.drawing import draw_setup

    setup = task.setup(row.rows()[0])
    _make_room([path], overwrite)
    with nullcontext() if overwrite else _claimed([path]):
        storage.write_bytes(path, draw_setup(setup))


def _make_room(paths: Sequence[Path], overwrite: bool) -> None:
    for path in paths:
        if path.is_dir() or (os.path.lexists(path) and not overwrite):
            remedy = "" if path.is_dir() else ", or add --overwrite"
            raise InputError(f"{path} exists. Choose another --out{remedy}.")
    for path in paths:
        storage.make_folder(path.parent, "--out")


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

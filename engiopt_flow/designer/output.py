"""Turns a design into its record and its files, and never replaces a file unasked."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from scipy import ndimage

from engiopt_flow.core.spec import Conditions
from engiopt_flow.core.task import Task
from engiopt_flow.designer.design import Design, Designer
from engiopt_flow.designer.export import DENSITY_FORMATS, SOLID_FORMATS, Geometry, render
from engiopt_flow.designer.solid import solidify
from engiopt_flow.results.folder import Record
from engiopt_flow.system import storage
from engiopt_flow.system.errors import InputError, unknown
from engiopt_flow.system.workers import compute


def check_formats(task: Task, kinds: Sequence[str], geometry: Geometry) -> None:
    for kind in kinds:
        if kind not in (*DENSITY_FORMATS, *SOLID_FORMATS):
            raise unknown("file type", kind, (*DENSITY_FORMATS, *SOLID_FORMATS))
        if kind != "npy" and len(task.shape) != 2:
            raise InputError(f"Only 2-D designs can be written as {kind}. Use npy.")
    if geometry.mirror and not task.symmetric:
        raise InputError(f"A design of {task.name} is no half of a part. Remove --mirror.")


def _finish(
    task: Task, design: Design, kinds: Sequence[str], geometry: Geometry
) -> tuple[Record, dict[str, bytes]]:
    """A design's record, and the content of each kind of file."""
    measures = ("objective", "volume", "iterations", "seconds")
    record: Record = {"conditions": design.conditions, "notes": list(design.notes)}
    record |= {name: getattr(design, name) for name in measures}
    if design.cold is not None:
        record["cold"] = {name: getattr(design.cold, name) for name in measures}
    fields = dict.fromkeys(kinds, design.density)
    if solid_kinds := [kind for kind in kinds if kind in SOLID_FORMATS]:
        solid = solidify(task, design)
        fields |= dict.fromkeys(solid_kinds, solid.mask)
        record["solid"] = {name: value for name, value in vars(solid).items() if name != "mask"}
        pieces = record["solid"]["pieces"] = ndimage.label(geometry.whole(solid.mask))[1]
        if solid.connected and pieces > 1:
            record["notes"].append(
                f"The solid is {pieces} separate pieces, since the load needs no link between them."
            )
        if not solid.connected:
            record["notes"].append(
                "The solid shape does not join the load to the supports. Allow more material, "
                "or use a finer --shape."
            )
        elif solid.objective > 2 * design.objective:
            record["notes"].append(
                "The solid shape is far worse than the densities, since thin members were lost. "
                "Allow more material."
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
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")
    for path in paths:
        storage.make_folder(path.parent, "--out")
    [design] = designer.design(row)
    record, contents = _finish(designer.task, design, [_kind(path) for path in paths], geometry)
    for path in paths:
        storage.write_bytes(path, contents[_kind(path)])
    return record | {"files": [str(path) for path in paths]}

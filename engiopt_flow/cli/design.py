"""engiopt design"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.designs import fail_on_unusable_solids, print_designs
from engiopt_flow.cli.display import working
from engiopt_flow.core.spec import Spec, shape_text
from engiopt_flow.datasets.readers import read_field
from engiopt_flow.datasets.table import read_table
from engiopt_flow.designer.design import Designer, Search
from engiopt_flow.designer.export import Geometry
from engiopt_flow.parts.task import PartTask
from engiopt_flow.plugins import registry
from engiopt_flow.results.folder import Record
from engiopt_flow.system import storage
from engiopt_flow.system.errors import EngioptError, InputError

_HALF = "This is the right half of a symmetric part. Add --mirror for the whole."
_WHOLE = "The whole part is made for the load on both sides at once, and is far weaker under one."


@dataclass(frozen=True)
class DesignFlags:
    """Get an optimized design for given conditions, or a folder of them for a CSV."""

    problem: str | None = None
    """A part's FILE.toml, a listed name or ./file.py:Class. None takes --model's, or beams2d."""
    out: tuple[Path, ...] = ()
    """Files ending in .npy, .png, .svg, .stl, .vtk or .vtu. With --conditions, one folder."""
    preview: Path | None = None
    """Draw a part's supports, loads and regions into this PNG, and solve nothing."""
    conditions: Path | None = None
    """A CSV with a column for each condition, and optionally one called name."""
    format: tuple[str, ...] = ()
    """With --conditions, the types of file for each case. The default is npy."""
    shape: str | None = None
    """Such as 100x200, or 32x32x32. None takes the model's grid. rmin counts its elements."""
    workers: int | None = None
    """The cores to use. None takes all."""
    overwrite: bool = False
    """Replace files that exist."""
    json: bool = False
    """Print one JSON document."""


def _condition_flags(spec: Spec) -> Any:
    fields = []
    for item in spec.conditions:
        about = tyro.conf.arg(
            metavar="VALUE",
            help=f"{item.meaning} {item.allowed[0].upper()}{item.allowed[1:]}.".strip(),
            aliases=[f"--{alias}" for alias in item.aliases],
        )
        default = "false" if item.flag and not item.default else f"{item.default:.15g}"
        fields.append((item.name, Annotated[str, about], default))
    for field in spec.fields:
        where = "node" if field.nodal else "element"
        text = f"An array with {'0 or 1' if field.mask else 'a value'} for each {where}."
        about = tyro.conf.arg(metavar="FILE.npy", help=text)
        fields.append((field.name, Annotated[str, about], "default"))
    return dataclasses.make_dataclass("Conditions", fields, frozen=True)()


def _problem(arguments: Sequence[str]) -> Any:
    """The one that is named, or else the model's."""
    early = flags.peek(arguments, problem=None, model=Search.model, generator=None)
    if early.problem is None and early.model not in ("pretrained", "coarse"):
        from engiopt_flow.harness.load import recorded_problem

        early.problem = recorded_problem(early.model, early.generator)
    return early.problem or "beams2d"


def main(arguments: Sequence[str]) -> None:
    with working():
        kind = registry.task_class(problem := _problem(arguments))
    groups = {"case": _condition_flags(kind.default_spec), "problem": kind.Options()}
    groups |= {"search": Search(), "geometry": Geometry()}
    parsed = flags.parse("design", arguments, DesignFlags, **groups)
    own: DesignFlags = parsed.main
    case = flags.given(parsed, arguments, "case", aliases=kind.default_spec.spellings)
    for name in case.keys() - kind.default_spec.spellings.keys():
        case[name] = read_field(Path(case[name]).expanduser())
    with working():
        from engiopt_flow.designer import output

        geometry = output.geometry_for(kind, flags.given(parsed, arguments, "geometry"))
        options = flags.given(parsed, arguments, "problem")
        designer = Designer(problem, own.shape, parsed.search, own.workers, **options)
        task, spec, results = designer.task, designer.task.spec, []
        if own.preview is not None:
            if own.out or own.conditions:
                raise InputError("--preview solves nothing. Remove it, or --out and --conditions.")
            output.write_preview(task, spec.parse(case), own.preview, own.overwrite)
        elif own.conditions is not None:
            results = _design_table(designer, own, case, geometry)
        elif own.format:
            raise InputError("--format is for --conditions. Here the ending of --out decides.")
        else:
            results = [
                output.write_one(designer, spec.parse(case), own.out, geometry, own.overwrite)[1]
            ]
    files = [file for result in results for file in result["files"]]
    if own.json:
        print(storage.to_json(results))
    elif own.preview is not None:
        print(f"Wrote {own.preview}")
    else:
        grid = task.part.counts if isinstance(task, PartTask) else spec.shape
        print(f"{spec.name}, {shape_text(grid)}")
        print_designs(results, spec)
        if task.aids.half and files:
            print(_WHOLE if geometry.mirror else _HALF)
        if own.conditions is not None:
            print(f"Wrote {len(files)} files and their table: {own.out[0] / 'results.csv'}")
        elif files or not own.out:
            print(f"Wrote {', '.join(files)}" if files else "Add --out FILE to save it.")
    if own.conditions is not None:
        fail_on_unusable_solids(results)
    elif results:
        output.refuse_withheld(results[0], own.out)
        if fault := results[0].get("solid", {}).get("fault"):
            raise EngioptError(fault)


def _design_table(
    designer: Designer, own: DesignFlags, case: dict[str, Any], geometry: Geometry
) -> list[Record]:
    from engiopt_flow.designer.batch import Batch

    spec = designer.task.spec
    if len(own.out) != 1 or own.conditions is None:
        raise InputError("--conditions needs one folder to write to: add --out FOLDER.")
    if not spec.names:
        raise InputError(f"{spec.name} has nothing to vary. Add [parameters] to its file.")
    table = read_table(own.conditions, spec, case)
    for name in case.keys() & table.columns.keys():
        raise InputError(f"{name} is both a flag and a column. Remove one.")
    kinds = [kind.lower().lstrip(".") for kind in own.format] or ["npy"]
    batch = Batch(designer, own.out[0], kinds, geometry, own.overwrite)
    return batch.run(spec.parse(case | table.columns), table.names)

"""engiopt design"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import print_table, working
from engiopt_flow.core.spec import Spec, shape_text
from engiopt_flow.designer.design import Designer, Search
from engiopt_flow.designer.export import Geometry
from engiopt_flow.designer.table import read_table
from engiopt_flow.plugins import registry
from engiopt_flow.results.folder import Record
from engiopt_flow.results.picture import short_names
from engiopt_flow.results.rows import number
from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import EngioptError, InputError

_SHOWN_CASES = 20
_NAME_WIDTH = 24
_HALF = "This is the right half of a symmetric part. Add --mirror for the whole."
_WHOLE = "The whole part is made for the load on both sides at once, and is far weaker under one."


@dataclass(frozen=True)
class DesignFlags:
    """Get an optimized design for given conditions, or a folder of them for a CSV."""

    problem: str = "beams2d"
    """A problem from `engiopt list`, or ./file.py:Class. Its conditions become flags."""
    out: tuple[Path, ...] = ()
    """Files ending in .npy, .png, .svg or .stl. With --conditions, one folder."""
    conditions: Path | None = None
    """A CSV with a column for each condition, and optionally one called name."""
    format: tuple[str, ...] = ()
    """With --conditions, the files for each case: npy (the default), png, svg, stl."""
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
    return dataclasses.make_dataclass("Conditions", fields, frozen=True)()


def main(arguments: Sequence[str]) -> None:
    with working():
        kind = registry.task_class(flags.peek(arguments, problem=DesignFlags.problem).problem)
    groups = {"case": _condition_flags(kind.default_spec), "problem": kind.Options()}
    parsed = flags.parse(
        "design", arguments, DesignFlags, **groups, search=Search(), geometry=Geometry()
    )
    own: DesignFlags = parsed.main
    with working():
        from engiopt_flow.designer.batch import Batch
        from engiopt_flow.designer.output import write_one

        options = flags.given(parsed, arguments, "problem")
        designer = Designer(own.problem, own.shape, parsed.search, own.workers, **options)
        spec = designer.task.spec
        if own.conditions is None:
            if own.format:
                raise InputError("--format is for --conditions. Here the ending of --out decides.")
            row = spec.parse(vars(parsed.case))
            results = [write_one(designer, row, own.out, parsed.geometry, own.overwrite)]
        else:
            if len(own.out) != 1:
                raise InputError("--conditions needs one folder to write to: add --out FOLDER.")
            named = {spec.spellings[n].name for n in flags.typed(arguments) & spec.spellings.keys()}
            table = read_table(own.conditions, spec, named)
            for name in named & table.columns.keys():
                raise InputError(f"{name} is both a flag and a column. Remove one.")
            if table.ignored:
                progress.log.info("Ignoring the columns: %s.", ", ".join(table.ignored))
            conditions = spec.parse(vars(parsed.case) | table.columns)
            kinds = [kind.lower().lstrip(".") for kind in own.format] or ["npy"]
            batch = Batch(designer, own.out[0], kinds, parsed.geometry, own.overwrite)
            results = batch.run(conditions, table.names)
    if own.json:
        print(storage.to_json(results))
    else:
        print(f"{spec.name}, {shape_text(spec.shape)}")
        _print(results, spec)
        files = [file for result in results for file in result["files"]]
        if designer.task.aids.half and files:
            print(_WHOLE if parsed.geometry.mirror else _HALF)
        if own.conditions is not None:
            print(f"Wrote {len(files)} files and their table: {own.out[0] / 'results.csv'}")
        elif files or not own.out:
            print(f"Wrote {', '.join(files)}" if files else "Add --out FILE to save it.")
    _fail_on_unusable_solids(results, own.conditions is not None)


def _fail_on_unusable_solids(results: list[Record], is_table: bool) -> None:
    found = [(n, r, r.get("solid", {}).get("fault")) for n, r in enumerate(results, 1)]
    faults = [(f"{n} {_short(r.get('name', ''))}".strip(), fault) for n, r, fault in found if fault]
    if faults and not is_table:
        raise EngioptError(f"No SVG or STL was written. {faults[0][1]}")
    if faults:
        listing = "".join(f"\n  Case {case}: {fault}" for case, fault in faults[:_SHOWN_CASES])
        raise EngioptError(
            f"{len(faults)} of {len(results)} cases got no SVG or STL. The others are written, and "
            f"results.csv lists each fault.{listing}"
        )


def _short(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def _print(results: list[Record], spec: Spec) -> None:
    named = any(result.get("name") for result in results)
    header = [
        *["name"] * named,
        *short_names(spec.names),
        "objective",
        "volume",
        "calls",
        "seconds",
    ]
    header += ["solid's\nobjective", "joined", "thinnest\nmember"] * ("solid" in results[0])
    rows = []
    for result in results[:_SHOWN_CASES]:
        row = [_short(result["name"])] if named else []
        row += [f"{value:g}" for value in result["conditions"].values()]
        row += [f"{result['objective']:.5g}", f"{result['volume']:.4f}"]
        row += [str(result["iterations"]), number(result["seconds"])]
        if solid := result.get("solid"):
            row += [f"{solid['objective']:.5g}", "yes" if solid["connected"] else "NO"]
            row.append(f"{solid['thinnest_member_mm']:.3g} mm")
        rows.append(row[: len(header)])
    print_table(header, rows, left=int(named))
    if len(results) > _SHOWN_CASES:
        print(f"... and {len(results) - _SHOWN_CASES} more.")
    if "cold" in results[0]:
        calls, seconds = (sum(r[key] for r in results) for key in ("iterations", "seconds"))
        cold = {key: sum(r["cold"][key] for r in results) for key in results[0]["cold"]}
        ratio = sum(r["cold"]["objective"] - r["objective"] for r in results)
        ratio /= sum(abs(r["objective"]) for r in results) or 1
        print(
            f"The cold start took {cold['iterations']} calls and {cold['seconds']:.2f} s, and its "
            f"objective is {ratio:+.1%} from this. Saved: {cold['iterations'] - calls} calls, "
            f"{cold['seconds'] - seconds:.2f} s."
        )
    notes = [(n, note) for n, result in enumerate(results, 1) for note in result["notes"]]
    for case, note in notes[:_SHOWN_CASES]:
        print(f"Case {case}: {note}" if len(results) > 1 else f"Note: {note}")
    if len(notes) > _SHOWN_CASES:
        print(f"... and {len(notes) - _SHOWN_CASES} more notes in results.csv.")

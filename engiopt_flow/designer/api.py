"""`engiopt design` as a function."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from engiopt_flow.core.conditions import Columns
from engiopt_flow.core.settings import take
from engiopt_flow.core.spec import Shape
from engiopt_flow.designer.design import Design, Designer, Search
from engiopt_flow.designer.export import Geometry
from engiopt_flow.designer.output import (
    finish_all,
    geometry_for,
    makes_solid,
    refuse_withheld,
    write_one,
)
from engiopt_flow.plugins.registry import task_class
from engiopt_flow.system.errors import InputError, unknown


def design(
    problem: Any = "beams2d",
    conditions: Columns | None = None,
    *,
    out: str | Path | Sequence[str | Path] = (),
    overwrite: bool = False,
    shape: Shape | str | None = None,
    workers: int | None = 1,
    **settings: Any,
) -> list[Design]:
    """An optimized design for each row of conditions.

    `settings` are the fields of `Search`, `Geometry` and the task's `Options`. Conditions may
    also be given by name, as in `design("beams2d", volfrac=0.3)`. `out` names files
    for a single row.
    """
    kind = task_class(problem)
    spec, options = kind.default_spec, take(kind.Options, settings)
    geometry = geometry_for(kind, take(Geometry, settings))
    named = {name: settings.pop(name) for name in list(settings) if name in spec.spellings}
    for name in settings.keys() - vars(Search()):
        raise unknown("setting or condition", name, [*vars(Search()), *spec.names])
    designer = Designer(problem, shape, Search(**settings), workers, **options)
    parsed = designer.task.spec.parse({**(conditions or {}), **named} if named else conditions)
    if paths := [Path(out)] if isinstance(out, str | Path) else list(map(Path, out)):
        if len(parsed) != 1:
            raise InputError("out is for one design. Give one row, or use --conditions.")
        found, record = write_one(designer, parsed, paths, geometry, overwrite)
        refuse_withheld(record, paths)
        return [replace(found, solid=record.get("solid"))]
    designer.check(parsed)
    size = designer.batch_size
    batches = [parsed.take(slice(first, first + size)) for first in range(0, len(parsed), size)]
    designs = [result for batch in batches for result in designer.design(batch)]
    if makes_solid(designer.task, []):
        for index, (record, _) in finish_all(designer.task, designs, [], geometry):
            designs[index] = replace(designs[index], solid=record["solid"])
    return designs

"""Reads a study file into jobs. Every fault is named before any work starts."""

import itertools
import reprlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from engiopt_flow.core.spec import parse_shape
from engiopt_flow.system.errors import InputError, unknown
from engiopt_flow.system.text import read_toml

SHIPPED = Path(__file__).parent / "files"
MAX_JOBS = 10_000
MAX_SAMPLINGS = 1_000
_Filled = Field(min_length=1)


def _as_list(shape: Any) -> Any:
    return list(parse_shape(shape)) if isinstance(shape, str) else shape


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Grid(_Strict):
    problems: Annotated[list[str], _Filled] = ["beams2d"]
    generators: Annotated[list[str], _Filled] = []
    seeds: Annotated[list[int], _Filled] = [1]
    preset: str = "quick"
    data: str | None = None
    backend: str = "native"
    device: str = "auto"
    shape: Annotated[list[int], BeforeValidator(_as_list), _Filled] | None = None
    options: dict[str, Any] = {}
    """Overrides of `run`. A list of values is one more axis of the grid."""
    sampling: Annotated[list[dict[str, Any]], Field(max_length=MAX_SAMPLINGS)] = []
    """Further sampling settings to score."""
    retrain: bool = False
    """Train and select anew for each of those, as the paper did."""
    evaluate: Annotated[list[dict[str, Any]], Field(max_length=MAX_SAMPLINGS)] = []
    """Further `cases`, `pairs` or `samples` to score each run on."""


class StudyFile(Grid):
    grid: Annotated[list[Grid], _Filled] = []
    """Several grids, each with the top-level keys as its defaults."""
    split: Literal["test", "val"] = "test"
    timing: bool = True
    slurm: dict[str, Any] = {}
    """Parameters of submitit's executor."""


@dataclass(frozen=True)
class RunRequest:
    """One run, and the further sampling settings and trials to score it under."""

    arguments: dict[str, Any]
    split: str
    sampling: list[dict[str, Any]]
    trials: list[dict[str, Any]] = field(default_factory=list)

    @property
    def group(self) -> str:
        """The job without its seed."""
        routine = ("generator", "problem", "seed", "preset", "data", "backend", "device", "shape")
        changed = [
            f"{name}={value}" for name, value in self.arguments.items() if name not in routine
        ]
        return " ".join([self.arguments["problem"], self.arguments["generator"], *changed])

    def __str__(self) -> str:
        return f"{self.group}, seed {self.arguments['seed']}"


def locate(name: str | Path) -> Path:
    """A path, or the name of a study that ships with the package."""
    path = Path(name).expanduser()
    shipped = {file.stem: file for file in SHIPPED.glob("*.toml")}
    if not path.is_file() and str(name).removesuffix(".toml") in shipped:
        return shipped[path.stem]
    if not path.is_file():
        raise InputError(
            f"There is no study file {name}. These ship: {', '.join(sorted(shipped))}."
        )
    return path


def read_study(path: Path) -> StudyFile:
    try:
        return StudyFile.model_validate(read_toml(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = first["loc"]
        where = (
            f"{path}, grid {int(place[1]) + 1}"
            if len(place) > 2 and place[0] == "grid"
            else str(path)
        )
        key = [part for part in place if isinstance(part, str)][-1]
        if first["type"] == "extra_forbidden":
            known = (Grid if place[0] == "grid" else StudyFile).model_fields
            raise InputError(
                f"{where}: {unknown('key', key, known)} Flags of run go under [options]."
            ) from None
        if first["type"] == "too_short":
            raise InputError(
                f"{where}: {key} is empty, so the grid is too. Add an entry."
            ) from None
        if first["type"] == "value_error":
            raise InputError(f"{where}: {first['msg'].removeprefix('Value error, ')}") from None
        raise InputError(
            f"{where}: {key}: {first['msg']}, not {reprlib.repr(first['input'])}."
        ) from None


def _located(name: str, folder: Path) -> Any:
    file, _, attribute = name.rpartition(":")
    if name.lower().endswith(".toml") and (folder / name).exists():
        return str(folder / name)
    return f"{folder / file}:{attribute}" if file.endswith(".py") else name


def expand(study: StudyFile, folder: Path) -> list[RunRequest]:
    """Every job, a problem at a time. Paths in the file are relative to its `folder`."""
    jobs = []
    for own in study.grid or [Grid()]:
        changed = {name: getattr(own, name) for name in own.model_fields_set}
        grid = study.model_copy(update=changed | {"options": study.options | own.options})
        if not grid.generators:
            raise InputError('The grid is empty. Add generators, such as generators = ["cfm"].')
        axes = {k: v if isinstance(v, list) else [v] for k, v in grid.options.items()}
        for name, values in axes.items():
            if not values:
                raise InputError(f"options.{name} is empty, so the grid is too. Add a value.")
            if name in (*StudyFile.model_fields, "generator", "problem", "seed", "workers"):
                raise InputError(f"{name} cannot be under options. Move it above that table.")
        variants = grid.sampling if grid.retrain and grid.sampling else [{}]
        shared = {name: getattr(grid, name) for name in ("preset", "backend", "device", "shape")}
        shared["data"] = grid.data
        if grid.data and grid.data not in ("local", "hub") and (folder / grid.data).exists():
            shared["data"] = str(folder / grid.data)
        trials = [
            trial | {"cases": str(folder / str(trial["cases"]))} if "cases" in trial else trial
            for trial in grid.evaluate
        ]
        lists: list[Any] = [grid.problems, grid.generators, variants, *axes.values(), grid.seeds]
        for problem, generator, variant, *values, seed in itertools.product(*lists):
            arguments = {
                "generator": _located(generator, folder),
                "problem": _located(problem, folder),
            }
            arguments |= {"seed": seed, **shared}
            arguments |= dict(zip(axes, values, strict=True)) | variant
            further = [] if grid.retrain else grid.sampling
            jobs.append(RunRequest(arguments, grid.split, further, trials))
            if len(jobs) > MAX_JOBS:
                raise InputError(f"The study is past the limit of {MAX_JOBS:,} runs. Split it.")
    problems = list(dict.fromkeys(job.arguments["problem"] for job in jobs))
    return sorted(jobs, key=lambda job: problems.index(job.arguments["problem"]))

"""The paper's figures (Tables 1 to 6), for showing beside ours. None was measured here.

Its COG is filed as `cog_with_start`, because the authors' code sums from step 0.
"""

import csv
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from engiopt_flow.core.spec import shape_text

_KEY = ("problem", "generator", "solver", "steps")
MAIN_SAMPLING: dict[str, dict[str, Any]] = {
    "cfm": {"solver": "euler", "steps": 32},
    "diffusion": {"solver": "ddpm"},
}
"""The sampling behind the paper's Tables 1 to 3."""
_GRIDS = {"beams2d": [50, 100], "heatconduction2d": [101, 101], "beams3d": [16, 16, 16]}


def departures(run: Mapping[str, Any]) -> list[str]:
    """What makes a run's problem another one than EngiBench's of that name."""
    shape, usual = run["settings"]["shape"], run.get("usual_problem", {"options": {}})
    grid = _GRIDS.get(run["settings"]["problem"], usual.get("shape", shape))
    found = [shape_text(shape)] * (grid != shape)
    options = run["settings"].get("problem_options", {}).items()
    found += [f"{k}={v}" for k, v in options if usual["options"].get(k) != v]
    is_own = run.get("problem_reference", run["settings"]["problem"]) != run["settings"]["problem"]
    found += ["own code"] * (is_own and run["settings"]["problem"] in _GRIDS)
    return found + ["own data"] * (run["data"]["source"] not in ("local", "hub"))


@cache
def _table() -> dict[tuple[str, ...], dict[str, tuple[float, float]]]:
    with Path(__file__).with_suffix(".csv").open(newline="", encoding="utf-8") as file:
        return {
            tuple(row[key] for key in _KEY): {
                name: (float(row[name]), float(row[f"{name}_deviation"]))
                for name in row
                if f"{name}_deviation" in row
            }
            for row in csv.DictReader(file)
        }


def published_result(
    problem: str, generator: str, sampling: Mapping[str, Any] | None = None
) -> dict[str, tuple[float, float]]:
    """Each metric's centre and deviation over ten seeds. Empty if the paper has no such row."""
    sampling = MAIN_SAMPLING.get(generator, {}) if sampling is None else sampling
    solver, steps = (str(sampling.get(name) or "") for name in ("solver", "steps"))
    return _table().get((problem, generator, solver.replace("engiopt", "ddpm"), steps), {})


def comparable_result(
    run: Mapping[str, Any], split: str, sampling: Mapping[str, Any]
) -> dict[str, tuple[float, float]]:
    """The paper's row for the same problem, split, generator and sampling, if it has one."""
    settings = run["settings"]
    if split != "test" or departures(run) or run["generator_reference"] != settings["generator"]:
        return {}
    return published_result(settings["problem"], settings["generator"], sampling)


def may_have_leaked(run: Mapping[str, Any]) -> bool:
    """Whether an earlier release scored a model from elsewhere on another split than its own."""
    settings, source = run["settings"], run["data"]["source"]
    is_imported = settings["imported"] and run.get("trained_on", "hub") == "hub"
    is_engiopts = is_imported or settings["generator"].startswith("engiopt:")
    is_shipped = run["generator_reference"] == "pretrained"
    leaks = (is_engiopts and source == "local") or (is_shipped and source == "hub")
    return settings["problem"] == "heatconduction2d" and leaks

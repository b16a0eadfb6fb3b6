"""Remakes tests/data/heat from EngiBench's own templates, and times them beside this package.

    micromamba create -y -p ./fenics -c conda-forge python=3.11 fenics-dolfin=2019.1.0 \
        dolfin-adjoint cyipopt ipopt scipy
    python tools/heat_golden.py ./fenics --out new-cases            # new, seeded cases
    python tools/heat_golden.py ./fenics --out again --like tests/data/heat   # the stored ones

No container is needed: the templates run unchanged in that environment. It records what
EngiBench's `simulate` and `optimize` return, and no intermediate values.
"""

import argparse
import os
import subprocess
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from engibench.utils import container

import engiopt_flow as ef

SHARED = "/home/fenics/shared"


def without_container(environment: Path) -> Any:
    """Patch EngiBench so that its container's command runs in the FEniCS environment."""

    def run(command: list[str], stdin: bytes | None = None, **_: Any) -> None:
        mapped = [part.replace(SHARED, str(Path.cwd())) for part in command[1:]]
        Path(mapped[-1]).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["micromamba", "run", "-p", str(environment), "python", *mapped],
            input=stdin or b"",
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )

    return mock.patch.multiple(container, run=run, RUNTIME=container.Docker)


def new_cases(seed: int) -> dict[str, dict[str, Any]]:
    rng, cases = np.random.default_rng(seed), {}
    for name in ("sim_blocks", "opt_cold_c", "opt_cold_d", "opt_warm_blocks"):
        volume, length = round(rng.uniform(0.3, 0.6), 2), round(rng.uniform(0, 1), 2)
        blocks = np.kron(rng.uniform(0, 2 * volume, (13, 13)), np.ones((8, 8)))[:101, :101]
        field = np.full((101, 101), volume) if "cold" in name else blocks.clip(0, 1).round(2)
        key = "design" if name.startswith("sim") else "start"
        cases[name] = {key: field, "volume": volume, "length": length}
    return cases


def stored_cases(folder: Path) -> dict[str, dict[str, Any]]:
    """The inputs of the cases that EngiBench's public methods can reproduce."""
    cases = {}
    for file in sorted([*folder.glob("sim_*.npz"), *folder.glob("opt_*.npz")]):
        case = np.load(file)
        key = "design" if file.stem.startswith("sim") else "start"
        if case.get("early_stop", True) and file.stem != "sim_outside":
            cases[file.stem] = {name: case[name] for name in (key, "volume", "length")}
    return cases


def solve(task: ef.Task, case: dict[str, Any]) -> tuple[dict[str, Any], float]:
    conditions = {name: float(case[name]) for name in ("volume", "length")}
    started = time.perf_counter()
    if "start" in case:
        [run] = task.refine(case["start"][None], conditions)
        result = {"history": run.objectives, "design": run.design.astype("f4"), "early_stop": True}
    else:
        result = {"objective": task.simulate(case["design"][None], conditions)[0]}
    return result, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("environment", type=Path, help="the FEniCS environment")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--like", type=Path, help="take the inputs of the cases in this folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    cases = stored_cases(arguments.like) if arguments.like else new_cases(arguments.seed)
    with without_container(arguments.environment.resolve()):
        ours = ef.load_task("heatconduction2d", workers=1)
        theirs = ef.load_task("heatconduction2d", backend="engibench", workers=1)
        for task in (ours, theirs):  # both compile their kernels on first use
            task.refine(np.full((1, 101, 101), 0.5), {}, max_iter=1)
            task.refine(np.full((1, 101, 101), 0.5), {})
        for name, case in cases.items():
            (golden, slow), (found, fast) = solve(theirs, case), solve(ours, case)
            np.savez_compressed(arguments.out / f"{name}.npz", **case, **golden)
            key = "history" if "history" in golden else "objective"
            same_length = np.shape(found[key]) == np.shape(golden[key])
            error = np.max(np.abs(found[key] / golden[key] - 1)) if same_length else np.inf
            print(
                f"{name:20} EngiBench {slow:5.2f} s, ours {fast:5.3f} s: {slow / fast:5.1f}x; "
                f"{key} differs by {error:.1e}"
            )


if __name__ == "__main__":
    main()

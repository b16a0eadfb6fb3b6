"""Designs seeded random parts and beams, and checks each STL from the file alone.

python tools/random_parts.py 2d 100
python tools/random_parts.py 3d 20
python tools/random_parts.py overhang 30      # also: beams2d, beams3d, heatconduction2d
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from scipy import ndimage

import engiopt_flow as ef
from engiopt_flow.parts.shapes import Mesh, deepest


def random_part(rng: np.random.Generator, axes: int) -> str:
    """Supports on the left and loads further right: faces, patches, points and bolt rings."""
    size = np.round([rng.uniform(80, 160), *rng.uniform(40, 90, axes - 1)])
    element = (size.prod() / {2: 20_000, 3: 60_000}[axes]) ** (1 / axes)
    element = float(element)
    member = round(element * rng.uniform(2.1, 7 if axes == 2 else 3.5), 2)
    lines = [
        f"size = {size.tolist()}\nmin_member = {member}\nmaterial = {{ modulus = 70000 }}",
        f"volfrac = {rng.uniform(*{2: (0.2, 0.55), 3: (0.1, 0.35)}[axes]):.2f}",
        "thickness = 5" * (axes == 2),
    ]

    def add(kind: str, *share: float, **keys: Any) -> list[float]:
        at = (np.array([*share, *rng.uniform(0.3, 0.7, axes)][:axes]) * size).round(1).tolist()
        keys = {"at": at} | keys
        lines.append(f"[[{kind}]]\n" + "".join(f"{k} = {v!r}\n" for k, v in keys.items()))
        return keys["at"]

    def ring(kind: str, *share: float, **keys: Any) -> None:
        hole, along = round(max(2.5, 1.3 * element), 2), {"axis": "z"} if axes == 3 else {}
        at = add(kind, *share, radius=hole + 1.2 * element, **along, **keys)
        add("keep", at=at, radius=hole + max(member, 2 * element), **along)
        add("void", at=at, radius=hole, **along)

    style = rng.integers(4)
    if style == 0:
        add("support", 0, 0.5, 0.5, size=[0, *size[1:].tolist()])
    elif style == 1:
        ring("support", 0.12, 0.2), ring("support", 0.12, 0.8)
    elif style == 2:
        for height in (0.1, 0.9):
            add("support", 0, height, size=[0, *[10] * (axes - 1)])
    else:
        add("support", 0.03, 0, size=[8, 0, 20][:axes])
        add("support", 0.97, 0, size=[8, 0, 20][:axes], holds="yz"[: axes - 1])
    for number in range(rng.integers(1, 4)):
        force = {"force": rng.normal(0, 1000, axes).round().tolist(), "case": str(rng.integers(2))}
        kind = rng.integers(3)
        if kind == 0 and not number:
            ring("load", 0.85, rng.uniform(0.3, 0.7), **force)
        elif kind == 1:
            add("load", rng.uniform(0.4, 1), 1, **force)
        else:
            add("load", 1, rng.uniform(0.2, 1), size=[0, *[6] * (axes - 1)], **force)
    if rng.random() < 0.5:
        add("void", rng.uniform(0.35, 0.55), rng.uniform(0.35, 0.6), radius=0.15 * min(size).item())
    return "\n".join(lines)


def voxels(mesh: Any, size: Any, step: float) -> tuple[Any, list[Any]]:
    centres = [(np.arange(n) + 0.5) * s / n for s in size for n in [round(s / step)]]
    return Mesh(np.array(mesh.triangles), True).depth(centres) > 0, centres


def part_faults(file: Path, mesh: Any) -> list[str]:
    """Volume, and whether the loads still reach a support through members of the least width."""
    setup = ef.load_task(file, workers=1).setup({})
    step = setup.element / (4 if setup.thickness else 2)
    solid, centres = voxels(mesh, setup.part.size, step)
    space = (deepest(setup.void_shapes, centres) < 0).mean() * np.prod(setup.part.size)
    faults = ["volume"] * bool(
        abs(mesh.volume / (setup.thickness or 1) / space / setup.volfrac - 1) > 0.02
    )
    radius = (setup.min_member - setup.element) / step / 2
    room = ndimage.distance_transform_edt(np.pad(solid, 1))[(slice(1, -1),) * solid.ndim]
    away = ndimage.distance_transform_edt(room < radius)
    opened = solid & ((away <= radius) | (deepest(setup.kept_shapes, centres) > 0))
    # A right-angled corner is √axes radii from the nearest ball's centre.
    lost = solid & ~opened & (away > 2.5 * radius + 1)
    faults += ["thin"] * bool(lost.any() or ndimage.label(opened)[1] > ndimage.label(solid)[1])
    labels = ndimage.label(solid)[0]

    def pieces(entry: Any) -> set[int]:
        return set(labels[entry.shape({}).depth(centres) > -setup.element].tolist()) - {0}

    held = set.union(*map(pieces, setup.part.entries["support"]))
    return faults + ["loose"] * any(not pieces(load) & held for load in setup.part.entries["load"])


def overhangs(mesh: Any) -> bool:
    """Whether any cell of the beam's grid lacks solid among the three below it."""
    solid = np.pad(voxels(mesh, (100, 50), 1)[0], ((1, 1), (0, 0)))
    below = solid[:-2, :-1] | solid[1:-1, :-1] | solid[2:, :-1]
    return bool((solid[1:-1, 1:] & ~below).any())


def try_one(kind: str, seed: int, folder: Path) -> tuple[Any, list[str]]:
    rng, out, conditions = np.random.default_rng(seed), folder / f"{seed}.stl", {}
    problem: Any = {"overhang": "beams2d"}.get(kind, kind)
    if kind in ("2d", "3d"):
        (problem := folder / f"{seed}.toml").write_text(random_part(rng, int(kind[0])))
    else:
        ranges = (
            ef.load_task(problem).spec.parse(ef.load_task(problem).recipe().conditions).ranges()
        )
        conditions = {name: rng.uniform(*ends) for name, ends in ranges.items()}
        conditions |= {"overhang_constraint": True} if kind == "overhang" else {}
    [design] = ef.design(problem, conditions, out=out, overwrite=True)
    mesh = trimesh.load(out)
    faults = ["open"] * (not mesh.is_volume)
    if kind in ("2d", "3d"):
        return design, faults + part_faults(problem, mesh)
    box = {"beams3d": 100**3, "heatconduction2d": 100 * 100 * 5}.get(kind, 100 * 50 * 5)
    faults += ["volume"] * bool(abs(mesh.volume / box / design.volume - 1) > 0.02)
    faults += ["pieces"] * (mesh.body_count > 1 and kind != "beams3d")
    return design, faults + ["overhang"] * (kind == "overhang" and overhangs(mesh))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kind")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a folder for the files")
    arguments = parser.parse_args()
    ratios, calls, faulty, started = [], [], 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(arguments.first, arguments.first + arguments.count):
            try:
                design, faults = try_one(arguments.kind, seed, arguments.keep or Path(scratch))
            except ef.EngioptError as error:
                print(f"{seed}: {error}", flush=True)
                continue
            ratios.append(design.solid["objective"] / design.objective)
            calls.append(design.iterations)
            faulty += bool(faults)
            if faults:
                print(f"{seed}: written, but {', '.join(faults)}", flush=True)
    print(
        f"{len(ratios)} of {arguments.count} written, {faulty} of them faulty. Objective ratio: "
        f"median {np.median(ratios):.3f}, worst {max(ratios):.3f}. Calls: median "
        f"{np.median(calls):g}, most {max(calls)}. {time.perf_counter() - started:.0f} s."
    )


if __name__ == "__main__":
    main()

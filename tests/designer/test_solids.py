"""Solids of the built-in problems: what is written can be used, and what cannot is withheld."""

import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import cantilever, loaded

import engiopt_flow as ef
from engiopt_flow.designer import export, solid
from engiopt_flow.designer.design import Design
from engiopt_flow.designer.outline import Outline

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def mesh_of(outline, thickness=1.0):
    return trimesh.load(io.BytesIO(export.to_stl(outline.triangles(thickness))), file_type="stl")


def lattice(*counts):
    return [np.arange(count, dtype=float) for count in counts]


@quick
@given(st.integers(0, 2**16), st.sampled_from([(9, 12), (6, 5, 7)]), st.booleans())
def test_any_field_gives_a_closed_surface_and_an_outline_of_the_same_area(seed, counts, rounded):
    depth = np.random.default_rng(seed).normal(size=counts).astype("f4")
    outline = Outline(depth.round() if rounded else depth, lattice(*counts))
    mesh = mesh_of(outline, 2)
    assert mesh.is_volume
    assert (mesh.bounds >= 0).all() and (mesh.bounds[:, : len(counts)] <= outline.size).all()
    if len(counts) == 2:
        area = 0
        for loop in ElementTree.fromstring(export.to_svg(outline))[0].get("d").split("Z")[:-1]:
            x, y = np.array(re.findall(r"([\d.e-]+) ([\d.e-]+)", loop), float).T
            area += (y @ np.roll(x, -1) - x @ np.roll(y, -1)) / 2
        assert mesh.volume == pytest.approx(2 * area, rel=1e-5)


def test_a_ball_has_its_volume_and_is_round():
    axes = lattice(30, 30, 30)
    outline = Outline(10 - np.sqrt(sum((x - 14.3) ** 2 for x in np.ix_(*axes))).astype("f4"), axes)
    mesh = mesh_of(outline)
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 1000, rel=0.01)
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices - 14.3, axis=1), 10, atol=0.03)


@pytest.mark.parametrize("width", [3.0, 6.5, 12.0])
@pytest.mark.parametrize("slope", [0, 0.4, 1])
def test_the_thinnest_member_is_the_bar_between_two_discs(width, slope):
    x, y = np.ix_(*(axes := lattice(140, 140)))
    ends = (25, 25.3), (110, 25.3 + 85 * slope)
    discs = [20 - np.hypot(x - a, y - b) for a, b in ends]
    bar = np.minimum(
        width / 2 - abs(y - 25.3 - slope * (x - 25)) / np.hypot(1, slope), 43 - abs(x - 67.5)
    )
    found = Outline(np.maximum(bar, np.maximum(*discs)).astype("f4"), axes).thinnest_member()
    assert found == pytest.approx(width, abs=1.5)


def designed(engiopt, flags):
    status, out, error = engiopt("design", *flags.split(), "--out", "a.stl", "a.png", "--json")
    assert status == 0, error
    return json.loads(out)[0], trimesh.load("a.stl")


def section(mesh, columns, rows):
    """The solid at the centres of a grid, row 0 on top, by matplotlib's own test of triangles."""
    from matplotlib.path import Path as Polygon

    cap = mesh.triangles[(mesh.triangles[..., 2] == 0).all(axis=1)][..., :2]
    points = (np.argwhere(np.ones((rows, columns)))[:, ::-1] + [0.50001, 0.50002]) * 100 / columns
    inside = np.any([Polygon(corners).contains_points(points) for corners in cap], axis=0)
    return inside.reshape(rows, columns)[::-1]


@pytest.mark.parametrize(
    "flags", ["--volfrac 0.15 --rmin 4", "--volfrac 0.2 --rmin 2.5 --forcedist 1"]
)
def test_a_solid_is_about_as_stiff_as_it_says_on_a_finer_grid(engiopt, flags):
    result, mesh = designed(engiopt, flags)
    assert mesh.is_volume and mesh.body_count == result["solid"]["pieces"] == 1
    assert mesh.volume == pytest.approx(result["conditions"]["volfrac"] * 25_000, rel=0.02)
    assert result["solid"]["objective"] < 1.1 * result["objective"]
    assert result["solid"]["thinnest_member"] >= 1.2
    shape, conditions = section(mesh, 200, 100), result["conditions"]
    [finer] = ef.load_task("beams2d", (100, 200), workers=1).simulate(shape[None], conditions)
    # The point load and the roller add about 3 each, and stair steps weaken thin members.
    assert result["solid"]["objective"] < finer < 1.2 * result["solid"]["objective"] + 7
    assert finer < 1.1 * result["objective"] + 7


def test_an_overhang_beam_prints(engiopt):
    result, mesh = designed(engiopt, "--overhang true --volfrac 0.2 --forcedist 0.5")
    assert result["solid"]["objective"] < 1.1 * result["objective"]
    cells = section(mesh, 100, 50)
    assert not (cells[:-1] & ~ndimage.maximum_filter1d(cells[1:], 3, axis=1)).any()
    steep = (mesh.face_normals[:, 1] < -0.8) & (mesh.triangles_center[:, 1] > 0)
    assert mesh.area_faces[steep].sum() < 0.01 * mesh.area


@pytest.mark.parametrize(
    ("flags", "box"),
    [("--problem heatconduction2d --volume 0.4", 50_000), ("--problem beams3d --volfrac 0.2", 1e6)],
)
def test_a_heat_sink_and_a_3d_beam_are_one_body(engiopt, flags, box):
    result, mesh = designed(engiopt, flags)
    assert mesh.is_volume and mesh.body_count == 1
    assert mesh.volume == pytest.approx(result["volume"] * box, rel=0.02)


def test_an_unusable_solid_is_withheld_and_the_other_files_are_written(engiopt):
    Path("e.stl").write_text("an earlier design")
    flags = "--shape 3x3 --volfrac 0.01 --out e.stl e.svg e.npy --overwrite"
    status, _, error = engiopt("design", *flags.split())
    assert (status, "Not written: e.stl, e.svg" in error, "Raise volfrac" in error) == (
        1,
        True,
        True,
    )
    assert [file.name for file in Path().glob("e.*")] == ["e.npy"]


def test_an_unusable_case_far_down_a_table_is_named_every_time(engiopt):
    Path("cases.csv").write_text("volfrac\n" + "0.5\n" * 21 + "0.01\n0.6\n")
    flags = (
        "--conditions cases.csv --shape 8x16 --rmin 1.5 --format stl npy --out parts --workers 1"
    )
    for _ in range(2):
        status, _, error = engiopt("design", *flags.split())
        assert (status, "1 of 23" in error, "Case 22: The solid" in error) == (1, True, True)
    assert [file.name for file in Path("parts").glob("0022*")] == ["0022-case.npy"]
    assert len(list(Path("parts").glob("*.stl"))) == 22
    rows = csv.DictReader(Path("parts/results.csv").read_text().splitlines())
    assert [bool(row["solid_fault"]) for row in rows] == [False] * 21 + [True, False]


@pytest.mark.parametrize("gap", [0, 3])
def test_a_solid_is_joined_only_if_every_load_is(gap, monkeypatch):
    task = cantilever((12, 24), force=lambda f: f + loaded(f, np.s_[0, 12, 1], -1))
    monkeypatch.setattr(type(task), "aids", replace(task.aids, sharpen=None))
    density = np.zeros((12, 24))
    density[4:9] = density[gap:4, 10:14] = 1
    [row] = task.spec.parse({}).rows()
    found = solid.solidify(task, Design(row, density, 1e12, density.mean(), 1, 0.0))
    assert (found.connected, "join every load" in str(found.fault)) == (not gap, bool(gap))

import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import engiopt_flow as ef
from engiopt_flow.designer import output, solid
from engiopt_flow.designer.export import Geometry, render
from engiopt_flow.designer.table import read_table

SMALL = ("--shape", "20x40", "--workers", 1)
CLEAN = "name,volfrac,rmin,forcedist\nleft,0.3,1.5,0\nmiddle,0.35,1.25,0.5\n"


@pytest.mark.parametrize(
    ("problem", "shape", "conditions"),
    [
        ("beams2d", None, {"volfrac": 0.31, "rmin": 2.1, "forcedist": 0.27}),
        ("beams2d", (70, 140), {"volfrac": 0.27, "rmin": 4.0, "forcedist": 0.6}),
        ("heatconduction2d", None, {"volume": 0.42, "length": 0.3}),
    ],
)
def test_a_design_is_feasible_scored_as_itself_and_as_good_as_the_benchmarks(
    problem, shape, conditions
):
    [design] = ef.design(problem, conditions, shape=shape, compare=True)
    task = ef.load_task(problem, shape, workers=1)
    parsed = task.spec.parse(conditions)
    assert design.objective == pytest.approx(
        (task.aids.exact or task.simulate_batch)(design.density[None], parsed)[0], rel=1e-9
    )
    assert design.volume == pytest.approx(conditions[task.spec.volume], rel=2e-4)
    assert design.objective < 1.01 * task.refine(None, conditions)[0].objectives[-1]
    assert design.iterations < design.cold.iterations
    assert not design.notes


@pytest.mark.parametrize("outside", [{"volfrac": 0.7}, {"overhang_constraint": True}])
def test_outside_the_trained_range_it_says_so_and_still_optimizes(outside):
    conditions = {"rmin": 1.5, **outside}
    [design] = ef.design("beams2d", shape=(20, 40), **conditions)
    [cold] = ef.load_task("beams2d", (20, 40), workers=1).refine(None, conditions)
    assert f"{next(iter(outside))} " in design.notes[0] and "outside the trained" in design.notes[0]
    assert design.objective < 1.01 * cold.objectives[-1]


def test_more_candidates_are_never_worse_and_a_users_run_serves_as_the_model(smoke):
    settings = {
        "shape": (20, 40),
        "volfrac": 0.3,
        "rmin": 5,
        "forcedist": 0.5,
        "model": smoke().run_dir,
    }
    [one], [three] = ef.design(**settings), ef.design(candidates=3, **settings)
    assert three.objective <= one.objective * (1 + 1e-6)
    assert three.iterations > 2 * one.iterations
    assert ef.design(model=settings["model"])[0].density.shape == (10, 20)


def test_on_a_grid_of_other_proportions_the_cold_start_competes():
    [design] = ef.design(shape=(15, 60), volfrac=0.4, rmin=1.5, compare=True)
    assert "other proportions" in design.notes[0]
    assert design.objective <= design.cold.objective


@pytest.mark.parametrize("forcedist", [0.5, 1])
def test_the_pieces_of_a_solid_are_counted(engiopt, forcedist):
    flags = ("--forcedist", forcedist, "--mirror", "--out", "part.stl", "--json")
    [result] = json.loads(engiopt("design", *flags)[1])
    bodies = trimesh.load("part.stl").body_count
    assert result["solid"]["pieces"] == bodies == 1 + (forcedist == 1)
    assert len(result["notes"]) == bodies - 1


def test_a_flag_stands_for_its_column_beside_a_comment(engiopt):
    Path("cases.csv").write_text("Name;VolFrac;ForceDist;Kommentar\nTräger;0,3;0;neu\n", "utf-8")
    batch = ("design", "--conditions", "cases.csv", "--out", "parts", *SMALL)
    assert "the flag --rmin" in engiopt(*batch)[2]
    assert "Träger" in engiopt(*batch, "--rmin", 1.5)[1]


def test_the_command_writes_each_format_and_overwrites_nothing(engiopt):
    files = ["b.npy", "b.PNG", "b.svg", "b.stl"]
    arguments = [
        "design",
        "--volfrac",
        0.2,
        "--rmin",
        2,
        "--mirror",
        "--width",
        200,
        "--thickness",
        4,
    ]
    [result] = json.loads(engiopt(*arguments, "--out", *files, "--json")[1])
    density = np.load("b.npy")
    assert np.array_equal(density, density[:, ::-1])
    assert ef.load_task("beams2d").simulate(density[None, :, 100:], {})[0] == pytest.approx(
        result["objective"]
    )
    assert result["solid"]["connected"]
    assert result["solid"]["volume"] == pytest.approx(0.2, abs=0.002)
    assert result["solid"]["objective"] < result["objective"]
    mesh = trimesh.load("b.stl")
    assert mesh.is_watertight and mesh.body_count == 1
    assert mesh.extents.tolist() == [200, 50, 4]
    assert mesh.volume == pytest.approx(result["solid"]["volume"] * 200 * 50 * 4)
    assert ElementTree.parse("b.svg").getroot().get("width") == "200mm"
    status, _, error = engiopt("design", "--out", "b.npy")
    assert (status, "--overwrite" in error) == (2, True)
    assert np.array_equal(np.load("b.npy"), density)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**16), st.booleans())
def test_any_field_gives_a_watertight_solid_and_an_outline_of_the_same_area(seed, mirror):
    score = np.random.default_rng(seed).random((7, 9))
    mask = solid._cut(score, 30, None)
    geometry, cells = Geometry(9 * (1 + mirror), 2, mirror), mask.sum() * (1 + mirror)
    mesh = trimesh.load(io.BytesIO(render("stl", mask, geometry)), file_type="stl")
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert mesh.volume == pytest.approx(2 * cells)
    area = 0
    for loop in ElementTree.fromstring(render("svg", mask, geometry))[0].get("d").split("Z")[:-1]:
        x, y = np.array(re.findall(r"(\d+) (\d+)", loop), float).T
        area += (y @ np.roll(x, -1) - x @ np.roll(y, -1)) / 2
    assert area == cells


@pytest.mark.parametrize("conditions", [(0.15, 4, 0), (0.16, 3, 0.2), (0.2, 2.5, 1)])
def test_grey_members_and_a_load_above_the_roller_give_sound_solids(conditions):
    task = ef.load_task("beams2d", workers=1)
    [design] = ef.design("beams2d", dict(zip(task.spec.names, conditions, strict=False)))
    found = solid.solidify(task, design)
    assert found.connected
    assert found.objective < design.objective


def test_a_shape_that_misses_its_supports_is_reported():
    task = ef.load_task("beams2d", (10, 20), workers=1)
    density = np.zeros((10, 20))
    density[:3, :10] = 1
    [row] = task.spec.parse({}).rows()
    found = solid.solidify(task, output.Design(row, density, 1.0, 0.1, 1, 0.0))
    assert not found.connected
    assert found.objective > 1e6


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("volfrac,rmin,forcedist", "Volfrac [-],R min (el.),Force dist"),
        "# " + CLEAN + "# a comment\n",
        "Load cases, spring\n\n" + CLEAN.replace("\nmiddle", "\n,,,\nmiddle") + "\n\n",
        ' Name , VOLFRAC ,Rmin,forcedist,comment\nleft,30%,1.5,0,a\n"middle","0,35",1.25,5e-1,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    Path("cases.csv").write_bytes(text.encode())
    table = read_table(Path("cases.csv"), ef.load_task("beams2d").spec)
    assert table.columns == {"volfrac": [0.3, 0.35], "rmin": [1.5, 1.25], "forcedist": [0, 0.5]}
    assert table.names == ["left", "middle"]


def test_a_name_that_starts_with_a_hash_is_no_comment():
    Path("cases.csv").write_text(CLEAN.replace("left", "#2"))
    assert read_table(Path("cases.csv"), ef.load_task("beams2d").spec).names == ["#2", "middle"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("0.35", "35"), "Line 3, column 2 (volfrac): volfrac must be"),
        (CLEAN.replace("1.25", ""), "Line 3, column 3 (rmin): The cell is empty"),
        (CLEAN.replace("rmin", "r_minimum"), "Did you mean rmin"),
        (CLEAN.replace("rmin", "volfrac"), "two columns"),
        (CLEAN.replace(".", ","), "Line 2 has 6 values"),
        ('volfrac,name\n0.3,"big\n0.4,small\n0.5,wide\n', "Line 2 opens a quote"),
        ("0.3,2,0\n", "Add a header"),
        ("volfrac\n", "0 cases"),
    ],
)
def test_a_bad_table_is_named_before_any_work(engiopt, text, words):
    Path("cases.csv").write_text(text)
    status, _, error = engiopt("design", "--conditions", "cases.csv", "--out", "parts")
    assert (status, words in error) == (2, True)
    assert not Path("parts").exists()


def test_a_batch_resumes_and_guards_the_users_files(engiopt, monkeypatch):
    Path("cases.csv").write_text(CLEAN + "=../../1+1,0.4,1.5,1\n")
    batch = (
        "design",
        "--conditions",
        "cases.csv",
        *SMALL,
        "--format",
        "npy",
        "stl",
        "--json",
        "--out",
    )
    whole, finish, done = json.loads(engiopt(*batch, "whole")[1]), output._finish, []

    def finish_twice(*arguments):
        done.append(1)
        if len(done) == 3:
            raise KeyboardInterrupt
        return finish(*arguments)

    monkeypatch.setattr(output, "_finish", finish_twice)
    assert engiopt(*batch, "parts")[0] == 1
    resumed = json.loads(engiopt(*batch, "parts")[1])
    assert len(done) == 4
    assert [r["objective"] for r in resumed] == [r["objective"] for r in whole]
    assert all(Path(file).parent == Path("parts") for r in resumed for file in r["files"])
    rows = list(csv.DictReader(Path("parts/results.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["left", "middle", "'=../../1+1"]

    for mine in ("parts/0001-left.stl", "parts/results.csv"):
        Path(mine).write_text("edited by hand")
        assert "--overwrite" in engiopt(*batch, "parts")[2]
        assert Path(mine).read_text() == "edited by hand"
        assert engiopt(*batch, "parts", "--overwrite")[0] == 0
    Path("cases.csv").write_text(CLEAN.replace("0.35", "0.36"))
    assert "0002-middle.npy exists" in engiopt(*batch, "parts")[2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--shape 5000x9000", "limit"),
        ("--out beam.step", "Unknown file type"),
        ("--volfrac 2", "(0, 1]"),
        ("--candidates 0", "candidates"),
        ("--problem heatconduction2d --mirror", "--mirror"),
    ],
)
def test_bad_arguments(engiopt, arguments, words):
    status, _, error = engiopt("design", *arguments.split())
    assert (status, words in error) == (2, True)


def test_another_batch_in_the_same_folder_replaces_nothing(engiopt):
    Path("a.csv").write_text(CLEAN)
    Path("b.csv").write_text(CLEAN.replace("left", "x").replace("middle", "y"))
    batch = ("design", *SMALL, "--out", "parts", "--conditions")
    assert engiopt(*batch, "a.csv")[0] == 0
    assert "results.csv exists" in engiopt(*batch, "b.csv")[2]
    assert "0001-left.npy exists" in engiopt(*batch, "a.csv", "--seed", 5, "--format", "png")[2]
    Path("a.csv").write_text(CLEAN + "more,0.4,1.5,1\n")
    assert engiopt(*batch, "a.csv")[0] == 0

import codecs
import csv
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh
from support import MEAN_PLUGIN, command

import engiopt_flow as ef
from engiopt_flow.datasets.table import read_table
from engiopt_flow.designer import output
from engiopt_flow.physics.equations.heat import plate
from engiopt_flow.physics.solvers.jobs import run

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
    if problem == "beams2d":
        [objective] = task.simulate(design.density[None], parsed)
    else:  # without the quirks of the benchmark's `simulate`
        [(objective, _)] = run([plate(101, conditions["length"]).analyse(design.density)])
    assert design.objective == pytest.approx(objective, rel=1e-9)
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
    assert mesh.volume == pytest.approx(result["solid"]["volume"] * 200 * 50 * 4, rel=1e-5)
    assert ElementTree.parse("b.svg").getroot().get("width") == "200mm"
    status, _, error = engiopt("design", "--out", "b.npy")
    assert (status, "--overwrite" in error) == (2, True)
    assert np.array_equal(np.load("b.npy"), density)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("volfrac,rmin,forcedist", "Volfrac [-],R min (el.),Force dist"),
        "name,volfrac (%),rmin (elements),forcedist %\nleft,30,1.5,0\nmiddle,35 %,1.25,50\n",
        CLEAN.replace("volfrac,rmin,forcedist", "volfrac (0-1),rmin (elems),forcedist (x/L)"),
        "name,volfrac (0-100),rmin (>=1),forcedist (0..1)\nleft,30,1.5,0\nmiddle,35,1.25,0.5\n",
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
        (
            CLEAN.replace("rmin", "rmin (mm)"),
            "column 3 (rmin (mm)): rmin is in elements, not in mm",
        ),
        (CLEAN.replace("rmin", "rmin [%]"), "rmin is in elements, not in %"),
        (CLEAN.replace("forcedist", "Forcedist [in]"), "forcedist is a pure number, not in in"),
        (CLEAN.replace("volfrac", "volfrac (%)"), "all its values are at most 1"),
        ("forcedist (%)\n0.25\n1\n", "all its values are at most 1"),
        (CLEAN.replace("1.25", "300%"), "rmin must be"),
        (CLEAN + "Total (all),0.65,2.75,0.5\n", "Line 4 is called"),
        (CLEAN + "Total,0.65,2.75,0.5\n", "Line 4 is called 'Total'"),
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


def test_overwriting_leaves_no_file_of_another_design(engiopt):
    batch = ("design", *SMALL, "--out", "parts", "--conditions", "a.csv", "--overwrite")

    def files(text, *formats):
        Path("a.csv").write_text(text)
        assert engiopt(*batch, *formats)[0] == 0
        return {file.name for file in Path("parts").glob("0*")}

    assert len(files(CLEAN, "--format", "stl", "npy")) == 4
    changed = CLEAN.replace("0.35", "0.4")
    assert files(changed) == {"0001-left.npy", "0001-left.stl", "0002-middle.npy"}
    Path("parts/0002-middle.npy").write_text("edited by hand")
    inserted = changed.replace("left", "first,0.5,1.5,0\nleft")
    assert files(inserted) == {
        "0001-first.npy",
        "0002-left.npy",
        "0002-middle.npy",
        "0003-middle.npy",
    }


def test_of_two_commands_on_one_new_file_only_the_first_succeeds(engiopt, monkeypatch):
    finish = output._finish

    def overtaken(*arguments):
        Path("b.npy").write_text("the other command's")
        return finish(*arguments)

    monkeypatch.setattr(output, "_finish", overtaken)
    status, _, error = engiopt("design", *SMALL, "--out", "a.png", "b.npy")
    assert (status, "another command" in error) == (2, True)
    assert (Path("b.npy").read_text(), Path("a.png").exists()) == ("the other command's", False)


def test_accents_and_long_names_survive_an_ascii_locale():
    Path("a.csv").write_text(CLEAN.replace("left", "Träger" * 300), "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = command("design", *SMALL, "--conditions", "a.csv", "--out", "p", env=os.environ | locale)
    assert (done.returncode, "0.3000" in done.stdout) == (0, True), done.stderr
    assert Path("p/results.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert "0001-Träger" in Path("p/results.csv").read_text("utf-8")
    assert len(list(Path("p").glob("0001-Träger*.npy"))) == 1


def test_someone_elses_model_runs_once_its_generator_is_named(smoke, engiopt, monkeypatch):
    Path("mine.py").write_text(MEAN_PLUGIN)
    folder = smoke("./mine.py:Mean").run_dir
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", "another-machine")
    assert "--generator FILE.py:Class" in engiopt("design", "--model", folder)[2]
    assert engiopt("design", "--model", folder, "--generator", "./mine.py:Mean")[0] == 0

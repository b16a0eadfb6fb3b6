"""A user's own part, against beam theory, scikit-fem and the written files themselves."""

import json
from pathlib import Path

import meshio
import numpy as np
import pytest
import trimesh
from support import ROOT

import engiopt_flow as ef
from engiopt_flow.datasets import cluster
from engiopt_flow.datasets.local import LocalDataset

EXAMPLES = ROOT / "examples" / "parts"
BAR = """
size = {size}
{thickness}
element = {element}
volfrac = 1
material = {{ modulus = 200000, poisson = 0.25, density = 7.8 }}
[[support]]
at = {root}
size = {face}
[[load]]
at = {tip}
size = {face}
force = {bend}
case = "bend"
[[load]]
at = {tip}
size = {face}
force = {pull}
case = "pull"
"""


@pytest.mark.parametrize("axes", [2, 3])
def test_a_solid_bar_matches_beam_theory(axes):
    length, height, depth = 203.0, 10.0, 7.0  # so that the elements are not quite square
    vectors = {
        "size": [length, height, depth],
        "root": [0, height / 2, depth / 2],
        "tip": [length, height / 2, depth / 2],
        "face": [0, height, depth],
        "bend": [0, -100, 0],
        "pull": [5000, 0, 0],
    }
    text = BAR.format(
        **{name: vector[:axes] for name, vector in vectors.items()},
        thickness=f"thickness = {depth}" * (axes == 2),
        element=0.9,
    )
    Path("bar.toml").write_text(text)
    [bar] = ef.design("bar.toml", out="bar.stl")
    bend, pull = bar.solid["cases"].values()
    inertia, area = depth * height**3 / 12, depth * height
    sag = 100 * length**3 / (3 * 200_000 * inertia) + 1.2 * 100 * length / (80_000 * area)
    assert (bend["deflection"], bend["compliance"]) == pytest.approx((sag, 100 * sag), rel=0.025)
    assert pull["deflection"] == pytest.approx(5000 * length / (200_000 * area), rel=0.025)
    # M y / I, at the centre of the outermost of twelve layers.
    assert bend["stress"] == pytest.approx(
        100 * length * (height / 2 * 11 / 12) / inertia, rel=0.05
    )
    assert bar.objective == pytest.approx(bend["compliance"] + pull["compliance"], rel=1e-5)
    assert bar.solid["mass"] == pytest.approx(7.8e-3 * length * area, rel=1e-3)
    np.testing.assert_allclose(trimesh.load("bar.stl").bounds, [[0, 0, 0], [length, height, depth]])


def test_a_bracket_matches_scikit_fem_on_the_same_grid():
    import skfem
    from skfem.helpers import ddot, sym_grad, trace

    text = (EXAMPLES / "bracket.toml").read_text()
    Path("b.toml").write_text("element = 1.1\n" + text.replace("poisson = 0.3", "poisson = 0.34"))
    [design] = ef.design("b.toml", out="b.vtu")
    rows, columns = design.density.shape
    mesh = skfem.MeshQuad.init_tensor(
        np.linspace(0, 120, columns + 1), np.linspace(0, 60, rows + 1)
    )
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad1()))
    x, y = mesh.p[:, mesh.t].mean(axis=1)
    density = design.density[
        rows - 1 - (y / 60 * rows).astype(int), (x / 120 * columns).astype(int)
    ]
    shear, lame = 70_000 / 2.68, 70_000 * 0.34 / (1 - 0.34**2)

    @skfem.BilinearForm
    def stiffness(u, v, _):
        a, b = sym_grad(u), sym_grad(v)
        return (
            8
            * (1e-9 + density[:, None] ** 3)
            * (2 * shear * ddot(a, b) + lame * trace(a) * trace(b))
        )

    # Each node's share of the elements around it that lie outside the holes.
    holes = np.array([(10, 10), (10, 50), (110, 20)])
    outside = (np.hypot(x - holes[:, :1], y - holes[:, 1:]) > 3).all(axis=0)
    share = np.bincount(mesh.t.ravel(), np.tile(outside, 4))
    lower, upper, pin = (np.hypot(*(mesh.p - hole[:, None])) <= 4 for hole in holes)
    matrix, held, total = stiffness.assemble(basis), basis.nodal_dofs[:, lower | upper].ravel(), 0
    for force in ((0, -2000), (3000, 1000)):
        loads = np.zeros(basis.N)
        loads[basis.nodal_dofs] = np.outer(force, pin * share / (pin * share).sum())
        total += loads @ skfem.solve(*skfem.condense(matrix, loads, D=held))
    assert design.objective == pytest.approx(total, rel=1e-5)
    written = meshio.read("b.vtu")
    assert written.cell_data["stress_down"][0].max() == pytest.approx(
        design.solid["cases"]["down"]["stress"]
    )
    assert written.point_data["displacement_down"][:, 1].min() < -0.9 * design.solid["deflection"]


def test_the_bolted_bracket_is_what_its_numbers_say(engiopt):
    problem = "design", "--problem", EXAMPLES / "bracket.toml"
    assert engiopt(*problem, "--preview", "setup.png")[0] == 0
    status, out, error = engiopt(*problem, "--out", "b.stl", "b.svg", "b.png", "b.vtk", "--json")
    assert status == 0, error
    [result], mesh = json.loads(out), trimesh.load("b.stl")
    solid = result["solid"]
    assert mesh.is_volume and mesh.body_count == 1 and mesh.bounds[:, 2].tolist() == [0, 8]
    assert mesh.volume == pytest.approx(0.35 * 8 * (120 * 60 - 3 * 9 * np.pi), rel=0.005)
    assert solid["mass"] == pytest.approx(2.7e-3 * mesh.volume, rel=1e-4)
    assert solid["objective"] <= 1.05 * result["objective"] and solid["thinnest_member"] >= 4
    assert solid["stress"] == max(solid["cases"][name]["stress"] for name in ("down", "out"))
    for hole in ((10, 10), (10, 50), (110, 20)):
        radii = np.linalg.norm(mesh.vertices[:, :2] - hole, axis=1)
        assert (radii < 7.4).sum() > 40
        np.testing.assert_allclose(radii[radii < 7.4], 3, atol=0.02)
    assert len(meshio.read("b.vtk").cells[0]) == pytest.approx(0.35 * 20_000, rel=0.03)
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("b.png", "setup.png"))


def test_the_arm_keeps_clear_of_its_pipe(engiopt):
    problem = "design", "--problem", EXAMPLES / "arm.toml"
    assert engiopt(*problem, "--preview", "setup.png")[0] == 0
    assert engiopt(*problem, "--out", "a.stl", "a.png", "a.vtu")[0] == 0
    mesh, pipe = trimesh.load("a.stl"), trimesh.load(EXAMPLES / "pipe.stl")
    assert mesh.is_volume and mesh.body_count == 1 and mesh.bounds[:, 0].tolist() == [0, 128]
    # The pipe is convex, so a point is outside if it is beyond any of its faces.
    beyond = mesh.vertices @ pipe.face_normals.T - (pipe.triangles_center * pipe.face_normals).sum(
        1
    )
    assert beyond.max(axis=1).min() > -0.1
    inside = pipe.volume * 64 / 74
    assert mesh.volume == pytest.approx(0.15 * (128 * 64 * 64 - inside), rel=0.01)


@pytest.mark.parametrize("axes", [2, 3])
def test_a_domain_makes_all_outside_it_void(axes):
    corners = np.array([(0, 0), (60, 0), (60, 20), (20, 20), (20, 60), (0, 60)])
    cap = [(0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 5)]
    trimesh.creation.extrude_triangulation(corners, cap, 12).export("ell.stl", "stl_ascii")
    Path("ell.toml").write_text(
        f"size = {[60, 60, 12][:axes]}\n{'thickness = 12' * (axes == 2)}\nelement = 1.5\n"
        f'volfrac = 0.5\ndomain = "ell.stl"\nmaterial.modulus = 1000\n'
        f"[[support]]\nat = {[10, 60, 6][:axes]}\nsize = {[20, 0, 12][:axes]}\n"
        f"[[load]]\nat = {[60, 10, 6][:axes]}\nforce = {[0, -10, 0][:axes]}"
    )
    ef.design("ell.toml", out="part.stl")
    mesh = trimesh.load("part.stl")
    assert mesh.is_volume and mesh.vertices[:, :2].min(axis=1).max() < 20.3
    assert mesh.volume == pytest.approx(0.5 * 2000 * 12, rel=0.02)


def test_a_family_trains_and_its_model_designs_each_variant(engiopt):
    Path("family.toml").write_text((EXAMPLES / "family.toml").read_text().replace("1.25", "2"))
    flags = "--problem family.toml --preset smoke --device cpu --workers 2 --max-iter 300 --json"
    run = json.loads(engiopt("run", *flags.split())[1])
    assert run["rows"]["cold"]["fog"] == pytest.approx(0, abs=1e-3)
    assert run["rows"]["reference"]["calls_to_target"] == 1
    model = "design", "--model", run["run_dir"], "--json", "--workers", 1
    [one] = json.loads(engiopt(*model, "--height", 17, "--out", "one.stl")[1])
    assert one["conditions"] == {"height": 17, "fill": 0.375}
    tip = (vertices := trimesh.load("one.stl").vertices)[vertices[:, 0] == 120, 1]
    assert tip.min() <= 15 and tip.max() >= 19
    Path("cases.csv").write_text("name;Height (mm);fill (%)\na;17;37,5\nb;40;30\n")
    first, _ = json.loads(engiopt(*model, "--conditions", "cases.csv", "--out", "parts")[1])
    assert first["objective"] == one["objective"]
    assert "main_stress" in Path("parts/results.csv").read_text()
    assert engiopt("report", "runs")[0] == 0
    Path("family.toml").write_text(Path("family.toml").read_text().replace("fill", "share"))
    assert "Make a new run" in engiopt(*model)[2]


def check(text):
    Path("part.toml").write_text("material = { modulus = 70000 }\n" + text)
    return ef.design("part.toml")[0].solid


def test_a_void_that_ends_on_the_parts_faces_acts_as_one_that_passes_them():
    bar = """size = [40, 12, 6]
    element = 1
    volfrac = 1
    support = [{ at = [0, 6, 3], size = [0, 12, 6] }]
    load = [{ at = [40, 6, 3], size = [0, 12, 6], force = [0, -100, 0] }]
    """
    flush = check(bar + "void = [{ at = [20, 8, 3], size = [6, 8, 6] }]")
    passing = check(bar + "void = [{ at = [20, 14, 3], size = [6, 20, 20] }]")
    assert flush["cases"]["main"] == pytest.approx(passing["cases"]["main"], rel=1e-3)


PLATE = """size = [40, 20]
thickness = 5
volfrac = 1
support = [{ at = [0, 10], size = [0, 20] }]
load = [{ at = [40, 10], size = [0, 20], force = [0, -500] }]
"""


@pytest.mark.parametrize("place", [20.5, 20.3, 20.9])
def test_no_load_crosses_a_slot_of_one_element(place):
    slotted = f"{PLATE}void = [{{ at = [{place}, 15], size = [1, 10] }}]\n"
    coarse, fine = (check(f"{slotted}element = {size}")["objective"] for size in (1, 0.25))
    assert coarse == pytest.approx(fine, rel=0.06)


def test_a_slot_between_the_elements_centres_is_a_fault():
    slot = trimesh.creation.box(bounds=[[20.1, 8, -1], [20.4, 21, 6]])
    slot += trimesh.creation.box(bounds=[[30, 2, -1], [33, 5, 6]])
    slot.export("slot.stl")
    assert (
        "A void near [20.5" in check(PLATE + "element = 1\nvoid = [{ stl = 'slot.stl' }]")["fault"]
    )


def test_a_solid_that_would_tip_over_is_a_fault():
    post = """size = [40, 40]
    thickness = 5
    element = 1
    volfrac = 0.15
    support = [{ at = [10, 0] }, { at = [40, 0], holds = "y" }]
    load = [{ at = [10, 40], force = [0, -500] }SIDE]
    """
    assert "free to rotate" in check(post.replace("SIDE", ""))["fault"]
    side = ", { at = [10, 40], force = [100, 0], case = 'side' }"
    assert check(post.replace("SIDE", side).replace("0.15", "0.3"))["fault"] is None


def test_a_familys_data_is_built_in_a_job_and_an_outdated_import_is_named(engiopt, empty_cache):
    text = (EXAMPLES / "family.toml").read_text().replace("1.25", "2")
    Path("family.toml").write_text(text)
    dataset = LocalDataset(task := ef.load_task("family.toml", workers=1))
    job = "family.toml", task.shape, {}
    cluster._build_share(str(empty_cache), dataset.identity, job, [("train", 0)])
    assert len(dataset.missing("train", np.arange(2))) == 1

    pairs = dataset.pairs("train", np.arange(10))
    np.savez("mine.npz", designs=pairs.designs, **pairs.conditions)
    printed = engiopt("data", "import", "mine.npz", "--problem", "family.toml")[1]
    assert "--problem family.toml --data mine" in printed
    Path("family.toml").write_text(text.replace("height", "lift"))
    status, _, error = engiopt("data", "info", "--problem", "family.toml", "--data", "mine")
    assert (status, "has no lift" in error) == (2, True)

"""3D physics and parts. The peers need `pip install ".[dev,benchmarks]"`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg

import engiopt_flow as ef
from engiopt_flow.physics.equations.elasticity import cube_stiffness
from engiopt_flow.physics.solvers.direct import element_dofs

EXAMPLES = Path(__file__).parent.parent / "examples" / "parts"
CANTILEVER = """
size = [64, 32, 32]
element = 1
volfrac = 0.2
material = { modulus = 1 }
support = [{ at = [0, 16, 16], size = [0, 32, 32] }]
load = [{ at = [64, 16, 0], size = [0, 32, 0], force = [0, 0, -1] }]
"""


def engibenchs_method(task, conditions, steps):
    """Assembly, pyamg's CG to 1e-8 and mmapy. No release of EngiBench has Beams3D itself."""
    import mmapy
    import pyamg

    free, loads = ~task.held().ravel(), task.force(conditions)[..., [1, 0, 2]].ravel()
    dofs, matrix, volume = element_dofs(task.shape, 3), cube_stiffness(), conditions["volfrac"]
    places = np.repeat(dofs, 24, axis=1).ravel(), np.tile(dofs, 24).ravel()
    cone = (conditions["rmin"] - np.linalg.norm(np.indices((5, 5, 5)) - 2, axis=0)).clip(0)
    sums = ndimage.correlate(np.ones(task.shape), cone, mode="constant").reshape(-1, 1)
    one, ones = np.ones((1, 1)), np.ones((len(dofs), 1))
    x = before = earlier = low = high = volume * ones
    history = []
    for step in range(1, steps + 1):
        stiffness = sparse.csr_array(((x**3 * matrix.ravel()).ravel(), places))[free][:, free]
        stiffness = sparse.csr_matrix(stiffness.astype(float))
        stiffness.indices, stiffness.indptr = (
            stiffness.indices.astype("i4"),
            stiffness.indptr.astype("i4"),
        )
        preconditioner = pyamg.smoothed_aggregation_solver(stiffness).aspreconditioner()
        u = np.zeros(len(free))
        u[free] = cg(stiffness, loads[free], rtol=1e-8, M=preconditioner)[0]
        energy = x**3 * ((u[dofs] @ matrix) * u[dofs]).sum(axis=1, keepdims=True)
        history.append(energy.sum())
        blurred = ndimage.correlate(-3 * energy.reshape(task.shape), cone, mode="constant")
        limit = x.mean() / volume - 1, ones.T / (volume * len(x))
        found = mmapy.mmasub(
            *(1, len(x), step, x, 1e-3 * ones, ones, before, earlier, 0.0),
            *(
                blurred.reshape(-1, 1) / sums / x,
                *limit,
                low,
                high,
                1.0,
                0 * one,
                1e4 * one,
                0 * one,
            ),
            asyinit=0.01,
            asymax=0.2,
        )
        x, before, earlier, low, high = found[0], x, before, found[9], found[10]
    return history


@pytest.mark.parametrize(("size", "budgets"), [(16, (40, 5)), (32, (4, 1))])
def test_beams3d(compare, short, size, budgets):
    pytest.importorskip("pyamg"), pytest.importorskip("mmapy")
    conditions = {"volfrac": 0.27, "rmin": 1.8, "forcedist_x": 0.3, "forcedist_y": 0.55}
    task, steps, peer = ef.load_task("beams3d", (size,) * 3, workers=1), budgets[short], []
    [ours] = task.refine(None, conditions, steps)
    compare(
        f"beams3d {size}³, the first {steps} cold steps",
        lambda: task.refine(None, conditions, steps),
        lambda: peer.extend(engibenchs_method(task, conditions, steps)),
        "EngiBench's method",
        "150x",
    )
    np.testing.assert_allclose(ours.objectives, peer, rtol=1e-3)


def test_growth(note, short):
    code = (
        "import time, engiopt_flow as ef\n"
        "task = ef.load_task('beams3d', {shape}, workers={workers}); task.refine(None, {{}}, 1)\n"
        "started = time.perf_counter(); task.refine(None, {{}}, 10)\n"
        "peak = open('/proc/self/status').read().split('VmHWM:')[1].split()[0]\n"
        "print((time.perf_counter() - started) / 10, peak)"
    )
    for shape, workers in [
        ((32, 32, 32), 1),
        ((64, 64, 64), 1),
        ((128, 128, 64), 1),
        ((128, 128, 64), None),
    ][: 4 - 2 * short]:
        printed = subprocess.check_output([sys.executable, "-c", code.format(**locals())])
        seconds, memory = map(float, printed.split())
        label = f"beams3d {shape}, a step on {'one core' if workers else 'all cores'}"
        note(
            f"{label:58} {seconds:8.4f} s {1e9 * seconds / np.prod(shape):6.0f} ns an element, "
            f"{memory / 1e6:.2f} GB"
        )


def test_design_on_a_fine_grid(note, short):
    rng, met, lines = np.random.default_rng(2027), 0, []
    for _ in range(count := 3 if short else 20):
        ranges = {
            "volfrac": (0.15, 0.4),
            "rmin": (1.5, 10),
            "forcedist_x": (0, 1),
            "forcedist_y": (0, 1),
        }
        conditions = {name: rng.uniform(*ends) for name, ends in ranges.items()}
        [found] = ef.design("beams3d", conditions, shape=(64,) * 3, compare=True)
        lines.append(
            (
                found.seconds,
                found.seconds / found.cold.seconds,
                found.objective / found.cold.objective - 1,
            )
        )
        met += lines[-1][1] <= 0.5 and lines[-1][2] <= 0.01
    (seconds, share, _), (_, slowest, worst) = np.median(lines, axis=0), np.max(lines, axis=0)
    note(
        f"{'design beams3d 64³, median':58} {seconds:8.4f} s {share:.2f} of its cold run's time "
        f"(at most {slowest:.2f}), at most {worst:.2%} above it; {met} of {count} within 1% in "
        "half the time"
    )


def test_a_part_against_pymoto(compare, short, tmp_path):
    pym = pytest.importorskip("pymoto")
    steps = 2 if short else 8
    (file := tmp_path / "cantilever.toml").write_text(CANTILEVER)
    task, domain = ef.load_task(file, workers=1), pym.VoxelDomain(64, 32, 32)
    [whole] = task.optimize(None)
    loads, edge = np.zeros(3 * domain.nnodes), domain.nodes[-1, :, 0].ravel()
    loads[3 * edge + 2] = -1 / len(edge)
    held = (3 * domain.nodes[0].reshape(-1, 1) + np.arange(3)).ravel()
    levels = [pym.solvers.GeometricMultigrid(domain)]
    for _ in range(2):
        levels.append(pym.solvers.GeometricMultigrid(levels[-1].sub_domain))
        levels[-2].inner_level = levels[-1]
    x = pym.Signal("x", np.full(domain.nel, 0.2))
    with pym.Network() as network:
        moduli = pym.MathExpression("1e-9 + inp0^3")(pym.FilterConv(domain, radius=3.75)(x))
        stiffness = pym.AssembleStiffness(domain, bc=held)(moduli)
        solver = pym.solvers.CG(preconditioner=levels[0], tol=1e-3)
        u = pym.LinSolve(hermitian=True, solver=solver)(stiffness, loads)
        compliance = pym.EinSum("i,i->")(u, loads)
    compare(
        f"a 64x32x32 part, a whole run of {len(whole.objectives)} calls",
        lambda: task.optimize(None),
        lambda: pym.minimize_oc(x, compliance, network, maxit=steps, verbosity=0),
        f"pyMOTO's multigrid for each step, from its first {steps}",
        "15x",
        scale=len(whole.objectives) / steps,
    )


def test_a_familys_model_against_the_coarse_start(note, short, tmp_path):
    if short:
        pytest.skip("trains a model")
    file = EXAMPLES / "family.toml"
    model = ef.run("cfm", file, out=tmp_path, split="val").run_dir
    rng = np.random.default_rng(2027)
    cases = [{"height": rng.uniform(10, 50), "fill": rng.uniform(0.3, 0.45)} for _ in range(20)]
    for name, start in (("the flow", str(model)), ("coarser grids", "coarse")):
        found = [ef.design(file, case, model=start, compare=True)[0] for case in cases]
        within = sum(design.objective <= 1.01 * design.cold.objective for design in found)
        note(
            f"{f'a family, from {name}, mean':58} {np.mean([d.seconds for d in found]):8.4f} s "
            f"{np.mean([d.iterations for d in found]):.1f} calls, {within} of 20 within 1% of the "
            f"cold run ({np.mean([d.cold.seconds for d in found]):.3f} s)"
        )

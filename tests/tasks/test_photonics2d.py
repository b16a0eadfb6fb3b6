"""Photonics against EngiBench, its published histories and finite differences, and its traps."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import engiopt_flow as ef
from engiopt_flow.physics.equations import waves
from engiopt_flow.physics.optimizers.adam import Demultiplexer
from engiopt_flow.physics.solvers.direct import Condenser, element_dofs

SMALL = (70, 106)
ROW = {"lambda1": 0.7, "lambda2": 1.1, "blur_radius": 3}


def start(shape, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 0.8, (1, *shape))


@pytest.mark.parametrize(("shape", "radius"), [((120, 120), 3), ((71, 107), 0)])
def test_version_0_has_engibenchs_iterates_at_the_wavelengths_asked_for(shape, radius, capfd):
    ours, theirs = (
        ef.load_task("photonics2d", shape, backend, 1, version=0)
        for backend in ("native", "engibench")
    )
    row, options = ROW | {"blur_radius": radius}, np.get_printoptions()
    [found], [expected] = (task.refine(start(shape), row, 10) for task in (ours, theirs))
    np.testing.assert_allclose(found.objectives, expected.objectives, rtol=1e-6, atol=1e-7)
    assert found.objectives[0] == found.objectives[1]
    assert np.array_equal(found.design, expected.design)
    # After optimizing, since EngiBench's own problem would keep its last projection.
    for task in (ours, theirs):
        assert task.simulate(start(shape), row) == pytest.approx(found.objectives[0], rel=1e-8)
    assert (capfd.readouterr().out, np.get_printoptions()) == ("", options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("row", "published"),
    [
        ((0.590094889, 1.295484727, 4), (0.4812545, 0.8721294, 2.6690760, 6.6075745)),
        ((1.085750578, 0.894636111, 3), (0.8733404, 0.9119358, 2.1279972, 4.7121449)),
    ],
)
def test_version_1_has_the_published_history(row, published):
    task = ef.load_task("photonics2d", workers=1)
    conditions = dict(zip(task.spec.names, row, strict=True))
    [found] = task.refine(None, conditions, 200)
    scores = found.components["total_overlap"]
    np.testing.assert_allclose(scores[[0, 1, 2, 14]], published, rtol=1e-5)
    assert len(scores) == 201 and np.array_equal(found.objectives, -scores)
    assert task.simulate(found.design[None], conditions) == found.objectives[-1]


@pytest.mark.parametrize("radius", [0, 3])
def test_the_gradient_matches_finite_differences(radius):
    case, [x], [direction] = Demultiplexer(SMALL, 0.6, 1.4, radius), start(SMALL), start(SMALL, 1)
    design, pull_back = case.project(x, 8.0)
    slope = (pull_back(case._overlap(design)[1]) * direction[waves.FREE]).sum()
    ahead, behind = (
        case._overlap(case.project(x + step * direction, 8.0)[0])[0] for step in (1e-6, -1e-6)
    )
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_condensing_equals_a_pivoted_solve_which_takes_over_when_it_does_not(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    light = waves.wave(SMALL, rng.uniform(0.5, 1.5), 1 + seed % 2)
    design = rng.random(SMALL).round(seed // 2)
    assert light._solve_condensed(design) is not None
    reading, slope = light.overlap(design)
    monkeypatch.setattr(waves, "_RESIDUAL", 0)
    assert light._solve_condensed(design) is None
    assert light.overlap(design)[0] == pytest.approx(reading, rel=1e-9)
    np.testing.assert_allclose(light.overlap(design)[1], slope, atol=1e-8 * np.abs(slope).max())


@pytest.mark.parametrize("seed", range(3))
def test_signed_pivots_give_the_schur_complement(seed):
    rng, shape = np.random.default_rng(seed), (9 + seed, 13)
    dofs, element = element_dofs(shape, 1), rng.normal(size=(4, 4))
    element, coefficients = element + element.T, rng.normal(size=len(dofs))
    kept = rng.random(dofs.max() + 1) < 0.15
    matrix = np.zeros((len(kept),) * 2)
    np.add.at(matrix, (dofs[:, :, None], dofs[:, None]), coefficients[:, None, None] * element)
    coupling = matrix[~kept][:, kept]
    expected = -coupling.T @ np.linalg.solve(matrix[~kept][:, ~kept], coupling)
    cells = np.indices(shape).reshape(2, -1).T
    found = Condenser(dofs, element, cells, np.ones_like(kept), kept).condense(coefficients)
    np.testing.assert_allclose(np.triu(found), np.triu(expected), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("version", [0, 1])
def test_a_zero_start_and_no_start_are_refined(version):
    task = ef.load_task("photonics2d", SMALL, workers=1, version=version)
    for given in (np.zeros((1, *SMALL)), None):
        [found] = task.refine(given, ROW, 3)
        assert np.isfinite(found.objectives).all() and np.isfinite(found.design).all()


@pytest.mark.parametrize(
    ("scale", "conditions", "words"),
    [(7, {}, "must lie in"), (1, {"blur_radius": 3.9}, "whole"), (1, {"lambda1": 0}, "lambda1")],
)
def test_what_engibench_scores_in_silence_is_refused(scale, conditions, words):
    with pytest.raises(ef.InputError, match=words):
        ef.load_task("photonics2d", SMALL).simulate(scale * start(SMALL), conditions)


def test_a_version_that_the_installed_engibench_lacks_is_named():
    with pytest.raises(ef.InputError, match="--version 0"):
        ef.load_task("photonics2d", backend="engibench")


def test_no_pair_of_wavelengths_is_in_two_splits():
    recipe = ef.load_task("photonics2d").recipe()
    light = np.column_stack([recipe.conditions[name] for name in ("lambda1", "lambda2")])
    pairs = [set(map(tuple, light[rows])) for rows in recipe.splits.values()]
    assert [len(found) for found in pairs] == [320, 40, 40]
    assert len(set.union(*pairs)) == 400


def test_results_do_not_depend_on_the_workers():
    rows = {"lambda1": [0.6, 0.9], "lambda2": 1.2}
    alone, shared = (ef.load_task("photonics2d", workers=n).refine(None, rows, 40) for n in (1, 2))
    assert all(np.array_equal(a.design, b.design) for a, b in zip(alone, shared, strict=True))


def test_design_keeps_the_peak_that_engibenchs_steps_lose_and_shows_it_unnegated(engiopt):
    flags = "--problem photonics2d --lambda1 0.590094889 --lambda2 1.295484727 --blur-radius 4"
    status, printed, _ = engiopt("design", *flags.split(), "--out", "a.png", "--json")
    [result] = json.loads(printed)
    # The published run is at 6.6 after 14 steps, and ends at 0.12.
    assert (status, result["total_overlap"] > 6.6) == (0, True)
    assert result["objective"] == -result["total_overlap"]
    table = engiopt("design", *flags.split(), "--max-iter", 20)[1]
    assert "total_overlap" in table and not re.search(r" -\d", table)
    [usual] = ef.design("photonics2d", out="a.svg")
    assert usual.solid["objective"] < 0.9 * usual.objective


def test_a_run_and_its_report_show_the_score(engiopt):
    flags = "--problem photonics2d --shape 70x106 --preset smoke --workers 1 --train-rows 2"
    status, printed, _ = engiopt("run", *flags.split(), "--pairs", 2)
    assert (status, "total_overlap" in printed, "version" in printed) == (0, True, False)
    assert engiopt("report", "runs")[0] == 0
    assert "| total_overlap |" in Path("report/tables/savings.md").read_text("utf-8")

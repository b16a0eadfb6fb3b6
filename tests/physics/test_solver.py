import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engiopt_flow.physics.equations.elasticity import Loading, Structure, element_stiffness
from engiopt_flow.physics.filters import ConeFilter, print_layers, print_layers_adjoint
from engiopt_flow.physics.solvers.direct import DirectSolver
from engiopt_flow.physics.solvers.jobs import System, run

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@quick
@given(st.integers(1, 14), st.integers(1, 14), st.integers(1, 11), st.integers(0, 2**16))
def test_solutions_equal_a_dense_solve_and_do_not_depend_on_company(rows, columns, cases, seed):
    rng = np.random.default_rng(seed)
    nodes = np.arange((rows + 1) * (columns + 1)).reshape(rows + 1, columns + 1)
    corners = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], -1)
    dofs, factor = corners.reshape(-1, 4), rng.normal(size=(4, 4))
    matrix, free = factor @ factor.T + np.eye(4), rng.random(nodes.size) > 0.2
    free[0] = True
    solver = DirectSolver(dofs, matrix, np.argwhere(np.ones((rows, columns))), free)
    systems = [
        System(solver, rng.uniform(0.1, 1, len(dofs)), rng.normal(size=nodes.size))
        for _ in range(cases)
    ]
    for (_, coefficients, load, *_), found in zip(systems, solver.solve(systems), strict=True):
        dense, expected = np.zeros((nodes.size, nodes.size)), np.zeros(nodes.size)
        np.add.at(dense, (dofs[:, :, None], dofs[:, None]), coefficients[:, None, None] * matrix)
        expected[free] = np.linalg.solve(dense[np.ix_(free, free)], load[free])
        np.testing.assert_allclose(found, expected, atol=1e-11)
        assert np.array_equal(found, solver.solve([System(solver, coefficients, load)])[0])


def test_narrower_registers_give_the_same_answers(tmp_path):
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    test = f"{__file__}::{test_solutions_equal_a_dense_solve_and_do_not_depend_on_company.__name__}"
    arguments = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    result = subprocess.run(arguments, env=os.environ | generic, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_element_matrix_is_engibenchs():
    from engibench.problems.beams2d.backend import lk

    np.testing.assert_allclose(element_stiffness(), lk(), atol=1e-15)


def test_a_bar_in_tension_has_the_closed_form_compliance():
    held, force = np.zeros((2, 5, 13, 2))
    held[:, 0, 0] = held[0, 0, 1] = 1
    force[:, -1, 0] = np.array([0.5, 1, 1, 1, 0.5]) / 4
    bar = Structure(held.astype(bool))
    [(compliance, _)] = run([Loading(bar, force).compliance(np.ones((4, 12)))])
    assert compliance == pytest.approx(12 / 4, rel=1e-12)  # F²L / EA


@quick
@given(st.floats(0.3, 9), st.integers(0, 2**16))
def test_the_cone_filter_keeps_constants_and_has_the_right_adjoint(radius, seed):
    a, b = np.random.default_rng(seed).random((2, 6, 11))
    cone = ConeFilter(a.shape, radius)
    np.testing.assert_allclose(cone(np.full(a.shape, 0.3)), 0.3)
    assert (cone(a) * b).sum() == pytest.approx((a * cone.adjoint(b)).sum())


def test_the_overhang_adjoint_matches_finite_differences():
    design, weights, direction = np.random.default_rng(0).random((3, 7, 9))
    above, below = (
        (print_layers(design + h * direction)[0] * weights).sum() for h in (1e-7, -1e-7)
    )
    [gradient] = print_layers_adjoint(design, weights[None])
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-7, rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "radius"), [((9, 30), 2.5), ((30, 41), 17.3), ((5, 9, 7), 2.2), ((12, 9, 14), 6.5)]
)
def test_narrow_and_wide_filters_are_the_weighted_mean(shape, radius):
    design, cells = np.random.default_rng(0).random(shape), np.argwhere(np.ones(shape))
    weights = (radius - np.linalg.norm(cells[:, None] - cells, axis=2)).clip(0)
    expected = weights @ design.ravel() / weights.sum(axis=1)
    np.testing.assert_allclose(ConeFilter(shape, radius)(design).ravel(), expected)

import numpy as np
import pytest

from engiopt_flow.physics.equations.cubes import cube_conduction
from engiopt_flow.physics.equations.elasticity import Material, cube_stiffness, free_motions
from engiopt_flow.physics.solvers import multigrid
from engiopt_flow.physics.solvers.direct import box_solver, element_dofs
from engiopt_flow.physics.solvers.jobs import System
from engiopt_flow.system.workers import compute


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    monkeypatch.setattr(multigrid, "MAX_DIRECT_WORK", 0)


def random_system(rng, shape, components):
    """Pins, rollers and patches anywhere, a few loads, and moduli with a void and a solid box."""
    held = np.zeros((*np.add(shape, 1), components), bool)
    while not held.any() or (components == 3 and free_motions(held[..., [1, 0, 2]])):
        corner, size = rng.integers(0, np.add(shape, 1)), rng.integers(1, 4, 3)
        held[*map(slice, corner, corner + size)] |= rng.random(components) < 0.6
    moduli = rng.uniform(0.1, 1, shape) ** 3
    for value in (1e-9, 1.0):
        corner = rng.integers(0, shape)
        moduli[*map(slice, corner, corner + np.array(shape) // 3)] = value
    loads = np.zeros(held.size)
    loads[rng.choice(np.flatnonzero(~held), 3)] = rng.normal(size=3) * 10.0 ** rng.integers(-9, 9)
    sides = rng.uniform(0.8, 1.25, 3)
    material = Material(rng.uniform(0, 0.4), tuple(sides / sides.prod() ** (1 / 3)))
    matrix = cube_stiffness(material) if components == 3 else cube_conduction()
    solver = multigrid.MultigridSolver(
        held, matrix, (*material.lame, *np.reciprocal(material.sides))
    )
    return System(solver, moduli.ravel(), loads, tolerance=1e-9), held, matrix


@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_the_direct_solver(seed, components):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([(61, 3, 4), (25, 22, 3)][seed] if seed < 2 else rng.integers(3, 15, 3))
    system, held, matrix = random_system(rng, tuple(shape), components)
    [found], [exact] = system.solver.solve([system]), box_solver(held, matrix).solve([system])
    np.testing.assert_allclose(found, exact, atol=1e-6 * np.abs(exact).max())
    corners = exact[element_dofs(shape, components)]
    energies = np.einsum("ei,ij,ej->e", corners, matrix, corners)
    found_energies = system.solver.energies(exact).ravel()
    np.testing.assert_allclose(found_energies, energies, atol=1e-8 * energies.max())


def test_a_slab_conducts_as_the_closed_form_says():
    held, loads = np.zeros((2, 21, 6, 8, 1))
    held[0] = 1
    loads[-1, ..., 0] = np.outer([1, 2, 2, 2, 2, 1], [1, 2, 2, 2, 2, 2, 2, 1]) / 4
    solver = multigrid.MultigridSolver(held.astype(bool), cube_conduction())
    [found] = solver.solve([System(solver, np.full(700, 4.0), loads.ravel(), tolerance=1e-10)])
    np.testing.assert_allclose(found.reshape(21, -1).T, [np.arange(21) / 4] * 48, atol=1e-8)


def test_iterations_do_not_grow_with_the_grid():
    for size in (12, 25, 48):
        held, loads = np.zeros((2, size + 1, size + 1, size + 1, 3))
        held[-1], loads[0, 1, 2] = 1, 1
        solver = multigrid.MultigridSolver(
            held.astype(bool), cube_stiffness(), (*Material().lame, 1, 1, 1)
        )
        solver.solve([System(solver, np.ones(size**3), loads.ravel())])
        assert solver.iterations <= 14


def test_the_result_depends_neither_on_threads_nor_on_earlier_solves(monkeypatch):
    monkeypatch.setattr(multigrid, "_UNKNOWNS_FOR_A_THREAD", 100)
    system, *_ = random_system(np.random.default_rng(0), (23, 9, 12), 3)
    solutions = []
    for threads in (1, 2, 5):
        [(_, [solution])] = compute(system.solver.solve, [([system],)], threads)
        solutions.append(solution.tobytes())
        assert system.solver.solve([system._replace(loads=np.nan * system.loads)]) == [None]
        system.solver.solve([system._replace(coefficients=system.coefficients[::-1])])
    assert len(set(solutions)) == 1

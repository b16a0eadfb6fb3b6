"""Tasks that only place supports and loads, in 2D and 3D."""

import numpy as np
import pytest
from support import cantilever, loaded

import engiopt_flow as ef

CASE = {"volfrac": 0.4, "rmin": 1.5}


@pytest.mark.parametrize("shape", [(12, 24), (5, 10, 4)])
@pytest.mark.parametrize("size", [1e-9, -5e4, 1e6])
@pytest.mark.parametrize("method", ["refine", "optimize"])
def test_by_linearity_the_design_does_not_depend_on_the_size_of_the_force(shape, size, method):
    unit, scaled = (
        getattr(cantilever(shape, force=lambda f, n=n: n * f), method)(None, CASE, 20)[0]
        for n in (1, size)
    )
    assert scaled.design.mean() == pytest.approx(0.4, abs=1e-3)
    np.testing.assert_allclose(scaled.design, unit.design, atol=1e-4)
    np.testing.assert_allclose(scaled.objectives, size**2 * unit.objectives, rtol=1e-5)


def holding(*places):
    def held(clamp):
        mask = np.zeros_like(clamp)
        for place in places:
            mask[place] = True
        return mask

    return held


@pytest.mark.parametrize(
    ("shape", "held", "motion"),
    [
        ((12, 24), holding(), "slide along x and to slide along y and to rotate"),
        ((12, 24), holding(np.s_[6, 0]), "free to rotate"),
        ((12, 24), holding(np.s_[:, 0, 0]), "free to slide along y,"),
        ((12, 24), holding(np.s_[-1, :, 1]), "free to slide along x,"),
        ((12, 24), holding(np.s_[-1, 0], np.s_[-1, -1, 0]), "free to rotate"),
        ((4, 8, 4), holding(np.s_[:, 0, 0]), "free to rotate about y,"),
        ((4, 8, 4), holding(np.s_[0, 0, 0], np.s_[4, 4, 4]), "about a line through its supports"),
        ((4, 8, 4), holding(np.s_[:, :, 0, 1:]), "free to slide along x,"),
        ((12, 24), lambda held: held.swapaxes(0, 1), r"shape \(13, 25, 2\)"),
    ],
)
def test_a_mechanism_is_refused_with_its_free_motion(shape, held, motion):
    with pytest.raises(ef.InputError, match=motion):
        cantilever(shape, held=held).simulate(np.ones((1, *shape)), CASE)


@pytest.mark.parametrize(
    ("force", "words"),
    [
        (lambda f: 0 * f, "no load"),
        (lambda f: np.nan * f, "NaN"),
        (lambda f: f[:, ::-1], "only on held nodes"),
        (lambda f: f.swapaxes(0, 1), "axes in the same order"),
        (lambda f: np.moveaxis(f, -1, 0), "axes in the same order"),
        (lambda f: 1e-200 * f, "Change its unit"),
    ],
)
def test_a_load_that_is_none_is_refused(force, words):
    task = cantilever((12, 24), force=force)
    for call in (task.simulate, task.refine, task.optimize):
        with pytest.raises(ef.InputError, match=words):
            call(np.ones((1, 12, 24)), CASE)


def test_a_solid_bar_in_3d_bends_as_beam_theory_says():
    force = lambda f: loaded(f, np.s_[:, -1, :, 2], 1 / 81)  # noqa: E731
    [found] = cantilever((8, 96, 8), force=force).simulate(np.ones((1, 8, 96, 8)), CASE)
    # FL³/3EI + 1.2 FL/GA
    assert found == pytest.approx(96**3 / (3 * 8**4 / 12) + 1.2 * 96 * 2.6 / 64, rel=0.025)


@pytest.mark.parametrize("shape", [(16, 32), (8, 16, 5)])
@pytest.mark.parametrize("method", ["refine", "optimize"])
def test_passive_regions_stay_and_the_volume_is_a_share_of_the_rest(shape, method):
    solid, void = np.zeros((2, *shape), bool)
    solid[:2, -4:] = void[3:6, 6:10] = True
    task = cantilever(shape, regions=ef.Regions(solid, void))
    start = task.polish(np.random.default_rng(0).random((1, *shape)), CASE)
    [run] = getattr(task, method)(start, CASE)
    for design in (start[0], run.design):
        assert (design[solid] == 1).all() and not design[void].any()
        assert design.sum() / (~void).sum() == pytest.approx(0.4, abs=1e-3)
    assert run.objectives[-1] < 0.6 * run.objectives[0]
    with pytest.raises(ef.InputError, match="solid regions alone"):
        task.refine(None, {"volfrac": 0.01})
    void[:, -1] = True
    with pytest.raises(ef.InputError, match="inside a void region"):
        cantilever(shape, regions=ef.Regions(solid, void)).refine(None, CASE)


@pytest.mark.parametrize("objective", [-5.0, 0.0, 5.0])
def test_a_constant_objective_of_any_sign_has_converged_after_four_calls(objective):
    from engiopt_flow.physics.optimizers.converge import converge
    from engiopt_flow.physics.solvers.jobs import run

    def analyse(design):
        yield from ()
        return objective, np.ones_like(design), design

    job = converge(np.full(4, 0.5), analyse, np.mean, 0.5, move=0.2, max_iter=50, tolerance=1e-3)
    [found] = run([job])
    assert (len(found.objectives), found.failure) == (4, None)

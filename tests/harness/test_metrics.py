import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engiopt_flow.harness.protocol import Protocol, generation_seed
from engiopt_flow.results import metrics

NAN = np.nan


def cases(**changes):
    fields = {
        "conditions": np.zeros((3, 1)),
        "references": np.zeros((3, 2)),
        "starts": np.array([[0.3, 0.3], [0.2, 0.2], [0.9, 0.9]]),
        "designs": np.zeros((3, 2)),
        "objectives": np.array([[20, 12, 10.05, 9], [10, 15, NAN, NAN], [1, 2, 8, 13]]),
        "volumes": np.array([[0.3] * 4, [0.3, 0.3, NAN, NAN], [0.9, 0.7, 0.5, 0.3]]),
        "reference_objectives": np.full(3, 10.0),
        "target_volumes": np.full(3, 0.3),
        "failures": np.array(["", "", ""]),
    }
    return metrics.Cases(**fields | changes)


def test_a_worked_example():
    found = metrics.summarize(cases(), 1.0, budget=100)
    expected = {
        "cog": 1.05,  # of 1.05, 5 and -7
        "cog_with_start": 5,  # of 11.05, 5 and -16
        "fog": (-1 + 5 + 3) / 3,
        "violation": (0 + 0.1 + 0.6) / 3,
        "calls_to_target": (2 + 100 + 100) / 3,  # step 0 and overweight steps do not count
        "reached_target": 1 / 3,
        "overweight": 1 / 3,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_failed_case_is_never_dropped_or_rewarded():
    found = metrics.summarize(cases(failures=np.array(["gave up", "", ""])), 1.0, budget=100)
    assert (found["failed"], found["cog"], found["fog"], found["calls_to_target"]) == (
        1,
        5,
        np.inf,
        100,
    )


def test_mmd_and_dpp_have_their_closed_forms():
    a, b = np.zeros((1, 2)), np.array([[3.0, 4.0]])
    similarity = np.exp(-25 / (2 * 10**2))
    assert metrics.mmd(a, b, 10) == pytest.approx(2 - 2 * similarity)
    assert np.exp(metrics.log_dpp(np.vstack([a, b]), 10)) == pytest.approx(
        (1 + 1e-6) ** 2 - similarity**2
    )


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**16))
def test_mmd_is_a_symmetric_distance(seed):
    a, b = np.random.default_rng(seed).random((2, 6, 4, 3))
    assert metrics.mmd(a, b, 1) == pytest.approx(metrics.mmd(b, a, 1))
    assert metrics.mmd(a, b, 1) > 1e-9 > abs(metrics.mmd(a, a[::-1], 1))


def test_the_default_protocol_is_the_papers():
    protocol = Protocol()
    assert list(vars(protocol).values()) == [500, 32, None, False, 10, 80, 25, 5, 50, 100, None]
    assert np.array_equal(protocol.draw("test", 243, 3), np.random.default_rng(3).choice(243, 50))
    assert np.array_equal(protocol.draw("val", 728, 3), np.random.default_rng(126).choice(728, 50))
    assert generation_seed("test", 3) == 2003

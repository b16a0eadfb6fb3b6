"""Each benchmark times ours beside its peer, and the session ends with a table of the ratios.

pytest benchmarks            # everything
pytest benchmarks --short    # under five minutes on two cores
pytest -m cuda tests benchmarks    # all that needs a GPU, in under ten minutes
"""

import os
import time

# One core each, and the same for ours and the peer.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

import pytest  # noqa: E402
import torch  # noqa: E402

RESULTS = []
LABEL = 58
"""Every line begins with a label of this width."""


def pytest_addoption(parser):
    parser.addoption("--short", action="store_true", help="fewer cases and iterations")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture
def short(request):
    return request.config.getoption("--short")


def _finished(work):
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@pytest.fixture
def compare(benchmark):
    """Time `ours` and `peer`, each the best of its rounds. Callers warm both up first.

    `scale` is how many times more work `ours` does than `peer`.
    """

    def run(label, ours, peer=None, peer_name="", target="", rounds=3, peer_rounds=1, scale=1):
        benchmark.pedantic(_finished, (ours,), rounds=rounds)
        seconds, peer_times = benchmark.stats.stats.min, []
        for _ in range(peer_rounds if peer else 0):
            started = time.perf_counter()
            _finished(peer)
            peer_times.append(time.perf_counter() - started)
        line = f"{label:{LABEL}.{LABEL}} {seconds:8.4f} s"
        if peer:
            ratio = benchmark.extra_info["ratio"] = min(peer_times) * scale / seconds
            line += f" {ratio:8.2f}x {peer_name}"
        RESULTS.append(line + (f" (target {target})" if target else ""))

    return run


@pytest.fixture
def note():
    return RESULTS.append


def pytest_terminal_summary(terminalreporter):
    from engiopt_flow.harness.machine import hardware_name

    device = "cuda" if torch.cuda.is_available() else "cpu"
    terminalreporter.section(f"side by side on {hardware_name(device)}")
    terminalreporter.line("| work | result |\n|---|---|")
    for line in RESULTS:
        cells = (" ".join(part.split()) for part in (line[:LABEL], line[LABEL:]))
        terminalreporter.line("| {} | {} |".format(*cells))

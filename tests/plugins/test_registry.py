import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import MEAN_PLUGIN, ROOT, TINY_FLAGS

import engiopt_flow as ef
from engiopt_flow.plugins import registry


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed distributions, seen by this process and its workers."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    registry.catalogue.cache_clear()
    yield folder
    registry.catalogue.cache_clear()


def install(site, name, source):
    (site / f"{name}.py").write_text(source)
    (information := site / f"{name}-1.dist-info").mkdir()
    (information / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (information / "entry_points.txt").write_text(f"[engiopt_flow]\n{name} = {name}\n")


def test_a_broken_plugin_is_named_and_the_others_work(site, engiopt):
    install(site, "plugin_mean", MEAN_PLUGIN)
    install(site, "plugin_broken", "import missing_library")
    status, out, error = engiopt("list")
    assert status == 0
    assert "Start every case from the mean" in out
    assert "plugin_broken" in error and "missing_library" in error
    assert engiopt("run", "--generator", "mean", *TINY_FLAGS)[0] == 0
    assert "plugin_broken" in engiopt("run", "--generator", "its_generator")[2]


def test_two_plugins_with_one_name_are_both_named(site, engiopt):
    install(site, "plugin_one", MEAN_PLUGIN)
    install(site, "plugin_two", MEAN_PLUGIN)
    status, _, error = engiopt("run", "--generator", "mean")
    assert (status, "plugin_one" in error, "plugin_two" in error) == (2, True, True)
    assert engiopt("run", "--generator", "nearest", *TINY_FLAGS)[0] == 0


def test_the_examples_install_and_run(site, engiopt):
    examples = [ROOT / "examples" / name for name in ("regression", "cantilever")]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", site, *examples], check=True, capture_output=True)
    assert len((examples[0] / "engiopt_regression.py").read_text().splitlines()) < 60
    assert engiopt("check", "regression")[1].count("ok") == 4
    for generator in ("regression", "cfm", "diffusion", "cgan"):
        out = engiopt(
            "run", "--generator", generator, "--problem", "cantilever", *TINY_FLAGS, "--json"
        )[1]
        rows = json.loads(out)["rows"]
        assert rows["reference"]["cog"] < rows["cold"]["cog"]
    # Beam theory with shear: FL³/3EI + 1.2 FL/GA.
    task = ef.load_task("cantilever", (10, 100), workers=1)
    assert task.simulate(np.ones((1, 10, 100)), {})[0] == pytest.approx(4000 + 31.2, rel=0.02)


@pytest.mark.parametrize(
    ("method", "check"),
    [
        ("def sample(s, c, seed): return torch.rand(len(c), 50, 100)", "repeatable seeds"),
        ("def load_weights(self, weights): pass", "save and load"),
        ("def load_training_state(self, state): pass", "resume"),
    ],
)
def test_the_contract_catches_each_broken_promise(engiopt, method, check):
    source = (ROOT / "examples/regression/engiopt_regression.py").read_text()
    Path("mine.py").write_text(source.replace("def _tensor", f"{method}\n    def _tensor"))
    status, _, error = engiopt("check", "./mine.py:Regression")
    assert (status, f"'{check}'" in error) == (1, True)

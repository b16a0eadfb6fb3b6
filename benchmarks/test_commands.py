"""Whole commands, each in a process of its own, with the kernels compiled."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import engiopt_flow as ef

BRACKET = Path(__file__).parent.parent / "examples" / "parts" / "bracket.toml"
SCRIPT = "from engibench.problems.beams2d import Beams2D; Beams2D().optimize()"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a finished run, and a program that knows only EngiBench."""
    folder = tmp_path_factory.mktemp("commands")
    ef.run("cfm", preset="smoke", out=folder / "runs")
    (folder / "script.py").write_text(SCRIPT)
    (folder / "bracket.toml").write_bytes(BRACKET.read_bytes())
    return folder


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ("--help", "0.5 s"),
        ("list", "0.5 s"),
        ("runs", ""),
        ("design --volfrac 0.3 --forcedist 0.25 --out {n}.npy", "5 s"),
        ("design --problem beams3d --out {n}.stl", ""),
        ("design --problem bracket.toml --out {n}.stl", ""),
        ("design --problem thermoelastic2d --out {n}.png", ""),
        ("design --problem thermoelastic3d --out {n}.vtu", ""),
        ("design --problem photonics2d --out {n}.png", ""),
        ("exec script.py", ""),
        ("export runs model{n}", ""),
        ("evaluate runs --samples 1{n}", ""),
        ("report runs", ""),
    ],
)
def test_command(compare, folder, arguments, target):
    numbers = itertools.count()

    def call():
        words = arguments.format(n=next(numbers)).split()
        words += ["--overwrite"] * (words[0] == "design")
        command = [sys.executable, "-m", "engiopt_flow", *words]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    call()
    label = arguments.partition(" --out")[0].format(n="N")
    compare(f"engiopt {label}", call, target=target, rounds=1)

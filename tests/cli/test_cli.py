import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import MEAN_PLUGIN, TINY_FLAGS

from engiopt_flow.cli.main import COMMANDS
from engiopt_flow.results.metrics import METRICS


def test_run_prints_one_table_with_its_context_and_draws_a_picture(engiopt):
    status, out, error = engiopt("run", "--generator", "cfm", *TINY_FLAGS)
    assert status == 0
    for words in (
        "preset smoke",
        "compact backbone",
        "rebuilt locally",
        "cfm + polish",
        "cold start",
        "nearest neighbour",
        "reference",
    ):
        assert words in out
    assert "Training" in error
    assert Path(out.split("Picture: ")[1].strip()).read_bytes().startswith(b"\x89PNG")


def test_json_is_one_document_even_when_a_plugin_prints(engiopt):
    Path("mine.py").write_text(
        "print('hello')\n" + MEAN_PLUGIN.replace("self.mean =", "print(1); self.mean =")
    )
    plain = json.loads(engiopt("run", "--generator", "./mine.py:Mean", *TINY_FLAGS, "--json")[1])
    polished = json.loads(
        engiopt("evaluate", "--polish", plain["run_dir"], "--workers", 1, "--json")[1]
    )
    assert set(METRICS) <= plain["metrics"].keys()
    assert polished["metrics"] == plain["rows"]["model+polish"]


def test_flags_reach_the_protocol_the_options_and_the_sampling(engiopt):
    out = engiopt(
        "run", *TINY_FLAGS, "--epochs", 2, "--width=8", "--solver", "rk4", "--steps", 2, "--json"
    )[1]
    document = json.loads(out)
    settings = document["record"]["settings"]
    assert (settings["protocol"]["epochs"], settings["options"]["width"]) == (2, 8)
    again = json.loads(
        engiopt("evaluate", document["run_dir"], "--steps", 3, "--workers", 1, "--json")[1]
    )
    assert (again["sampling"]["solver"], again["sampling"]["steps"]) == ("rk4", 3)
    assert "--critic-learning-rate" in engiopt("run", "--generator", "cgan", "--help")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run --generator cmf", "Did you mean 'cfm'"),
        ("run --problem beams", "Did you mean 'beams2d'"),
        ("run --preset fast", "quick"),
        ("run --widht 3", "--widht"),
        ("run --generator nearest --steps 3", "--steps"),
        ("run --epochs 0", "epochs must be at least 1"),
        ("run --steps 0", "steps must be at least 1"),
        ("run --learning-rate nan", "learning_rate"),
        ("run --solver heun", "heun"),
        ("run --seed -1", "seed"),
        ("run --workers 0", "workers"),
        ("run --device tpu", "Unknown device"),
        ("run --backend abaqus", "native"),
        ("run --shape big", "rows x columns"),
        ("run --data nowhere", "no dataset"),
        ("run --generator ./absent.py:X", "no file"),
        ("run --generator diffusion --steps 2000", "at most timesteps"),
        ("evaluate nowhere", "nothing at"),
        ("report nowhere", "no finished runs"),
        ("study nowhere.toml", "no study file"),
        ("data bild", "Did you mean 'build'"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(engiopt, arguments, words):
    status, out, error = engiopt(*arguments.split())
    assert (status, out) == (2, "")
    assert words in error
    assert not list(Path().rglob("run.json"))


def test_help_and_list_never_load_torch():
    calls = [["--help"], ["list"], *([name, "--help"] for name in COMMANDS)]
    code = (
        "import contextlib, sys\nfrom engiopt_flow.cli.main import main\n"
        f"for call in {calls}:\n"
        "    with contextlib.suppress(SystemExit): main(call)\n"
        "    assert not {'torch', 'numba'} & sys.modules.keys(), call"
    )
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert out.count("usage: engiopt") == len(calls) - 1
    assert "Conditional flow matching" in out

"""Unchanged programs, in processes of their own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import command

PROGRAM = """
import json, sys
for extra in ("ceviche", "autograd", "mmapy", "pyamg", "napari", "cvxopt", "seaborn", "networkx"):
    sys.modules[extra] = None
assert "datasets" not in sys.modules
from engibench.problems.beams2d.v0 import Beams2D
from engibench.utils.all_problems import BUILTIN_PROBLEMS as table
from engibench.problems.photonics2d import Photonics2D
import engibench.problems.heatconduction2d.v0 as heat

problem = heat.HeatConduction2D(resolution=21)
found = {"value": problem.simulate(problem.random_design()[0]).item(), "arguments": sys.argv[1:]}
light = Photonics2D()
light.render(light.optimize(light.random_design(noise=0.01)[0], {"num_optimization_steps": 2})[0])
found["modules"] = {name: kind.__module__.split(".")[0] for name, kind in table.items()}
found["version"] = Beams2D.version, Beams2D.__module__, table["beams2d"].version
try:
    table["power_electronics"]()
except ImportError as error:
    found["missing"] = str(error)
print(json.dumps(found))
sys.exit(7)
"""


@pytest.mark.parametrize("program", [["mine/main.py"], ["-m", "mine.main"]])
def test_a_program_runs_with_no_extras_network_or_container(program):
    Path("mine").mkdir()
    Path("mine/main.py").write_text(PROGRAM)
    arguments = ["--data", "x", "--", "-m", "--help"]
    result = command("exec", "--data", "local", *program, *arguments)
    assert result.returncode == 7, result.stderr
    found = json.loads(result.stdout)
    assert (found["arguments"], found["value"] > 0) == (arguments, True)
    assert found["version"] == [0, "engiopt_flow.problems.beams2d", 1]
    assert sum(module == "engiopt_flow" for module in found["modules"].values()) >= 6
    assert found["modules"]["heatconduction3d"] == "engibench"
    assert "networkx" in found["missing"]
    assert result.stderr.count("engiopt-flow:") == 1


WORKERS = """
import multiprocessing, sys, loky
from engibench.problems.beams2d import Beams2D

def look():
    return Beams2D.__module__, type(Beams2D().dataset["val"]).__name__

if __name__ == "__main__":
    if sys.argv[1] == "loky":
        print(*loky.get_reusable_executor(1).submit(look).result())
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            print(*pool.apply(look))
"""


@pytest.mark.parametrize("start", ["spawn", "forkserver", "loky"])
def test_a_programs_workers_have_our_physics_and_data(start):
    Path("main.py").write_text(WORKERS)
    result = command("exec", "--data", "local", "main.py", start)
    assert result.stdout.split() == ["engiopt_flow.problems.beams2d", "LazyRows"], result.stderr
    assert result.stderr.count("engiopt-flow:") == 1


def test_a_failure_has_the_programs_own_traceback_and_its_folder_is_importable():
    Path("mine").mkdir()
    Path("mine/helper.py").write_text("def fail(): open('absent.txt')")
    Path("mine/main.py").write_text("import helper; helper.fail()")
    ours = command("exec", "mine/main.py")
    plain = subprocess.run([sys.executable, "mine/main.py"], capture_output=True, text=True)
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)


SELF = """
import atexit, pickle, sys
class Own: ...
atexit.register(lambda: print(len(pickle.dumps(Own()))))
print(__file__, __name__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[0])
"""


@pytest.mark.parametrize("program", ["mine/__main__.py", "mine", "-m mine", "-m mine.__main__"])
def test_a_program_sees_itself_as_under_python_until_it_exits(program):
    Path("mine").mkdir()
    Path("mine/__main__.py").write_text(SELF)
    plain = subprocess.check_output([sys.executable, *program.split(), "a"], text=True)
    assert command("exec", *program.split(), "a").stdout == plain


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["-m", "json.absent"],
        ["-m", "email"],
        ["."],
        ["absent.py"],
        ["-m", "absent"],
        ["--data", "x", "a.py"],
    ],
)
def test_bad_arguments(arguments):
    result = command("exec", *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)


def test_the_function_works_after_engibench_is_imported_and_leaves_its_back_end_alone():
    script = (
        "import engibench.problems.beams2d as beams, engiopt_flow as ef\n"
        "theirs = beams.Beams2D\n"
        "ef.accelerate(); ef.accelerate()\n"
        "from engibench.problems.beams2d import Beams2D\n"
        "assert Beams2D is not theirs and issubclass(Beams2D, theirs)\n"
        "assert type(ef.load_task('beams2d').engibench_problem()) is theirs\n"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("engiopt-flow:")) == (0, 1), result.stderr


def test_any_of_our_modules_can_be_the_first_to_import_engibench():
    script = "import engiopt_flow as ef; ef.accelerate(); import engiopt_flow.problems.beams2d"
    subprocess.run([sys.executable, "-c", script], check=True)

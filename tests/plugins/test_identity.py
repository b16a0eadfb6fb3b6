"""A run is reused only when its generator's code, state and files are the same."""

import os
import pickle
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from support import MEAN_PLUGIN, ROOT, SHAPE, TINY_FLAGS, command

import engiopt_flow as ef
from engiopt_flow.plugins.identity import code_digest
from engiopt_flow.results.folder import RunFolder

LEVEL_PLUGIN = """
import numpy as np
from engiopt_flow import Generator
{head}
class Level(Generator):
    needs_training_data = False

    def sample(self, conditions, seed):
        {body}
        return np.full((len(conditions), *self.spec.shape), level)
"""


def level_of(result):
    starts = RunFolder(result.run_dir).evaluation(result.picture.parent.name).cases().starts
    return pytest.approx(starts.mean())


def make(level):
    class Level(ef.Generator):
        def sample(self, conditions, seed):
            return np.full((len(conditions), *SHAPE), level)

    return Level


def test_a_closure_counts(smoke):
    low, high, again = (smoke(make(level)) for level in (0.2, 0.9, 0.2))
    assert (level_of(low), level_of(high)) == (0.2, 0.9)
    assert again.run_dir == low.run_dir != high.run_dir


@pytest.mark.parametrize(
    "cell",
    [
        "state = types.SimpleNamespace(level={})",
        "class Holder: pass\nstate = Holder(); state.level = {}",
        "class Holder:\n    __slots__ = ['level']\nstate = Holder(); state.level = {}",
        "state = torch.tensor([{}])",
        "state = torch.nn.Linear(1, 1, bias=False); state.weight.data.fill_({})",
        "state = np.float32({})",
        "state = np.array([{}, None])",
        "state = {{'a', 'b', {}}}",
        "state = functools.partial(max, {})",
        "state = functools.cache(lambda: {})",
        "state = torch.no_grad()(lambda: {})",
        "state = types.ModuleType('made'); state.level = {}",
        "state = dataclasses.make_dataclass('D', [('level', float, {})])()",
        "state = np.random.default_rng(int(10 * {}))",
        "state = [np.random.rand, threading.Lock(), logging.getLogger('x'), sys.stderr, {}]",
    ],
)
def test_whatever_a_notebook_class_reads_counts(cell):
    def digest(level):
        names = {"__name__": "__notebook__"}
        exec(
            "import dataclasses, functools, logging, sys, threading, types, torch, numpy as np\n"
            f"import engiopt_flow as ef\n{cell.format(level)}\n"
            "class Mine(ef.Generator):\n    def sample(self, conditions, seed): return state",
            names,
        )
        np.random.rand()
        return code_digest(names["Mine"])

    assert digest(0.2) == digest(0.2) != digest(0.9)


def test_state_that_cannot_be_read_makes_a_new_run(smoke, caplog):
    cls = make(0.5)
    cls.stream = (number for number in range(3))
    assert smoke(cls).run_dir != smoke(cls).run_dir
    assert "create that object in __init__" in caplog.text


def test_a_built_in_that_a_notebook_patches_counts(monkeypatch):
    from engiopt_flow.generators.cfm import FlowMatching

    before = code_digest(FlowMatching)
    monkeypatch.setattr(FlowMatching, "generate", lambda self, conditions, rng: torch.zeros(1))
    assert code_digest(FlowMatching) != before


def test_a_built_in_counts_by_its_code_and_not_by_its_wording():
    shutil.copytree(
        ROOT / "engiopt_flow",
        "engiopt_flow",
        ignore=shutil.ignore_patterns("models", "__pycache__"),
    )
    code = (
        "from engiopt_flow.plugins.identity import code_digest\n"
        "from engiopt_flow.tasks.beams2d import Beams2D\nprint(code_digest(Beams2D))"
    )

    def digest(file, old, new):
        text = Path("engiopt_flow", file).read_text()
        assert old in text
        Path("engiopt_flow", file).write_text(text.replace(old, new))
        return subprocess.check_output([sys.executable, "-B", "-c", code])

    first = digest("tasks/structural.py", "The force on each node.", "Other words.")
    assert digest("physics/equations/elasticity.py", "Give a node one.", "Add one.") == first
    assert digest("physics/optimizers/simp.py", "MOVE_LIMIT = 0.2", "MOVE_LIMIT = 0.3") != first


@pytest.mark.parametrize(
    ("head", "body", "file", "content"),
    [
        ("import far", "level = far.LEVEL", "lib/far.py", "LEVEL = {}"),
        ("from far import LEVEL as level", "pass", "lib/far.py", "LEVEL = {}"),
        ("", "from near import LEVEL as level", "near.py", "LEVEL = {}"),
        ("import pack.inner", "level = pack.inner.LEVEL", "pack/inner.py", "LEVEL = {}"),
        ("import importlib", "level = importlib.import_module('near').X", "near.py", "X = {}"),
        ("level = float(np.loadtxt('level.txt'))", "pass", "level.txt", "{}"),
        ("", "level = float(np.loadtxt('level.txt'))", "level.txt", "{}"),
        ("", "level = float(np.memmap('level.txt', 'S1').tobytes())", "level.txt", "{}"),
        (
            "from concurrent.futures import ThreadPoolExecutor as Pool",
            "level = float(Pool().submit(np.loadtxt, 'level.txt').result())",
            "level.txt",
            "{}",
        ),
    ],
)
def test_edited_helpers_and_files_count(smoke, monkeypatch, head, body, file, content):
    Path(file).parent.mkdir(exist_ok=True)
    monkeypatch.syspath_prepend(Path("lib").resolve())
    monkeypatch.delitem(sys.modules, "far", raising=False)
    Path("mine.py").write_text(LEVEL_PLUGIN.format(head=head, body=body))
    results = []
    for level in (0.2, 0.95, 0.95):
        Path(file).write_text(content.format(level))
        results.append(smoke("./mine.py:Level"))
        assert level_of(results[-1]) == level
    assert results[0].run_dir != results[1].run_dir == results[2].run_dir
    assert level_of(ef.evaluate(results[0].run_dir, workers=1)) == 0.95
    sys.modules.pop("far", None)


def test_another_process_finds_the_same_run_though_the_plugin_keeps_a_log(engiopt):
    head = "NAMES = {'a', 'b', 'c', 'd'}\nfrom pathlib import Path"
    body = "level = len(NAMES) / 8; log = Path('log'); log.write_text(log.read_text() + '.')"
    Path("mine.py").write_text(LEVEL_PLUGIN.format(head=head, body=body))
    Path("log").touch()
    arguments = "run", "--generator", "./mine.py:Level", *TINY_FLAGS
    assert engiopt(*arguments)[0] == 0
    assert (log := Path("log").read_text())
    assert command(*arguments, env=os.environ | {"PYTHONHASHSEED": "7"}).returncode == 0
    assert (len(list(Path("runs").rglob("run.json"))), Path("log").read_text()) == (1, log)


def test_a_plugin_file_leaves_the_callers_imports_alone(smoke, monkeypatch):
    Path("neighbour.py").write_text("class Thing: pass")
    Path("private.py").write_text("")
    Path("mine.py").write_text("import neighbour, private\n" + MEAN_PLUGIN)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "private", mine := types.ModuleType("private"))
    import neighbour

    path, thing = list(sys.path), neighbour.Thing()
    smoke("./mine.py:Mean")
    assert (sys.path[: len(path)], sys.modules["private"]) == (path, mine)
    assert type(pickle.loads(pickle.dumps(thing))) is sys.modules.pop("neighbour").Thing


def test_a_newer_file_in_a_listed_folder_counts(smoke):
    head = "from importlib import metadata\nfrom pathlib import Path"
    body = "level = float(max(Path('saved').glob('0.*')).name); list(metadata.distributions())"
    Path("mine.py").write_text(LEVEL_PLUGIN.format(head=head, body=body))
    Path("saved").mkdir()
    for level in (0.2, 0.9):
        Path("saved", str(level)).touch()
        result = smoke("./mine.py:Level")
        assert level_of(result) == level
    noted = map(Path, RunFolder(result.run_dir).inputs())
    assert [path for path in noted if path.exists()] == [Path("saved").absolute()]


def test_a_file_that_a_cache_holds_counts_for_every_run(smoke):
    head = "import functools\nread = functools.cache(lambda: float(np.loadtxt('level.txt')))"
    Path("mine.py").write_text(LEVEL_PLUGIN.format(head=head, body="level = read()"))
    Path("level.txt").write_text("0.2")
    os.utime("level.txt", (3e9, 3e9))  # as from a server whose clock runs ahead
    for pairs in (2, 3):
        folder = RunFolder(smoke("./mine.py:Level", pairs=pairs).run_dir)
        assert list(folder.inputs()) == [str(Path("level.txt").absolute())]


@pytest.mark.parametrize(
    "body",
    [
        "level = 0.9 * (pickle.loads(b'cnear\\nThing\\n.') is near.Thing)",
        "level = 0.9 * (pickle._loads(b'cnear\\nThing\\n.') is near.Thing)",
        "level = Pool(1, multiprocessing.get_context('spawn')).submit(near.level).result()",
    ],
)
def test_a_neighbour_can_be_unpickled_here_and_in_another_process(smoke, body):
    Path("near.py").write_text("class Thing: pass\ndef level(): return 0.9")
    head = "import multiprocessing, pickle, near\n"
    head += "from concurrent.futures import ProcessPoolExecutor as Pool"
    Path("mine.py").write_text(LEVEL_PLUGIN.format(head=head, body=body))
    assert level_of(smoke("./mine.py:Level")) == 0.9
    sys.modules.pop("near", None)


def test_common_libraries_objects_count_alike_in_every_process():
    head = """import enum, functools, diffusers, torch
scheduler, Side = diffusers.DDPMScheduler(), enum.IntFlag("Side", "A B")
@functools.singledispatch
def choose(x): return x
@torch.jit.script
def double(x): return 2 * x
"""
    body = "level = scheduler, choose(Side.A | Side.B), double"
    Path("mine.py").write_text(LEVEL_PLUGIN.format(head=head, body=body))
    code = (
        "import mine, sys; from engiopt_flow.plugins.identity import code_digest\n"
        "sys.argv[1] == '2' and mine.choose(mine.Side.A | mine.Side.B)\n"
        "print(code_digest(mine.Level))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code, n], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    )
    assert first == second

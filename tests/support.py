"""What several test modules need."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import engiopt_flow as ef

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SHAPE = (10, 20)
TINY = {"preset": "smoke", "shape": SHAPE, "workers": 1, "device": "cpu"}
TINY_FLAGS = ("--preset", "smoke", "--shape", "10x20", "--workers", "1", "--device", "cpu")
COMMAND = (sys.executable, "-m", "engiopt_flow")
MEAN_PLUGIN = """
import numpy as np
from engiopt_flow import Generator
from engiopt_flow import hookimpl

class Mean(Generator):
    \"""Start every case from the mean training design.\"""

    def fit(self, train):
        self.mean = train.designs.mean(axis=0)

    def sample(self, conditions, seed):
        return np.stack([self.mean] * len(conditions))

@hookimpl
def engiopt_generators():
    return {"mean": Mean}
"""


def command(*arguments, **options):
    """The command, in a process of its own."""
    arguments = [*COMMAND, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, **options)


def hear_ctrl_c():
    """A `preexec_fn`. Tests that run in the background would pass on an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def make(name, shape=SHAPE, problem="beams2d", device="cpu", **settings):
    """An untrained generator with the smoke preset's settings."""
    from engiopt_flow.harness.experiment import Experiment

    plan = Experiment.plan(name, problem, "smoke", shape=shape, device=device, **settings)
    return plan.new_generator()


def trained(model, conditions, designs, epochs, batch_size=16):
    from engiopt_flow.harness.seeding import repeatable
    from engiopt_flow.harness.train import train_epoch

    pairs = ef.Pairs(model.spec.parse(conditions), designs)
    with repeatable(1, 0):
        model.prepare(pairs, epochs * -(-len(pairs) // batch_size))
    for epoch in range(epochs):
        train_epoch(model, pairs, batch_size, 0, epoch, 1)
    return model


def user_columns(rows=30):
    """A dataset as a user would hold it, with the published columns."""
    rng = np.random.default_rng(0)
    volfrac = rng.uniform(0.2, 0.4, rows).round(3)
    return {
        "optimal_design": volfrac[:, None, None] * rng.uniform(0.5, 1.5, (rows, *SHAPE)),
        "volfrac": volfrac,
        "rmin": np.full(rows, 1.5),
        "forcedist": np.resize([0.0, 0.35, 0.7], rows),
        "overhang_constraint": np.zeros(rows, int),
        "split": np.array(["train"] * (rows - 10) + ["val"] * 5 + ["test"] * 5),
    }


def loaded(force, place, size):
    """A force like the given one, but only at `place`."""
    other = np.zeros_like(force)
    other[place] = size
    return other


def cantilever(shape, held=lambda held: held, force=lambda force: force, regions=None):
    """Clamped at x = 0, with a unit load at the other end. `held` and `force` change those."""
    from engiopt_flow.tasks.structural import RMIN, VOLFRAC, StructuralTask

    nodes = np.zeros((*np.add(shape, 1), len(shape)))

    class Cantilever(StructuralTask):
        default_spec = ef.Spec("cantilever", shape, (VOLFRAC, RMIN), volume="volfrac")

        def held(self):
            return held(loaded(nodes, np.s_[:, 0], 1) > 0)

        def force(self, row):
            return force(loaded(nodes, (shape[0] // 2, -1, *[0] * (len(shape) - 2), -1), -1))

        def regions(self, row):
            return regions

        def recipe(self):
            return ef.Recipe({"volfrac": [0.3, 0.4, 0.5]}, {"train": [0], "val": [1], "test": [2]})

    return Cantilever(workers=1)

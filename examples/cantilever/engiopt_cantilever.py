"""A new task on the built-in physics: a cantilever, clamped on the left and loaded on the right."""

import numpy as np

from engiopt_flow import Condition, Recipe, Spec, hookimpl
from engiopt_flow.tasks.structural import RMIN, VOLFRAC, StructuralTask


class Cantilever(StructuralTask):
    """The stiffest cantilever under a downward load on its free edge."""

    default_spec = Spec(
        "cantilever",
        shape=(32, 64),
        conditions=(VOLFRAC, RMIN, Condition("height", default=0.5, low=0.0, high=1.0)),
        volume="volfrac",
    )

    def held(self):
        held = np.zeros((self.shape[0] + 1, self.shape[1] + 1, 2), bool)
        held[:, 0] = True
        return held

    def force(self, row):
        force = np.zeros(self.held().shape)
        force[round((1 - row["height"]) * self.shape[0]), -1, 1] = -1.0
        return force

    def recipe(self):
        rng = np.random.RandomState(0)
        ranges = {"volfrac": (0.25, 0.5), "rmin": (1.5, 2.5), "height": (0.0, 1.0)}
        conditions = {name: rng.uniform(*bounds, 600).round(3) for name, bounds in ranges.items()}
        rows = np.arange(600)
        return Recipe(conditions, {"train": rows[:500], "val": rows[500:550], "test": rows[550:]})


@hookimpl
def engiopt_tasks():
    return {"cantilever": Cantilever}

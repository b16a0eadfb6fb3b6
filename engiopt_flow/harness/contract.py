"""The contract that every generator must keep, as a test that plugin authors can import."""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.core.generator import Generator, Model, Trainable, uniform_designs
from engiopt_flow.core.symmetry import folded
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.seeding import repeatable
from engiopt_flow.harness.train import train_epoch
from engiopt_flow.results import tensors
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError

_ROWS, _BATCH = 8, 4


class _Trial:
    """A generator on made-up designs, so that checking needs no physics."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, spec = experiment, experiment.task.spec
        recipe = experiment.task.recipe()
        self.conditions = spec.parse(recipe.conditions).take(recipe.splits["train"][:_ROWS])
        noise = np.random.default_rng(0).uniform(0.5, 1.5, (len(self.conditions), *spec.shape))
        designs = np.clip(noise * uniform_designs(spec, self.conditions), *spec.bounds)
        self.train = folded(spec, Pairs(self.conditions, designs))

    def prepared(self) -> Any:
        model = self.experiment.new_generator()
        with repeatable(1, 0):
            if isinstance(model, Trainable):
                model.prepare(self.train, 4 * _ROWS // _BATCH)
            else:
                model.fit(self.train)
        return model

    def epochs(self, model: Any, *epochs: int) -> Any:
        for epoch in epochs if isinstance(model, Trainable) else ():
            train_epoch(model, self.train, _BATCH, 0, epoch, 1)
        return model

    def sample(self, model: Generator, rows: int = 3) -> Array:
        sampler = Model(model, self.experiment.choice.name)
        return sampler.sample(self.conditions.take(slice(rows)), seed=7)


def check_generator(
    generator: str | type[Generator], problem: str = "beams2d", **overrides: Any
) -> list[str]:
    """Raise `EngioptError` at the first broken promise; else return the checks that passed.

    It uses the `smoke` preset, by default on the CPU, and takes the same overrides as `run`.
    """
    overrides.setdefault("device", "cpu")
    trial = _Trial(Experiment.plan(generator, problem, "smoke", **overrides))
    model = trial.epochs(trial.prepared(), 1)
    trial.sample(model, rows=1)
    designs = trial.sample(model)
    passed = ["shape"]

    def expect(name: str, wanted: Array, get: Callable[[], Array], remedy: str) -> None:
        if not np.array_equal(wanted, get()):
            raise EngioptError(
                f"{trial.experiment.choice.name!r} fails the check {name!r}: {remedy}"
            )
        passed.append(name)

    expect(
        "repeatable seeds",
        designs,
        lambda: trial.sample(model),
        "one seed gave two results. Draw all noise from `seed`, and sample in eval mode.",
    )
    if not isinstance(model, Trainable):
        remedy = "a second fit gave other designs. Draw its randomness from a seeded source."
        expect("save and load", designs, lambda: trial.sample(trial.prepared()), remedy)
        return passed

    weights = safetensors.torch.load(tensors.serialize(model.weights()))
    state = tensors.parse_state(tensors.serialize_state({"training": model.training_state()}))

    def loaded() -> Array:
        fresh: Any = trial.experiment.new_generator()
        try:
            fresh.load_weights(weights)
            return trial.sample(fresh)
        except (AttributeError, KeyError, RuntimeError):
            return np.empty(0)

    def resumed() -> Array:
        fresh = trial.prepared()
        fresh.load_weights(weights)
        fresh.load_training_state(state["training"])
        return trial.sample(trial.epochs(fresh, 2, 3))

    remedy = (
        "its weights alone do not restore it. Create every network in `__init__`, and keep other "
        "tensors in one with `self.network.register_buffer(...)`: a plain attribute is not saved."
    )
    expect("save and load", designs, loaded, remedy)
    remedy = "resuming differs from training on. Return all changing state from `training_state`."
    expect("resume", trial.sample(trial.epochs(model, 2, 3)), resumed, remedy)
    return passed

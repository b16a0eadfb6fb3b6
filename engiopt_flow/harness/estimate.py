"""A few steps on made-up designs tell whether a run works here, and how long it takes."""

import math
import time

import numpy as np

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.core.generator import Trainable
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.seeding import repeatable
from engiopt_flow.harness.train import train_epoch
from engiopt_flow.system.errors import InputError


def _rehearsal(experiment: Experiment, rows: int) -> tuple[Trainable, Pairs]:
    """A prepared model, and made-up pairs for it."""
    spec, model = experiment.task.spec, experiment.new_generator()
    assert isinstance(model, Trainable)
    designs = np.random.default_rng(0).uniform(*spec.bounds, (rows, *spec.shape))
    pairs = Pairs(experiment.dataset.conditions("train").take(np.arange(rows)), designs)
    with repeatable(experiment.protocol.threads, 0):
        model.prepare(pairs, 100)
    return model, pairs


def refuse_unsupported(experiment: Experiment) -> None:
    """What MPS can run depends on torch and macOS, so try it before any data is computed."""
    if experiment.device == "cpu" or experiment.device.startswith("cuda"):
        return
    try:
        if issubclass(experiment.choice.cls, Trainable):
            model, pairs = _rehearsal(experiment, min(2, len(experiment.train_positions)))
            train_epoch(model, pairs, 2, 0, 1, experiment.protocol.threads)
            experiment.generate(model, pairs.conditions, "val")
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The device {experiment.device} cannot run {experiment.choice.name} with these "
            f"settings: {str(error).splitlines()[0][:200]} Use --device cpu."
        ) from error


def training_seconds(experiment: Experiment) -> float:
    """All epochs with their validation checks, or 0 for a generator that has none."""
    if not issubclass(experiment.choice.cls, Trainable):
        return 0.0
    protocol = experiment.protocol
    rows = len(experiment.train_positions)
    full = min(protocol.batch_size, rows)
    model, pairs = _rehearsal(experiment, full)

    def step_seconds(size: int) -> float:
        times = []
        for epoch in (1, 2):  # the first step pays for set-up
            started = time.perf_counter()
            batch = pairs.take(np.arange(size))
            losses = train_epoch(model, batch, size, 0, epoch, protocol.threads)
            float(next(iter(losses.values()))[0])  # waits for the device
            times.append(time.perf_counter() - started)
        return min(times)

    # A full batch of a large network would itself take a minute on a CPU.
    small = min(2, full)
    step = step_seconds(small) * full / small
    if step < 10:
        step = step_seconds(full)
    # A forward pass is about a third of a step.
    check = protocol.pairs * model.evaluations * step / full / 3
    epoch = step * math.ceil(rows / protocol.batch_size)
    return protocol.epochs * (epoch + check / protocol.check_every)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"

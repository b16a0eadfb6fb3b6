"""Predicts how long a run takes here, from a few steps on made-up designs."""

import math
import time

import numpy as np

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.core.generator import Trainable
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.seeding import repeatable
from engiopt_flow.harness.train import train_epoch


def training_seconds(experiment: Experiment) -> float:
    """All epochs with their validation checks, or 0 for a generator that has none."""
    if not issubclass(experiment.choice.cls, Trainable):
        return 0.0
    protocol, spec = experiment.protocol, experiment.task.spec
    rows = len(experiment.train_positions)
    full = min(protocol.batch_size, rows)
    designs = np.random.default_rng(0).uniform(*spec.bounds, (full, *spec.shape))
    pairs = Pairs(experiment.dataset.conditions("train").take(np.arange(full)), designs)
    model = experiment.new_generator()
    assert isinstance(model, Trainable)
    with repeatable(protocol.threads, 0):
        model.prepare(pairs, 100)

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
    return f"{seconds:.0f} seconds"

"""The one training loop. Every epoch is seeded afresh, so a resumed CPU run is bit-identical."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.core.generator import Trainable
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.seeding import repeatable
from engiopt_flow.harness.shortlist import Shortlist
from engiopt_flow.results import metrics, tensors
from engiopt_flow.results.folder import RunFolder
from engiopt_flow.results.rows import number
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError
from engiopt_flow.system.workers import stopwatch

SAVE_EVERY_SECONDS = 15
# A mean loss this many times the first step's has diverged, even while it is still finite.
DIVERGED = 1e4


def train_epoch(
    model: Trainable, train: Pairs, batch_size: int, seed: int, epoch: int, threads: int | None
) -> dict[str, list[Any]]:
    """One pass in a seeded order. Losses stay on their device, so no step waits for it."""
    order = np.random.default_rng([seed, epoch]).permutation(len(train))
    losses: dict[str, list[Any]] = {}
    with repeatable(threads, seed, epoch):
        for first in range(0, len(train), batch_size):
            result = model.train_step(train.take(order[first : first + batch_size]))
            for name, loss in (result if isinstance(result, Mapping) else {"loss": result}).items():
                if loss is None:
                    raise EngioptError(f"{type(model).__name__}.train_step must return its loss.")
                losses.setdefault(name, []).append(
                    loss.detach() if hasattr(loss, "detach") else loss
                )
    return losses


def train(experiment: Experiment, model: Trainable, folder: RunFolder) -> Shortlist:
    """Train to the last epoch or the early stop, from the saved state if there is one."""
    protocol, pairs = experiment.protocol, experiment.train
    bench, is_awaited = experiment.bench("val"), experiment.helpers.start(experiment.bench)
    if not is_awaited():
        _ = bench.pairs
    # Checks that select nothing need not hold up the training while their references are computed.
    waiting: list[tuple[dict[str, Any], Array]] = []
    with repeatable(protocol.threads, experiment.seed, 0), stopwatch() as preparing:
        model.prepare(pairs, protocol.epochs * math.ceil(len(pairs) / protocol.batch_size))
    history, shortlist = _resume(experiment, model, folder)

    def finished() -> bool:
        return len(history) == protocol.epochs or shortlist.stale_checks >= protocol.patience

    saved_at = time.monotonic()
    with progress.stage("Training", protocol.epochs, len(history)) as advance:
        while not finished():
            epoch, started = len(history) + 1, time.perf_counter()
            losses = train_epoch(
                model, pairs, protocol.batch_size, experiment.seed, epoch, protocol.threads
            )
            means = {name: float(sum(values)) / len(values) for name, values in losses.items()}
            entry: dict[str, Any] = {"epoch": epoch, "losses": means}
            if epoch == 1:
                entry["first_losses"] = {name: float(values[0]) for name, values in losses.items()}
            history.append(entry)
            _refuse_divergence(experiment.choice.name, history)
            entry["seconds"] = time.perf_counter() - started + preparing.seconds * (epoch == 1)
            last = epoch == protocol.epochs
            checked = last or epoch % protocol.check_every == 0
            can_wait = not last and epoch < protocol.eligible_from and is_awaited()
            if checked and can_wait:
                waiting.append((entry, experiment.generate(model, bench.conditions, "val")))
            elif checked:
                entry["mmd"] = shortlist.check(experiment, folder, model, epoch, last)
            while waiting and not can_wait:
                earlier, starts = waiting.pop()
                earlier["mmd"] = metrics.mmd(starts, bench.pairs.designs, experiment.task.bandwidth)
            progress.detail(_standing(history), of_stage=True)
            if not waiting and (checked or time.monotonic() - saved_at > SAVE_EVERY_SECONDS):
                _save(experiment, model, folder, history, shortlist)
                saved_at = time.monotonic()
            advance(1)
    experiment.helpers.stop_if_many()
    if len(history) < protocol.epochs:
        progress.log.info(
            "Stopped early at epoch %d: the validation MMD no longer fell.", len(history)
        )
    return shortlist


def _standing(history: list[dict[str, Any]]) -> str:
    loss = next(iter(history[-1]["losses"].values()), math.nan)
    mmd = next((entry["mmd"] for entry in reversed(history) if "mmd" in entry), None)
    return f"loss {number(loss)}" + ("" if mmd is None else f", val MMD {number(mmd)}")


def _refuse_divergence(name: str, history: list[dict[str, Any]]) -> None:
    for kind, loss in history[-1]["losses"].items():
        first = history[0]["first_losses"].get(kind, loss)
        if not math.isfinite(loss) or abs(loss) > DIVERGED * max(abs(first), 1.0):
            raise EngioptError(
                f"Training of {name!r} diverged: its {kind} is {loss:g} in epoch {len(history)}. "
                "Try a lower learning rate. Earlier checkpoints are kept."
            )


def _save(
    experiment: Experiment,
    model: Trainable,
    folder: RunFolder,
    history: list[dict[str, Any]],
    shortlist: Shortlist,
) -> None:
    state = {
        "data": experiment.train_digest,
        "weights": tensors.portable(model.weights()),
        "training": model.training_state(),
        "history": history,
        "shortlist": vars(shortlist),
    }
    lines = "".join(f"{storage.to_json(entry, indent=None)}\n" for entry in history)
    storage.write_bytes(folder.history_file, lines.encode())
    storage.write_bytes(folder.resume_file, tensors.serialize_state(state))
    shortlist.prune(folder)


def _resume(
    experiment: Experiment, model: Trainable, folder: RunFolder
) -> tuple[list[dict[str, Any]], Shortlist]:
    state = tensors.read_state(folder.resume_file)
    if state is None:
        return [], Shortlist()
    shortlist = Shortlist(**state["shortlist"])
    if state["data"] != experiment.train_digest or not shortlist.is_intact(folder):
        progress.log.warning("The data or a checkpoint changed. Training again from the start.")
        return [], Shortlist()
    model.load_weights(state["weights"])
    model.load_training_state(state["training"])
    progress.log.info("Resuming after epoch %d.", len(state["history"]))
    return state["history"], shortlist

"""Chooses a checkpoint by validation COG, and loads the choice."""

from collections.abc import Callable

import numpy as np

from engiopt_flow.core.generator import Generator, Trainable
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.seeding import repeatable
from engiopt_flow.harness.shortlist import Shortlist
from engiopt_flow.results import tensors
from engiopt_flow.results.folder import Record, RunFolder, recover
from engiopt_flow.system import progress, storage

CheckpointSource = Callable[[Experiment, Trainable, RunFolder], Shortlist]
"""Training, or the import of checkpoints that were trained elsewhere."""


def is_selected(folder: RunFolder) -> bool:
    selection = recover(folder.selection_file)
    if selection is None or recover(folder.record_file) is None:
        return False
    if selection["winner"] and not Shortlist([selection["winner"]]).is_intact(folder):
        progress.log.warning("The selected checkpoint of %s was damaged.", folder.path)
        return False
    return True


def ensure_selected(experiment: Experiment, folder: RunFolder, source: CheckpointSource) -> None:
    """Do whatever is still missing, or damaged, on the way to `selection.json`."""
    if is_selected(folder):
        return
    # Built before any data is, so that a generator which cannot be built fails at once.
    model = experiment.new_generator()
    folder.selection_file.unlink(missing_ok=True)
    storage.write_json(folder.record_file, experiment.record())
    if not isinstance(model, Trainable):
        storage.write_json(folder.selection_file, {"candidates": [], "winner": None})
        return
    saved = recover(folder.shortlist_file)
    shortlist = Shortlist(saved["candidates"] if saved else [])
    if not (saved and shortlist.is_intact(folder)):
        shortlist = source(experiment, model, folder)
        storage.write_json(folder.shortlist_file, {"candidates": shortlist.candidates})
        shortlist.prune(folder)
    if len(shortlist.candidates) > 1:
        _measure_cog(experiment, model, folder, shortlist.candidates)
    # Ties go to the lower MMD, since the list is in that order.
    winner = min(shortlist.candidates, key=lambda candidate: float(candidate.get("cog", 0)))
    storage.write_json(
        folder.selection_file, {"candidates": shortlist.candidates, "winner": winner}
    )
    folder.resume_file.unlink(missing_ok=True)


def _measure_cog(
    experiment: Experiment, model: Trainable, folder: RunFolder, candidates: list[Record]
) -> None:
    bench = experiment.bench("val")
    for number, candidate in enumerate(candidates, 1):
        if "cog" not in candidate:
            _load(model, folder, candidate)
            starts = experiment.generate(model, bench.conditions, "val")
            cases, _ = bench.refine(starts, f"Selecting, checkpoint {number} of {len(candidates)}")
            candidate["cog"] = float(np.median(cases.cumulative_gaps()))
            storage.write_json(folder.shortlist_file, {"candidates": candidates})


def _load(model: Trainable, folder: RunFolder, candidate: Record) -> None:
    path = folder.checkpoint_file(candidate["epoch"])
    model.load_weights(tensors.read_weights(path, candidate["digest"]))


def load_selected(experiment: Experiment, folder: RunFolder) -> Generator:
    """The run's generator, ready to sample. One with only `fit` is fitted again."""
    model = experiment.new_generator()
    if isinstance(model, Trainable):
        _load(model, folder, storage.read_json(folder.selection_file)["winner"])
    elif model.needs_training_data:
        pairs = experiment.train
        with repeatable(experiment.protocol.threads, experiment.seed, 0):
            model.fit(pairs)
    return model

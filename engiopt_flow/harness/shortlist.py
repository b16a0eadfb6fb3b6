"""The paper's rule for stopping early and for keeping the checkpoints of lowest MMD."""

from dataclasses import dataclass, field
from typing import Any

from engiopt_flow.core.generator import Trainable
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.results import metrics, tensors
from engiopt_flow.results.folder import RunFolder


@dataclass
class Shortlist:
    candidates: list[dict[str, Any]] = field(default_factory=list)
    """Epoch, MMD and checkpoint digest of each, lowest MMD first."""
    stale_checks: int = 0
    """Eligible checks since the lowest MMD."""

    def check(
        self, experiment: Experiment, folder: RunFolder, model: Trainable, epoch: int, last: bool
    ) -> float:
        """Measure the validation MMD, and keep the checkpoint if it is among the best."""
        protocol, pairs = experiment.protocol, experiment.bench("val").pairs
        starts = experiment.generate(model, pairs.conditions, "val")
        mmd = metrics.mmd(starts, pairs.designs, experiment.task.bandwidth)
        if epoch >= protocol.eligible_from or last:
            place = sum(other["mmd"] <= mmd for other in self.candidates)
            self.stale_checks = self.stale_checks + 1 if place else 0
            if place < protocol.shortlist:
                self.keep(folder, model, place, epoch, mmd=mmd)
                del self.candidates[protocol.shortlist :]
        return mmd

    def keep(
        self, folder: RunFolder, model: Trainable, place: int, epoch: int, **scores: float
    ) -> None:
        digest = tensors.write_weights(folder.checkpoint_file(epoch), model.weights())
        self.candidates.insert(place, {"epoch": epoch, **scores, "digest": digest})

    def is_intact(self, folder: RunFolder) -> bool:
        return all(
            tensors.is_intact(folder.checkpoint_file(candidate["epoch"]), candidate["digest"])
            for candidate in self.candidates
        )

    def prune(self, folder: RunFolder) -> None:
        """Delete the checkpoints that dropped out. Call it only once the list itself is saved."""
        kept = {folder.checkpoint_file(candidate["epoch"]) for candidate in self.candidates}
        for file in set(folder.checkpoint_file(0).parent.glob("epoch-*.safetensors")) - kept:
            file.unlink()

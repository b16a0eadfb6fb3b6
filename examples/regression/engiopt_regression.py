"""A trainable generator: a small network that regresses the design on its conditions."""

from dataclasses import dataclass

import torch

from engiopt_flow import Trainable, hookimpl


class Regression(Trainable):
    """Predict the design directly from its conditions."""

    @dataclass(frozen=True)
    class Options:
        hidden: int = 256
        """Units in each hidden layer."""
        learning_rate: float = 3e-3
        """Adam's step size."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        hidden, pixels = self.options.hidden, torch.Size(self.spec.shape).numel()
        self.network = torch.nn.Sequential(
            torch.nn.Linear(len(self.spec.names), hidden),
            torch.nn.SiLU(),
            torch.nn.Linear(hidden, hidden),
            torch.nn.SiLU(),
            torch.nn.Linear(hidden, pixels),
            torch.nn.Unflatten(1, self.spec.shape),
        ).to(self.device)

    def prepare(self, train, total_steps):
        self.optimizer = torch.optim.Adam(self.network.parameters(), self.options.learning_rate)

    def train_step(self, batch):
        logits = self.network(self._tensor(batch.conditions.matrix()))
        target = self._tensor(batch.designs).clamp(0, 1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, target)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss

    @torch.no_grad()
    def sample(self, conditions, seed):
        return self.network(self._tensor(conditions.matrix())).sigmoid().cpu().numpy()

    def _tensor(self, array):
        return torch.tensor(array, dtype=torch.float32, device=self.device)


@hookimpl
def engiopt_generators():
    return {"regression": Regression}

"""What a generator plugin implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from engiopt_flow.core.conditions import Columns, Conditions, Pairs
from engiopt_flow.core.settings import NoSettings
from engiopt_flow.core.spec import Spec
from engiopt_flow.core.symmetry import Folding
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError, InputError, check_seed

DENSITY_FLOOR = 1e-3
"""The paper clips every start to this share of the range above the lower bound."""


class Generator(ABC):
    """Proposes a starting design for each row of conditions."""

    Options: ClassVar[type[Any]] = NoSettings
    """A frozen dataclass of the settings that change the weights. Its fields become flags."""
    Sampling: ClassVar[type[Any]] = NoSettings
    """The same for settings that do not, which `engiopt evaluate` can change afterwards."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """For each preset's name, the settings that it changes for this generator."""
    presets_of: ClassVar[str | None] = None
    """Another generator's name, whose settings on each task hold for this one too."""
    needs_task: ClassVar[bool] = False
    """Whether it is given `task`, as only the control `coarse` should be."""
    needs_training_data: ClassVar[bool] = True
    """False for a generator with nothing to fit, so that no training rows are computed for it."""
    trained_elsewhere: ClassVar[bool] = False
    """True if the harness cannot vouch for the data behind the weights. Reports say so."""
    trained_on: ClassVar[str | None] = None
    """For such weights, "local" or "hub" if they come from that dataset's training split."""

    solved_fields: Callable[[Conditions], Array]
    """The harness sets it. It gives (rows, len(spec.solved), *shape), at one solver call a row."""
    solver_calls: Array | float = 0.0
    """What each of the latest samples cost in solver calls."""

    def __init__(self, spec: Spec, options: Any = None, sampling: Any = None, device: str = "cpu"):
        self.spec = spec
        self.options = self.Options() if options is None else options
        self.sampling = self.Sampling() if sampling is None else sampling
        self.device = device

    def fit(self, train: Pairs) -> None:  # noqa: B027  (optional)
        """Learn from the training pairs. It is called again whenever the run is loaded."""

    @abstractmethod
    def sample(self, conditions: Conditions, seed: int) -> Array:
        """(len(conditions), *spec.shape) designs, the same for the same seed."""

    def timed_call(self, conditions: Conditions) -> Callable[[], object]:
        """What throughput times: sampling, without what can be done before or after it."""
        return lambda: self.sample(conditions, 0)

    @property
    def evaluations(self) -> int:
        """Network evaluations for each sample (the paper's NFE)."""
        return 1

    @classmethod
    def complete_options(cls, options: Any, spec: Spec, seed: int) -> Any:
        """The options that a run records, with those filled in that follow its grid or seed."""
        return options

    @classmethod
    def external_state(cls, spec: Spec, options: Any) -> str:
        """A digest of weights read from outside the run, so that new weights make a new run."""
        return ""


class Trainable(Generator):
    """A generator that the harness trains batch by batch, validates, stops and checkpoints.

    Create networks in `__init__` and optimizers in `prepare`, as attributes: every attribute with
    a `state_dict` is saved. Keep statistics of the data in buffers, since a finished run is loaded
    without `prepare`. The harness seeds torch, numpy and `random` before each epoch.
    """

    def prepare(self, train: Pairs, total_steps: int) -> None:
        """Called before the first step, also of a resumed run."""

    @abstractmethod
    def train_step(self, batch: Pairs) -> Any:
        """Take one step. Return the loss, or a mapping of named losses, as tensors or numbers."""

    def weights(self) -> dict[str, Any]:
        """The tensors that sampling needs. By default, those of every torch module."""
        return {
            f"{name}.{key}": tensor
            for name, part in self._parts(modules=True).items()
            for key, tensor in part.state_dict().items()
        }

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        for name, part in self._parts(modules=True).items():
            prefix = f"{name}."
            part.load_state_dict(
                {
                    key.removeprefix(prefix): weights[key]
                    for key in weights
                    if key.startswith(prefix)
                }
            )

    def training_state(self) -> dict[str, Any]:
        """What else resuming needs. By default, the state of optimizers and schedulers."""
        return {name: part.state_dict() for name, part in self._parts(modules=False).items()}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts(modules=False).items():
            part.load_state_dict(state[name])

    def _parts(self, modules: bool) -> dict[str, Any]:
        return {
            name: part
            for name, part in vars(self).items()
            if hasattr(part, "state_dict") and hasattr(part, "parameters") == modules
        }


def start_bounds(spec: Spec) -> tuple[float, float]:
    """The range that every start is clipped to."""
    low, high = spec.bounds
    return low + DENSITY_FLOOR * (high - low), high


def uniform_designs(spec: Spec, conditions: Conditions) -> Array:
    """The material spread evenly, or the middle of the bounds where no volume is set."""
    volumes = spec.target_volumes(conditions)
    levels = np.full(len(conditions), np.mean(spec.bounds)) if volumes is None else volumes
    return np.multiply.outer(levels, np.ones(spec.shape))


@dataclass(frozen=True)
class Model:
    """A trained generator for callers: plain conditions in, checked and clipped designs out."""

    generator: Generator
    name: str
    ranges: Mapping[str, Sequence[float]] | None = None
    """The lowest and highest value of each condition in training, if they are known."""
    problem_options: Mapping[str, Any] = field(default_factory=dict)
    """The options of the task that it was trained on."""

    @property
    def spec(self) -> Spec:
        return self.generator.spec

    def sample(self, conditions: Columns | Conditions, seed: int = 0) -> Array:
        """(n, *shape) starts, ready for `Task.refine`."""
        parsed = self.spec.parse(conditions)
        if not len(parsed):
            return np.empty((0, *self.spec.shape))
        folding = Folding(self.spec, parsed)
        self.generator.solver_calls = 0.0
        raw = self.generator.sample(folding.conditions, check_seed(seed, bits=63))
        if hasattr(raw, "detach"):
            raw = raw.detach().float().cpu()
        source = f"The designs from generator {self.name!r}"
        try:
            designs = self.spec.check_designs(raw, source)
        except InputError as error:
            raise EngioptError(error) from None
        if len(designs) != len(parsed):
            raise EngioptError(
                f"{source} number {len(designs)}, for {len(parsed)} rows of conditions. "
                "Return one design for each row."
            )
        return np.clip(folding.unfold(designs), *start_bounds(self.spec))

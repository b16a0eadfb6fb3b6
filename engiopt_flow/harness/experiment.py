"""One generator on one task with one seed: its settings, its data and its folder."""

import platform
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engiopt_flow import __version__
from engiopt_flow.core.generator import Generator, Sampler
from engiopt_flow.core.spec import Conditions, Pairs
from engiopt_flow.core.task import Task
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.sources import open_dataset
from engiopt_flow.harness import settings
from engiopt_flow.harness.protocol import Protocol, generation_seed
from engiopt_flow.harness.seeding import repeatable
from engiopt_flow.plugins.identity import source_digest
from engiopt_flow.plugins.registry import load_task
from engiopt_flow.results.folder import Record, RunFolder
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import InputError

HARNESS_REVISION = "1"
"""Raise it when a change to training, selection or the metrics changes any result."""
_LIBRARIES = ("torch", "diffusers", "torchdiffeq", "numpy", "numba", "casadi", "engibench")


@dataclass
class Experiment:
    choice: settings.Choice
    task: Task
    preset: str
    protocol: Protocol
    options: Any
    sampling: Any
    seed: int
    device: str
    data: str
    expected_data: str | None = None
    """The identity that the dataset must have, for a run that was opened from its folder."""
    imported: str = ""
    """The digest of the checkpoint files, for a model that was trained elsewhere."""
    _drawn: dict[str, Pairs] = field(default_factory=dict, init=False)

    @classmethod
    def plan(
        cls,
        generator: str | type[Generator] = "cfm",
        problem: str = "beams2d",
        preset: str = "quick",
        seed: int = 1,
        data: str | Path = "local",
        backend: str = "native",
        device: str = "auto",
        workers: int | None = None,
        shape: tuple[int, ...] | None = None,
        **overrides: Any,
    ) -> "Experiment":
        """Check and resolve the arguments of `run`. Nothing is computed."""
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
            raise InputError(f"The seed must be a whole number from 0 to 2**31 - 1, not {seed!r}.")
        task = load_task(problem, shape, backend, workers)
        choice = settings.choose(generator)
        resolved = settings.resolve(choice, type(task), preset, overrides)
        device = settings.resolve_device(device)
        return cls(choice, task, preset, *resolved, int(seed), device, str(data))

    @classmethod
    def recorded(
        cls,
        record: Record,
        generator: str | type[Generator] | None = None,
        data: str | Path | None = None,
        device: str = "auto",
        workers: int | None = None,
        **sampling: Any,
    ) -> "Experiment":
        """The experiment of a run folder, with some sampling settings changed."""
        stored = record["settings"]
        choice = settings.choose_recorded(record, generator)
        return cls(
            choice,
            load_task(stored["problem"], tuple(stored["shape"]), stored["backend"], workers),
            record["preset"],
            settings.build(Protocol, stored["protocol"]),
            settings.build(choice.cls.Options, stored["options"]),
            settings.resample(choice, stored["sampling"], sampling),
            record["seed"],
            settings.resolve_device(device),
            str(data or record["data"]["source"]),
            expected_data=stored["data"],
            imported=stored["imported"],
        )

    @cached_property
    def dataset(self) -> Dataset:
        dataset = open_dataset(self.task, self.data)
        if self.expected_data not in (None, dataset.identity):
            raise InputError(
                f"The data at {self.data!r} is not what this run was made with. Name the original "
                "with --data, or make a new run."
            )
        return dataset

    @cached_property
    def train_positions(self) -> Array:
        return np.arange(len(self.dataset.conditions("train")))[: self.protocol.train_rows]

    @cached_property
    def train(self) -> Pairs:
        return self.dataset.pairs("train", self.train_positions)

    @cached_property
    def train_digest(self) -> str:
        return digest(self.train.conditions.matrix(), self.train.designs)

    @property
    def trained_elsewhere(self) -> bool:
        return bool(self.imported) or self.choice.cls.trained_elsewhere

    def positions(self, split: str) -> Array:
        return self.protocol.draw(split, len(self.dataset.conditions(split)), self.seed)

    def pairs(self, split: str) -> Pairs:
        """This seed's validation or test pairs."""
        if split not in self._drawn:
            self._drawn[split] = self.dataset.pairs(split, self.positions(split))
        return self._drawn[split]

    def new_generator(self) -> Generator:
        with repeatable(self.protocol.threads, self.seed, 0):
            return self.choice.cls(self.task.spec, self.options, self.sampling, self.device)

    def generate(self, generator: Generator, conditions: Conditions, split: str) -> Array:
        """Checked and clipped starts, from the split's noise."""
        seed = generation_seed(split, self.seed)
        with repeatable(self.protocol.threads, seed):
            return Sampler(generator, self.choice.name).sample(conditions, seed).astype(np.float64)

    @cached_property
    def code(self) -> dict[str, str]:
        """Digests of the code and outside weights behind the results."""
        return {
            "generator": source_digest(self.choice.cls),
            "task": source_digest(type(self.task)),
            "harness": HARNESS_REVISION,
            "external": self.choice.cls.external_state(self.task.spec, self.options),
        }

    def settings(self) -> Record:
        """All that changes a result but the seed, and nothing else."""
        return {
            "problem": self.task.name,
            "shape": list(self.task.shape),
            "backend": self.task.backend,
            "data": self.dataset.identity,
            "generator": self.choice.name,
            "protocol": settings.plain(self.protocol),
            "options": settings.plain(self.options),
            "sampling": settings.plain(self.sampling),
            "device": torch.device(self.device).type,
            "code": self.code,
            "imported": self.imported,
        }

    def changed_settings(self) -> Record:
        """The protocol values and options that are not the preset's, which name a run in tables."""
        usual = settings.resolve(self.choice, type(self.task), self.preset, {})
        return {
            name: value
            for own, default in zip((self.protocol, self.options), usual, strict=False)
            for name, value in settings.plain(own).items()
            if value != settings.plain(default)[name]
        }

    def folder(self, out: str | Path) -> RunFolder:
        name = f"{settings.slug(self.choice.name)}-{settings.fingerprint(self.settings())}"
        problem = settings.slug(self.task.name)
        return RunFolder(Path(out).expanduser() / problem / name / f"seed-{self.seed:02d}")

    def record(self) -> Record:
        """The content of `run.json`."""
        known = self.dataset.conditions("train").take(self.train_positions)
        return {
            "settings": self.settings(),
            "seed": self.seed,
            "preset": self.preset,
            "changed": self.changed_settings(),
            "generator_reference": self.choice.reference,
            "trained_elsewhere": self.trained_elsewhere,
            "conditions": list(self.task.spec.names),
            "data": {
                "source": self.dataset.source,
                "note": self.dataset.note,
                "train_rows": len(self.train_positions),
                "ranges": {name: [known[name].min(), known[name].max()] for name in known},
                "train_digest": self.train_digest if self.reads_training_data else None,
            },
            "hardware": hardware_name(self.device),
            "tf32_convolutions": self.device.startswith("cuda") and torch.backends.cudnn.allow_tf32,
            "versions": {
                "engiopt-flow": __version__,
                "python": platform.python_version(),
                **{name: metadata.version(name) for name in _LIBRARIES},
            },
        }

    @property
    def reads_training_data(self) -> bool:
        return self.choice.cls.needs_training_data and not self.imported


def hardware_name(device: str) -> str:
    """The model of the GPU or CPU, as far as the system tells."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return models[0] if models else platform.processor() or platform.machine()

"""One generator on one task with one seed: its settings, its data and its folder."""

import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engiopt_flow import __version__
from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.generator import Generator, Model
from engiopt_flow.core.settings import build, plain, take
from engiopt_flow.core.spec import Shape
from engiopt_flow.core.symmetry import folded
from engiopt_flow.core.task import Task
from engiopt_flow.datasets import leaks
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.sources import open_dataset
from engiopt_flow.harness import settings
from engiopt_flow.harness.bench import Bench
from engiopt_flow.harness.helpers import Helpers
from engiopt_flow.harness.machine import hardware_name, library_versions
from engiopt_flow.harness.protocol import Protocol, check_pairs, generation_seed
from engiopt_flow.harness.seeding import convolves_in_tf32, repeatable
from engiopt_flow.plugins import inputs
from engiopt_flow.plugins.choice import Choice, choose, choose_recorded
from engiopt_flow.plugins.identity import task_digest
from engiopt_flow.results.folder import Record, RunFolder
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import InputError, check_seed

HARNESS_REVISION = "1"
"""Raise it when a change to training, selection, the metrics or `core` changes any result."""


@dataclass
class Experiment:
    choice: Choice
    problem: Choice
    task: Task
    preset: str
    protocol: Protocol
    options: Any
    sampling: Any
    seed: int
    device: str
    data: str | None
    """None is the default: "local", unless the model was trained on another split."""
    stored: Record | None = None
    """The `run.json` of a run that was opened from its folder."""
    imported: str = ""
    """The digest of the checkpoint files, for a model that was trained elsewhere."""
    trained_on: str = "hub"
    """For such a model, the data that it was trained on: "local", "hub" or "own"."""
    inputs: str = ""
    """Empty until a file that the generator reads has changed. See `folder`."""
    _benches: dict[str, Bench] = field(default_factory=dict, init=False)
    helpers: Helpers = field(default_factory=Helpers, init=False)

    @classmethod
    def plan(
        cls,
        generator: str | type[Generator] = "cfm",
        problem: str | type[Task] = "beams2d",
        preset: str = "quick",
        seed: int = 1,
        data: str | Path | None = None,
        backend: str = "native",
        device: str = "auto",
        workers: int | None = None,
        shape: Shape | str | None = None,
        **overrides: Any,
    ) -> "Experiment":
        """Check and resolve the arguments of `run`. Nothing is computed."""
        seed, kind = check_seed(seed), choose("problem", problem)
        task = kind.cls(shape, backend, workers, **take(kind.cls.Options, overrides))
        choice = choose("generator", generator)
        protocol, options, sampling = settings.resolve(choice, kind.cls, preset, overrides)
        check_pairs(protocol.pairs, math.prod(task.shape))
        resolved = protocol, choice.cls.complete_options(options, task.spec, seed), sampling
        device = settings.resolve_device(device)
        return cls(choice, kind, task, preset, *resolved, seed, device, str(data) if data else None)

    @classmethod
    def recorded(
        cls,
        folder: RunFolder,
        problem: str | type[Task] | None = None,
        generator: str | type[Generator] | None = None,
        data: str | Path | None = None,
        device: str = "auto",
        workers: int | None = None,
        **sampling: Any,
    ) -> "Experiment":
        """The experiment of a finished run, with some sampling settings changed."""
        record = storage.read_json(folder.record_file)
        if not folder.selection_file.exists():
            raise InputError(
                f"The run {folder.path} is not finished. Repeat its command to resume it."
            )
        stored = record["settings"]
        kind = choose_recorded("problem", record, problem)
        choice = choose_recorded("generator", record, generator)
        if (names := list(kind.cls.default_spec.names)) != record["conditions"]:
            raise InputError(
                f"This run has the conditions {record['conditions']}, and {kind.name} now has "
                f"{names}. Make a new run."
            )
        arguments = tuple(stored["shape"]), stored["backend"], workers
        experiment = cls(
            choice,
            kind,
            kind.cls.restored(*arguments, **stored.get("problem_options", {})),
            record["preset"],
            build(Protocol, stored["protocol"]),
            build(choice.cls.Options, stored["options"]),
            settings.resample(choice, stored["sampling"], sampling),
            record["seed"],
            settings.resolve_device(device),
            str(data or record["data"]["source"]),
            stored=record,
            imported=stored["imported"],
            trained_on=record.get("trained_on", "hub"),
            inputs=stored["code"].get("inputs", ""),
        )
        experiment._follow_inputs(folder)
        return experiment

    @cached_property
    def task_digest(self) -> str:
        return task_digest(self.task, self.problem.digest)

    @cached_property
    def dataset(self) -> Dataset:
        trained_on = self.trained_on if self.imported else self.choice.cls.trained_on
        if trained_on == "own":
            if not self.data:
                raise InputError(
                    "This model was trained on its author's own data, and may have seen any other "
                    "dataset's cases. Choose the data to score it on with --data."
                )
            trained_on = None
        source = self.data or leaks.default_source(self.task, trained_on)
        dataset = open_dataset(self.task, source, self.task_digest, self.protocol.shipped_rows)
        leaks.refuse_seen_rows(self.task, dataset, trained_on)
        if self.stored and not self._is_stored_data(dataset):
            raise InputError(
                f"The data at {self.data!r} is not what this run was made with. Name the original "
                "with --data, or make a new run."
            )
        return dataset

    def _is_stored_data(self, dataset: Dataset) -> bool:
        assert self.stored is not None
        facts = self.stored["data"]
        if dataset.identity == self.stored["settings"]["data"]:
            return True
        if not dataset.source == facts["source"] == "local":
            return False
        # Other code has made the dataset again. It serves if its training rows are the same.
        rows = np.arange(len(dataset.conditions("train")))[: self.protocol.train_rows]
        return facts["train_digest"] is None or facts["train_digest"] == digest(
            *folded(self.task.spec, dataset.pairs("train", rows)).arrays()
        )

    @cached_property
    def train_positions(self) -> Array:
        return np.arange(len(self.dataset.conditions("train")))[: self.protocol.train_rows]

    @property
    def train_conditions(self) -> Conditions:
        return self.dataset.conditions("train").take(self.train_positions)

    @cached_property
    def train(self) -> Pairs:
        """As the generator sees them, folded by the task's symmetries."""
        return folded(self.task.spec, self.dataset.pairs("train", self.train_positions))

    @cached_property
    def train_digest(self) -> str:
        return digest(*self.train.arrays())

    @property
    def trained_elsewhere(self) -> bool:
        return bool(self.imported) or self.choice.cls.trained_elsewhere

    def bench(self, split: str) -> Bench:
        """This seed's validation or test pairs."""
        if split not in self._benches:
            dataset, settings = self.dataset, self.settings()
            positions = self.protocol.draw(split, len(dataset.conditions(split)), self.seed)
            physics = [
                settings[name] for name in ("problem", "shape", "problem_options", "backend")
            ]
            physics += [self.code["task"], HARNESS_REVISION, self.inputs, library_versions()]
            physics.append(hardware_name("cpu"))  # what is shared includes timings
            self._benches[split] = Bench(
                self.task,
                dataset,
                len(self.train_positions),
                dataset,
                split,
                positions,
                self.protocol.max_iter,
                storage.fingerprint(physics, 16),
            )
        return self._benches[split]

    def new_generator(self) -> Generator:
        settings.enter_device(self.device)
        with repeatable(self.protocol.threads, self.seed, 0):
            generator = self.choice.cls(self.task.spec, self.options, self.sampling, self.device)
        self.task.lend_to(generator)
        return generator

    def generate(
        self, generator: Generator, conditions: Conditions, split: str, draw: int = 0
    ) -> Array:
        """Checked and clipped starts, from the split's noise."""
        seed = generation_seed(split, self.seed, draw)
        with repeatable(self.protocol.threads, seed):
            return Model(generator, self.choice.name).sample(conditions, seed).astype(np.float64)

    @cached_property
    def _external(self) -> str:
        return self.choice.cls.external_state(self.task.spec, self.options)

    @property
    def code(self) -> dict[str, str]:
        """Digests of the code and outside files behind the results."""
        return {
            "generator": self.choice.digest,
            "task": self.task_digest,
            "harness": HARNESS_REVISION,
            "external": self._external,
        } | ({"inputs": self.inputs} if self.inputs else {})

    def settings(self) -> Record:
        """All that changes a result but the seed, and nothing else."""
        return {
            "problem": self.task.name,
            "shape": list(self.task.shape),
            "problem_options": plain(self.task.options),
            "backend": self.task.backend,
            "data": self.dataset.identity,
            "generator": self.choice.name,
            "protocol": plain(self.protocol),
            "options": plain(self.options),
            "sampling": plain(self.sampling),
            "device": torch.device(self.device).type,
            "code": self.code,
            "imported": self.imported,
        }

    def changed_settings(self) -> Record:
        """The protocol values and options that are not the preset's, which name a run in tables."""
        protocol, options, _ = settings.resolve(self.choice, type(self.task), self.preset, {})
        usual = protocol, self.choice.cls.complete_options(options, self.task.spec, self.seed)
        return {
            name: value
            for own, default in zip((self.protocol, self.options), usual, strict=False)
            for name, value in plain(own).items()
            if value != plain(default)[name]
        }

    def folder(self, out: str | Path) -> RunFolder:
        """Named by the settings. If files that a run there read have changed, by those too."""
        while True:
            name = f"{storage.slug(self.choice.name)}-{storage.fingerprint(self.settings())}"
            group = Path(out).expanduser() / storage.slug(self.task.name) / name
            folder = RunFolder(group / f"seed-{self.seed:02d}")
            if not self._follow_inputs(folder):
                return folder

    def _follow_inputs(self, folder: RunFolder) -> bool:
        edited = inputs.changed(folder.inputs())
        if edited:
            self.inputs = storage.fingerprint([self.inputs, edited])
        return bool(edited)

    @contextmanager
    def working_in(self, folder: RunFolder, split: str = "val") -> Iterator[None]:
        """Lock the run's folder, and note there which files the generator reads.

        `split` is the one that will be scored.
        """
        with (
            folder.locked(),
            inputs.watching(folder.note_input, self.choice.cls),
            self.helpers.allowed(split),
        ):
            yield

    def record(self) -> Record:
        """The content of `run.json`."""
        kind = type(self.task)
        usual = {"shape": kind.default_spec.shape, "options": plain(kind.Options())}
        return {
            "settings": self.settings(),
            "seed": self.seed,
            "preset": self.preset,
            "changed": self.changed_settings(),
            "generator_reference": self.choice.reference,
            "problem_reference": self.problem.reference,
            "trained_elsewhere": self.trained_elsewhere,
            **({"trained_on": self.trained_on} if self.imported else {}),
            "conditions": list(self.task.spec.names),
            "maximizes": self.task.maximizes,
            "usual_problem": usual,
            "data": {
                "source": self.dataset.source,
                "note": self.dataset.note,
                "train_rows": len(self.train_positions),
                "ranges": self.train_conditions.ranges(),
                "train_digest": self.train_digest if self.reads_training_data else None,
            },
            "hardware": hardware_name(self.device),
            "tf32_convolutions": self.device.startswith("cuda") and convolves_in_tf32(),
            "versions": {
                "engiopt-flow": __version__,
                "python": platform.python_version(),
                **library_versions(),
            },
        }

    @property
    def reads_training_data(self) -> bool:
        return self.choice.cls.needs_training_data and not self.imported

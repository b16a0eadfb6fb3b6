"""Wraps the generators of an installed EngiOpt."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.generator import Generator
from engiopt_flow.core.spec import Spec
from engiopt_flow.plugins.registry import load_task
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError, InputError, unknown


def _pretrained(cls: Any, spec: Spec, options: Any, device: str) -> Any:
    name, task = spec.name, load_task(spec.name, spec.shape, workers=1)
    if not hasattr(task, "engibench_problem"):
        raise InputError(f"EngiOpt's generators need a problem of EngiBench, and {name} is none.")
    try:
        return cls.from_pretrained(
            task.engibench_problem(),
            problem_id=name,
            seed=options.model_seed,
            device=torch.device(device),
            # Its "auto" would try the Hub before the folder.
            model_source="local" if options.model_dir else options.model_source,
            local_model_dir=options.model_dir,
        )
    except Exception as error:
        raise EngioptError(
            f"EngiOpt could not load {cls.algo_id}: {error} Give a package's folder with "
            "--model-dir."
        ) from error


class EngiOptGenerator(Generator):
    """Any trained generator of an installed EngiOpt, by its name there."""

    @dataclass(frozen=True)
    class Options:
        model_seed: int | None = None
        """The training seed of the checkpoint to load. None follows --seed."""
        model_source: Literal["auto", "hf", "local"] = "auto"
        """Where EngiOpt looks for it, when there is no --model-dir."""
        model_dir: str | None = None
        """The folder of a checkpoint package."""

        def __post_init__(self) -> None:
            if self.model_dir and self.model_source == "hf":
                raise InputError("--model-dir and --model-source hf name two models. Remove one.")

    presets = {"quick": {"train_rows": None}}
    needs_training_data = False
    trained_elsewhere = True
    trained_on = "hub"
    wrapped: ClassVar[Any]

    @classmethod
    def variant(cls, name: str) -> type[Generator]:
        try:
            from engiopt.utils.all_generators import BUILTIN_GENERATORS
        except ImportError as error:
            raise InputError(
                f"engiopt:{name} needs a recent EngiOpt, which did not import ({error}). "
                "Install it "
                "from github.com/IDEALLab/EngiOpt, or score a checkpoint with `engiopt evaluate`."
            ) from error
        if name not in BUILTIN_GENERATORS:
            raise unknown("generator of EngiOpt", name, BUILTIN_GENERATORS)
        return type(name, (cls,), {"wrapped": BUILTIN_GENERATORS[name], "__module__": __name__})

    @classmethod
    def complete_options(cls, options: Any, spec: Spec, seed: int) -> Any:
        return replace(options, model_seed=seed) if options.model_seed is None else options

    @classmethod
    def external_state(cls, spec: Spec, options: Any) -> str:
        model = _pretrained(cls.wrapped, spec, options, "cpu")
        files = sorted(Path(options.model_dir).glob("*")) if options.model_dir else []
        return storage.fingerprint([model.checkpoint_hash, *map(storage.file_checksum, files)], 16)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._wrapped = _pretrained(self.wrapped, self.spec, self.options, self.device)

    def sample(self, conditions: Conditions, seed: int) -> Array:
        from engiopt.core import ConditionBatch

        # A bare tensor would skip EngiOpt's ordering and scaling of the columns.
        columns = torch.tensor(conditions.matrix(), dtype=torch.float32)
        # A checkpoint knows each condition by the spelling of the EngiBench that it was made with.
        spellings = self.spec.spellings
        trained = getattr(self._wrapped, "condition_keys", ())
        theirs = {spellings[key].name: key for key in trained if key in spellings}
        if absent := [key for key in trained if key not in spellings]:
            raise InputError(
                f"The checkpoint needs the conditions {', '.join(absent)}, which {self.spec.name} "
                "lacks. Check --problem and --model-dir."
            )
        keys = tuple(theirs.get(name, name) for name in self.spec.names)
        batch = ConditionBatch(tensor=columns, keys=keys)
        with torch.random.fork_rng([]):  # EngiOpt seeds torch globally
            return self._wrapped.sample(batch, len(conditions), seed)

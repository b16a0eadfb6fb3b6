"""Wraps the generators of an installed EngiOpt."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch

from engiopt_flow.core.generator import Generator
from engiopt_flow.core.spec import Conditions, Spec
from engiopt_flow.plugins.identity import source_digest
from engiopt_flow.plugins.registry import load_task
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
            model_source=options.model_source,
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
        model_seed: int = 1
        """The training seed of the checkpoint to load."""
        model_source: Literal["auto", "hf", "local"] = "auto"
        """Where EngiOpt looks for it."""
        model_dir: str | None = None
        """The folder of a checkpoint package."""

    presets = {"quick": {"train_rows": None}}
    needs_training_data = False
    trained_elsewhere = True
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
    def external_state(cls, spec: Spec, options: Any) -> str:
        model = _pretrained(cls.wrapped, spec, options, "cpu")
        return f"{source_digest(cls.wrapped)}-{model.checkpoint_hash}"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._wrapped = _pretrained(self.wrapped, self.spec, self.options, self.device)

    def sample(self, conditions: Conditions, seed: int) -> Array:
        from engiopt.core import ConditionBatch

        # A bare tensor would skip EngiOpt's ordering and scaling of the columns.
        columns = torch.tensor(conditions.matrix(), dtype=torch.float32)
        batch = ConditionBatch(tensor=columns, keys=conditions.keys())
        with torch.random.fork_rng([]):  # EngiOpt seeds torch globally
            return self._wrapped.sample(batch, len(conditions), seed)

"""A model that stands alone: its weights as safetensors, and a card that says what they are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from engiopt_flow.core.generator import Trainable
from engiopt_flow.core.settings import RESERVED
from engiopt_flow.core.spec import Spec
from engiopt_flow.interop.hub import EXPORTED_WEIGHTS
from engiopt_flow.plugins.choice import choose_recorded
from engiopt_flow.plugins.registry import is_part_file
from engiopt_flow.system import storage
from engiopt_flow.system.errors import DamagedFileError, InputError

CARD = "model.json"


class Exported:
    """With the members of an EngiOpt `Package`, so that both open in the same way."""

    def __init__(self, address: str | Path, path: Path, generator: Any = None) -> None:
        self._address, self.files = address, {0: path / EXPORTED_WEIGHTS}
        for name in (name for name in (CARD, EXPORTED_WEIGHTS) if not (path / name).is_file()):
            raise InputError(f"The model in {address} lacks {name}. Copy its whole folder.")
        try:
            card = self.card = storage.read_json(path / CARD)
            self.digest, self.trained_on = card["weights"], card["data"]["source"]
            self.ranges, stored = card["data"]["ranges"], card["settings"]
            self._fits = tuple(stored["shape"]), tuple(card["conditions"])
            groups = (stored[g] for g in ("problem_options", "protocol", "options", "sampling"))
            self._settings = {k: v for g in groups for k, v in g.items() if k not in RESERVED}
            self._settings |= {"preset": card["preset"], "seed": card["seed"]}
            is_whole = {"problem", "generator"} <= stored.keys()
        except (DamagedFileError, KeyError, TypeError, AttributeError):
            is_whole = False
        if not is_whole:
            raise InputError(f"{CARD} in {address} is damaged. Copy or export the model again.")
        if storage.file_checksum(self.files[0]) != self.digest:
            raise InputError(
                f"{EXPORTED_WEIGHTS} in {address} is damaged, or is not the file that {CARD} "
                "describes. Copy it again, or in a clone, run `git lfs pull`."
            )
        self._named = generator

    @property
    def generator(self) -> Any:
        choice = choose_recorded("generator", self.card, self._named)
        if not issubclass(choice.cls, Trainable):
            raise InputError(f"{self._address} names {choice.name}, which takes no weights.")
        return choice.reference or choice.cls

    def settings(self, problem: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a run for this model. Those `given` by the caller win."""
        kind = choose_recorded("problem", self.card, problem)
        found = self._settings | {"problem": kind.reference or kind.cls}
        if not is_part_file(kind.reference):
            found["shape"] = self._fits[0]
        return found | dict(given)

    def check_fits(self, spec: Spec) -> None:
        if (theirs := self._fits) != (spec.shape, spec.names):
            raise InputError(
                f"{self._address} is for designs of {theirs[0]} under {theirs[1]}, and {spec.name} "
                f"has {spec.shape} and {spec.names}. Check --problem and --shape."
            )

    def weights(self, file: Path, spec: Spec) -> dict[str, Tensor]:
        return safetensors.torch.load(file.read_bytes())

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
        try:
            card = self.card = storage.read_json(path / CARD)
            self.digest, self.trained_on = card["weights"], card["data"]["source"]
            self.ranges, self._settings = card["data"]["ranges"], card["settings"]
            is_whole = storage.file_checksum(self.files[0]) == self.digest
        except (DamagedFileError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise InputError(f"The model in {address} is damaged. Copy or export it again.")
        self._named = generator

    @property
    def generator(self) -> Any:
        choice = choose_recorded("generator", self.card, self._named)
        if not issubclass(choice.cls, Trainable):
            raise InputError(f"{self._address} names {choice.name}, which takes no weights.")
        return choice.reference or choice.cls

    def settings(self, problem: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a run for this model. Those `given` by the caller win."""
        stored, kind = self._settings, choose_recorded("problem", self.card, problem)
        groups = (stored[name] for name in ("problem_options", "protocol", "options", "sampling"))
        found = {k: v for group in groups for k, v in group.items() if k not in RESERVED}
        found |= {"problem": kind.reference or kind.cls, "preset": self.card["preset"]}
        if not is_part_file(kind.reference):
            found["shape"] = tuple(stored["shape"])
        return found | {"seed": self.card["seed"], **given}

    def check_fits(self, spec: Spec) -> None:
        theirs = tuple(self._settings["shape"]), tuple(self.card["conditions"])
        if theirs != (spec.shape, spec.names):
            raise InputError(
                f"{self._address} is for designs of {theirs[0]} under {theirs[1]}, and {spec.name} "
                f"has {spec.shape} and {spec.names}. Check --problem and --shape."
            )

    def weights(self, file: Path, spec: Spec) -> dict[str, Tensor]:
        return safetensors.torch.load(file.read_bytes())

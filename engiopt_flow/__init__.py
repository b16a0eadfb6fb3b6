"""Generative warm starts for topology optimization.

Names are imported on first use, so that `engiopt --help` and physics workers never load torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from engiopt_flow.accelerator import accelerate as accelerate
    from engiopt_flow.core.conditions import Condition as Condition
    from engiopt_flow.core.conditions import Conditions as Conditions
    from engiopt_flow.core.conditions import Field as Field
    from engiopt_flow.core.conditions import Pairs as Pairs
    from engiopt_flow.core.generator import Generator as Generator
    from engiopt_flow.core.generator import Trainable as Trainable
    from engiopt_flow.core.regions import Regions as Regions
    from engiopt_flow.core.spec import Spec as Spec
    from engiopt_flow.core.symmetry import Mirror as Mirror
    from engiopt_flow.core.symmetry import Swap as Swap
    from engiopt_flow.core.task import Attachments as Attachments
    from engiopt_flow.core.task import Recipe as Recipe
    from engiopt_flow.core.task import Task as Task
    from engiopt_flow.core.trajectory import Trajectory as Trajectory
    from engiopt_flow.designer.api import design as design
    from engiopt_flow.harness.contract import check_generator as check_generator
    from engiopt_flow.harness.export import export as export
    from engiopt_flow.harness.load import load_generator as load_generator
    from engiopt_flow.harness.run import evaluate as evaluate
    from engiopt_flow.harness.run import run as run
    from engiopt_flow.plugins.hooks import hookimpl as hookimpl
    from engiopt_flow.plugins.registry import load_task as load_task
    from engiopt_flow.system.errors import EngioptError as EngioptError
    from engiopt_flow.system.errors import InputError as InputError

_HOMES = {
    "designer.api": ["design"],
    "system.errors": ["EngioptError", "InputError"],
    "core.generator": ["Generator", "Trainable"],
    "harness.contract": ["check_generator"],
    "harness.export": ["export"],
    "accelerator": ["accelerate"],
    "harness.load": ["load_generator"],
    "harness.run": ["evaluate", "run"],
    "plugins.hooks": ["hookimpl"],
    "plugins.registry": ["load_task"],
    "core.conditions": ["Condition", "Conditions", "Field", "Pairs"],
    "core.regions": ["Regions"],
    "core.spec": ["Spec"],
    "core.symmetry": ["Mirror", "Swap"],
    "core.task": ["Attachments", "Recipe", "Task"],
    "core.trajectory": ["Trajectory"],
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

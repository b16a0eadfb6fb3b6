"""Where the shipped models are. Asking loads no torch."""

from pathlib import Path

from engiopt_flow.core.task import Task
from engiopt_flow.parts.task import PartTask

MODELS = Path(__file__).parent / "models"


def has_shipped_model(task: Task) -> bool:
    return not isinstance(task, PartTask) and (MODELS / f"{task.name}.json").exists()

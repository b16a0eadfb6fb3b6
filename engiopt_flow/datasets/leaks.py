"""Keeps a model that was trained elsewhere from being scored on rows that it trained on."""

from engiopt_flow.core.symmetry import are_among
from engiopt_flow.core.task import Task
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.system.errors import InputError


def _published_split_is_unknown(task: Task) -> bool:
    return type(task).published is not Task.published and not task.recipe().published_splits


def default_source(task: Task, trained_on: str | None) -> str:
    if task.is_foreign:
        return "hub"
    return "hub" if trained_on == "hub" and _published_split_is_unknown(task) else "local"


def refuse_seen_rows(task: Task, dataset: Dataset, trained_on: str | None) -> None:
    """`trained_on` is the source whose training split made the model, if that is known."""
    if trained_on in (None, dataset.source) or task.is_foreign:
        return
    recipe = task.recipe()
    seen, certainty = task.spec.parse(recipe.conditions), "may have trained"
    # A user who gives the splits of their own data knows best what the model has seen.
    if trained_on == "hub" and (dataset.has_users_splits or type(task).published is Task.published):
        return
    if trained_on == "local" or recipe.published_splits:
        seen, certainty = seen.take(recipe.splits["train"]), "trained"
    scored = [
        hit for s in ("val", "test") for hit in are_among(task.spec, dataset.conditions(s), seen)
    ]
    if count := sum(scored):
        raise InputError(
            f"This model {certainty} on {count} of the {len(scored)} validation and test cases of "
            f"--data {dataset.source}, so its scores there would flatter. Use --data {trained_on}, "
            "whose split it was trained for, or data with test cases of your own."
        )

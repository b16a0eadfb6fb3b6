"""Opens finished models: run folders, and checkpoints that were trained elsewhere."""

from pathlib import Path
from typing import Any

from engiopt_flow.core.generator import Model, Trainable
from engiopt_flow.core.settings import plain
from engiopt_flow.core.task import Task
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.select import load_selected
from engiopt_flow.harness.settings import enter_device, resample, resolve_device
from engiopt_flow.harness.shortlist import Shortlist
from engiopt_flow.interop import hub
from engiopt_flow.interop.checkpoint import Package
from engiopt_flow.interop.checkpoint_files import locate
from engiopt_flow.interop.exported import CARD, Exported
from engiopt_flow.plugins.choice import choose, choose_recorded
from engiopt_flow.plugins.registry import load_task
from engiopt_flow.results.folder import RunFolder, find_runs
from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import InputError


def find_run(path: str | Path) -> RunFolder | None:
    """The one run at or below a path, or None if there is none."""
    root = Path(path).expanduser()
    if (root / "run.json").exists():
        return RunFolder(root)
    # A folder of checkpoints may also hold the run that scoring them made.
    is_package = any(root.glob("*.pth")) or any(root.glob("*.pt")) or (root / CARD).exists()
    runs = find_runs(root) if root.is_dir() and not is_package else []
    if len(runs) > 1:
        raise InputError(f"{path} holds {len(runs)} runs. Name one, such as {runs[0].path}.")
    return runs[0] if runs else None


def open_package(address: str | Path, generator: Any = None) -> Package | Exported:
    """A model that is no run: one of ours that was exported, or EngiOpt's checkpoints."""
    path = locate(address)
    own = CARD, hub.EXPORTED_WEIGHTS
    path = path.parent if path.name in own and path.is_file() else path
    is_ours = (path / CARD).is_file() or {f.name for f in path.glob("model.*")} == {own[1]}
    return (Exported if is_ours else Package)(address, path, generator)


def is_papers(address: str | Path) -> bool:
    return str(address).startswith(hub.PAPER) and not Path(address).exists()


def recorded_problem(address: str, generator: str | None) -> str | None:
    """The problem that a run or an exported model is for."""
    if folder := find_run(address):
        return choose_recorded("problem", storage.read_json(folder.record_file)).reference
    if is_papers(address) or isinstance(package := open_package(address, generator), Package):
        return None
    return choose_recorded("problem", package.card).reference


def plan_import(
    path: str | Path, problem: Any, generator: Any = None, **given: Any
) -> tuple[Experiment, Package | Exported]:
    """The experiment that scores a model from elsewhere, as one of our own generators."""
    if is_papers(path):
        problem, given = problem or "beams2d", {"seed": 1, "data": "hub"} | given
        path = hub.paper_address(str(path), problem, given)
    package = open_package(path, generator)
    arguments = {"preset": "paper", **package.settings(problem, given)}
    experiment = Experiment.plan(package.generator, **arguments)
    experiment.imported, experiment.trained_on = package.digest, package.trained_on
    package.check_fits(experiment.task.spec)
    return experiment, package


def _load_file(package: Package | Exported, file: Path, model: Trainable) -> None:
    optional = ("scaling.", "discriminator.")
    defaults = {name: value for name, value in model.weights().items() if name.startswith(optional)}
    try:
        model.load_weights(defaults | package.weights(file, model.spec))
    except RuntimeError as error:
        raise InputError(
            f"The weights in {file} do not fit the {package.generator} network for "
            f"{model.spec.name}. Check that it is the right file. {str(error)[:300]}"
        ) from error


def import_checkpoints(
    package: Package | Exported, experiment: Experiment, model: Trainable, folder: RunFolder
) -> Shortlist:
    """Put each epoch's file through the same checks as an epoch of training."""
    shortlist = Shortlist()
    with progress.stage("Checking checkpoints", len(package.files)) as advance:
        for epoch, file in package.files.items():
            if shortlist.stale_checks < experiment.protocol.patience:
                _load_file(package, file, model)
                if len(package.files) == 1:
                    shortlist.keep(folder, model, 0, epoch=epoch)
                else:
                    shortlist.check(experiment, folder, model, epoch, epoch == max(package.files))
            advance(1)
    return shortlist


def shipped_model(problem: str | type[Task], device: str = "cpu", **sampling: Any) -> Model:
    """The model that ships in the package, on its task's default grid."""
    task, choice = load_task(problem, workers=1), choose("generator", "pretrained")
    changed = resample(choice, plain(choice.cls.Sampling()), sampling)
    enter_device(device := resolve_device(device))
    generator = choice.cls(task.spec, None, changed, device)
    return Model(generator, choice.name, _recipe_ranges(task))


def _recipe_ranges(task: Task) -> dict[str, list[float]]:
    return task.spec.parse(task.recipe().conditions).ranges()


def load_generator(
    path: str | Path, problem: str | type[Task] | None = None, **settings: Any
) -> Model:
    """A trained model, which needs no dataset unless it has only `fit`.

    `path` is a run, an exported model or an EngiOpt checkpoint (also at `hf://...`), "paper:cfm",
    or "pretrained" for the model that ships. `settings` are as in `evaluate`.
    """
    if path == "pretrained" and not Path(path).exists():
        return shipped_model(problem or "beams2d", **{"device": "auto"} | settings)
    if (folder := find_run(path)) is not None:
        experiment = Experiment.recorded(folder, problem, **settings)
        model, ranges = load_selected(experiment, folder), None
    else:
        experiment, package = plan_import(path, problem, **settings)
        if len(package.files) > 1:
            raise InputError(
                f"{path} holds {len(package.files)} epochs. Name one file, or let `engiopt "
                "evaluate` select among them and load the run folder that it makes."
            )
        model = experiment.new_generator()
        assert isinstance(model, Trainable)
        _load_file(package, package.files[max(package.files)], model)
        ranges = package.ranges
    if experiment.stored and not experiment.trained_elsewhere:
        ranges = experiment.stored["data"]["ranges"]
    elif ranges is None and not experiment.task.is_foreign:
        ranges = _recipe_ranges(experiment.task)
    return Model(model, experiment.choice.name, ranges, plain(experiment.task.options))

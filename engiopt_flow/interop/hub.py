"""Downloads from the Hugging Face Hub: only what is needed, with retries and the true cause."""

import importlib
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from unittest import mock

from engiopt_flow.core.spec import shape_text
from engiopt_flow.core.task import Task
from engiopt_flow.system import progress
from engiopt_flow.system.errors import EngioptError, InputError, unknown

T = TypeVar("T")

PAPER_REVISIONS = {
    "IDEALLab/beams_2d_50_100_v0": "ccb64d4f09cf66a5ed9ba2081438d695b9e2438d",
    "IDEALLab/heat_conduction_2d_v0": "9f07c1e70d244f783e34a71c96db621173871dc1",
    "IDEALLab/engiopt-engopt2026-flow-matching-2d-cond": "58ae97c4aa59784fbe22ab232b5d196ff088e4c7",
    "IDEALLab/engiopt-engopt2026-diffusion-2d-cond": "ba6e9a191157a5068d9168c56f34130f3372c6d8",
    "IDEALLab/engiopt-engopt2026-cgan-cnn-2d": "638ec26ff3ef1d3d75c4775f6712140aad7c9172",
}
"""What the paper used. These are read unless an address names another revision."""
PAPER = "paper:"
_PAPER_MODELS = {
    "cfm": ("flow-matching-2d-cond", ""),
    "diffusion": ("diffusion-2d-cond", "timesteps_1000"),
    "cgan": ("cgan-cnn-2d", "activation_sigmoid"),
}
_PAPER_STEPS = {"euler": (16, 32, 48), "midpoint": (8, 16, 24), "rk4": (4, 8, 12)}
WEIGHT_ENDINGS = (".pth", ".pt")
EXPORTED_WEIGHTS = "model.safetensors"
WAITS = (1, 2, 4, 8, 16)
"""Seconds before each new try, when the Hub is busy."""
_TIMEOUT = 60
_ADDRESS = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([\w.-]+))?/?(.*)")
_LISTED = 20


class _UnreachableError(EngioptError):
    """No reply at all, so that an earlier download may serve."""


def _causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_causes(error.__cause__ or error.__context__)]


def _patiently(request: Callable[[], T], what: str, remedy: str) -> T:
    waits = list(WAITS)
    while True:
        try:
            return request()
        except Exception as error:
            causes = _causes(error)
            replies = [getattr(getattr(c, "response", None), "status_code", None) for c in causes]
            status = next(filter(None, replies), None)
            # By name, since the client is requests or httpx, as huggingface_hub's release has it.
            kinds = {type(cause).__name__ for cause in causes}
            slow = bool(kinds & {"ReadTimeout", "ReadError", "RemoteProtocolError"})
            if status in (401, 403, 404):
                raise InputError(
                    f"The Hugging Face Hub has no {what}, or it needs a login (HTTP {status}). "
                    f"Check the name, run `hf auth login` if it is private, or {remedy}."
                ) from error
            if status is None and not slow:
                if any(re.search("Connect|Offline|Proxy|Timeout", kind) for kind in kinds):
                    raise _UnreachableError(
                        f"Cannot reach the Hugging Face Hub for {what} ({type(error).__name__}). "
                        f"Check the network and HF_HUB_OFFLINE, or {remedy}."
                    ) from error
                raise EngioptError(f"Cannot get {what}: {error} Try again, or {remedy}.") from error
            cause = "limits the rate of requests" if status == 429 else "is failing or slow"
            cause = f"The Hugging Face Hub {cause}{f' (HTTP {status})' * bool(status)}."
            if not waits:
                raise EngioptError(f"{cause} Try {what} again later, or {remedy}.") from error
            progress.log.info("%s Trying again in %d s.", cause, waits[0])
            time.sleep(waits.pop(0))


def _download(
    repository: str,
    revision: str | None,
    kind: str,
    choose: Callable[[list[str]], Any],
    remedy: str,
) -> Path:
    """The folder with the files that `choose` picks from the repository's list."""
    import huggingface_hub as hub

    where: dict[str, Any] = {"revision": revision or PAPER_REVISIONS.get(repository)}
    where["repo_type"] = kind
    what = f"{kind} {repository}" + (f" at revision {where['revision']}" * bool(where["revision"]))
    try:
        facts: Any = _patiently(
            lambda: hub.HfApi().repo_info(repository, timeout=_TIMEOUT, **where), what, remedy
        )
    except _UnreachableError as error:
        try:
            return Path(hub.snapshot_download(repository, local_files_only=True, **where))
        except Exception:
            raise error from None
    chosen = choose([file.rfilename for file in facts.siblings or []])
    if not chosen:
        raise InputError(f"The {what} holds no data. Check the name, or {remedy}.")
    with progress.stage("Downloading", len(chosen)) as advance:
        for name in chosen:

            def fetch(name: str = name) -> str:
                return hub.hf_hub_download(repository, name, etag_timeout=_TIMEOUT, **where)

            file = Path(_patiently(fetch, what, remedy))
            advance(1)
    return file.parents[name.count("/")]


def dataset(
    repository: str, remedy: str = "use --data local, which computes the dataset here"
) -> Any:
    """A published dataset's splits."""
    import datasets

    def data_files(names: list[str]) -> list[str]:
        return [name for name in names if not name.startswith(".")]

    try:
        source = str(_download(repository, None, "dataset", data_files, remedy))
    except _UnreachableError as error:
        # EngiBench may have left a copy in the cache of `datasets`.
        try:
            with mock.patch.object(datasets.config, "HF_HUB_OFFLINE", True):
                return importlib.import_module("engibench.core").load_dataset(repository)
        except Exception:
            raise error from None
    try:
        return datasets.load_dataset(source)
    except Exception as error:
        raise EngioptError(
            f"The dataset {repository} does not load from {source}: {error} Delete that folder "
            f"and try again, or {remedy}."
        ) from error


def checkpoint(address: str) -> Path | None:
    """Download the one package at hf://OWNER/REPOSITORY[@REVISION]/FOLDER, if that is the form."""
    found = _ADDRESS.fullmatch(address)
    if found is None:
        return None
    inside = PurePosixPath(found[3].strip("/"))
    is_file = inside.suffix in WEIGHT_ENDINGS
    folder = inside.parent if is_file else inside

    def package_files(names: list[str]) -> list[str]:
        files = list(map(PurePosixPath, names))
        weights = [f for f in files if f.suffix in WEIGHT_ENDINGS or f.name == EXPORTED_WEIGHTS]
        own = [file for file in weights if (file if is_file else file.parent) == inside]
        if own:
            own += [file for file in files if file.parent == folder and file.suffix == ".json"]
            return list(map(str, own))
        below = [file for file in weights if file.is_relative_to(folder)] or weights
        packages = sorted({str(file.parent) for file in below})
        root = address[: found.start(3)].rstrip("/")
        listing = "".join(f"\n  {root}/{package}" for package in packages[:_LISTED])
        if len(packages) > _LISTED:
            listing += (
                f"\n  ... and {len(packages) - _LISTED} more. A longer address lists its own."
            )
        raise InputError(
            f"{address} is no checkpoint package. "
            + (f"Name one of these:{listing}" if packages else "Its repository holds none.")
        )

    remedy = "download the folder yourself and give its path"
    return _download(found[1], found[2], "model", package_files, remedy) / inside


def paper_address(name: str, problem: Any, settings: Mapping[str, Any]) -> str:
    """The address of paper:cfm, paper:diffusion or paper:cgan, for a seed and a flow's solver."""
    kind, seed = name.removeprefix(PAPER), settings.get("seed", 1)
    if kind not in _PAPER_MODELS:
        raise unknown("model of the paper", kind, _PAPER_MODELS)
    repository, label = _PAPER_MODELS[kind]
    if kind == "cfm":
        solver = settings.get("solver", "euler")
        label = f"{solver}_{settings.get('steps', _PAPER_STEPS.get(solver, [0, 0])[1])}"
        known = [f"{name}_{steps}" for name, counts in _PAPER_STEPS.items() for steps in counts]
        if label not in known:
            raise unknown("--solver and --steps of the paper's flows", label, known)
    if problem not in ("beams2d", "heatconduction2d") or seed not in range(1, 11):
        raise InputError(
            "The paper released models for beams2d and heatconduction2d, with seeds 1 to 10. "
            "Change --problem or --seed."
        )
    folder = f"{problem}/selected/v1/{label}/seed_{seed}"
    return f"hf://IDEALLab/engiopt-engopt2026-{repository}/{folder}"


def dataset_at_default_grid(task: Task, repository: str) -> Any:
    if task.shape != (published := task.default_spec.shape):
        raise InputError(
            f"EngiBench publishes {task.name} only at {shape_text(published)}. Remove --shape, or "
            "use --data local."
        )
    return dataset(repository)

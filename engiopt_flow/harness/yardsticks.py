"""Shares the rows that need no model among runs, through the cache."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from filelock import FileLock

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.harness.experiment import Experiment, library_versions
from engiopt_flow.results.folder import Evaluation, Record
from engiopt_flow.results.metrics import Cases
from engiopt_flow.results.rows import Row
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array, digest
from engiopt_flow.system.errors import EngioptError


def shared(
    experiment: Experiment,
    row: Row,
    pairs: Pairs,
    starts: Array,
    score: Callable[[], tuple[Cases, Record]],
) -> tuple[Cases, Record]:
    """The cases and metrics that `score` gives, or gave for the same physics, pairs and starts."""
    settings, code = experiment.settings(), experiment.code
    key = [settings[name] for name in ("problem", "problem_options", "backend")]
    key += [code["task"], code["harness"], experiment.inputs, library_versions()]
    key += [experiment.task.bandwidth, experiment.protocol.max_iter, row.key]
    name = storage.fingerprint([*key, digest(*pairs.arrays(), starts)], 16)
    place = Evaluation(storage.cache_folder() / "yardsticks" / name)
    with ExitStack() as held:
        # A cache that cannot be written costs only time.
        with suppress(OSError):
            place.path.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(place.path / ".lock"))
            if place.is_whole():
                return place.cases(), place.record()["metrics"]
        cases, summary = score()
        with suppress(EngioptError, OSError):
            place.write(cases, {"metrics": summary})
    return cases, summary

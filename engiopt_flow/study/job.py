"""The work of one job. Run as a module, it takes its parent's id and the work as JSON."""

import json
import logging
import os
import sys
from typing import Any

from engiopt_flow.study.file import RunRequest
from engiopt_flow.system import storage
from engiopt_flow.system.errors import explain
from engiopt_flow.system.workers import follow_parent

_PIPE_BYTES = 2000  # fits any system's pipe, which is read only after the job has ended


def perform(job: RunRequest, out: str, workers: int | None, timing: bool) -> None:
    """Run and score the job or, with `timing`, measure its sampling throughput."""
    from engiopt_flow.harness.evaluate import Evaluator
    from engiopt_flow.harness.experiment import Experiment
    from engiopt_flow.harness.machine import hardware_name
    from engiopt_flow.harness.seeding import repeatable
    from engiopt_flow.harness.select import ensure_selected
    from engiopt_flow.harness.timing import time_sampling
    from engiopt_flow.harness.train import train
    from engiopt_flow.results.folder import recover
    from engiopt_flow.results.rows import Row
    from engiopt_flow.study.plan import trials, variants

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    experiment = Experiment.plan(**job.arguments, workers=workers)
    folder, (own, *further) = experiment.folder(out), trials(job)
    with experiment.working_in(folder, job.split):
        ensure_selected(experiment, folder, train)
        for variant in variants(experiment, job):
            evaluator = Evaluator(variant, folder, own)
            if variant is experiment and not timing:
                evaluator.result()
                for trial in further:
                    Evaluator(variant, folder, trial).result()
            place = evaluator.ensure(Row("model"))
            if timing and recover(place.timing_file) is None:
                conditions = evaluator.bench.conditions
                with repeatable(variant.protocol.threads, 0):
                    measured = time_sampling(
                        evaluator.model.timed_call(conditions), len(conditions)
                    )
                measured["hardware"] = hardware_name(variant.device)
                storage.write_json(place.timing_file, measured)


def main() -> None:
    follow_parent(int(sys.argv[1]))
    request: dict[str, Any] = json.loads(sys.argv[2])
    # Only the reason for a failure goes to stdout: a log on a full disk could not hold it.
    with os.fdopen(os.dup(1), "wb") as reason:
        os.dup2(2, 1)
        try:
            perform(RunRequest(**request.pop("job")), **request)
        except Exception as error:
            reason.write(" ".join(explain(error).split()).encode(errors="replace")[:_PIPE_BYTES])
            raise


if __name__ == "__main__":
    main()

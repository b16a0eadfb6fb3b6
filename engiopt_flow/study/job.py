"""The work of one job. Run as a module, it takes that work as JSON on stdin."""

import json
import logging
import sys
from functools import partial
from typing import Any

from engiopt_flow import storage
from engiopt_flow.errors import EngioptError
from engiopt_flow.study.file import Job
from engiopt_flow.workers import follow_parent


def perform(job: Job, out: str, workers: int | None, timing: bool) -> None:
    """Run and score the job or, with `timing`, measure its sampling throughput."""
    from engiopt_flow.harness.evaluate import Evaluator
    from engiopt_flow.harness.experiment import Experiment, hardware_name
    from engiopt_flow.harness.seeding import repeatable
    from engiopt_flow.harness.select import ensure_selected
    from engiopt_flow.harness.timing import time_sampling
    from engiopt_flow.harness.train import train
    from engiopt_flow.runs.folder import recover
    from engiopt_flow.runs.rows import Row
    from engiopt_flow.study.plan import variants

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    experiment = Experiment.plan(**job.arguments, workers=workers)
    folder = experiment.folder(out)
    with folder.locked():
        ensure_selected(experiment, folder, train)
        for variant in variants(experiment, job):
            evaluator = Evaluator(variant, folder, job.split)
            if variant is experiment and not timing:
                evaluator.result()
            place = evaluator.ensure(Row("model"))
            if timing and recover(place.timing_file) is None:
                conditions = variant.pairs(job.split).conditions
                with repeatable(variant.protocol.threads, 0):
                    sample = partial(evaluator.model.sample, conditions, 0)
                    measured = time_sampling(sample, len(conditions))
                measured["hardware"] = hardware_name(variant.device)
                storage.write_json(place.timing_file, measured)


def main() -> None:
    follow_parent(int(sys.argv[1]))
    request: dict[str, Any] = json.load(sys.stdin)
    try:
        perform(Job(**request.pop("job")), **request)
    except EngioptError as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    main()

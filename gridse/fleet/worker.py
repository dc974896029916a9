"""The task that a worker runs: one feeder, whose failure is a result like any other."""

import threading
import time
from dataclasses import replace

from gridse.errors import GridseError, InputError
from gridse.fleet.job import Job
from gridse.fleet.summary import Result
from gridse.progress import log

# Training draws on torch's global generator, and two runs may share a worker.
_ONE_AT_A_TIME = threading.Lock()


def run_feeder(job: Job, threads: int) -> Result:
    """Train and estimate a feeder with so many of torch's threads."""
    from gridse.fleet.stages import bring_up_to_date  # only workers wait for torch

    name = job.entry.name
    with _ONE_AT_A_TIME:
        start = time.perf_counter()
        try:
            result = bring_up_to_date(job, threads)
        except (GridseError, OSError) as error:
            result = Result(name, "bad input" if isinstance(error, InputError) else "failed", str(error))
        except Exception as error:
            log.exception("Feeder %s failed", name)
            result = Result(name, "failed", f"{type(error).__name__}: {error}")
        return replace(result, seconds=round(time.perf_counter() - start, 1))

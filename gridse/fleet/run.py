"""A whole fleet, from its manifest to its summary."""

from contextlib import AbstractContextManager
from pathlib import Path
from uuid import uuid4

from distributed import Client

from gridse.errors import GridseError, InputError
from gridse.files import check_outputs
from gridse.fleet.cluster import local_client, remote_client, share_cores
from gridse.fleet.dispatch import dispatch
from gridse.fleet.job import Job, Options
from gridse.fleet.ledger import sweep
from gridse.fleet.manifest import read_manifest
from gridse.fleet.summary import SUMMARY, Result, is_summary, write_summary
from gridse.fleet.worker import run_feeder
from gridse.progress import log


def run_fleet(
    manifest: Path, out: Path, options: Options, *, scheduler: str | None = None, workers: int | None = None
) -> list[Result]:
    """Train and estimate every feeder that is not done already. The results are in the manifest's order."""
    entries, summary, run = read_manifest(manifest), out / SUMMARY, uuid4().hex
    check_outputs([summary], overwrite=options.overwrite or is_summary(summary), inputs=[manifest])
    jobs = [Job(entry, out.absolute() / entry.name, options, run) for entry in entries]
    ended: dict[str, Result] = {}
    cause = "the run was interrupted"
    with _client(scheduler, workers, len(jobs)) as client:
        out.mkdir(parents=True, exist_ok=True)
        try:
            for job, outcome in dispatch(client, run_feeder, jobs):
                if isinstance(outcome, Exception):
                    sweep(job.folder)
                    outcome = Result(job.entry.name, "failed", _said(outcome))
                ended[outcome.name] = outcome
                log.info("[%d/%d] %s: %s", len(ended), len(jobs), outcome.name, outcome.status)
        except Exception as error:  # Dask has no one error for a scheduler that goes away
            cause = f"the cluster was lost: {_said(error)}"
        finally:
            results = [ended.get(entry.name) or Result(entry.name, "failed", cause) for entry in entries]
            write_summary(results, summary)
    return results


def _client(scheduler: str | None, workers: int | None, feeders: int) -> AbstractContextManager[Client]:
    if workers is not None and scheduler is not None:
        raise InputError("--workers sizes a local cluster, so it does not go with --scheduler")
    if workers is not None and workers < 1:
        raise InputError("--workers must be at least 1")
    return local_client(*share_cores(workers, feeders)) if scheduler is None else remote_client(scheduler)


def _said(error: Exception) -> str:
    return str(error) if isinstance(error, GridseError) else f"{type(error).__name__}: {error}"

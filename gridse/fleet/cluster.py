"""A client of a cluster on this machine, or of an existing one."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security, rpc
from distributed.comm import get_address_host_port

from gridse.errors import InputError
from gridse.progress import log

CONNECT_SECONDS = 5
LOOPBACK = "127.0.0.1"


def share_cores(workers: int | None, feeders: int, cores: int = CPU_COUNT) -> tuple[int, int]:
    """How many workers, and the threads of each. Threads beyond the cores would spin against each other."""
    count = min(workers or cores, feeders, cores)
    return count, cores // count


@contextmanager
def local_client(workers: int, threads: int) -> Iterator[Client]:
    """Worker processes that only this machine can reach, and that are started again if they die."""
    log.info("Starting a local cluster (workers: %d, threads each: %d)", workers, threads)
    config = {
        "distributed.nanny.pre-spawn-environ": {f"{name}_NUM_THREADS": threads for name in ("OMP", "MKL", "OPENBLAS")},
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,  # its samples are only for the dashboard
    }
    with (
        dask.config.set(config),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host=LOOPBACK,
            # Without an address, Dask still opens its HTTP port, and on every interface.
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # an even share would stall the one large feeder among small ones
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def remote_client(address: str) -> Client:
    """Connect to a scheduler."""
    try:
        asyncio.run(asyncio.wait_for(_greet(address), CONNECT_SECONDS))
    except Exception as error:  # another kind of server can answer with anything
        reason = str(error) or f"nothing in {CONNECT_SECONDS} seconds"
        raise InputError(f"no Dask scheduler answers at {address!r} ({reason})") from error
    return Client(address, set_as_default=False)


async def _greet(address: str) -> None:
    """A client's own timeout does not cover a server that accepts and stays silent, or a misspelt address."""
    if not 0 < get_address_host_port(address)[1] < 2**16:
        raise ValueError("the port must be from 1 to 65535")
    async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
        if (kind := (await server.identity())["type"]) != "Scheduler":
            raise ValueError(f"it is a {kind}")

"""Runs a study's jobs on a Dask cluster whose workers see the same files."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from uuid import uuid4

lazy from distributed import Client, KilledWorker, as_completed

from ivim_bnnet.errors import InputError
from ivim_bnnet.workflows.study.job import Job, Outcome, failure, run_job


def run_on_cluster(
    jobs: Sequence[Job], address: str, say: Callable[[str], None]
) -> Iterator[Outcome]:
    """The outcomes as they arrive. Dask gives the jobs of a lost worker to another."""
    if not find_spec("distributed"):
        raise InputError('--scheduler needs an extra: pip install "ivim-bnnet[cluster]"')

    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        if not client.nthreads():
            say("Waiting for the cluster's first worker.")
        run = uuid4().hex
        by_key = {f"ivim-{run}-{number}": job for number, job in enumerate(jobs)}
        futures = client.map(run_job, list(by_key.values()), key=list(by_key))
        for future in as_completed(futures, loop=client.loop):
            job = by_key[future.key]
            try:
                yield future.result()
            except KilledWorker:
                yield failure(job, RuntimeError("Every worker that took this scan died."))
            except Exception as error:
                # The cluster's fault says nothing of the scan, whose results may be complete.
                yield Outcome(job.name, "failed", f"{type(error).__name__}: {error}")
            future.release()

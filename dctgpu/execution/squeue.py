"""Tracks submitted Slurm jobs with `squeue`."""

import logging
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dctgpu.core.errors import DctgpuError

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 5
SQUEUE_TIMEOUT_SECONDS = 600  # long enough for a restart of the controller
_TERMINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class SqueueError(DctgpuError):
    """The state of a job is unknown."""


class SlurmJob(NamedTuple):
    """A job or a job array. An empty `cluster` is the local one."""

    id: str
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.id} on cluster {self.cluster}" if self.cluster else self.id


def wait_for_jobs(
    jobs: Sequence[SlurmJob], is_finished: Callable[[], bool], *, just_submitted: bool
) -> None:
    """Return once `jobs` have ended, or `is_finished()` is true.

    Slurm lists a job for some minutes after its end. So an unlisted job counts as ended, unless it
    was `just_submitted` and has never been listed.
    """
    require_listed = just_submitted
    deadline = None
    while not is_finished():
        try:
            if not list_active_jobs(jobs, require_listed):
                return
            require_listed = False
            deadline = None
        except SqueueError as error:
            if deadline is None:
                deadline = time.monotonic() + SQUEUE_TIMEOUT_SECONDS
                log.warning("%s; retrying for %d s", error, SQUEUE_TIMEOUT_SECONDS)
            if time.monotonic() >= deadline:
                raise SqueueError(
                    f"{error}; the jobs are not cancelled, and a rerun waits for them"
                ) from None
        time.sleep(POLL_INTERVAL_SECONDS)


def list_active_jobs(jobs: Sequence[SlurmJob], require_listed: bool = False) -> list[SlurmJob]:
    """Return the `jobs` that have not ended. With `require_listed`, an unlisted one is an error."""
    listings = {cluster: _run_squeue(cluster) for cluster in {job.cluster for job in jobs}}
    active_jobs = []
    for job in jobs:
        states = {row[-1] for row in listings[job.cluster] if row[0] == job.id}
        if require_listed and not states:
            raise SqueueError(f"squeue does not list the submitted job {job}")
        if states - _TERMINAL_STATES:
            active_jobs.append(job)
    return active_jobs


def _run_squeue(cluster: str) -> list[list[str]]:
    """Return the id and the state of each of this user's jobs, hidden partitions included."""
    command = ["squeue", f"--user={os.getuid()}", "--all", "--states=all", "--noheader"]
    command.append("--format=%F %T")
    if cluster:
        command.append(f"--clusters={cluster}")
    # These variables would filter the listing.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SQUEUE_") and name != "SLURM_CLUSTERS"
    }
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=SQUEUE_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise SqueueError("squeue timed out") from None
    if result.returncode:
        raise SqueueError(f"squeue failed: {' '.join(result.stderr.split())}")
    return [fields for line in result.stdout.splitlines() if (fields := line.split())]

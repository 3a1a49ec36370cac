"""Runs a job's shards as a Slurm array, and then one job that merges them."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shutil import which
from typing import Any

from dctgpu.core.errors import DctgpuError, UsageError
from dctgpu.execution.sbatch import (
    MAX_INTERRUPTIONS,
    SbatchError,
    normalize_options,
    resolve_cluster,
    resolve_gpu_options,
    submit_tasks,
)
from dctgpu.execution.squeue import SlurmJob, list_active_jobs, wait_for_jobs
from dctgpu.execution.workers import Shard
from dctgpu.formats.output import lock_output, replace_file

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3  # of a task that fails
MIN_SLURM_JOBS = 2
MAX_SLURM_JOBS = 1000  # within Slurm's default MaxArraySize
_JOB_IDS_FILE = "queued"


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """How to run a job on a Slurm cluster.

    Attributes:
        jobs: The number of shards, each of which is a task of one job array.
        options: sbatch's long options without the dashes: `{"partition": "gpu", "exclusive": ""}`.
        merge_options: If there are any, they replace `options` for the merge job.
    """

    jobs: int
    options: Mapping[str, str] = field(default_factory=dict)
    merge_options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not MIN_SLURM_JOBS <= self.jobs <= MAX_SLURM_JOBS:
            raise UsageError(f"--slurm needs --jobs between {MIN_SLURM_JOBS} and {MAX_SLURM_JOBS}")
        object.__setattr__(self, "options", normalize_options(self.options))
        object.__setattr__(self, "merge_options", normalize_options(self.merge_options))

    @property
    def shards(self) -> list[Shard]:
        return [Shard(index, self.jobs) for index in range(1, self.jobs + 1)]


@dataclass(frozen=True)
class SlurmWork:
    """What to run. `run_shard` and `merge` are pickled, and resume by themselves."""

    run_shard: Callable[[Shard], object]
    merge: Callable[[], object]
    has_result: Callable[[Shard], bool]  # whether a finished shard's files still exist
    identity: str  # a digest of all that determines the result
    uses_gpu: bool
    restart: Callable[[], object] | None = None  # if given, deletes what earlier jobs stored


@dataclass(frozen=True)
class _Task:
    """Reports its outcome through marker files, since a cluster need not have `sacct`."""

    function: Callable[[], object]
    directory: Path
    name: str

    def __call__(self) -> None:
        self.clear_markers()
        self.function()
        (self.directory / f"{self.name}.done").touch()

    def checkpoint(self) -> Any:
        """submitit calls this on preemption and at the time limit, and then requeues the task."""
        from submitit.helpers import DelayedSubmission

        (self.directory / f"{self.name}.interrupted").touch()
        return DelayedSubmission(self)

    def is_done(self) -> bool:
        return (self.directory / f"{self.name}.done").exists()

    def was_interrupted(self) -> bool:
        return (self.directory / f"{self.name}.interrupted").exists()

    def clear_markers(self) -> None:
        for suffix in ("done", "interrupted"):
            (self.directory / f"{self.name}.{suffix}").unlink(missing_ok=True)


def run_on_slurm(slurm: Slurm, directory: Path, work: SlurmWork) -> None:
    """Submit `work`, and wait for its merge. This process is needed only to retry failed tasks.

    `directory` receives the logs, the ids of the submitted jobs, and each task's marker files.
    """
    for program in ("sbatch", "srun", "squeue"):
        if which(program) is None:
            raise DctgpuError(f"--slurm needs Slurm's {program}, which is not on the PATH")
    if "%" in str(directory) or not str(directory).isprintable():
        raise UsageError(
            f"Slurm cannot log to {str(directory)!r}, because of a % or a control character"
        )
    supervisor = _Supervisor(slurm, directory, work)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_output(directory):
        supervisor.adopt_previous_jobs()
        supervisor.run_until_merged()


class _Supervisor:
    """Submits the unfinished tasks, waits for them, and repeats."""

    def __init__(self, slurm: Slurm, directory: Path, work: SlurmWork) -> None:
        self.slurm = slurm
        self.directory = directory
        self.work = work
        self.shard_tasks = {
            shard: _Task(partial(work.run_shard, shard), directory, shard.label)
            for shard in slurm.shards
        }
        self.merge_task = _Task(work.merge, directory, "merge")
        self.shard_options = (
            resolve_gpu_options(slurm.options, needs_gpu=True) if work.uses_gpu else slurm.options
        )
        self.merge_options = slurm.merge_options or resolve_gpu_options(
            slurm.options, needs_gpu=False
        )
        self.is_single_cluster = resolve_cluster(slurm.options) == resolve_cluster(
            self.merge_options
        )

    def adopt_previous_jobs(self) -> None:
        """Wait for the jobs of a previous call with the same work; raise if others are active."""
        identity_path = self.directory / "identity"
        identity = f"{self.work.identity} {self.slurm.jobs}"
        if self.merge_task.is_done():
            self._clear_markers()
            self._record_jobs([])
        previous_jobs = self._read_jobs()
        is_same_work = identity_path.exists() and identity_path.read_text() == identity
        # Rerunning a `restart` command must not discard what its own active jobs are computing.
        if is_same_work and (not self.work.restart or list_active_jobs(previous_jobs)):
            wait_for_jobs(previous_jobs, self.merge_task.is_done, just_submitted=False)
            for shard, task in self.shard_tasks.items():
                if not self.work.has_result(shard):
                    task.clear_markers()
            return
        if active_jobs := list_active_jobs(previous_jobs):
            raise DctgpuError(
                f"{self.directory}: an earlier command's Slurm jobs are still active "
                f"({', '.join(map(str, active_jobs))}); rerun that command, or scancel them"
            )
        self._clear_markers()
        if self.work.restart:
            self.work.restart()
        identity_path.write_text(identity)

    def run_until_merged(self) -> None:
        failure_counts: Counter[str] = Counter()
        for _ in range(MAX_INTERRUPTIONS):
            if self.merge_task.is_done():
                return
            pending = [task for task in self.shard_tasks.values() if not task.is_done()]
            wait_for_jobs(self._submit_jobs(pending), self.merge_task.is_done, just_submitted=True)
            unfinished = [task for task in pending if not task.is_done()]
            if not unfinished and self._can_submit_merge(pending) and not self.merge_task.is_done():
                unfinished = [self.merge_task]
            # An interruption that Slurm did not requeue is not a failure.
            failure_counts.update(task.name for task in unfinished if not task.was_interrupted())
            for name, count in failure_counts.items():
                if count >= MAX_ATTEMPTS:
                    if name == self.merge_task.name:
                        self._clear_markers()  # so that a rerun verifies and repairs the shards
                    raise DctgpuError(
                        f"the Slurm task {name} failed {count} times; "
                        f"see the .err files in {self.directory}"
                    )
        raise DctgpuError(f"the Slurm jobs were interrupted {MAX_INTERRUPTIONS} times")

    def _can_submit_merge(self, pending: list[_Task]) -> bool:
        """Slurm has no dependencies between clusters, so there the shards must finish first."""
        return self.is_single_cluster or not pending

    def _submit_jobs(self, pending: list[_Task]) -> list[SlurmJob]:
        """Each job is recorded immediately, so that a rerun finds it whatever happens next."""
        for task in (*pending, self.merge_task):
            task.clear_markers()
        jobs = []
        dependency = {}
        if pending:
            jobs.append(submit_tasks(pending, self.shard_options, self.directory))
            self._record_jobs(jobs)
            log.warning(
                "submitted %d shards as Slurm job %s; logs are in %s",
                len(pending),
                jobs[0],
                self.directory,
            )
            dependency = {"dependency": f"afterok:{jobs[0].id}", "kill-on-invalid-dep": "yes"}
        if self._can_submit_merge(pending):
            jobs.append(self._submit_merge(dependency))
            self._record_jobs(jobs)
            log.warning("submitted the merge as Slurm job %s", jobs[-1])
        return jobs

    def _submit_merge(self, dependency: Mapping[str, str]) -> SlurmJob:
        candidates = [self.merge_options]
        if not self.slurm.merge_options and self.shard_options != self.merge_options:
            candidates.append(self.shard_options)  # a GPU partition may require a GPU request
        for options in candidates:
            try:
                return submit_tasks([self.merge_task], {**options, **dependency}, self.directory)
            except SbatchError as error:
                message = str(error)
        raise SbatchError(
            f"the merge: {message}; the shards are kept, so rerun with suitable --merge-sbatch options"
        )

    def _record_jobs(self, jobs: list[SlurmJob]) -> None:
        """Each entry is `ID` or `ID;CLUSTER`, as from `sbatch --parsable`."""
        entries = [f"{job.id};{job.cluster}" if job.cluster else job.id for job in jobs]
        with replace_file(self.directory / _JOB_IDS_FILE) as file:
            file.write(" ".join(entries).encode())

    def _read_jobs(self) -> list[SlurmJob]:
        path = self.directory / _JOB_IDS_FILE
        entries = path.read_text().split() if path.exists() else []
        return [SlurmJob(*entry.split(";")) for entry in entries]

    def _clear_markers(self) -> None:
        for task in (*self.shard_tasks.values(), self.merge_task):
            task.clear_markers()

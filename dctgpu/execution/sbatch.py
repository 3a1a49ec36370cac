"""Builds sbatch options, and submits jobs through submitit."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from dctgpu.core.errors import DctgpuError, UsageError
from dctgpu.execution.squeue import SlurmJob

SbatchOptions = Mapping[str, str]  # by long name without dashes; an empty value is a flag

MAX_INTERRUPTIONS = 1000  # time limits and preemptions
DEFAULT_CPU_COUNT = 4
DEFAULT_TIME_LIMIT_MINUTES = 24 * 60
_GPU_COUNT_OPTIONS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}
_GPU_MODIFIER_OPTIONS = {"cpus-per-gpu", "gpu-bind", "gpu-freq", "mem-per-gpu", "ntasks-per-gpu"}
_GPU_RESOURCE = re.compile(r"(^|,)(gres[:/])?(gpu|mps|shard)\b")
# These replace the job, or hide its id.
_RESERVED_OPTIONS = {"array", "parsable", "quiet", "test-only", "wait", "wrap"}
_CLUSTER_VARIABLES = ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")
_IRREGULAR_VARIABLES = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE"}


class SbatchError(DctgpuError):
    """sbatch rejected a job."""


def normalize_options(options: SbatchOptions) -> dict[str, str]:
    """Validate `options`, and return them with sbatch's spelling."""
    normalized = {}
    for given_name, value in options.items():
        name = given_name.replace("_", "-")
        if not name.replace("-", "").isalnum() or not str(value).isprintable():
            raise UsageError(f"not an sbatch option: {given_name!r}={value!r}")
        if name in _RESERVED_OPTIONS:
            raise UsageError(f"the sbatch option {name} cannot be used with --slurm")
        normalized["clusters" if name == "cluster" else name] = "" if value is True else str(value)
    return normalized


def resolve_cluster(options: SbatchOptions) -> str:
    """Return the cluster that sbatch submits to; empty for the local one."""
    names = [options.get("clusters"), *map(os.environ.get, _CLUSTER_VARIABLES)]
    cluster = next(filter(None, names), "")
    if "," in cluster or cluster == "all":
        raise UsageError(f"--slurm needs a single cluster, not {cluster!r}")
    return cluster


def resolve_gpu_options(options: SbatchOptions, needs_gpu: bool) -> dict[str, str]:
    """Without a GPU request in `options`, add one if `needs_gpu`, else drop the per-GPU options."""
    resources = (options.get(name, "") for name in ("gres", "tres-per-task"))
    if _GPU_COUNT_OPTIONS & options.keys() or any(map(_GPU_RESOURCE.search, resources)):
        return dict(options)
    if needs_gpu:
        other_resources = options.get("gres", "none")
        gres = "gpu:1" if other_resources == "none" else f"{other_resources},gpu:1"
        return {**options, "gres": gres}
    return {name: value for name, value in options.items() if name not in _GPU_MODIFIER_OPTIONS}


def submit_tasks(
    tasks: Sequence[Callable[[], None]], options: SbatchOptions, directory: Path
) -> SlurmJob:
    """Submit `tasks` as one job or job array with these sbatch `options`, logging to `directory`."""
    try:
        import submitit
    except ImportError:
        raise DctgpuError(
            "--slurm needs submitit: in dctgpu's directory run pip install '.[slurm]'"
        ) from None
    cluster = resolve_cluster(options)
    directives = dict(options)
    if cluster:
        directives["clusters"] = cluster
    if "no-requeue" not in options:
        directives["requeue"] = ""  # overrides a site's JobRequeue=0
    executor = submitit.SlurmExecutor(directory, max_num_timeout=MAX_INTERRUPTIONS)
    executor.update_parameters(
        job_name="dctgpu",
        time=DEFAULT_TIME_LIMIT_MINUTES,
        cpus_per_task=None if "cpus-per-gpu" in options else DEFAULT_CPU_COUNT,  # sbatch takes one
        array_parallelism=len(tasks),
        # These override the defaults above that have the same key. True is submitit's bare flag.
        additional_parameters={
            name.replace("-", "_"): value or True for name, value in directives.items()
        },
    )
    try:
        with _unset_overriding_variables(options):
            jobs = executor.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise SbatchError(f"sbatch rejected the job: {' '.join(str(error).split())}") from None
    array_id = jobs[0].job_id.partition("_")[0]  # a task's id is ARRAY_INDEX
    return SlurmJob(array_id, cluster)


@contextmanager
def _unset_overriding_variables(option_names: Iterable[str]) -> Iterator[None]:
    """sbatch prefers `SBATCH_*` variables to a script's directives, and submitit takes no `env`."""
    variable_names = {
        _IRREGULAR_VARIABLES.get(name, f"SBATCH_{name.upper().replace('-', '_')}")
        for name in option_names
    }
    variable_names.update(_CLUSTER_VARIABLES)
    removed = {name: os.environ.pop(name) for name in variable_names & os.environ.keys()}
    try:
        yield
    finally:
        os.environ.update(removed)

"""sbatch options, without a cluster. `test_slurm.py` submits them to a real one."""

import pytest

import dctgpu
from dctgpu.cli.parsing import parse_slurm
from dctgpu.execution.sbatch import resolve_cluster, resolve_gpu_options


@pytest.mark.parametrize(
    ("options", "expected_gres"),
    [
        ({}, "gpu:1"),
        ({"mem-per-gpu": "8G"}, "gpu:1"),
        ({"gpu-bind": "closest"}, "gpu:1"),
        ({"gres": "lscratch:10"}, "lscratch:10,gpu:1"),
        ({"gres": "gpumem:20G"}, "gpumem:20G,gpu:1"),
        ({"gres": "lscratch:10,gpu:a100:2"}, "lscratch:10,gpu:a100:2"),
        ({"gres": "shard:1"}, "shard:1"),
        ({"gpus-per-node": "2"}, None),
        ({"tres-per-task": "gres/gpu:1"}, None),
    ],
)
def test_a_gpu_is_requested_once(options, expected_gres):
    assert resolve_gpu_options(options, needs_gpu=True).get("gres") == expected_gres


def test_a_job_without_a_gpu_takes_no_per_gpu_options():
    options = {"mem-per-gpu": "8G", "cpus-per-gpu": "2", "account": "a"}
    assert resolve_gpu_options(options, needs_gpu=False) == {"account": "a"}


def test_flags_and_merge_options_are_parsed():
    slurm = parse_slurm(True, 2, ["requeue", "--mem_per_gpu=8G"], ["comment=a=b"])
    assert slurm.options == {"requeue": "", "mem-per-gpu": "8G"}
    assert slurm.merge_options == {"comment": "a=b"}


@pytest.mark.parametrize("options", [{"array": "1-9"}, {"parsable": ""}, {"comment": "a\nb"}])
def test_options_that_break_the_job_are_rejected(options):
    with pytest.raises(dctgpu.UsageError):
        dctgpu.Slurm(jobs=2, merge_options=options)


def test_a_list_of_clusters_is_rejected():
    with pytest.raises(dctgpu.UsageError, match="single cluster"):
        resolve_cluster({"clusters": "a,b"})

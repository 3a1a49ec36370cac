"""One worker process for each device."""

import os
from dataclasses import replace

import numpy as np

import dctgpu
from dctgpu.execution.devices import count_available_cpus
from tests.helpers.support import read_contents

MAX_FINGERPRINT_DISTANCE = 17  # L1; a worker's thread count changes the rounding


def test_two_workers_give_the_same_database(run_build, input_fasta, tiny, tmp_path):
    runtime = replace(tiny, batch_tokens=2048)
    serial_db = run_build(input_fasta, tmp_path / "serial", runtime=runtime).path
    runtime = replace(runtime, device="cpu,cpu")
    parallel_db = run_build(input_fasta, tmp_path / "parallel", runtime=runtime).path
    assert read_contents(serial_db)[:2] == read_contents(parallel_db)[:2]
    expected = dctgpu.Database(serial_db).read().arrays["dct"].astype(int)
    actual = dctgpu.Database(parallel_db).read().arrays["dct"].astype(int)
    assert np.abs(actual - expected).sum(axis=1).max() <= MAX_FINGERPRINT_DISTANCE


def test_workers_divide_the_cpus_of_the_job_and_not_of_the_machine(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6}, raising=False)
    assert count_available_cpus() == 3

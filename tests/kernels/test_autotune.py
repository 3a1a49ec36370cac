import shutil
from dataclasses import dataclass

import pytest
import torch

import dctgpu
from dctgpu.kernels.attention import Rotary
from dctgpu.kernels.autotune import choose_configs
from tests.helpers.backends import expect_backend
from tests.helpers.support import write_random_fasta

triton = pytest.importorskip("triton")
from dctgpu.kernels.cuda import autotune  # noqa: E402
from dctgpu.kernels.cuda.configs import list_candidates  # noqa: E402

CANDIDATES = list_candidates(86, torch.float16)


@dataclass
class FakeGpu:
    name: str = "A40"
    fastest_index: int = -1  # into each operation's candidates
    oversized_config: str | None = None
    timing_count: int = 0

    def measure_seconds(self, launch):
        ((operation, config),) = launch.args[-1].items()
        self.timing_count += 1
        if config == self.oversized_config:
            raise triton.OutOfResources(2, 1, "shared memory")
        return 1 if config == CANDIDATES[operation][self.fastest_index] else 2


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    gpu = FakeGpu()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: gpu.name)
    monkeypatch.setattr(autotune, "TIMING_WINDOW_LENGTHS", [5])
    monkeypatch.setattr(autotune, "measure_seconds", gpu.measure_seconds)
    return gpu


def run_autotuner(recorded=None):
    rotary = Rotary.from_frequencies(torch.ones(8), 8)
    with expect_backend("cuda", choose_configs):
        return choose_configs(rotary, 32, torch.float16, recorded or {})


def select_candidates(index):
    return {operation: names[index] for operation, names in CANDIDATES.items()}


def test_the_fastest_configs_are_cached_for_each_gpu_model(gpu):
    assert run_autotuner() == select_candidates(-1)
    gpu.fastest_index = 0
    gpu.timing_count = 0
    assert run_autotuner() == select_candidates(-1)
    assert gpu.timing_count == 0
    gpu.name = "A10"
    assert run_autotuner() == select_candidates(0)


def test_recorded_configs_are_kept_if_the_gpu_can_run_them(gpu):
    assert run_autotuner(select_candidates(0)) == select_candidates(0)
    assert run_autotuner({**select_candidates(0), "fc1": "unknown"}) == select_candidates(-1)


def test_a_candidate_that_exceeds_shared_memory_is_skipped(gpu):
    gpu.oversized_config = CANDIDATES["fc1"][-1]
    assert run_autotuner()["fc1"] == CANDIDATES["fc1"][0]


def test_concurrent_workers_choose_the_same_configs(gpu, monkeypatch):
    time_candidates = autotune.time_candidates

    def time_while_another_worker_finishes(*arguments):
        timings = time_candidates(*arguments)
        monkeypatch.setattr(autotune, "time_candidates", time_candidates)
        gpu.fastest_index = 0
        run_autotuner()
        return timings

    monkeypatch.setattr(autotune, "time_candidates", time_while_another_worker_finishes)
    assert run_autotuner() == select_candidates(0)


def test_a_resumed_build_uses_the_recorded_configs(tiny, tmp_path, monkeypatch):
    fasta = write_random_fasta(tmp_path / "in.fa", 20)
    database = tmp_path / "db"

    def build_database(fastest_config, progress=None):
        """Return the configurations of `fc1` that the database's chunks record."""

        def choose_fake_configs(rotary, width, dtype, recorded):
            return recorded or {"fc1": fastest_config}

        monkeypatch.setattr("dctgpu.esm2.model.choose_configs", choose_fake_configs)
        dctgpu.build_db(fasta, database, runtime=tiny, chunk_residues=200, progress=progress)
        chunks = dctgpu.Database(database).manifest.chunks
        return {chunk.provenance.kernel_configs["fc1"] for chunk in chunks}

    def interrupt_build(progress):
        if progress.done > 700:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_database("first", interrupt_build)
    assert build_database("second") == {"first"}
    shutil.rmtree(database)
    assert build_database("second") == {"second"}

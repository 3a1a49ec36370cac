import pytest
import torch

from dctgpu.kernels.seed_matches import match_seeds
from dctgpu.kernels.selftest import check_seed_matches
from tests.helpers.backends import CPU_DEVICE, expect_backend


@pytest.mark.parametrize("task_positions", [1, 200, 1 << 14])
@pytest.mark.parametrize("seed", range(3))
def test_the_cpu_backend_matches_the_reference(task_positions, seed, monkeypatch):
    monkeypatch.setattr("dctgpu.kernels.cpu.seed_matches.TASK_POSITIONS", task_positions)
    with expect_backend("cpu", match_seeds):
        check_seed_matches(CPU_DEVICE, torch.float32, seed)

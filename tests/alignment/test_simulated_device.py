"""`RowBuffer` on a simulated GPU."""

import pytest
import torch

from dctgpu.alignment.row_buffer import RowBuffer
from tests.helpers.simulated_device import CUDA, simulate_device


@pytest.mark.parametrize(
    ("free_bytes", "expected_download_count"), [(0, 4), (840, 2), (1 << 20, 0)]
)
def test_rows_stay_on_the_device_while_they_fit(free_bytes, expected_download_count):
    fields = {"flags": (torch.uint8, ()), "values": (torch.float16, (3,))}
    with simulate_device() as device:
        device.free_bytes = free_bytes
        row_buffer = RowBuffer(fields, CUDA)
        expected = {
            "flags": torch.arange(50, device=CUDA).byte(),
            "values": torch.randn(50, 3, device=CUDA).half(),
        }
        for rows in (slice(0, 1), slice(1, 25), slice(25, 48), slice(48, 50)):
            row_buffer.append({name: values[rows] for name, values in expected.items()})
        assert device.synchronizations.count("download") == expected_download_count
        for indices in (torch.randperm(50, device=CUDA), torch.arange(1, device=CUDA)):
            for name, values in row_buffer.take(indices).items():
                assert torch.equal(values, expected[name][indices])

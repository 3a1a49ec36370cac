import pytest
import torch
from torch.nn import functional

from dctgpu.kernels.int16_linear import Int16Layer, int16_linear
from tests.helpers.backends import expect_backend

pytestmark = pytest.mark.parametrize("backend", ["cpu", "reference"])


def run_layer(backend, x, weight, bias, gelu=False):
    with expect_backend(backend, int16_linear):
        return int16_linear(x, Int16Layer.from_float(weight, bias), gelu)


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("shape", [(1, 32, 16), (7, 96, 72), (331, 640, 96), (50, 2560, 64)])
def test_the_result_is_close_to_float32(backend, shape, gelu):
    token_count, input_count, output_count = shape
    generator = torch.Generator().manual_seed(token_count)
    x = torch.randn(token_count, input_count, generator=generator)
    weight = torch.randn(output_count, input_count, generator=generator) / input_count**0.5
    bias = 3 * torch.randn(output_count, generator=generator)
    expected = functional.linear(x, weight, bias)
    expected = functional.gelu(expected) if gelu else expected
    actual = run_layer(backend, x, weight, bias, gelu)
    torch.testing.assert_close(actual, expected, rtol=0, atol=3e-3)


@pytest.mark.parametrize("input_count", [32, 10_240])
def test_parallel_rows_and_outliers_do_not_overflow(backend, input_count):
    rows = torch.zeros(5, input_count)
    rows[0] = 3
    rows[1] = -3
    rows[2, :2] = -1e4
    rows[3, 0] = 1e4
    actual = run_layer(backend, rows, rows, torch.zeros(5))
    torch.testing.assert_close(actual, rows @ rows.T, rtol=3e-3, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_input_reaches_its_output_row(backend, value):
    x = torch.ones(3, 32)
    x[1, 5] = value
    actual = run_layer(backend, x, torch.ones(16, 32), torch.zeros(16), gelu=True)
    assert actual.isfinite().any(1).tolist() == [True, False, True]

"""A dense layer with int16 operands, for CPUs that multiply those faster than float32.

Each row of both operands is scaled to a Euclidean norm of at most MAX_ROW_NORM. By the
Cauchy-Schwarz inequality no dot product then overflows int32. The rounding error is about float16's.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dctgpu.kernels.dispatch import kernel

MAX_ROW_NORM = 46_000.0  # sqrt(2^31), less the norm of the rounding errors of 400,000 values
MAX_MAGNITUDE = 32_767.0
MIN_SCALE = 1e-30  # of a row of zeros
PANEL_WIDTH = 16  # outputs whose weights are interleaved
OUTPUT_MULTIPLE = 32  # the outputs are padded to whole SIMD vectors of any width


@dataclass(frozen=True)
class Int16Layer:
    """The weight and the bias of a dense layer, padded with outputs of zero."""

    panels: Tensor  # (padded outputs / PANEL_WIDTH, inputs / 2, PANEL_WIDTH, 2) int16
    scale: Tensor  # (padded outputs,) float32: the value of one unit in each output's weights
    bias: Tensor  # (padded outputs,) float32
    output_count: int

    @classmethod
    def from_float(cls, weight: Tensor, bias: Tensor) -> "Int16Layer":
        """weight: (outputs, inputs) float32, with an even number of inputs. bias: (outputs,)."""
        output_count, input_count = weight.shape
        padding = -output_count % OUTPUT_MULTIPLE
        values, scale = quantize_rows(weight)
        if padding:
            values = functional.pad(values, (0, 0, 0, padding))
        word_panels = values.view(torch.int32).view(-1, PANEL_WIDTH, input_count // 2).mT
        return cls(
            panels=word_panels.contiguous()[..., None].view(torch.int16),
            scale=functional.pad(scale, (0, padding)),
            bias=functional.pad(bias, (0, padding)),
            output_count=output_count,
        )


@kernel
def quantize_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return int16 values, and for each row the float32 scale that restores `matrix`."""
    smallest, largest = matrix.aminmax(dim=1)
    scale = (matrix.norm(dim=1) / MAX_ROW_NORM).maximum(largest.maximum(-smallest) / MAX_MAGNITUDE)
    scale = scale.clamp(min=MIN_SCALE)
    return (matrix / scale[:, None]).round_().to(torch.int16), scale


@kernel
def int16_linear(x: Tensor, layer: Int16Layer, gelu: bool = False) -> Tensor:
    """Return x weight^T + bias, or its GELU if `gelu`. x: (tokens, inputs) float32."""
    values, scale = quantize_rows(x)
    weight = layer.panels.transpose(1, 2).reshape(len(layer.scale), -1)
    sums = (values.double() @ weight.double().T).float()
    y = (sums * scale[:, None] * layer.scale + layer.bias)[:, : layer.output_count].contiguous()
    return functional.gelu(y) if gelu else y

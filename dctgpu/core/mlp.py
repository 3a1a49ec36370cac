"""The multilayer perceptron that the learned heads are made of."""

from collections.abc import Sequence
from itertools import count, pairwise, takewhile

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from dctgpu.core.weights import Tensors

OUTPUT_LAYER_GAIN = 0.1  # scales the initial weights, so that training starts near zero output


class MLP(nn.Module):
    """Linear layers with GELU between them. The stored names are `0.weight`, `0.bias`, `1.weight`..."""

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self.biases = nn.ParameterList(biases)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "MLP":
        """Wrap the stored `tensors` for inference, without copying them. Other keys are ignored."""
        indices = list(takewhile(lambda index: f"{index}.weight" in tensors, count()))
        weights = [tensors[f"{index}.weight"] for index in indices]
        biases = [tensors[f"{index}.bias"] for index in indices]
        return cls(weights, biases).requires_grad_(False)

    @classmethod
    def from_widths(cls, *widths: int) -> "MLP":
        """Initialize for training. `widths` are those of the input and of each layer's output."""
        weights = []
        for index, (input_width, output_width) in enumerate(pairwise(widths)):
            gain = OUTPUT_LAYER_GAIN if index == len(widths) - 2 else 1
            weights.append(input_width**-0.5 * gain * torch.randn(output_width, input_width))
        return cls(weights, [torch.zeros(width) for width in widths[1:]])

    def to_tensors(self) -> Tensors:
        """Return the parameters under their stored names."""
        tensors = {}
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            tensors[f"{index}.weight"] = weight
            tensors[f"{index}.bias"] = bias
        return tensors

    def shift_output(self, offset: Tensor | float) -> None:
        """Add `offset` to every future output, in place. The parameters must be frozen."""
        self.biases[-1].add_(offset)

    def scale_output(self, factor: float) -> None:
        """Multiply every future output by `factor`, in place. The parameters must be frozen."""
        self.weights[-1].mul_(factor)
        self.biases[-1].mul_(factor)

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., input width) to (..., output width), in the dtype of `x`."""
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if index > 0:
                x = gelu(x)
            x = linear(x, weight.to(x.dtype), bias.to(x.dtype))
        return x

"""oneDNN with weights packed once and GELU fused: the operators that torch.compile emits."""

import os

import torch
from torch import Tensor

from dctgpu.kernels import linear as reference
from dctgpu.kernels.dispatch import use_backend

TYPICAL_TOKEN_COUNT = 1024  # oneDNN chooses the weight layout for this batch size

# Each batch has a new shape, and by default the code for 1,024 shapes is cached, at 1 MB each.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "64")


def pack_weight(weight: Tensor) -> Tensor:
    if not torch.backends.mkldnn.is_available():  # Apple silicon
        return weight.contiguous()
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_TOKEN_COUNT)


def linear(x: Tensor, weight: Tensor, bias: Tensor, gelu: bool = False) -> Tensor:
    if not weight.is_mkldnn:
        with use_backend("reference"):
            return reference.linear(x, weight, bias, gelu)
    activation = "gelu" if gelu else "none"
    approximation = "none" if gelu else ""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], approximation)

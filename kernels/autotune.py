"""Selects among the configurations of a backend's kernels. Only the CUDA backend has any."""

import torch

from dctgpu.kernels.attention import Rotary
from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.projections import KernelConfigs


@kernel
def choose_configs(
    rotary: Rotary, width: int, dtype: torch.dtype, recorded: KernelConfigs
) -> KernelConfigs:
    """Return the fastest configurations for a model of this shape, on the device of `rotary`.

    width: of the hidden states.
    dtype: the working precision.
    recorded: the configurations of a build that is being resumed, or empty. Configurations round
        differently, so these are returned if the device can run them.
    """
    return {}

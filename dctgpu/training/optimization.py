"""The optimizer loop that all training shares."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def scale_steps(steps: int, step_scale: float) -> int:
    """Return `steps` times `step_scale`, which is `--effort`, and at least 1."""
    return max(int(steps * step_scale), 1)


def optimize(
    compute_loss: Callable[[], Tensor], steps: int, *parameter_groups: dict[str, Any]
) -> None:
    """Minimize with AdamW, at learning rates that decay linearly to 0, then freeze the parameters.

    `compute_loss` draws a new batch at each call. `parameter_groups` are as in `torch.optim`.
    """
    optimizer = torch.optim.AdamW(list(parameter_groups), fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(
        optimizer, start_factor=1.0, end_factor=0.0, total_iters=steps
    )
    for _ in range(steps):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()
        scheduler.step()
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.requires_grad_(False)

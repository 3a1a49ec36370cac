"""Runs each kernel on seeded input, and compares it with its reference implementation on the CPU.

The input sizes are not multiples of the tile sizes. `dctgpu doctor`, the GPU check and the tests all
use these. Each value of `CHECKS` takes a device and a working precision.
"""

from collections.abc import Callable

import torch

from dctgpu.kernels.selftest.alignment import (
    check_forward_backward,
    check_mea_align,
    check_traceback,
)
from dctgpu.kernels.selftest.search import check_best_pairs, check_cut_scores, check_scan
from dctgpu.kernels.selftest.seeds import check_seed_matches, check_window_entropy
from dctgpu.kernels.selftest.smith_waterman import check_smith_waterman
from dctgpu.kernels.selftest.transformer import (
    check_attention,
    check_feed_forward,
    check_int16_linear,
    check_linear,
    check_segment_sums,
    check_window_means,
)

CHECKS: dict[str, Callable[[torch.device, torch.dtype], None]] = {
    "linear": check_linear,
    "int16_linear": check_int16_linear,
    "feed_forward": check_feed_forward,
    "attention": check_attention,
    "window_means": check_window_means,
    "segment_sums": check_segment_sums,
    "cut_scores": check_cut_scores,
    "scan": check_scan,
    "best_pairs": check_best_pairs,
    "seed_matches": check_seed_matches,
    "window_entropy": check_window_entropy,
    "forward_backward": check_forward_backward,
    "traceback": check_traceback,
    "mea_align": check_mea_align,
    "smith_waterman": check_smith_waterman,
}

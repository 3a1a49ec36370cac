"""Several weighted sums of the rows of each segment, in a fixed order."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dctgpu.kernels.dispatch import kernel


@kernel
def segment_sums(values: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """out[s, t] = sum of weights[t, m] * values[rows[m]] over offsets[s] <= m < offsets[s + 1].

    values: (value rows, width) float32.
    rows: (entries,) indices into `values`, grouped by segment.
    offsets: (segments + 1,) the first entry of each segment, then the entry count.
    weights: (terms, entries) float32.
    Returns (segments, terms, width) float32.
    """
    sums = [
        embedding_bag(rows, values, offsets[:-1], mode="sum", per_sample_weights=term_weights)
        for term_weights in weights
    ]
    return torch.stack(sums, 1)

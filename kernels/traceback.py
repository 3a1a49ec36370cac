"""The alignment path with the highest total gain: Needleman-Wunsch without gap penalties.

    best[i, j] = max(best[i - 1, j], best[i, j - 1], best[i - 1, j - 1] + gain[i, j])

`best` is 0 outside the matrix. The traceback starts in the last cell and resolves ties in the order
of those three terms, which selects the earliest cells.
"""

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel

UNALIGNED = -1  # the target index of a query residue that is not on the path


@kernel
def traceback(gain: Tensor, lengths: Tensor) -> Tensor:
    """Find the best path of each pair.

    Args:
        gain: (pair_count, max_query_length, max_target_length) float32.
        lengths: (pair_count, 2) int32: query length, target length.

    Returns:
        (pair_count, max_query_length) int32: each query residue's target index, or UNALIGNED.
    """
    target_index = torch.full(gain.shape[:2], UNALIGNED, dtype=torch.int32, device=gain.device)
    for pair, (query_length, target_length) in enumerate(lengths.tolist()):
        best = gain.new_zeros(
            query_length + 1, target_length + 1
        )  # row and column 0 are the border
        for i in range(query_length):
            diagonal = best[i, :-1] + gain[pair, i, :target_length]
            best[i + 1, 1:] = torch.maximum(diagonal, best[i, 1:]).cummax(0).values
        i = query_length
        j = target_length
        while i > 0 and j > 0:
            if best[i, j] == best[i - 1, j]:
                i -= 1
            elif best[i, j] == best[i, j - 1]:
                j -= 1
            else:
                i -= 1
                j -= 1
                target_index[pair, i] = j
    return target_index

"""One row-major matrix for each pair, stored consecutively in a flat buffer."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

ROW_ALIGNMENT = tl.constexpr(16)  # in elements; aligned rows allow vectorized loads and stores
_DESCRIPTOR_SIZE = tl.constexpr(4)


@dataclass(frozen=True)
class RaggedMatrices:
    """The layout of the matrices. Any number of buffers from `allocate` can share it."""

    descriptors: Tensor  # (pair_count, 4) int64: base_offset, row_stride, row_count, column_count
    cell_count: int  # the size of a buffer, padding included
    max_row_count: int
    max_column_count: int

    @classmethod
    def from_lengths(cls, lengths: Tensor) -> "RaggedMatrices":
        """Pack matrices whose row and column counts are `lengths`, (pair_count, 2)."""
        row_counts, column_counts = lengths.long().T
        row_strides = column_counts + -column_counts % ROW_ALIGNMENT.value
        cell_counts = row_counts * row_strides
        end_offsets = cell_counts.cumsum(0)
        base_offsets = end_offsets - cell_counts
        descriptors = torch.stack([base_offsets, row_strides, row_counts, column_counts], 1)
        sizes = torch.cat([end_offsets[-1:], lengths.amax(0)])  # one transfer to the host
        cell_count, max_row_count, max_column_count = sizes.tolist()
        return cls(descriptors, cell_count, max_row_count, max_column_count)

    @classmethod
    def from_padded(cls, values: Tensor, lengths: Tensor) -> "RaggedMatrices":
        """Describe `values`, a (pair_count, max_row_count, row_stride) result of `align_rows`."""
        pair_count, max_row_count, row_stride = values.shape
        base_offsets = torch.arange(pair_count, device=values.device) * (max_row_count * row_stride)
        row_strides = torch.full_like(base_offsets, row_stride)
        descriptors = torch.column_stack([base_offsets, row_strides, lengths])
        return cls(descriptors, values.numel(), max_row_count, row_stride)

    def __len__(self) -> int:
        return len(self.descriptors)

    @property
    def base_offsets(self) -> Tensor:
        return self.descriptors[:, 0]

    @property
    def row_strides(self) -> Tensor:
        return self.descriptors[:, 1]

    def allocate(self, dtype: torch.dtype) -> Tensor:
        """Return an uninitialized buffer, (cell_count,)."""
        return self.descriptors.new_empty(self.cell_count, dtype=dtype)


def align_rows(values: Tensor) -> Tensor:
    """Zero-pad the last axis to a multiple of ROW_ALIGNMENT, and make the result contiguous."""
    return pad(values, (0, -values.shape[-1] % ROW_ALIGNMENT.value)).contiguous()


@triton.jit
def load_descriptor(descriptors_ptr: tl.tensor, pair: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the base offset, row stride, row count and column count of a pair's matrix."""
    descriptor_ptr = descriptors_ptr + pair * _DESCRIPTOR_SIZE
    # Rounding changes neither value, but proves their alignment to the compiler.
    base_offset = tl.load(descriptor_ptr) // ROW_ALIGNMENT * ROW_ALIGNMENT
    row_stride = tl.load(descriptor_ptr + 1).to(tl.int32) // ROW_ALIGNMENT * ROW_ALIGNMENT
    row_count = tl.load(descriptor_ptr + 2).to(tl.int32)
    column_count = tl.load(descriptor_ptr + 3).to(tl.int32)
    return base_offset, row_stride, row_count, column_count

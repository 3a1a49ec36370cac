"""Splits proteins into overlapping windows, and packs those into batches that fit the device.

`window` is the maximum number of residues in a window, and consecutive windows of a protein overlap
by WINDOW_OVERLAP residues. `batch_tokens` limits a forward pass: its number of windows times the
padded length of its longest window.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.core.config import WINDOW_OVERLAP
from dctgpu.core.device import upload
from dctgpu.core.ragged import Ints, compute_list_indices, compute_offsets, expand_ragged
from dctgpu.esm2.tokenizer import (
    BOS_TOKEN,
    EOS_TOKEN,
    SPECIAL_TOKEN_COUNT,
    tokenize_residues,
)
from dctgpu.kernels.packed_layout import PackedLayout, compute_padded_length
from dctgpu.kernels.window_means import WindowRows


@dataclass(frozen=True)
class PackedWindows:
    """The input of one forward pass, and the residue of the batch that each token stands for."""

    tokens: Tensor  # (tokens,) int32
    layout: PackedLayout
    rows: WindowRows


@dataclass(frozen=True)
class Batch:
    """Whole proteins. A residue's index counts through the concatenated sequences."""

    sequences: Sequence[str]
    offsets: Tensor  # (proteins + 1,) int64, the index of each protein's first residue
    protein_index: Tensor  # (residues,) int64, the index of each residue's protein
    passes: list[PackedWindows]  # more than one only if a single protein exceeds `batch_tokens`

    @property
    def max_window_length(self) -> int:
        """In residues, including padding."""
        return max(windows.layout.padded_length for windows in self.passes) - SPECIAL_TOKEN_COUNT


@dataclass(frozen=True)
class _WindowSpans:
    """The residues of each window. All arrays are (windows,)."""

    start: Ints  # the index of its first residue in the batch
    length: Ints
    overlaps_previous: NDArray[np.bool_]
    overlaps_next: NDArray[np.bool_]

    def __getitem__(self, windows: slice) -> "_WindowSpans":
        return _WindowSpans(
            self.start[windows],
            self.length[windows],
            self.overlaps_previous[windows],
            self.overlaps_next[windows],
        )


def plan_batches(lengths: Ints, window: int, batch_tokens: int) -> Iterator[Ints]:
    """Yield each batch as indices into `lengths`, the proteins' residue counts, longest first."""
    order = np.argsort(-lengths, kind="stable")
    window_offsets = compute_offsets(_count_windows(lengths[order], window))
    start = 0
    while start < len(order):
        window_length = min(int(lengths[order[start]]), window)
        window_limit = window_offsets[start] + _compute_window_capacity(window_length, batch_tokens)
        stop = int(np.searchsorted(window_offsets, window_limit, side="right")) - 1
        stop = max(stop, start + 1)
        yield order[start:stop]
        start = stop


def pack_batch(
    sequences: Sequence[str], window: int, batch_tokens: int, device: torch.device
) -> Batch:
    """Tokenize `sequences`, split them into windows, and start the upload to `device`."""
    lengths = np.fromiter(map(len, sequences), np.int64)
    offsets = compute_offsets(lengths)
    residue_tokens = tokenize_residues("".join(sequences))
    spans = _split_into_windows(lengths, offsets, window)
    windows_per_pass = max(_compute_window_capacity(int(spans.length.max()), batch_tokens), 1)
    passes = [
        _pack_windows(residue_tokens, spans[start : start + windows_per_pass], device)
        for start in range(0, len(spans.start), windows_per_pass)
    ]
    protein_index = compute_list_indices(lengths)
    return Batch(sequences, upload(offsets, device), upload(protein_index, device), passes)


def _count_windows(lengths: Ints, window: int) -> Ints:
    """Return ceil((length - WINDOW_OVERLAP) / stride) for each protein, and at least 1."""
    stride = window - WINDOW_OVERLAP
    return np.maximum((lengths - WINDOW_OVERLAP + stride - 1) // stride, 1)


def _compute_window_capacity(window_length: int, batch_tokens: int) -> int:
    """Return how many windows of `window_length` residues fit in one forward pass."""
    return batch_tokens // compute_padded_length(window_length + SPECIAL_TOKEN_COUNT)


def _split_into_windows(lengths: Ints, offsets: Ints, window: int) -> _WindowSpans:
    window_counts = _count_windows(lengths, window)
    protein_index, index_in_protein = expand_ragged(window_counts)
    start_in_protein = index_in_protein * (window - WINDOW_OVERLAP)
    return _WindowSpans(
        start=offsets[protein_index] + start_in_protein,
        length=np.minimum(lengths[protein_index] - start_in_protein, window),
        overlaps_previous=index_in_protein > 0,
        overlaps_next=index_in_protein < window_counts[protein_index] - 1,
    )


def _pack_windows(
    residue_tokens: NDArray[np.int32], spans: _WindowSpans, device: torch.device
) -> PackedWindows:
    layout = PackedLayout.from_lengths(spans.length + SPECIAL_TOKEN_COUNT)
    cu_seqlens = layout.cu_seqlens.numpy()
    window_index, position = expand_ragged(spans.length)
    token_index = cu_seqlens[window_index] + position + 1  # after BOS
    residue_index = spans.start[window_index] + position

    tokens = np.full(layout.token_count, EOS_TOKEN, np.int32)
    tokens[cu_seqlens[:-1]] = BOS_TOKEN
    tokens[token_index] = residue_tokens[residue_index]

    remaining_count = spans.length[window_index] - position
    is_in_previous = spans.overlaps_previous[window_index] & (position < WINDOW_OVERLAP)
    is_in_next = spans.overlaps_next[window_index] & (remaining_count <= WINDOW_OVERLAP)
    overlap_count = np.where(is_in_previous, WINDOW_OVERLAP - position, 0)
    overlap_count += np.where(is_in_next, remaining_count, 0)

    # The fields of `WindowRows`, in order. Stacked, they take a single upload.
    row_fields = np.stack(
        [token_index, residue_index, window_index, position, remaining_count, overlap_count]
    ).astype(np.int32)
    device_layout = PackedLayout(
        upload(cu_seqlens, device), upload(layout.position.numpy(), device), layout.padded_length
    )
    return PackedWindows(
        upload(tokens, device), device_layout, WindowRows(*upload(row_fields, device))
    )

"""Exact k-mer matches, which determine the alignment of near-identical sequences.

Embeddings locate an insertion or a deletion only roughly. Remote homologs rarely share a k-mer.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dctgpu.core.ragged import compute_offsets, expand_ragged
from dctgpu.kernels.mea_align import NO_KMER

KMER_LENGTH = 5
MIN_DISTINCT_RESIDUES = 3  # unrelated proteins share tags and simple repeats
KMER_RADIX = 32  # A-Z are 1-26 modulo 32, so no code is 0, and each is below 32**5 < 2**31


def encode_kmers(sequences: Sequence[str]) -> NDArray[np.int32]:
    """Return a code for the k-mer centered on each residue of `sequences`, end to end.

    The code is NO_KMER if the k-mer crosses a terminus, contains X, or has too few distinct residues.
    """
    padding = "X" * (KMER_LENGTH // 2)
    padded_text = padding + padding.join(sequences) + padding
    characters = np.frombuffer(padded_text.encode("ascii"), np.uint8)
    lengths = np.fromiter(map(len, sequences), np.int64)
    sequence_indices, positions = expand_ragged(lengths)
    kmer_starts = compute_offsets(lengths + len(padding))[sequence_indices] + positions
    kmers = sliding_window_view(characters, KMER_LENGTH)[kmer_starts]

    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(kmers)), axis=1)
    is_valid = (distinct_counts >= MIN_DISTINCT_RESIDUES) & (kmers != ord("X")).all(1)
    codes = (kmers % KMER_RADIX) @ KMER_RADIX ** np.arange(KMER_LENGTH)
    return np.where(is_valid, codes, NO_KMER).astype(np.int32)

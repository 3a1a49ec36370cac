"""Query segments whose structure vectors are no evidence of homology.

Runs of `X`, or of one simple repeat, have nearly equal vectors in unrelated proteins. The sequence
score masks those residues; this is the counterpart for the vector score.
"""

import numpy as np
from numpy.typing import NDArray

from dctgpu.alignment.encoding import UNKNOWN_RESIDUE, encode_sequences, mask_low_complexity
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Floats, Ints, compute_list_indices, compute_offsets

MAX_MASKED_FRACTION = 0.75  # of a segment's residues


def clear_masked_vectors(queries: Proteins) -> Proteins:
    """Zero the structure vector of each segment that exceeds MAX_MASKED_FRACTION.

    In a whole chain only unknown residues count, so a low-complexity protein finds its duplicates.
    """
    if "structure" not in queries.arrays or "sequence" not in queries.table.column_names:
        return queries
    residues, offsets = encode_sequences(queries.table["sequence"])
    if (np.diff(offsets) == 0).any():  # imported vectors have no sequences
        return queries
    is_masked = mask_low_complexity(residues, offsets) >= UNKNOWN_RESIDUE
    is_cleared = _compute_segment_fractions(queries, is_masked, offsets) > MAX_MASKED_FRACTION
    unknown_counts = np.diff(compute_offsets(residues == UNKNOWN_RESIDUE)[offsets])
    is_cleared[queries.offsets[1:] - 1] = unknown_counts > MAX_MASKED_FRACTION * np.diff(offsets)
    return queries.clear_structure_vectors(is_cleared)


def _compute_segment_fractions(
    proteins: Proteins, is_counted: NDArray[np.bool_], residue_offsets: Ints
) -> Floats:
    """Return the fraction of each segment's residues for which `is_counted` is true."""
    intervals = proteins.parse_segments()
    protein_index = compute_list_indices(np.diff(proteins.offsets))[intervals.domain_index]
    starts = residue_offsets[protein_index] + intervals.first - 1
    prefix_sums = compute_offsets(is_counted)
    counts = prefix_sums[starts + intervals.lengths] - prefix_sums[starts]
    return np.add.reduceat(counts, intervals.offsets[:-1]) / intervals.count_residues()

"""Smith-Waterman alignments in place of the learned aligner's, where the sequences say as much.

ESM-2 misreads fragments, copies and domains in a foreign context, and blurs the ends of a gap. The
learned aligner then has a bit score near or below the sequence score. For ordinary homologs its
score is far higher, and its alignment stays.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from dctgpu.alignment.blosum import get_substitution_scores
from dctgpu.alignment.encoding import MASKED_OFFSET
from dctgpu.core.alignments import Alignments
from dctgpu.core.config import MAX_LENGTH
from dctgpu.core.device import upload
from dctgpu.core.ragged import Floats, Ints, compute_offsets
from dctgpu.retrieval.masked_segments import MAX_MASKED_FRACTION
from dctgpu.retrieval.sequence_pairs import MIN_SIGNIFICANT_BITS, SequencePairs, SequenceRegions

# Of the sequence score to the learned bit score. It is about 1 for identical sequences.
MIN_SCORE_RATIO = 0.8
MIN_AGREEMENT = 0.75  # of the Smith-Waterman columns, for a semiglobal alignment to stay
MAX_DUPLICATE_MISMATCHES = 0.1  # per match column; up to this, sequences locate the gaps best
# Gap costs, in bits, under which a whole domain can be inserted.
LONG_GAP_OPEN = 12
LONG_GAP_EXTEND = 0.125


def unmask_low_complexity_proteins(pairs: SequencePairs) -> SequencePairs:
    """Unmask the proteins that have little else, so that their duplicates are related to them.

    The reversal penalty still cancels what their composition alone would score.
    """
    query = _unmask_proteins(pairs.query)
    return replace(pairs, query=query, target=_unmask_proteins(pairs.target))


def apply_sequence_fallback(
    learned: Alignments, pairs: SequencePairs, is_local: bool
) -> tuple[Alignments, NDArray[np.bool_]]:
    """Return the alignment to show for each of `pairs`, and whether it is a Smith-Waterman one.

    `is_local` is the model that made `learned`. No bit score stays below a significant sequence score.
    """
    scores = pairs.compute_scores()
    is_replaced = scores >= np.maximum(MIN_SCORE_RATIO * learned.bits, MIN_SIGNIFICANT_BITS)
    (rows,) = is_replaced.nonzero()
    if len(rows) == 0:
        return learned, is_replaced
    pairs = pairs.take(rows)
    alignments, gains = _align_with_long_gaps(pairs)
    bits = np.maximum(scores[rows] + gains, learned.bits[rows])
    alignments = replace(alignments, bits=bits, confidence=estimate_confidence(alignments, pairs))
    if not is_local:  # a semiglobal alignment that agrees also extends beyond the local one
        semiglobal = learned.take(rows).replace_bits(bits)
        is_kept = _compute_agreement(alignments, semiglobal) >= MIN_AGREEMENT
        mismatch_counts = pairs.summarize_alignments(alignments)["mismatches"]
        is_kept &= mismatch_counts > MAX_DUPLICATE_MISMATCHES * np.diff(alignments.offsets)
        (kept,) = is_kept.nonzero()
        alignments = alignments.replace_pairs(kept, semiglobal.take(kept))
        is_replaced[rows[kept]] = False
    return learned.replace_pairs(rows, alignments), is_replaced


def estimate_confidence(alignments: Alignments, pairs: SequencePairs) -> NDArray[np.float32]:
    """Return an estimate of the probability that each Smith-Waterman column is correct.

    Its log-odds are the lower of the BLOSUM62 scores from it to each end of its ungapped block.
    """
    pair_indices = alignments.pair_indices

    def gather_types(regions: SequenceRegions, positions: Ints) -> torch.Tensor:
        letters = regions.letters[regions.protein_offsets[pair_indices] + positions]
        return torch.from_numpy(letters - ord("A"))

    query_types = gather_types(pairs.query, alignments.query_positions)
    target_types = gather_types(pairs.target, alignments.target_positions)
    half_bits = get_substitution_scores(query_types, target_types).long().numpy()
    prefix_sums = compute_offsets(half_bits)
    is_block_start = np.diff(alignments.query_positions, prepend=0) != 1
    is_block_start |= np.diff(alignments.target_positions, prepend=0) != 1
    is_block_start[alignments.offsets[:-1]] = True
    block_sums = prefix_sums[np.append(np.flatnonzero(is_block_start), len(half_bits))]
    block_index = is_block_start.cumsum() - 1
    leading_sums = prefix_sums[1:] - block_sums[block_index]
    trailing_sums = block_sums[block_index + 1] - prefix_sums[:-1]
    log_odds = np.minimum(leading_sums, trailing_sums) / 2
    return np.exp2(-np.logaddexp2(0, -log_odds)).astype(np.float32)


def _align_with_long_gaps(pairs: SequencePairs) -> tuple[Alignments, Floats]:
    """Return the better alignment under the two gap costs, and the bits that long gaps gained."""
    aligner = pairs.scorer.aligner
    scoring = replace(aligner.scoring, gap_open=LONG_GAP_OPEN, gap_extend=LONG_GAP_EXTEND)
    scorer = replace(pairs.scorer, aligner=replace(aligner, scoring=scoring))
    alignments = pairs.align_regions()
    long_gap_alignments = replace(pairs, scorer=scorer).align_regions()
    gains = (long_gap_alignments.bits - alignments.bits).clip(min=0)
    (rows,) = gains.nonzero()
    return alignments.replace_pairs(rows, long_gap_alignments.take(rows)), gains


def _compute_agreement(alignments: Alignments, others: Alignments) -> Floats:
    """Return the fraction of each alignment's columns that the same pair of `others` has too."""

    def encode_columns(columns: Alignments) -> Ints:
        query_keys = columns.pair_indices * MAX_LENGTH + columns.query_positions
        return query_keys * MAX_LENGTH + columns.target_positions

    is_shared = np.isin(encode_columns(alignments), encode_columns(others))
    return np.bincount(alignments.pair_indices, is_shared) / np.diff(alignments.offsets)


def _unmask_proteins(regions: SequenceRegions) -> SequenceRegions:
    proteins = regions.proteins
    lengths = np.diff(proteins.offsets)
    masked_counts = np.diff(compute_offsets(proteins.residues >= MASKED_OFFSET)[proteins.offsets])
    is_unmasked = np.repeat(masked_counts > MAX_MASKED_FRACTION * lengths, lengths)
    if not is_unmasked.any():
        return regions
    residues = np.where(is_unmasked, proteins.residues % MASKED_OFFSET, proteins.residues)
    sequences = replace(proteins.sequences, residues=upload(residues, proteins.sequences.device))
    return replace(regions, proteins=replace(proteins, residues=residues, sequences=sequences))

import numpy as np

from dctgpu.core.alignments import Alignments

ALIGNMENTS = Alignments(
    offsets=np.array([0, 2, 3]),
    query_positions=np.array([0, 1, 5]),
    target_positions=np.array([2, 4, 6]),
    confidence=np.array([0.25, 0.5, 0.75], np.float32),
    bits=np.array([10.0, 20.0]),
)


def test_take_and_concatenate_keep_each_pairs_columns_together():
    combined = Alignments.concatenate([ALIGNMENTS.take(np.array([1, 0])), ALIGNMENTS])
    assert combined.pair_indices.tolist() == [0, 1, 1, 2, 2, 3]
    assert combined.query_positions.tolist() == [5, 0, 1, 0, 1, 5]
    assert combined.target_positions.tolist() == [6, 2, 4, 2, 4, 6]
    assert combined.confidence.tolist() == [0.75, 0.25, 0.5, 0.25, 0.5, 0.75]
    assert combined.bits.tolist() == [20, 10, 10, 20]


def test_concatenating_no_batches_gives_no_pairs():
    empty = Alignments.concatenate([])
    assert len(empty) == 0
    assert empty.offsets.tolist() == [0]


def test_each_pair_is_shifted_by_its_own_starts():
    shifted = ALIGNMENTS.shift_positions(np.array([10, 20]), np.array([100, 200]))
    assert shifted.query_positions.tolist() == [10, 11, 25]
    assert shifted.target_positions.tolist() == [102, 104, 206]

import numpy as np
import torch

from dctgpu.core.alignments import Alignments
from dctgpu.retrieval.hits import Hits


def create_hits():
    """Hit `n` has the target 10 + n, and an alignment of n + 1 columns."""
    positions = np.array([0, 0, 1, 0, 1, 2])
    alignments = Alignments(np.array([0, 1, 3, 6]), positions, positions, np.ones(6), np.zeros(3))
    return Hits(torch.zeros(3), torch.arange(10, 13), score=torch.ones(3), alignments=alignments)


def test_take_filter_and_concatenate_apply_to_every_field_that_is_set():
    hits = create_hits()
    reordered = hits.take(torch.tensor([2, 0]))
    filtered = hits.filter(hits.target == 11)
    result = Hits.concatenate([reordered, filtered])
    assert result.list_fields() == ["query", "target", "score", "alignments"]
    assert result.target.tolist() == [12, 10, 11]
    assert result.alignments.query_positions.tolist() == [0, 1, 2, 0, 0, 1]
    assert len(result) == len(result.score) == len(result.alignments) == 3

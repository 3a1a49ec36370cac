"""The vector scores, sequence scores and E-values of listed pairs of nodes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dctgpu.alignment.local import EncodedProteins
from dctgpu.clustering.members import Members
from dctgpu.core.ragged import Floats, Ints
from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.kernels.scan import Vectors
from dctgpu.retrieval.evalues import compute_hit_evalues
from dctgpu.retrieval.hit_vectors import HitBatch
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.vector_space import STRUCTURE

VECTOR_BATCH_SIZE = 1 << 20  # in pairs
ALIGNMENT_BATCH_SIZE = 1 << 15


def compute_vector_scores(
    queries: Vectors, targets: Vectors, query_rows: Ints, target_rows: Ints
) -> Floats:
    """Return the cosines of these rows, less both score biases. The vectors are on the host."""
    scores = np.empty(len(query_rows))
    for rows in _split_rows(len(scores), VECTOR_BATCH_SIZE):
        query = query_rows[rows]
        target = target_rows[rows]
        ranges = torch.from_numpy(np.stack([query, query + 1, target, target + 1], 1))
        scores[rows] = STRUCTURE.compute_scores(best_pairs(queries, targets, ranges, "dot")[:, 2])
    return scores


class NodeAligner:
    """Scores pairs of nodes as a search scores two whole chains, on `device`."""

    def __init__(self, members: Members, scorer: PairScorer, device: torch.device) -> None:
        assert scorer.sequence_scorer
        self._members = members
        self._sequence_scorer = scorer.sequence_scorer
        self._null_model = scorer.null_model
        self._device = device

    def compute_sequence_bits(self, first: Ints, second: Ints) -> Ints:
        """Return the sequence scores in whole bits, which are the same on every device."""
        bits = np.empty(len(first), np.int64)
        for rows in _split_rows(len(bits), ALIGNMENT_BATCH_SIZE):
            sequence_score, _ = self._align_pairs(first[rows], second[rows])
            bits[rows] = sequence_score.round()
        return bits

    def compute_scores(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """Return each pair's direct score, and its E-value among all members."""
        parameters = self._sequence_scorer.parameters
        scores = np.empty(len(first))
        evalues = np.empty(len(first))
        for rows in _split_rows(len(scores), ALIGNMENT_BATCH_SIZE):
            sequence_score, reversed_bits = self._align_pairs(first[rows], second[rows])
            index = torch.arange(len(sequence_score))
            hits = Hits(index, index, sequence_score=sequence_score, reversed_bits=reversed_bits)
            queries = self._members.take_stored_vectors(first[rows])
            targets = self._members.take_stored_vectors(second[rows])
            hits = HitBatch(hits, queries, targets, index).find_best_segments(STRUCTURE)
            vector_score = STRUCTURE.compute_scores(hits.distance)
            scores[rows] = parameters.compute_scores(vector_score, sequence_score)
            batch = HitBatch(hits, queries, targets, index)
            evalues[rows] = compute_hit_evalues(
                batch, STRUCTURE, self._null_model, parameters, len(self._members)
            )
        return scores, evalues

    def _align_pairs(self, first: Ints, second: Ints) -> tuple[Tensor, Tensor]:
        """Return the sequence scores and the reversed bits, on the host."""
        queries, query_regions = self._encode_nodes(first)
        targets, target_regions = self._encode_nodes(second)
        sequence_score, reversed_bits = self._sequence_scorer.score_regions_with_reversal(
            queries, targets, query_regions, target_regions
        )
        return sequence_score.cpu(), reversed_bits.cpu()

    def _encode_nodes(self, nodes: Ints) -> tuple[EncodedProteins, Ints]:
        distinct_nodes, inverse_index = np.unique(nodes, return_inverse=True)
        table = self._members.residues.take(self._members.node_members[distinct_nodes])
        proteins = self._sequence_scorer.aligner.encode_proteins(table, self._device)
        return proteins, proteins.list_regions(inverse_index)


def _split_rows(row_count: int, batch_size: int) -> Iterator[slice]:
    return (slice(start, start + batch_size) for start in range(0, row_count, batch_size))

"""The predicted TM-scores of hits, from their vectors and, where there is one, their alignment."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.mlp import MLP
from dctgpu.core.proteins import SCORE_BIAS_ARRAY
from dctgpu.core.weights import Weights, move_tensors
from dctgpu.heads.head_file import load_tm_correction, load_tm_predictor
from dctgpu.heads.tm_correction import TmCorrection, TmEvidence
from dctgpu.heads.tm_score import TmFeatures, TmScorePredictor
from dctgpu.retrieval.device_proteins import SegmentSelection
from dctgpu.retrieval.evalues import get_score_bias
from dctgpu.retrieval.hits import UNSET, Hits
from dctgpu.retrieval.vector_space import compute_dot_products

TM_BATCH_SIZE = {"cpu": 1 << 12, "cuda": 1 << 18}  # rows of one forward pass
TM_ARRAY_NAMES = ("structure", SCORE_BIAS_ARRAY, "size")


@dataclass(frozen=True)
class TmScorer:
    """Its methods take a query segment and a target segment for each of `hits`."""

    predictor: TmScorePredictor
    correction: TmCorrection | None

    @staticmethod
    def from_head(head: Weights) -> "TmScorer":
        return TmScorer(load_tm_predictor(head), load_tm_correction(head))

    def to(self, device: torch.device) -> "TmScorer":
        """Return a copy with its models on `device`."""
        predictor = TmScorePredictor.from_tensors(move_tensors(self.predictor.to_tensors(), device))
        if self.correction is None:
            return TmScorer(predictor, None)
        tensors = move_tensors(self.correction.mlp.to_tensors(), device)
        return TmScorer(predictor, TmCorrection(MLP.from_tensors(tensors)))

    def predict_scores(
        self, hits: Hits, query: SegmentSelection, target: SegmentSelection
    ) -> Tensor:
        if self.correction is None:
            return self._predict_from_vectors(query, target)[0].double()
        evidence = self.collect_evidence(hits, query, target)
        batches = _split_rows(torch.arange(len(hits), device=hits.query.device))
        return torch.cat([self.correction(evidence.take(rows)) for rows in batches]).double()

    def collect_evidence(
        self, hits: Hits, query: SegmentSelection, target: SegmentSelection
    ) -> TmEvidence:
        vector_tm_score, cosine = self._predict_from_vectors(query, target)
        is_aligned = hits.sequence_score is not UNSET
        missing = torch.full_like(cosine, torch.nan)
        return TmEvidence(
            vector_tm_score=vector_tm_score,
            cosine=cosine,
            sizes=torch.stack([query.take_array("size"), target.take_array("size")]).float(),
            score_biases=torch.stack([get_score_bias(query), get_score_bias(target)]).float(),
            sequence_score=hits.sequence_score.float() if is_aligned else missing,
            reversed_bits=hits.reversed_bits.float() if is_aligned else missing,
        )

    def _predict_from_vectors(
        self, query: SegmentSelection, target: SegmentSelection
    ) -> tuple[Tensor, Tensor]:
        """Return the TM-scores, and the cosines."""
        query_features, query_index = self._compute_features(query)
        target_features, target_index = self._compute_features(target)
        dot_products = compute_dot_products(query, target).float()
        scores = [
            self.predictor(query_features.take(query_rows), target_features.take(target_rows), dots)
            for query_rows, target_rows, dots in zip(
                _split_rows(query_index),
                _split_rows(target_index),
                _split_rows(dot_products),
                strict=True,
            )
        ]
        return torch.cat(scores), dot_products

    def _compute_features(self, segments: SegmentSelection) -> tuple[TmFeatures, Tensor]:
        """Return the features of the distinct segments, and the index of each segment among them."""
        distinct, inverse_index = segments.deduplicate()
        features = []
        for rows in _split_rows(distinct.rows):
            batch = SegmentSelection(segments.proteins, rows)
            unit_vectors = batch.take_array("structure") / VECTOR_NORM
            features.append(self.predictor.compute_features(unit_vectors, batch.take_array("size")))
        return TmFeatures(*map(torch.cat, zip(*features, strict=True))), inverse_index


def _split_rows(values: Tensor) -> tuple[Tensor, ...]:
    return values.split(TM_BATCH_SIZE[values.device.type])

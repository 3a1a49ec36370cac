"""The score stage: the matched segments and the scores of pairs, found by a search or listed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dctgpu.alignment.local import EncodedProteins
from dctgpu.core.config import DCTDOMAIN_CONFIG
from dctgpu.core.proteins import Proteins
from dctgpu.core.weights import Weights, get_bundled_weights_path, move_tensors
from dctgpu.database.reader import Database
from dctgpu.heads.head_file import (
    get_profile_codebook,
    have_same_profile_encoder,
    have_same_vectors,
    load_fingerprint_null_model,
    load_structure_null_model,
)
from dctgpu.heads.null_model import NullModel
from dctgpu.retrieval.evalues import compute_hit_evalues, multiply_bonferroni_factors
from dctgpu.retrieval.hit_vectors import HitBatch, HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.sequence_scoring import SequenceScorer
from dctgpu.retrieval.tm_scores import TM_ARRAY_NAMES, TmScorer
from dctgpu.retrieval.vector_space import (
    DCT,
    Rank,
    VectorSpace,
    choose_vector_space,
)


@dataclass(frozen=True)
class PairScorer:
    """The vector space and the learned models that score pairs against one database."""

    space: VectorSpace
    tm_scorer: TmScorer | None  # None unless queries and targets have the same head
    null_model: NullModel | None  # None if none was fitted to these vectors
    sequence_scorer: SequenceScorer | None  # None by DCT, which ranks as the paper does
    protein_count: int  # of the database

    @staticmethod
    def from_database(
        database: Database, rank: Rank | None, queries: Database | None = None
    ) -> "PairScorer":
        """Load the models on the host. `queries` is None if `database`'s head embeds them."""
        head = database.head
        query_head = head if queries is None else queries.head
        tm_scorer = None
        codebook = None
        fallback_reason = None
        if head is None:
            fallback_reason = f"{database.path} has no structure vectors"
        elif query_head is None or not have_same_vectors(head, query_head):
            fallback_reason = "the two databases do not share a structure head"
        else:
            if have_same_profile_encoder(head, query_head):
                codebook = get_profile_codebook(head)
            tm_scorer = TmScorer.from_head(head)
        space = choose_vector_space(rank, fallback_reason)
        sequence_scorer = None if space == DCT else SequenceScorer.from_codebook(codebook, head)
        null_model = _load_null_model(database, space)
        return PairScorer(space, tm_scorer, null_model, sequence_scorer, len(database))

    def to(self, device: torch.device) -> "PairScorer":
        """Return a copy with its models on `device`."""
        scorer = self
        if self.tm_scorer is not None:
            scorer = replace(scorer, tm_scorer=self.tm_scorer.to(device))
        if self.null_model is not None:
            tensors = move_tensors(self.null_model.to_tensors(), device)
            scorer = replace(scorer, null_model=NullModel.from_tensors(tensors))
        return scorer

    def score_hits(
        self, hits: Hits, vectors: HitVectors, sequences: EncodedProteins | None
    ) -> Hits:
        """Set each hit's matched segments, `direct_score`, `score` and `evalue`.

        `sequences` are the queries', from `encode_queries`. This is the one definition of a pair's
        score, for `search`, `annotate` and `compare`.
        """
        sequence_scorer = self.sequence_scorer
        if sequence_scorer and sequences:
            hits = sequence_scorer.add_sequence_scores(hits, sequences, vectors.store.database)

        def score_batch(batch: HitBatch) -> Hits:
            batch = replace(batch, hits=batch.find_best_segments(self.space))
            score = self._compute_vector_scores(batch)
            combined_score = None
            if sequence_scorer and sequences:
                combined_score = sequence_scorer.parameters
                score = combined_score.compute_scores(score, batch.hits.sequence_score)
            evalue = compute_hit_evalues(
                batch, self.space, self.null_model, combined_score, self.protein_count
            )
            return replace(batch.hits, direct_score=score, score=score, evalue=evalue)

        return vectors.map_hits(hits, {*self.space.array_names, "size"}, score_batch)

    def encode_queries(self, queries: Proteins, device: torch.device) -> EncodedProteins | None:
        """Return None if only vectors are compared: by DCT, or for queries without sequences."""
        if self.sequence_scorer is None or "sequence" not in queries.table.column_names:
            return None
        return self.sequence_scorer.aligner.encode_proteins(queries.table, device)

    def match_chains(self, hits: Hits, vectors: HitVectors) -> Hits:
        """Make each hit's two whole chains its matched segments, and set their `distance`."""
        return vectors.map_hits(
            hits,
            self.space.array_names,
            lambda batch: batch.find_best_segments(self.space, whole_chains=True),
        )

    def add_scores(
        self,
        hits: Hits,
        vectors: HitVectors,
        field_names: Collection[str],
        tm_of_chains: bool = False,
    ) -> Hits:
        """Set those of the optional scores `field_names` that the matched `hits` lack.

        `tm_score` is that of the matched segments or, with `tm_of_chains`, of the whole chains.
        """
        score_functions: dict[str, Callable[[HitBatch], Tensor]] = {
            "vector_score": self._compute_vector_scores,
            "bonferroni_factor": multiply_bonferroni_factors,
            "tm_score": partial(self._predict_tm_scores, of_chains=tm_of_chains),
            "similarity": self._compute_similarities,
            "global_similarity": _compute_global_similarities,
        }
        names = (score_functions.keys() & field_names) - set(hits.list_fields())
        if not names:
            return hits
        array_names = {*self.space.array_names, "size"}
        if "tm_score" in names and self.tm_scorer is not None:
            array_names.update(TM_ARRAY_NAMES)
        if names & {"similarity", "global_similarity"}:
            array_names.add("dct")

        def score_batch(batch: HitBatch) -> Hits:
            scores: dict[str, Any] = {name: score_functions[name](batch) for name in names}
            return replace(batch.hits, **scores)

        return vectors.map_hits(hits, array_names, score_batch)

    def _compute_vector_scores(self, batch: HitBatch) -> Tensor:
        return self.space.compute_scores(batch.hits.distance)

    def _compute_similarities(self, batch: HitBatch) -> Tensor:
        hits = batch.hits if self.space == DCT else batch.find_best_segments(DCT)
        return DCT.compute_scores(hits.distance)

    def _predict_tm_scores(self, batch: HitBatch, of_chains: bool) -> Tensor:
        if self.tm_scorer is None:
            return torch.full_like(batch.hits.query, torch.nan, dtype=torch.float64)
        query, target = batch.select_chains() if of_chains else batch.select_matched_segments()
        return self.tm_scorer.predict_scores(batch.hits, query, target)


def _load_null_model(database: Database, space: VectorSpace) -> NullModel | None:
    head = database.head
    if head is None and database.config.weights == DCTDOMAIN_CONFIG.weights:
        head = Weights.read(get_bundled_weights_path("structure"), "structure")
    if head is None:
        return None
    if space == DCT:
        return load_fingerprint_null_model(head, database.config.method.layers or ())
    return load_structure_null_model(head)


def _compute_global_similarities(batch: HitBatch) -> Tensor:
    return DCT.compute_scores(batch.find_best_segments(DCT, whole_chains=True).distance)

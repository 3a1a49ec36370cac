"""Completes the listed hits with what the output requests: records, alignments and further scores."""

from typing import NamedTuple

from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import UNSET, Hits, OutputRequest
from dctgpu.retrieval.local_alignment import add_local_alignments
from dctgpu.retrieval.scoring import PairScorer


class SearchResult(NamedTuple):
    """The arguments of the format stage, `HitTableBuilder.build_table`."""

    hits: Hits
    records: HitRecords


def complete_hits(
    hits: Hits,
    queries: Proteins,
    vectors: HitVectors,
    scorer: PairScorer,
    request: OutputRequest,
    tm_of_chains: bool = False,
) -> SearchResult:
    """`hits` are scored. `tm_of_chains` is as in `PairScorer.add_scores`."""
    database = vectors.store.database
    if hits.sequence_score is not UNSET and request.needs_alignments:
        hits, records = align_hits(hits, queries, database, scorer, request)
    else:
        records = HitRecords.read(hits, queries, database, request)
    return SearchResult(scorer.add_scores(hits, vectors, request.hit_fields, tm_of_chains), records)


def align_hits(
    hits: Hits, queries: Proteins, database: Database, scorer: PairScorer, request: OutputRequest
) -> SearchResult:
    """Read the targets' records once, both for their Smith-Waterman alignments and for `request`."""
    sequence_scorer = scorer.sequence_scorer
    assert sequence_scorer
    columns = [*sequence_scorer.aligner.stored_columns, "segments", "length"]
    records = HitRecords.read(hits, queries, database, request.add_stored_data(columns, ()))
    keep_columns = "alignments" in request.hit_fields
    return SearchResult(add_local_alignments(hits, records, sequence_scorer, keep_columns), records)

"""A database with the settings of a search. `HitSearcher.search` runs the stages in order."""

import logging
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, get_args

import torch

from dctgpu.alignment.local import EncodedProteins
from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.core.config import DEFAULT_PROBES, Runtime
from dctgpu.core.device import choose_device, upload
from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.database.index_shards import SEED_KIND, IndexShard, list_index_shards
from dctgpu.database.reader import Database
from dctgpu.formats.record_reader import RecordReader
from dctgpu.retrieval.candidates import add_seed_matches, retrieve_by_segments, retrieve_by_vectors
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.evalues import filter_by_evalue
from dctgpu.retrieval.further_alignments import add_further_alignments
from dctgpu.retrieval.hit_alignment import HitAligner
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import Hits, OutputRequest
from dctgpu.retrieval.masked_segments import clear_masked_vectors
from dctgpu.retrieval.reranking import ALIGNED_RERANKER, STRUCTURE_RERANKER
from dctgpu.retrieval.results import SearchResult, align_hits, complete_hits
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.seeds import FAST_PREFILTER, SENSITIVE_PREFILTER, SMALL_DATABASE_RESIDUES
from dctgpu.retrieval.selection import NO_FILTERS, HitFilters, select_best_hits
from dctgpu.retrieval.target_subset import TargetSubset, measure_targets
from dctgpu.retrieval.vector_space import STRUCTURE, Rank, VectorSpace
from dctgpu.retrieval.vector_store import DeviceCache, VectorStore

log = logging.getLogger(__name__)

# A query's nearest vectors need not have the best scores once they are aligned.
MIN_SCORED_CANDIDATES = 50
# A candidate without a seed match is aligned if its vectors' E-value is within either limit.
VECTOR_EVALUE_FACTOR = 20  # times `max_evalue`
MIN_VECTOR_EVALUE = 200
# A smaller subset is scanned exactly, since the index would list mostly other proteins.
MIN_INDEXED_FRACTION = 1 / 8

SearchBackend = Literal["auto", "scan", "faiss"]


@dataclass(frozen=True)
class HitSearcher:
    database: Database
    scorer: PairScorer
    k: int  # the targets that are listed for each query
    max_evalue: float
    index_shards: list[IndexShard]  # empty for an exact scan
    probes: int
    filters: HitFilters
    sensitive: bool  # whether to use more seeds, and to align every candidate
    subset: TargetSubset | None = None  # None to search every protein
    stores: DeviceCache[VectorStore] = field(default_factory=DeviceCache, repr=False, compare=False)

    @staticmethod
    def from_options(
        database: Database,
        source: Database | RecordReader | None,
        k: int,
        rank: Rank | None,
        evalue: float,
        backend: SearchBackend,
        probes: int | None = None,
        filters: HitFilters = NO_FILTERS,
        sensitive: bool = False,
        subset: TargetSubset | None = None,
    ) -> "HitSearcher":
        """Validate the options of `search`. `source` holds the queries; `backend` is its `engine`."""
        for name, value, minimum in (("k", k, 1), ("probes", probes, 1), ("evalue", evalue, 0)):
            if value is not None and not value >= minimum:  # also rejects NaN
                raise UsageError(f"{name} must be at least {minimum}")
        if backend not in get_args(SearchBackend):
            raise UsageError("engine must be auto, scan or faiss")
        queries = source if isinstance(source, Database) else None
        if queries is not None and (
            differences := queries.config.list_differences(database.config)
        ):
            raise DatabaseError(f"the query and {database.path} differ in {'; '.join(differences)}")
        scorer = PairScorer.from_database(database, rank, queries)
        protein_count, _ = measure_targets(database, subset)
        scorer = replace(scorer, protein_count=protein_count)
        if filters.needs_alignments and scorer.sequence_scorer is None:
            raise UsageError("--min-identity and --min-coverage need the ranking by structure")
        if sensitive and scorer.sequence_scorer is None:
            raise UsageError("--sensitive needs the ranking by structure")
        if scorer.null_model is None and evalue < math.inf:
            log.warning(
                "no E-values, so no hit is filtered: "
                "they need a head from `dctgpu train` for this model"
            )
        if scorer.sequence_scorer and scorer.sequence_scorer.aligner.codebook is None:
            log.warning(
                "aligning by BLOSUM62 alone: the query or %s has no profile codes", database.path
            )
        kind = scorer.space.name
        index_shards = []
        if backend != "scan":
            index_shards = list_index_shards(database.path, kind, database.manifest.chunks)
        if backend != "scan" and scorer.sequence_scorer:
            seed_shards = list_index_shards(database.path, SEED_KIND, database.manifest.chunks)
            sequence_scorer = replace(scorer.sequence_scorer, seed_shards=seed_shards)
            scorer = replace(scorer, sequence_scorer=sequence_scorer)
        if backend == "faiss" and not index_shards:
            raise DatabaseError(
                f"{database.path} has no {kind} index; run `dctgpu index --rank {kind}` on it"
            )
        if subset is not None and subset.fraction < MIN_INDEXED_FRACTION:
            index_shards = []
        return HitSearcher(
            database=database,
            scorer=scorer,
            k=min(k, protein_count),
            max_evalue=evalue,
            index_shards=index_shards,
            probes=probes or DEFAULT_PROBES[kind],
            filters=filters,
            sensitive=sensitive,
            subset=subset,
        )

    @property
    def space(self) -> VectorSpace:
        return self.scorer.space

    def get_store(self, runtime: Runtime) -> VectorStore:
        """A store lasts as long as the job, so that later queries find the vectors on the device."""
        device = choose_device(runtime)
        if device not in self.stores:
            self.stores[device] = VectorStore(self.database, device)
        return self.stores[device]

    @cached_property
    def _device_scorers(self) -> DeviceCache[PairScorer]:
        return DeviceCache()

    def get_scorer(self, device: torch.device) -> PairScorer:
        if device not in self._device_scorers:
            self._device_scorers[device] = self.scorer.to(device)
        return self._device_scorers[device]

    def search(
        self,
        queries: Proteins,
        runtime: Runtime,
        request: OutputRequest,
        *,
        profile_store: ProfileStore | None = None,
        rerank: bool = True,
        all_alignments: bool = False,
    ) -> SearchResult:
        """Return each query's hits within `max_evalue`, best first, with all that `request` lists.

        With a `profile_store`, the learned aligner aligns the hits and scores them again. With
        `all_alignments`, each further alignment of a hit is a hit too.
        """
        if self.space == STRUCTURE:
            queries = clear_masked_vectors(queries)
        store = self.get_store(runtime)
        vectors = HitVectors(DeviceProteins.from_host(queries, store.device), store)
        scorer = self.get_scorer(store.device)
        sequences = scorer.encode_queries(queries, store.device)

        hits = self._retrieve_hits(queries, vectors, sequences, scorer)
        max_evalue = self.max_evalue if profile_store is None else math.inf
        hits = _score_and_filter_hits(hits, vectors, sequences, scorer, max_evalue)
        if self.filters.needs_alignments and profile_store is None:
            hits = self._select_by_alignment(hits, queries, all_alignments)
        hits = select_best_hits(hits, vectors.queries.offsets.diff(), self.k)

        if all_alignments or self.filters.needs_alignments:
            request = request.add_hit_fields(["alignment_summary"])
        if profile_store is not None:
            result = self._realign_hits(hits, queries, vectors, scorer, profile_store, request)
        else:
            if rerank and self.space == STRUCTURE:
                hits = STRUCTURE_RERANKER.rerank(hits, vectors)
            result = complete_hits(hits, queries, vectors, scorer, request)
        return self._list_alignments(result, all_alignments, is_realigned=profile_store is not None)

    def _retrieve_hits(
        self,
        queries: Proteins,
        vectors: HitVectors,
        sequences: EncodedProteins | None,
        scorer: PairScorer,
    ) -> Hits:
        count = self.k + 1 if self.filters.no_self else self.k
        if sequences:
            count = max(count, MIN_SCORED_CANDIDATES)
        protein_count, residue_count = measure_targets(self.database, self.subset)
        neighbor_count = min(count, protein_count)
        settings = self.space, neighbor_count, self.index_shards, self.probes, self.subset
        if sequences and scorer.sequence_scorer:
            hits = retrieve_by_segments(vectors, *settings)
            hits = self._drop_random_neighbors(hits, vectors, scorer)
            is_small = residue_count <= SMALL_DATABASE_RESIDUES
            prefilter = SENSITIVE_PREFILTER if self.sensitive or is_small else FAST_PREFILTER
            seed_shards = scorer.sequence_scorer.seed_shards
            hits = add_seed_matches(
                hits, sequences, self.database, seed_shards, count, prefilter, self.subset
            )
        else:
            hits = retrieve_by_vectors(vectors, *settings)
        if self.filters.no_self:
            self_targets = self.database.find(queries.table["id"].to_pylist())
            hits = hits.filter(hits.target != upload(self_targets, hits.query.device)[hits.query])
        return hits

    def _drop_random_neighbors(self, hits: Hits, vectors: HitVectors, scorer: PairScorer) -> Hits:
        """Keep the `hits` whose vectors alone come near enough to `max_evalue` to be aligned."""
        max_evalue = max(VECTOR_EVALUE_FACTOR * self.max_evalue, MIN_VECTOR_EVALUE)
        if self.sensitive or max_evalue >= scorer.protein_count:
            return hits
        return filter_by_evalue(scorer.score_hits(hits, vectors, None), max_evalue)

    def _select_by_alignment(self, hits: Hits, queries: Proteins, all_alignments: bool) -> Hits:
        """Keep the `hits` that have an alignment which passes the filters."""
        request = OutputRequest(hit_fields={"alignment_summary"})
        aligned = align_hits(hits, queries, self.database, self.scorer, request)
        passing = self._list_alignments(aligned, all_alignments, is_realigned=False).hits
        target_count = len(self.database)
        passing_keys = passing.compute_pair_keys(target_count)
        return hits.filter(torch.isin(hits.compute_pair_keys(target_count), passing_keys))

    def _list_alignments(
        self, result: SearchResult, all_alignments: bool, is_realigned: bool
    ) -> SearchResult:
        """Add the further alignments on request, and apply the filters to each alignment."""
        hits, records = result
        if all_alignments:
            assert self.scorer.sequence_scorer
            hits = add_further_alignments(hits, records, self.scorer.sequence_scorer, is_realigned)
        if self.filters.needs_alignments:
            hits = hits.filter(self.filters.check_alignments(hits, records))
        return SearchResult(hits, records)

    def _realign_hits(
        self,
        hits: Hits,
        queries: Proteins,
        vectors: HitVectors,
        scorer: PairScorer,
        profile_store: ProfileStore,
        request: OutputRequest,
    ) -> SearchResult:
        """The last stages of `search --align`, whose learned aligner rescores the `k` best hits."""
        assert scorer.sequence_scorer
        columns = [*scorer.sequence_scorer.aligner.stored_columns, "segments", "length"]
        request = request.add_stored_data(columns, ["size"])
        records = HitRecords.read(hits, queries, self.database, request)
        aligner = HitAligner(records, self.database, profile_store)
        hits = aligner.rescore(hits, vectors, scorer, request.hit_fields)
        hits = ALIGNED_RERANKER.rerank(filter_by_evalue(hits, self.max_evalue), vectors)
        if {"alignment_summary", "alignments"} & {*request.hit_fields}:
            hits = aligner.add_alignments(hits, scorer)
        return SearchResult(hits, records)


def _score_and_filter_hits(
    hits: Hits,
    vectors: HitVectors,
    sequences: EncodedProteins | None,
    scorer: PairScorer,
    max_evalue: float,
) -> Hits:
    """The reversal penalty only raises an E-value, so hits that fail without it skip its alignment."""
    stages = [scorer]
    if sequences and scorer.sequence_scorer and max_evalue < math.inf:
        stages = [
            replace(scorer, sequence_scorer=replace(scorer.sequence_scorer, stage=stage))
            for stage in ("forward", "reversal")
        ]
    for stage_scorer in stages:
        hits = filter_by_evalue(stage_scorer.score_hits(hits, vectors, sequences), max_evalue)
    return hits

"""The retrieve stage: candidates by their vectors, from a scan or the index, and by sequence seeds."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dctgpu.alignment.local import EncodedProteins
from dctgpu.core.device import download, upload
from dctgpu.core.ragged import compute_offsets
from dctgpu.database.index_shards import IndexShard
from dctgpu.database.reader import Database, group_blocks
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.hit_vectors import HitBatch, HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.ivf import search_index_shard
from dctgpu.retrieval.quotas import CandidateQuotas
from dctgpu.retrieval.seeds import PrefilterParameters, retrieve_by_seeds
from dctgpu.retrieval.target_subset import TargetSubset, split_into_batches
from dctgpu.retrieval.top_k import TopKScan, select_top_k
from dctgpu.retrieval.vector_space import VectorSpace

# A target protein is often found through several of its segments, and L2 only approximates the score.
OVERSAMPLING_FACTOR = 2
MIN_CANDIDATES = 64
RETRY_GROWTH_FACTOR = 4  # of the probes or the candidates, for a query with fewer than k proteins
SEGMENT_BATCH_HITS = 1 << 21  # limits the query segments that are searched together, times k


def add_seed_matches(
    hits: Hits,
    sequences: EncodedProteins,
    database: Database,
    seed_shards: Sequence[IndexShard],
    k: int,
    parameters: PrefilterParameters,
    subset: TargetSubset | None = None,
) -> Hits:
    """Return the sorted union of the pairs of `hits` and the seed matches of the query `sequences`."""
    target_count = len(database)
    seed_query, seed_target = retrieve_by_seeds(
        sequences.residues,
        sequences.offsets,
        database,
        k,
        parameters,
        seed_shards=seed_shards,
        subset=subset,
    )
    seed_keys = upload(seed_query * target_count + seed_target, hits.query.device)
    pair_keys = torch.cat([hits.compute_pair_keys(target_count), seed_keys]).unique()
    return Hits.from_pair_keys(pair_keys, target_count)


def retrieve_by_segments(
    vectors: HitVectors,
    space: VectorSpace,
    k: int,
    index_shards: list[IndexShard],
    probes: int,
    subset: TargetSubset | None = None,
) -> Hits:
    """Return the sorted union of each query segment's nearest proteins, within `CandidateQuotas`."""
    queries = vectors.queries.select_arrays(space.array_names)
    offsets = torch.arange(len(queries.protein_index) + 1, device=queries.device)
    segments = DeviceProteins(offsets, queries.arrays)
    # As a protein of its own, a domain lacks the penalty that ranks it against the other segments.
    penalties = space.get_vectors(queries).bias - space.get_vectors(segments).bias
    quotas = CandidateQuotas(queries.protein_index, k)
    batch_size = SEGMENT_BATCH_HITS // k
    if index_shards:
        batch_size //= _compute_widening_factor(subset)
    for rows in offsets[:-1].split(max(batch_size, 1)):
        batch = HitVectors(segments.take(rows), vectors.store)
        hits = retrieve_by_vectors(batch, space, k, index_shards, probes, subset)
        segment = rows[hits.query]
        quotas.add_hits(Hits(segment, hits.target, hits.distance + penalties[segment]))
    target_count = len(vectors.store.database)
    pair_keys = quotas.collect_pair_keys(target_count)
    return Hits.from_pair_keys(pair_keys, target_count)


def retrieve_by_vectors(
    vectors: HitVectors,
    space: VectorSpace,
    k: int,
    index_shards: list[IndexShard],
    probes: int,
    subset: TargetSubset | None = None,
) -> Hits:
    """Return each query's `k` nearest proteins in `space`, sorted by query and then by `distance`.

    Without `index_shards` the scan is exact. With them, `probes` lists of each are searched first.
    With a `subset`, only its proteins count.
    """
    if index_shards:
        return _search_index(vectors, space, k, index_shards, probes, subset)
    return _scan_chunks(vectors, space, k, subset)


def _scan_chunks(
    vectors: HitVectors,
    space: VectorSpace,
    k: int,
    subset: TargetSubset | None,
    first_chunk: int = 0,
) -> Hits:
    queries = vectors.queries
    store = vectors.store
    top_k_scan = TopKScan(space.group_vectors(queries), space.metric, k, store.device)
    blocks = group_blocks(store.database.manifest.chunks, first_chunk)
    if subset is None or not blocks:
        for block, targets in zip(
            blocks, store.stream_blocks(blocks, space.array_names), strict=True
        ):
            top_k_scan.scan_block(space.group_vectors(targets), block.first_protein)
        return top_k_scan.collect_hits()
    protein_indices = subset.list_indices(blocks[0].first_protein)
    for position, batch in split_into_batches(protein_indices).items():
        targets = store.take(upload(batch, store.device), space.array_names)
        top_k_scan.scan_block(space.group_vectors(targets), position)
    hits = top_k_scan.collect_hits()
    return replace(hits, target=upload(protein_indices[download(hits.target)], store.device))


def _search_index(
    vectors: HitVectors,
    space: VectorSpace,
    k: int,
    index_shards: list[IndexShard],
    probes: int,
    subset: TargetSubset | None,
) -> Hits:
    """Merge the index's candidates with a scan of the chunks that it lacks.

    Queries with fewer than `k` candidate proteins are searched again, more widely.
    """
    queries = vectors.queries
    database = vectors.store.database
    target_count = len(database)
    scanned = _scan_chunks(vectors, space, k, subset, index_shards[-1].stop)
    pair_keys = scanned.compute_pair_keys(target_count)
    pending = torch.arange(len(queries), device=queries.device)
    widening_factor = _compute_widening_factor(subset)
    candidate_count = _count_candidates(k) * widening_factor
    probes *= widening_factor
    is_selected = None if subset is None else upload(subset.mask, queries.device)
    while len(pending):
        batch = queries.select_arrays([space.name]).take(pending)
        targets = _search_index_shards(
            batch.arrays[space.name], database, index_shards, candidate_count, probes
        )
        query = pending[batch.protein_index, None]
        is_listed = targets >= 0
        is_candidate = is_listed if is_selected is None else is_listed & is_selected[targets]
        pair_keys = torch.cat([pair_keys, (query * target_count + targets)[is_candidate]]).unique()
        is_short = (pair_keys // target_count).bincount(minlength=len(queries)) < k
        pending = is_short.nonzero()[:, 0]
        if (is_listed & is_short[query]).all(1).any():  # a full list, of too few proteins
            candidate_count *= RETRY_GROWTH_FACTOR
        elif probes >= database.manifest.segment_count:  # every list has been probed
            break
        else:
            probes *= RETRY_GROWTH_FACTOR
    candidates = Hits.from_pair_keys(pair_keys, target_count)
    return select_top_k([_compute_exact_distances(candidates, vectors, space)], len(queries), k)


def _search_index_shards(
    query_vectors: Tensor,
    database: Database,
    index_shards: list[IndexShard],
    candidate_count: int,
    probes: int,
) -> Tensor:
    """Return the proteins of the nearest vectors, (vectors, candidate_count), padded with -1."""
    chunk_starts = compute_offsets([chunk.protein_count for chunk in database.manifest.chunks])
    distances = query_vectors.new_empty(len(query_vectors), 0, dtype=torch.float32)
    targets = query_vectors.new_empty(len(query_vectors), 0, dtype=torch.int64)
    for shard in index_shards:
        shard_distances, ids = search_index_shard(shard, query_vectors, candidate_count, probes)
        distances = torch.cat([distances, shard_distances], 1)
        distances, order = distances.topk(candidate_count, largest=False, sorted=False)
        shard_targets = ids.where(ids < 0, ids + int(chunk_starts[shard.start]))
        targets = torch.cat([targets, shard_targets], 1).gather(1, order)
    return targets


def _compute_widening_factor(subset: TargetSubset | None) -> int:
    """The index lists unselected proteins too, so it needs more probes and candidates by this."""
    return 1 if subset is None else round(1 / subset.fraction)


def _count_candidates(k: int) -> int:
    return max(OVERSAMPLING_FACTOR * k, MIN_CANDIDATES)


def _compute_exact_distances(hits: Hits, vectors: HitVectors, space: VectorSpace) -> Hits:
    def compute_distances(batch: HitBatch) -> Hits:
        return replace(batch.hits, distance=batch.find_best_segments(space).distance)

    return vectors.map_hits(hits, space.array_names, compute_distances)

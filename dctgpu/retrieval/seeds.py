"""Retrieves candidates by sequence: similar spaced k-mers, then an ungapped BLOSUM62 extension.

The database's sequences are scanned on the host against a table of the queries. Each region of a
query keeps its own top k, so that a domain with many hits cannot displace the other domains' hits.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.alignment.blosum import get_amino_acid_matrix
from dctgpu.alignment.encoding import ResidueArrays
from dctgpu.alignment.residue_types import AMINO_ACIDS
from dctgpu.core.ragged import Ints
from dctgpu.database.index_shards import IndexShard
from dctgpu.database.reader import Database
from dctgpu.kernels.seed_matches import MATCH_COLUMN_COUNT, match_seeds
from dctgpu.kernels.seed_table import (
    GROUP_CAPACITY,
    PADDING_LENGTH,
    SeedParameters,
    SeedScoring,
    SeedTable,
    build_seed_table,
)
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.quotas import CandidateQuotas
from dctgpu.retrieval.seed_index import stream_residues, stream_selected_residues
from dctgpu.retrieval.target_subset import TargetSubset, measure_targets
from dctgpu.retrieval.top_k import TopK

TABLE_POSITIONS = 1 << 19  # query residues and padding per table, unless one query has more
MATCH_CAPACITY = 1 << 21  # the matches that one call of the kernel can list
SMALL_DATABASE_RESIDUES = 10_000_000
SIMILAR_AMINO_ACIDS = ("ILMV", "FWY", "KQR", "DEN", "AST", "C", "G", "H", "P")


@dataclass(frozen=True)
class PrefilterParameters:
    """Scores are in BLOSUM62's half bits."""

    min_score: int  # of a candidate's best ungapped match, or of two linked ones
    # Added for each doubling of a database beyond SMALL_DATABASE_RESIDUES. Random matches become
    # rarer by half for every 2.2.
    score_per_doubling: float
    seeding: SeedParameters

    def compute_min_score(self, residue_count: int) -> int:
        doubling_count = math.log2(max(residue_count / SMALL_DATABASE_RESIDUES, 1))
        return self.min_score + int(self.score_per_doubling * doubling_count)


SENSITIVE_PREFILTER = PrefilterParameters(
    min_score=54,
    score_per_doubling=0,
    seeding=SeedParameters(
        pattern=(0, 1, 3, 6),
        min_kmer_score=18,
        max_neighbors=64,
        max_repeats=32,
        min_context_score=31,
        x_drop=20,
        max_extension=128,
        max_link_shift=64,
        link_penalty=22,
        region_length=100,
    ),
)
# For databases beyond SMALL_DATABASE_RESIDUES: three times as fast.
# It loses mostly the remote matches that vectors retrieve too.
FAST_PREFILTER = replace(
    SENSITIVE_PREFILTER,
    score_per_doubling=1.5,
    seeding=replace(SENSITIVE_PREFILTER.seeding, max_neighbors=5, min_context_score=36),
)


def retrieve_by_seeds(
    query_residues: NDArray[np.uint8],
    query_offsets: Ints,
    database: Database,
    k: int,
    parameters: PrefilterParameters = FAST_PREFILTER,
    *,
    seed_shards: Sequence[IndexShard] = (),
    subset: TargetSubset | None = None,
) -> tuple[Ints, Ints]:
    """Return the query and target indices of distinct candidates, sorted by query, then target.

    The queries are in the alphabet of `alignment.encoding`; masked and unknown residues neither seed
    nor score. Each region of a query retrieves its `k` best targets, to which `CandidateQuotas`
    apply, and the lower index wins a tie. A query's result does not depend on the other queries, the
    threads, the database's blocks or its `seed_shards`. With a `subset`, only its proteins count.
    """
    protein_count, residue_count = measure_targets(database, subset)
    k = min(k, protein_count)
    min_score = parameters.compute_min_score(residue_count)
    protein_indices = None if subset is None else subset.list_indices()
    pair_keys = [np.empty(0, np.int64)]  # query index * len(database) + target index
    for batch in _split_queries(query_offsets):
        offsets = query_offsets[batch.start : batch.stop + 1]
        residues = query_residues[offsets[0] : offsets[-1]]
        table = build_seed_table(
            residues, offsets - offsets[0], _create_scoring(), parameters.seeding
        )
        quotas = CandidateQuotas(table.region_queries + batch.start, k)
        if protein_indices is None:
            hits = _scan_residues(table, stream_residues(database, seed_shards), k, min_score)
        else:
            blocks = stream_selected_residues(database, seed_shards, protein_indices)
            hits = _scan_residues(table, blocks, k, min_score)
            hits = replace(hits, target=torch.from_numpy(protein_indices)[hits.target])
        quotas.add_hits(hits)
        pair_keys.append(quotas.collect_pair_keys(len(database)).numpy())
    return np.divmod(np.concatenate(pair_keys), len(database))


def _split_queries(offsets: Ints) -> Iterator[range]:
    """Yield ranges of query indices that fit into one table each."""
    padded_offsets = offsets + PADDING_LENGTH * np.arange(len(offsets))
    start = 0
    while start < len(offsets) - 1:
        limit = padded_offsets[start] + TABLE_POSITIONS
        stop = max(int(np.searchsorted(padded_offsets, limit, side="right")) - 1, start + 1)
        yield range(start, stop)
        start = stop


@cache
def _create_scoring() -> SeedScoring:
    matrix = get_amino_acid_matrix()
    grouped_letters = "".join(group.ljust(GROUP_CAPACITY) for group in SIMILAR_AMINO_ACIDS)
    context_codes = [grouped_letters.index(letter) for letter in AMINO_ACIDS]
    return SeedScoring(matrix.long(), torch.tensor(context_codes, dtype=torch.uint8))


def _scan_residues(
    table: SeedTable, blocks: Iterable[tuple[int, ResidueArrays]], k: int, min_score: int
) -> Hits:
    """Return each region's top `k`, with the region as `query` and the negated score as `distance`."""
    region_count = len(table.region_queries)
    top_k = TopK(region_count, k, table.device, bound=1 - min_score)
    # One target has at most one match per region, so it always fits.
    matches = torch.empty(max(MATCH_CAPACITY, region_count), MATCH_COLUMN_COUNT, dtype=torch.int32)

    def scan_targets(residues: Tensor, offsets: Tensor, first_target: int) -> None:
        match_count = match_seeds(table, residues, offsets, 1 - top_k.bounds, matches)
        if match_count > len(matches):
            middle = len(offsets) // 2
            scan_targets(residues, offsets[: middle + 1], first_target)
            scan_targets(residues, offsets[middle:], first_target + middle)
            return
        regions, targets, scores = matches[:match_count].long().T
        top_k.push(Hits(regions, targets + first_target, -scores))

    for first_target, (residues, offsets, _) in blocks:
        scan_targets(torch.from_numpy(residues), torch.from_numpy(offsets), first_target)
    return top_k.flush()

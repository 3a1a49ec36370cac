"""Search and comparison results in the two text formats of DCTdomain."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa

from dctgpu.commands.search_job import create_search_job
from dctgpu.commands.temporary_database import open_as_database
from dctgpu.core.config import Runtime
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import (
    Ints,
    compute_inverse_order,
    compute_list_indices,
    compute_offsets,
    expand_ragged,
    group_indices,
)
from dctgpu.database.reader import Database
from dctgpu.execution.inputs import ProteinSource, open_query, open_targets
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import QueryJob
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.searcher import HitSearcher
from dctgpu.retrieval.top_k import GroupedVectors, find_top_k
from dctgpu.retrieval.vector_space import DCT

DCTDOMAIN_HIT_COUNT = 100  # DCTdomain's default for --khits
DCTDOMAIN_PAIR_COLUMNS = ["query", "target", "similarity", "global_similarity"]
SIMILARITY_DECIMALS = 4
_SCHEMA = pa.schema(
    {
        "query": pa.string(),
        "query_domain": pa.string(),
        "target": pa.string(),
        "target_domain": pa.string(),
        "rank": pa.int64(),
        "similarity": pa.float64(),
    }
)


@dataclass(frozen=True)
class _FindNearestFingerprints:
    """Turns one input chunk's queries into rows. Unlike in `search`, a hit is a pair of segments."""

    searcher: HitSearcher
    k: int

    def __call__(self, proteins: Proteins, loader: ModelLoader) -> pa.Table:
        database = self.searcher.database
        store = self.searcher.get_store(loader.spec.runtime)
        query_vectors = DCT.get_vectors(DeviceProteins.from_host(proteins, store.device))
        blocks = (
            GroupedVectors.from_vectors(DCT.get_vectors(block))
            for block in store.stream_blocks(database.blocks, DCT.array_names)
        )
        hits = find_top_k(
            GroupedVectors.from_vectors(query_vectors), blocks, DCT.metric, self.k, store.device
        )
        # Each segment has k hits; keep the k best of each protein.
        query_segment = hits.query.cpu().numpy()
        protein_index = compute_list_indices(np.diff(proteins.offsets))[query_segment]
        _, ranks = expand_ragged(np.bincount(protein_index))
        is_top = ranks < self.k
        rows = np.lexsort((hits.distance.cpu().numpy(), protein_index))[is_top]

        queries = proteins.split_into_segments()
        targets = _read_segments(database, hits.target.cpu().numpy()[rows])
        columns = {
            "query": queries.table["id"].take(query_segment[rows]),
            "query_domain": queries.segments().take(query_segment[rows]),
            "target": targets["id"],
            "target_domain": targets["segments"].combine_chunks().flatten(),
            "rank": ranks[is_top] + 1,
            "similarity": DCT.compute_scores(hits.distance).cpu().numpy()[rows],
        }
        return pa.table(columns, schema=_SCHEMA)


def _read_segments(database: Database, segment_indices: Ints) -> pa.Table:
    """Return the `id` and `segments` columns of segments that are indexed across `database`."""
    block_sizes = [sum(chunk.segment_count for chunk in block.chunks) for block in database.blocks]
    groups = group_indices(segment_indices, compute_offsets(block_sizes)[:-1])
    tables = []
    for group in groups:
        proteins = database.read_block(database.blocks[group.list_index], ["id", "segments"], ())
        tables.append(proteins.split_into_segments().table.take(group.local_indices))
    inverse_order = compute_inverse_order([group.positions for group in groups])
    return pa.concat_tables(tables).take(inverse_order)


def stream_nearest_fingerprints(
    query: ProteinSource,
    database: ProteinSource,
    k: int,
    unfinished: bool,
    runtime: Runtime,
    progress: ProgressCallback | None,
) -> QueryJob:
    """For each query protein, the `k` nearest pairs of fingerprints."""
    source = open_query(query, unfinished)
    like = source if isinstance(source, Database) else None
    opened_targets = open_targets(database, unfinished)
    targets = open_as_database(opened_targets, "database", like, unfinished, runtime, progress)
    searcher = HitSearcher.from_options(targets, source, k, "dct", np.inf, "scan")
    process_chunk = _FindNearestFingerprints(searcher, k)
    job = create_search_job(searcher, source, process_chunk, _SCHEMA, runtime, progress, k)
    return replace(job, uses_temporary_files=targets is not opened_targets)


def write_nearest_fingerprints(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write the tables of `stream_nearest_fingerprints`."""
    template = (
        "Query: {query} {query_domain}, Result {rank}: {target} {target_domain}, "
        "Similarity: {similarity}\n"
    )
    for table in tables:
        for row in table.to_pylist():
            row["similarity"] = round(row["similarity"], SIMILARITY_DECIMALS)
            file.write(template.format(**row).encode())


def write_pair_scores(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write tables of `compare` that have the columns DCTDOMAIN_PAIR_COLUMNS."""
    file.write(b"#prot1 prot2 sim-domain sim-global\n")
    for table in tables:
        file.writelines(
            f"{' '.join(map(str, row.values()))}\n".encode() for row in table.to_pylist()
        )

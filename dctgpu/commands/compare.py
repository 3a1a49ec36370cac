"""`compare`: the scores of listed pairs of proteins, or of all against all."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch

from dctgpu.commands.temporary_database import build_temporary_database
from dctgpu.core.config import Runtime
from dctgpu.core.device import set_thread_count
from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Ints, enumerate_pairs
from dctgpu.database.reader import Database
from dctgpu.execution.eager import make_eager
from dctgpu.execution.inputs import OpenedSource, ProteinSource, open_targets
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.record_sets import RecordSet
from dctgpu.execution.stream_inputs import declare_inputs
from dctgpu.formats.memory_records import CleanRecords
from dctgpu.formats.pair_lists import PairList, resolve_pairs
from dctgpu.formats.record_reader import RecordReader
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.hit_table import HitTableBuilder
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.masked_segments import clear_masked_vectors
from dctgpu.retrieval.results import complete_hits
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.vector_space import DCT, STRUCTURE, Rank
from dctgpu.retrieval.vector_store import VectorStore

COMPARE_BATCH_SIZE = 1 << 17  # pairs
MAX_ALL_PAIRS_PROTEINS = 50_000


@declare_inputs("database", "pairs")
def stream_compare(
    database: ProteinSource,
    pairs: PairList | None = None,
    *,
    rank: Rank | None = None,
    columns: Sequence[str] | None = None,
    unfinished: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> Iterator[pa.Table]:
    """A row for each pair of ids; without `pairs`, for every pair once.

    Of proteins that are not in a database, only those in a pair are embedded.
    `tm_score` is that of the two whole chains. `rank` and `columns` are as in `search`.
    """
    source = open_targets(database, unfinished)
    if not isinstance(source, Database):  # embedding may take long, so this is checked first
        HitTableBuilder.from_option(columns, DCT if rank == "dct" else STRUCTURE)
    database, batches = _open_pairs(source, pairs, runtime, progress)
    set_thread_count(runtime)
    scorer = PairScorer.from_database(database, rank)
    table_builder = HitTableBuilder.from_option(columns, scorer.space)
    store = VectorStore(database, torch.device("cpu"))
    is_empty = True
    for query, target in batches:
        is_empty = False
        distinct_queries, query_index = np.unique(query, return_inverse=True)
        queries = database.take(distinct_queries)
        if scorer.space == STRUCTURE:
            queries = clear_masked_vectors(queries)
        vectors = HitVectors(DeviceProteins.from_host(queries, store.device), store)
        hits = Hits(torch.from_numpy(query_index), torch.from_numpy(target))
        hits = scorer.score_hits(hits, vectors, scorer.encode_queries(queries, store.device))
        result = complete_hits(
            hits, queries, vectors, scorer, table_builder.request, tm_of_chains=True
        )
        yield table_builder.build_table(*result)
    if is_empty:
        yield table_builder.schema.empty_table()


compare = make_eager(stream_compare)


def _open_pairs(
    source: OpenedSource,
    pairs: PairList | None,
    runtime: Runtime,
    progress: ProgressCallback | None,
) -> tuple[Database, Iterator[tuple[Ints, Ints]]]:
    """Return a database with the proteins of `pairs`, and batches of query and target indices."""
    records = RecordSet(source, "database")

    def embed_rows(rows: Ints) -> Database:
        reader = RecordReader(CleanRecords(records.name, records.take(rows)))
        return build_temporary_database(reader, None, runtime, progress)

    if pairs is None:
        if len(records) > MAX_ALL_PAIRS_PROTEINS:
            raise UsageError(
                f"all against all takes up to {MAX_ALL_PAIRS_PROTEINS:,} proteins, "
                f"not {len(records):,}; give --pairs, or search the database against itself"
            )
        database = source if isinstance(source, Database) else embed_rows(np.arange(len(records)))
        return database, enumerate_pairs(len(database), batch_size=COMPARE_BATCH_SIZE)
    names = (records.name, records.name)
    indices = np.stack(resolve_pairs(pairs, records.find_ids, records.find_ids, names))
    if isinstance(source, Database):
        database = source
    else:
        rows, indices = np.unique(indices, return_inverse=True)
        database = embed_rows(rows)
    query, target = indices
    starts = range(0, len(query), COMPARE_BATCH_SIZE)
    batches = (slice(start, start + COMPARE_BATCH_SIZE) for start in starts)
    return database, ((query[batch], target[batch]) for batch in batches)

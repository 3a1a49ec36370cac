"""Reciprocal best hits, the usual estimate of orthologs between two proteomes."""

import numpy as np

from dctgpu.core.config import Runtime
from dctgpu.core.device import download, upload
from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.retrieval.hits import Hits, OutputRequest
from dctgpu.retrieval.searcher import HitSearcher


def filter_reciprocal_best(
    hits: Hits,
    queries: Proteins,
    database: Database,
    reverse_searcher: HitSearcher,
    runtime: Runtime,
) -> Hits:
    """Keep the best `hits` of `queries` in `database` whose target's best hit is that query.

    `reverse_searcher` lists one hit, from a database of all the queries.
    """
    if len(hits) == 0:
        return hits
    distinct_targets, target_index = np.unique(download(hits.target), return_inverse=True)
    targets = database.take(distinct_targets)
    reverse_hits, _ = reverse_searcher.search(targets, runtime, OutputRequest(), rerank=False)
    best_queries = np.full(len(targets), -1)
    best_queries[download(reverse_hits.query)] = download(reverse_hits.target)
    query_indices = reverse_searcher.database.find(queries.table["id"].to_pylist())
    is_reciprocal = best_queries[target_index] == query_indices[download(hits.query)]
    return hits.filter(upload(is_reciprocal, hits.query.device))
